"""scikit-learn estimators that wrap the models."""

from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import xarray as xr
from sklearn.base import BaseEstimator, ClassifierMixin, OutlierMixin, RegressorMixin, clone
from sklearn.utils import Tags, check_array, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from pm_copula.data.frames import as_frame, as_series, check_one_label
from pm_copula.models.base import Model
from pm_copula.models.copula_classifier import CopulaClassifier
from pm_copula.models.copula_regressor import CopulaRegressor
from pm_copula.models.evaluation.metrics import POINTS
from pm_copula.models.linear.mbi import MBIClassifier, MBIRegressor
from pm_copula.models.yada.model import YADA

__all__ = ["Classifier", "OutlierDetector", "Regressor"]
PANDAS_COLUMNS = (pd.Series, pd.DataFrame, pd.Categorical, pd.Index)


class _Adapter(BaseEstimator):
    """What the adapters share. The first of ``_suitable`` is the default model."""

    _suitable: ClassVar[tuple[type[Model], ...]]
    model: Model | None
    covariates: Any

    def set_params(self, **params: Any) -> Self:
        """Set options. Those that start with ``model__`` reach the default model too."""
        if params.get("model", self.model) is None and any("model__" in name for name in params):
            params["model"] = self._suitable[0]()
        return super().set_params(**params)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _fit(self, X: Any, y: Any, sample_weight: Any, groups: Any) -> Self:
        model = self._suitable[0]() if self.model is None else self.model
        if not isinstance(model, self._suitable):
            names = ", ".join(f"{kind.__name__}()" for kind in self._suitable)
            raise TypeError(f"{type(self).__name__} wraps one of {names}, not {model!r}.")
        table = self._table(X, reset=True)
        self.model_ = clone(model).fit(
            table,
            y,
            covariates=self.covariates,
            groups=_by_position(groups, "groups"),
            weights=_by_position(sample_weight, "sample_weight"),
            progressbar=False,
        )
        return self

    def _table(self, X: Any, reset: bool = False) -> pd.DataFrame:
        """Check ``X`` as scikit-learn does, but keep its text, dates and missing cells."""
        if not reset:
            check_is_fitted(self, "model_")
        if not hasattr(X, "columns"):
            # NumPy would turn the numbers of a mixed list into text.
            dtype = object if isinstance(X, list | tuple) else None
            X = check_array(X, dtype=dtype, ensure_all_finite=False, estimator=self)
        table = as_frame(X)
        validate_data(self, table, reset=reset, skip_check_array=True)
        if reset:
            self._columns = table.columns
        return table.set_axis(self._columns, axis=1)

    def _labels(self, y: Any, dtype: Any = None) -> np.ndarray:
        """Return ``y`` as an array, so that it pairs with the rows by position."""
        if y is None:
            name = type(self).__name__
            raise ValueError(f"{name} requires y to be passed, but the target y is None.")
        y = check_array(y, dtype=dtype, ensure_2d=False, ensure_min_samples=0, input_name="y")
        check_one_label(y.shape[1] if y.ndim == 2 else 1)
        return column_or_1d(y, warn=True)

    def _classes(self, y: Any) -> Any:
        """Return labels that pair by position. A categorical keeps its declared levels."""
        labels = self._labels(y)
        is_table_column = hasattr(y, "to_pandas") or isinstance(y, PANDAS_COLUMNS)
        declared = as_series(y, "y").array if is_table_column else None
        return declared if isinstance(declared, pd.Categorical) else labels


def _by_position(values: Any, what: str) -> Any:
    """Strip a column of its index. None and a column's name stay as they are."""
    if values is None or isinstance(values, str):
        return values
    return as_series(np.asarray(values) if hasattr(values, "__array__") else values, what).array


class Classifier(ClassifierMixin, _Adapter):
    """A scikit-learn classifier.

    Parameters
    ----------
    model : CopulaClassifier, MBIClassifier or YADA, optional
        By default ``CopulaClassifier()``. A copy is fitted.
    prior : optional
        The prior on the classes, as in the model's ``predict``.
    covariates : column names or positions, optional
        The columns of ``X`` that are covariates rather than features.

    Attributes
    ----------
    model_ : model
        The fitted copy.
    classes_ : ndarray
        The sorted labels.

    Examples
    --------
    >>> import pm_copula as pmc
    >>> from pm_copula.sklearn import Classifier
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> Classifier(pmc.MBIClassifier(), prior="uniform").fit(X, y).predict(X[::50])
    array([0, 1, 2])
    """

    _suitable = (CopulaClassifier, MBIClassifier, YADA)

    def __init__(
        self, model: Model | None = None, *, prior: Any = None, covariates: Any = None
    ) -> None:
        self.model = model
        self.prior = prior
        self.covariates = covariates

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit a copy of the model, with each row's sampling weight and unit if they are given."""
        labels = self._classes(y)
        y = np.asarray(labels)
        if not isinstance(labels, pd.Categorical):
            check_classification_targets(y)
        self.classes_ = np.unique(y)
        if any(isinstance(label, str) and not label.strip() for label in self.classes_):
            raise ValueError("y has blank labels, which count as missing. Name or drop them.")
        self._fit(X, labels, sample_weight, groups)
        # The model leaves out empty rows, and with them any class that has no others.
        known = self.model_.classes_.astype(y.dtype)
        # scikit-learn's metrics expect sorted classes, which an ordered categorical's are not.
        self.classes_, self._order = np.unique(known, return_index=True)
        return self

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """Give the log posterior of each of ``classes_``."""
        table = self._table(X)
        result = self.model_.predict(table, prior=self.prior, draws=0, progressbar=False)
        return result.closed_form["log_probability"].to_numpy()[:, self._order]

    def predict_proba(self, X: Any) -> np.ndarray:
        """Give the posterior probability of each of ``classes_``."""
        return np.exp(self.predict_log_proba(X))

    def predict(self, X: Any) -> np.ndarray:
        """Give each row's most probable class."""
        best = self.predict_log_proba(X).argmax(axis=1)
        return self.classes_[best]


class Regressor(RegressorMixin, _Adapter):
    """A scikit-learn regressor.

    Parameters
    ----------
    model : CopulaRegressor or MBIRegressor, optional
        By default ``CopulaRegressor()``. A copy is fitted.
    prior : optional
        The prior on the target, as in the model's ``predict``.
    covariates : column names or positions, optional
        The columns of ``X`` that are covariates rather than features.
    point : {"mean", "median", "map"}, default "mean"
        The summary of the posterior that is predicted. The mean suits squared error, and so
        ``score``; the median suits absolute error.

    Attributes
    ----------
    model_ : model
        The fitted copy.

    Examples
    --------
    >>> from pm_copula.sklearn import Regressor
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True)
    >>> mean, sd = Regressor().fit(X, y).predict(X[:5], return_std=True)
    >>> sd.shape
    (5,)
    """

    _suitable = (CopulaRegressor, MBIRegressor)

    def __init__(
        self,
        model: Model | None = None,
        *,
        prior: Any = None,
        covariates: Any = None,
        point: str = "mean",
    ) -> None:
        self.model = model
        self.prior = prior
        self.covariates = covariates
        self.point = point

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit a copy of the model, with each row's sampling weight and unit if they are given."""
        if self.point not in POINTS:
            raise ValueError(f"point must be one of {POINTS}, not {self.point!r}.")
        return self._fit(X, self._labels(y, float), sample_weight, groups)

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """Give each row's estimate and, if asked, its posterior standard deviation."""
        table = self._table(X)
        # The summaries do not depend on the number of grid points, so the fewest will do.
        posterior: xr.Dataset = self.model_.predict(
            table, prior=self.prior, grid=2, draws=0, progressbar=False
        ).closed_form
        estimate = posterior[self.point].to_numpy()
        return (estimate, posterior["sd"].to_numpy()) if return_std else estimate


class OutlierDetector(OutlierMixin, _Adapter):
    """A scikit-learn outlier detector, which flags the rows whose ``confidence`` is low.

    Parameters
    ----------
    model : any of the five models, optional
        By default ``YADA()``, which describes the whole table and ignores ``y``. The others need
        ``y`` in ``fit``, and judge a row at its predicted label. A copy is fitted.
    alpha : float, default 0.05
        The p-value below which a row is an outlier: about the share of ordinary rows flagged.
    covariates : column names or positions, optional
        The columns of ``X`` that are covariates rather than features.

    Attributes
    ----------
    model_ : model
        The fitted copy.
    offset_ : float
        ``alpha``, under scikit-learn's name for the threshold of ``score_samples``.

    Examples
    --------
    >>> from pm_copula.sklearn import OutlierDetector
    >>> from sklearn.datasets import load_iris
    >>> detector = OutlierDetector().fit(load_iris().data)
    >>> detector.predict([[5.0, 3.4, 1.5, 0.2], [5.0, 3.4, 6.5, 0.2]])
    array([ 1, -1])
    """

    _suitable = (YADA, CopulaClassifier, MBIClassifier, CopulaRegressor, MBIRegressor)

    def __init__(
        self, model: Model | None = None, *, alpha: float = 0.05, covariates: Any = None
    ) -> None:
        self.model = model
        self.alpha = alpha
        self.covariates = covariates

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit a copy of the model, with each row's sampling weight and unit if they are given."""
        if not 0 < self.alpha < 1:
            raise ValueError(f"alpha must be a number between 0 and 1, not {self.alpha!r}.")
        self.offset_: float = self.alpha
        labels = None if isinstance(self.model, YADA | None) else self._classes(y)
        return self._fit(X, labels, sample_weight, groups)

    def fit_predict(self, X: Any, y: Any = None, **params: Any) -> np.ndarray:
        """Fit, and flag the same rows."""
        return self.fit(X, y, **params).predict(X)  # the mixin's version would drop y

    def score_samples(self, X: Any) -> np.ndarray:
        """Give p-values, which unlike densities compare between rows that lack different cells."""
        table = self._table(X)
        return self.model_.confidence(table, progressbar=False)["p_value"].to_numpy()

    def decision_function(self, X: Any) -> np.ndarray:
        """Give each row's p-value less ``alpha``, which is negative for outliers."""
        return self.score_samples(X) - self.offset_

    def predict(self, X: Any) -> np.ndarray:
        """Give -1 for an outlier and 1 for an ordinary row."""
        return np.where(self.decision_function(X) < 0, -1, 1)
