"""The methods that the three classifiers share."""

from typing import Any

import numpy as np
import xarray as xr

from pm_copula.data.cells import level_array
from pm_copula.models import separation
from pm_copula.models.base import Model
from pm_copula.models.query.classes import ClassQuery


class Classifier(Model):
    """A model whose label is one of a few classes."""

    _classifies = True

    @property
    def classes_(self) -> np.ndarray:
        """The classes, in the order of the ``category`` coordinate."""
        if not hasattr(self, "state_") or not self.state_.schema.classes:
            raise AttributeError("Only a fitted classifier has classes_.")
        return level_array(self.state_.schema.classes)

    def predict_proba(
        self,
        X: Any,
        *,
        prior: Any = None,
        covariates: Any = None,
        obs_cov: Any = None,
        progressbar: bool = True,
    ) -> xr.DataArray:
        """Give the posterior probability of each class.

        It is Bayes' rule on ``log_density`` divided by ``temperature_``.

        Parameters
        ----------
        X, prior, covariates, obs_cov, progressbar
            As in ``predict``.

        Returns
        -------
        DataArray
            ``(obs, category)``.

        Examples
        --------
        >>> import pm_copula as pmc
        >>> from sklearn.datasets import load_iris
        >>> iris = load_iris(as_frame=True).frame
        >>> pmc.YADA().fit(iris, "target").predict_proba(iris).shape
        (150, 3)
        """
        return self._ask(ClassQuery.probability, X, covariates, obs_cov, progressbar, prior=prior)

    def log_likelihood(
        self,
        name: str,
        X: Any,
        *,
        covariates: Any = None,
        obs_cov: Any = None,
        fit_error: bool = True,
    ) -> Any:
        """Give the current PyMC model each row's log likelihood in each class.

        It is what ``observe`` sums over the classes. Use it where labels depend on each other, as
        in a hidden Markov chain, and add your own sum to the model as a ``pm.Potential``.

        Parameters
        ----------
        name : str
            The model gains the variable ``{name}_fit_error``, unless it has this fit's already.
        X, covariates, obs_cov
            As in ``observe``.
        fit_error : bool, default True
            Whether to allow for the errors that the fit showed on held-out rows.

        Returns
        -------
        TensorVariable
            ``(rows, classes)``, in the order of ``classes_``.

        Examples
        --------
        >>> import pm_copula as pmc
        >>> from sklearn.datasets import load_iris
        >>> iris = load_iris(as_frame=True).frame
        >>> import pymc as pm
        >>> model = pmc.MBIClassifier().fit(iris, "target")
        >>> with pm.Model():
        ...     terms = model.log_likelihood("flowers", iris)
        >>> terms.type.shape
        (150, 3)
        """
        from pm_copula.models.observe import class_log_likelihood
        from pm_copula.models.observed_table import ObservedTable

        table = ObservedTable.of(self._state, X, covariates, obs_cov)
        return class_log_likelihood(name, table, fit_error)

    def separation(
        self, *, draws: int = 1000, random_seed: Any = None, progressbar: bool = True
    ) -> xr.DataArray:
        """Estimate how far apart each pair of classes is: 0 if alike, and 1 if they never overlap.

        This is the Jensen-Shannon divergence in bits, from ``draws`` rows of each class. It is kept
        within what rows held out in ``fit`` bear out, so sampling error does not pass for a gap.

        Examples
        --------
        >>> import pm_copula as pmc
        >>> from sklearn.datasets import load_iris
        >>> iris = load_iris(as_frame=True).frame
        >>> apart = pmc.YADA().fit(iris, "target").separation(random_seed=1)
        >>> bool(apart.loc[0, 2] > apart.loc[1, 2])
        True
        """
        return separation.separation(self._state, draws, random_seed, progressbar)
