"""Multivariate Bayesian inversion: a conjugate linear model of the features, inverted."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import xarray as xr
from scipy.special import softmax

from pm_copula.closed_form.calibration.folds import TUNING_ROWS
from pm_copula.closed_form.core.arrays import log
from pm_copula.closed_form.linear.basis import Basis
from pm_copula.closed_form.linear.conjugate import ConjugatePrior
from pm_copula.data.limits import check_count, check_size
from pm_copula.data.schema import Schema
from pm_copula.data.source import InMemory, Source
from pm_copula.models.base import Model
from pm_copula.models.classifier import Classifier
from pm_copula.models.fit import Fit
from pm_copula.models.held_out import calibrated
from pm_copula.models.labels import Labels, Targets, training_labels
from pm_copula.models.linear import merging
from pm_copula.models.linear.density import LinearDensity
from pm_copula.models.linear.design import Design
from pm_copula.models.linear.estimation import Estimate, Statistics, estimate, least_squares
from pm_copula.models.linear.folds import ROWS_PER_FEATURE, linear_folds
from pm_copula.models.options import check_choice
from pm_copula.models.priors.forms import check_weights
from pm_copula.models.training import Sampling, TrainingRows

DEGREE = 3
KNOTS = 5
# Higher powers are all but collinear, and each row's cost grows as the square of the knots.
MAX_DEGREE = 8
MAX_KNOTS = 30
# The outer knots are at these quantiles, so that a few extreme targets get no piece of their own.
OUTER_KNOTS = (0.025, 0.975)
# From this many classes x features², half as many rows are held out.
COSTLY_ROW = 1e6


class MBI(Model):
    """What the two conjugate models share."""

    parameter_prior: str | ConjugatePrior

    def _basis(self, labels: Any, earlier: Basis | None = None) -> Basis | None:
        return None

    def _design(self, schema: Schema, labels: Labels, earlier: Basis | None = None) -> Design:
        if not isinstance(self.parameter_prior, ConjugatePrior):
            check_choice("parameter_prior", self.parameter_prior, ("auto", "flat"))
        return Design(schema, self._basis(labels, earlier), self.parameter_prior == "auto")

    def _fit(self, source: Source, like: Any = None) -> Fit:
        labels = training_labels(source)
        fit = self._fit_design(self._design(source.schema, labels), labels, source, bool(like))
        return replace(fit, power=like.power) if like else fit

    def _fit_design(
        self,
        design: Design,
        labels: Labels,
        source: Source,
        bare: bool,
        earlier: Statistics | None = None,
    ) -> Fit:
        """Fit rows beside any ``earlier`` ones. The paper's priors and ``bare`` hold none out."""

        def fitted(rows: Source, final: bool = True) -> LinearDensity:
            return LinearDensity(
                design, estimate(design, rows, self.parameter_prior, earlier, final)
            )

        density = fitted(source)
        if bare or self.parameter_prior != "auto":
            return Fit(density, labels, sampling=Sampling(int(source.class_rows.sum())))
        costly = len(source.class_rows) * len(density.estimate.kept) ** 2 > COSTLY_ROW
        training = TrainingRows.of(source, TUNING_ROWS // (2 if costly else 1))
        folds = linear_folds(density, source, training, fitted)
        density = replace(density, design_effect=training.sampling.design_effect)
        rows = density.estimate.moments.count / density.design_effect
        trusted = rows >= ROWS_PER_FEATURE * len(density.estimate.kept)
        return calibrated(Fit(density, labels), training, folds, None, False, trusted)

    @property
    def posterior_(self) -> ConjugatePrior:
        """The posterior's ``M``, ``Lambda``, ``Omega`` and ``nu``, in the form of a prior."""
        density = self.state_.density
        design, fitted, effect = density.design, density.estimate, density.design_effect
        posterior = fitted.posterior
        moments = fitted.moments.select(np.arange(design.size))
        Lambda = np.asarray(moments.scatter) + moments.weight * np.outer(moments.mean, moments.mean)
        if isinstance(self.parameter_prior, ConjugatePrior):
            Lambda += np.asarray(self.parameter_prior.Lambda)
        if shrinkage := fitted.shrinkage:
            Lambda[: design.label_size, : design.label_size] += shrinkage.Lambda
        M = posterior.uncentring(design.constant) @ posterior.M
        nu = posterior.nu - (posterior.df - 2) * (1 - 1 / effect)
        return ConjugatePrior(M, Lambda / effect, np.array(posterior.Omega) / effect, nu)

    def log_evidence(self) -> float:
        """Give the log marginal likelihood of the training features, given labels and covariates.

        It is exact under a ``ConjugatePrior``. The default prior is partly flat, so here all
        coefficients get one row's worth of information about their estimate.

        Examples
        --------
        >>> import pm_copula as pmc
        >>> from sklearn.datasets import load_iris
        >>> iris = load_iris(as_frame=True).frame
        >>> round(pmc.MBIClassifier().fit(iris, "target").log_evidence(), -1)
        -150.0
        """
        design = self._state.density.design
        fitted = self._state.density.estimate
        if self.parameter_prior == "flat":
            raise ValueError("The flat prior has no evidence. Use 'auto' or a ConjugatePrior.")
        if not fitted.complete:
            raise ValueError("The evidence has a closed form only if no feature is missing.")
        fit = least_squares(design, fitted.moments, fitted.kept)
        if isinstance(self.parameter_prior, ConjugatePrior):
            return fit.conjugate(self.parameter_prior.checked(design.size, len(fitted.kept)))[1]
        return fit.shrunk_evidence(fitted.shrinkage)

    def update(self, X: Any, y: Any = None, *, covariates: Any = None, obs_cov: Any = None) -> Self:
        """Return a new model, as if fitted on the earlier rows and these.

        The arguments are those of ``fit``; ``y`` and ``covariates`` default to the same columns.
        The new rows may bring new classes and levels, and are independent of the earlier ones.
        A spline keeps the first fit's knots, so give ``knots`` that cover all the targets. With
        missing cells the result is approximate. The temperature is pooled from both sets of rows.

        Examples
        --------
        >>> import pm_copula as pmc
        >>> from sklearn.datasets import load_iris
        >>> iris = load_iris(as_frame=True).frame
        >>> model = pmc.MBIClassifier().fit(iris[:100], "target").update(iris[100:])
        >>> len(model.classes_)
        3
        """
        old = self._state.schema
        table = old.table(X, old.label.name if y is None else y, covariates, obs_cov)
        table = table.only(old.features).for_fitting(1)[0]
        share = len(table) / (len(table) + self._state.density.estimate.moments.count)
        schema = merging.joint_schema(old, merging.schema_like(old, table), share)
        source = InMemory(schema, schema.rows(table))
        added = training_labels(source)
        design, labels = self._joint(schema, [self._state], added)
        own = self._state.density
        earlier = merging.carried_over(own.estimate.statistics, own.design, design)
        of_new_rows = self._fit_design(design, labels, source, False, earlier)
        return self._with_state(
            merging.pooled(of_new_rows.density, labels, self._state, of_new_rows)
        )

    def merge(self, other: Self) -> Self:
        """Return a new model, as if fitted on this model's rows and the other's.

        Examples
        --------
        >>> import pm_copula as pmc
        >>> from sklearn.datasets import load_iris
        >>> iris = load_iris(as_frame=True).frame
        >>> first, second = (pmc.MBIClassifier().fit(iris[i::2], "target") for i in (0, 1))
        >>> model = first.merge(second)
        """
        if type(other) is not type(self) or not _same(self.get_params(), other.get_params()):
            raise ValueError("Only models of one class, with the same options, can be merged.")
        fits = [self._state, other._state]
        first, second = (fit.density.estimate.moments.count for fit in fits)
        schema = merging.joint_schema(fits[0].schema, fits[1].schema, second / (first + second))
        design, labels = self._joint(schema, fits)
        ours, theirs = (
            merging.carried_over(f.density.estimate.statistics, f.density.design, design)
            for f in fits
        )
        fitted = Estimate.of(design, ours.joined(theirs), self.parameter_prior)
        return self._with_state(merging.pooled(LinearDensity(design, fitted), labels, *fits))

    def _joint(self, schema: Schema, fits: Sequence[Any], *more: Any) -> tuple[Design, Any]:
        bases = [fit.density.design.basis for fit in fits if fit.density.design.basis]
        if bases and not np.array_equal(bases[0].breaks, bases[-1].breaks):
            raise ValueError("The splines have different knots. Give both models the same knots=.")
        label = schema.columns[-1]
        parts = [fit.labels.carried_over(fit.schema.columns[-1], label) for fit in fits]
        labels = sum([*parts[1:], *more], start=parts[0])
        return self._design(schema, labels, bases[0] if bases else None), labels


def _same(first: Any, second: Any) -> bool:
    if isinstance(first, ConjugatePrior) and isinstance(second, ConjugatePrior):
        first, second = vars(first), vars(second)
    if isinstance(first, dict) and isinstance(second, dict):
        return first.keys() == second.keys() and all(_same(first[k], second[k]) for k in first)
    return np.array_equal(first, second)


class MBIClassifier(MBI, Classifier):
    """Class probabilities from a linear model with a mean for each class and one covariance.

    Parameters
    ----------
    parameter_prior : "auto", "flat" or ConjugatePrior, default "auto"
        ``"auto"`` shrinks the covariance as far as the evidence asks, and effects that are mostly
        noise. It works with any number of features, and tempers Bayes' rule where held-out rows
        show it to be too sure. ``"flat"`` is the paper's prior.
    kinds : mapping, optional
        Overrides the inferred kind of a column, as in ``YADA``.

    Examples
    --------
    >>> import pm_copula as pmc
    >>> from sklearn.datasets import load_iris
    >>> iris = load_iris(as_frame=True).frame
    >>> model = pmc.MBIClassifier().fit(iris, "target", covariates="sepal width (cm)")
    >>> model.predict(iris.head(1)).closed_form["map"].item()
    0
    """

    _tag = "mbi_classifier"

    def __init__(
        self, parameter_prior: str | ConjugatePrior = "auto", *, kinds: Mapping | None = None
    ) -> None:
        self.parameter_prior = parameter_prior
        self.kinds = kinds


class MBIRegressor(MBI):
    """The posterior density of a target, from a model in which the features depend on it.

    Parameters
    ----------
    parameter_prior : "auto", "flat" or ConjugatePrior, default "auto"
        As in ``MBIClassifier``.
    basis : {"linear", "polynomial", "spline"}, default "linear"
        How the features' means depend on the target. Unless it is linear, a posterior can have
        several modes.
    degree : int, default 3
        The degree of the polynomial.
    knots : int or array_like, default 5
        The knots of the natural cubic spline, or how many to place at quantiles of the target.
    kinds : mapping, optional
        Overrides the inferred kind of a column, as in ``YADA``.
    bounds : pair, optional
        The least and the greatest possible target, with None for an open end.

    Examples
    --------
    >>> import pm_copula as pmc
    >>> from sklearn.datasets import load_iris
    >>> iris = load_iris(as_frame=True).frame
    >>> model = pmc.MBIRegressor().fit(iris, "petal length (cm)", covariates="target")
    >>> closed_form = model.predict(iris.head(1)).closed_form
    >>> bool(closed_form["lower"] < iris.loc[0, "petal length (cm)"] < closed_form["upper"])
    True
    """

    _tag = "mbi_regressor"
    _classifies = False

    def __init__(
        self,
        parameter_prior: str | ConjugatePrior = "auto",
        basis: str = "linear",
        *,
        degree: int = DEGREE,
        knots: Any = KNOTS,
        kinds: Mapping | None = None,
        bounds: tuple[float | None, float | None] | None = None,
    ) -> None:
        self.parameter_prior = parameter_prior
        self.basis = basis
        self.degree = degree
        self.knots = knots
        self.kinds = kinds
        self.bounds = bounds

    def _basis(self, labels: Targets, earlier: Basis | None = None) -> Basis:
        check_choice("basis", self.basis, ("linear", "polynomial", "spline"))
        for option, default, basis in (
            ("degree", DEGREE, "polynomial"),
            ("knots", KNOTS, "spline"),
        ):
            if self.basis != basis and not np.array_equal(getattr(self, option), default):
                raise ValueError(f"{option}= needs basis={basis!r}, not {self.basis!r}.")
        if self.basis == "linear":
            return Basis.linear()
        # A user's prior is about particular regressors, so those must not be rescaled.
        if earlier and (self.basis == "spline" or isinstance(self.parameter_prior, ConjugatePrior)):
            return earlier
        if self.basis == "polynomial":
            check_size(check_count(self.degree, "degree"), MAX_DEGREE, "degrees", "Use a spline.")
            return Basis.polynomial(self.degree, labels.tally.low, labels.tally.high)
        count = (
            check_count(self.knots, "knots", least=2)
            if np.ndim(self.knots) == 0
            else len(self.knots)
        )
        check_size(count, MAX_KNOTS, "knots", "Use fewer.")
        if np.ndim(self.knots) == 0:
            return Basis.spline(labels.quantile(np.linspace(*OUTER_KNOTS, count)))
        knots = np.asarray(self.knots, dtype=float)
        if count < 2 or not (np.isfinite(knots).all() and (np.diff(knots) > 0).all()):
            raise ValueError("knots must be two or more finite, rising targets.")
        return Basis.spline(knots)


def model_probabilities(
    models: Mapping[str, MBI], prior: Mapping[str, float] | None = None
) -> xr.Dataset:
    """Compare MBI models of the same features and rows by their evidence.

    Parameters
    ----------
    models : mapping
        Fitted models by name. They may differ in label, covariates, basis and prior.
    prior : mapping, optional
        The prior weight of each model; equal by default.

    Returns
    -------
    Dataset
        ``log_evidence`` and the posterior ``probability`` of each ``model``.

    Examples
    --------
    >>> import pm_copula as pmc
    >>> from sklearn.datasets import load_iris
    >>> iris = load_iris(as_frame=True).frame
    >>> flowers = iris.drop(columns="target")
    >>> models = {basis: pmc.MBIRegressor(basis=basis) for basis in ("linear", "spline")}
    >>> models = {name: model.fit(flowers, "petal length (cm)") for name, model in models.items()}
    >>> pmc.model_probabilities(models)["probability"].idxmax().item()
    'spline'
    """
    if not models or not all(isinstance(model, MBI) for model in models.values()):
        raise TypeError("Give a dict of fitted MBIClassifier or MBIRegressor models.")
    evidence = np.array([model.log_evidence() for model in models.values()])
    data = {
        (model.state_.density.estimate.moments.count, frozenset(model.state_.density.names))
        for model in models.values()
    }
    if len(data) > 1:
        raise ValueError("Evidences compare only for the same rows and features, and these differ.")
    if prior is not None and set(prior) != set(models):
        raise ValueError(f"The prior must name each of the models, {list(models)}.")
    weights = np.array([1.0 if prior is None else prior[name] for name in models])
    check_weights(weights)
    variables = {"log_evidence": evidence, "probability": softmax(evidence + log(weights))}
    return xr.Dataset(
        {name: ("model", v) for name, v in variables.items()}, {"model": list(models)}
    )
