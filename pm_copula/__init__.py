"""Gaussian copulas and multivariate Bayesian inversion for PyMC."""

import lazy_loader

# Names load on first use, so the closed forms answer without importing PyMC.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__version__ = "0.3.0"
