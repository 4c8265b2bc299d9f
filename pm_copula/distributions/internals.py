"""The private PyMC names that the distributions need, gathered in one place."""

from pymc.distributions.distribution import _support_point as support_point_dispatch
from pymc.distributions.mixture import _BaseMixtureRV as BaseMixtureRV
from pymc.distributions.transforms import _default_transform as default_transform_dispatch
from pymc.logprob.abstract import _icdf as icdf_dispatch
from pymc.logprob.abstract import _logccdf as logccdf_dispatch
from pymc.logprob.abstract import _logcdf as logcdf_dispatch
from pymc.logprob.abstract import _logprob as logprob_dispatch

__all__ = [
    "BaseMixtureRV",
    "default_transform_dispatch",
    "icdf_dispatch",
    "logccdf_dispatch",
    "logcdf_dispatch",
    "logprob_dispatch",
    "support_point_dispatch",
]
