"""The methods that all five models share."""

import inspect
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import Any, ClassVar, NoReturn, Self

import numpy as np
import xarray as xr

from pm_copula.data.frames import is_lazy
from pm_copula.data.limits import check_count
from pm_copula.data.progress import progress
from pm_copula.data.results import result
from pm_copula.data.schema import Schema
from pm_copula.data.source import InMemory, Source
from pm_copula.data.table import Table
from pm_copula.models import explanation
from pm_copula.models.fit import Fit
from pm_copula.models.query import query_table
from pm_copula.models.query.base import Query, encoded_features, provenance
from pm_copula.models.query.targets import common_grid
from pm_copula.models.sampling import imputation, replicates, synthesis
from pm_copula.models.sampling.conditions import is_table
from pm_copula.models.sampling.patterns import Patterns
from pm_copula.models.wording import described_density, described_rows
from pm_copula.rules.gaps import GapTrees


class Model(ABC):
    """A distribution of features given a label, which Bayes' rule inverts."""

    _tag: ClassVar[str]  # what files call this model
    _classifies: ClassVar[bool]
    _needs_label: ClassVar[bool] = True
    kinds: Mapping | None
    state_: Any
    patterns_ = Patterns()

    @abstractmethod
    def _fit(self, source: Source, like: Any = None) -> Fit:
        """Fit a source; only to predict, under the choices of the fit that it is to be ``like``."""

    def _details(self) -> dict[str, Any]:
        return {}

    @property
    def temperature_(self) -> float:
        """What ``log_density`` is divided by before Bayes' rule."""
        return 1 / self.state_.power

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        covariates: Any = None,
        obs_cov: Any = None,
        groups: Any = None,
        weights: Any = None,
        progressbar: bool = True,
    ) -> Self:
        """Fit the model to a table, replacing any earlier fit.

        Parameters
        ----------
        X : table
            A pandas, Polars, Arrow, xarray, NumPy or Dask table. Cells may be missing.
        y : column name or array_like, optional
            The classes or targets. Only ``YADA`` can do without.
        covariates : column names or table, optional
            What affects the features and is always known. Named columns are not features.
        obs_cov : array_like, AR1 or Exchangeable, optional
            The known covariance between rows: variances, a matrix or a structure.
        groups : column name or array_like, optional
            Each row's unit, such as its patient or school. A unit's rows are held out together,
            and intervals of parameters count units. Without it, units are looked for.
        weights : column name or array_like, optional
            Sampling weights. Their scale means nothing, and uncertainty follows their effective
            sample size.
        progressbar : bool, default True
            Whether long work shows its progress.

        Returns
        -------
        self

        Examples
        --------
        >>> import pm_copula as pmc
        >>> from sklearn.datasets import load_iris
        >>> iris = load_iris(as_frame=True).frame
        >>> model = pmc.MBIClassifier().fit(iris, "target")
        """
        with progress(f"Fitting {type(self).__name__}", None, progressbar) as tick:
            self._check_arguments(y, covariates, obs_cov)
            if is_lazy(X):
                from pm_copula.data.on_dask.partitions import check_independent
                from pm_copula.data.on_dask.source import OnDask

                check_independent(obs_cov)
                columns = X, y, covariates, groups, weights
                source: Source = OnDask.of(*columns, list(self.kinds or ()), self._schema, tick)
            else:
                table = Table.of(X, y, covariates, obs_cov, groups=groups, weights=weights)
                source = self._source(table.for_fitting()[0], tick)
            self.state_, self.patterns_ = self._fit(source), Patterns(GapTrees.fit(source))
        return self

    def _check_arguments(self, y: Any, covariates: Any, obs_cov: Any) -> None:
        if y is None and self._needs_label:
            raise ValueError(f"{type(self).__name__} requires y: a column's name, or its values.")

    def _schema(self, table: Table, like: Schema | None = None) -> Schema:
        bounds = getattr(self, "bounds", None)
        if bounds is not None and not self._classifies and table.label is not None:
            bounds = {table.label.name: bounds}
        schema = Schema.of(table, self._classifies, self.kinds, bounds, like)
        label = schema.label
        if label and (
            (len(label.levels) == 1 and not like)
            or (not label.levels and np.ptp(label.profile) == 0)
        ):
            raise ValueError(
                f"The label {label.name!r} has only one {'class' if label.levels else 'value'}, "
                f"and {type(self).__name__} needs at least two."
            )
        return schema

    def _source(
        self, table: Table, tick: Callable[[], None] = lambda: None, like: Schema | None = None
    ) -> InMemory:
        schema = self._schema(table, like)
        return InMemory.of(schema, table, tick).with_profiles()

    @property
    def _state(self) -> Any:
        if not hasattr(self, "state_"):
            raise ValueError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        return self.state_

    def _ask(
        self,
        question: Callable[..., Any],
        X: Any,
        covariates: Any = None,
        obs_cov: Any = None,
        progressbar: bool = False,
        **per_row: Any,
    ) -> Any:
        """Answer ``question(query, **per_row)``: at once in memory, and lazily on Dask."""
        if is_lazy(X):
            from pm_copula.data.on_dask.answers import lazy_answer

            answer = partial(_answer, question, self._state)
            return lazy_answer(answer, X, covariates, obs_cov, per_row)
        return question(query_table(self._state, X, covariates, obs_cov, progressbar), **per_row)

    def predict(
        self,
        X: Any,
        *,
        prior: Any = None,
        covariates: Any = None,
        obs_cov: Any = None,
        grid: Any = None,
        interval: float | None = None,
        draws: int | str = "auto",
        random_seed: Any = None,
        progressbar: bool = True,
    ) -> Any:
        """Find the posterior of each row's class or target.

        Parameters
        ----------
        X : table
            Columns are found by name, and missing features are marginalised.
        prior : optional
            None for the training distribution, a name (``"uniform"``, ``"empirical"``, and for
            targets ``"fitted"``), a mapping, a table with a row for each observation, a PyMC
            ``.dist()``, a frozen SciPy distribution, or posterior draws.
        covariates : column names or table, optional
            By default, the columns of ``X`` that were covariates in ``fit``.
        obs_cov : array_like, AR1 or Exchangeable, optional
            Each row uses only its own variance.
        grid : int or array_like, optional
            The targets at which to give densities, or their number. Given targets are also the
            only ones that count; by default the grid adapts.
        interval : float, optional
            The probability of a target's central interval, ``lower`` to ``upper``; by default 0.9.
        draws : int or "auto", default "auto"
            How many draws in all: 1,000, fewer where they would pass 100 MB, and none on Dask.
        random_seed : int or Generator, optional
            The seed of the draws.
        progressbar : bool, default True
            Whether long work shows its progress.

        Returns
        -------
        ArviZ object
            With the groups ``closed_form``, ``posterior`` if there are draws, and ``observed_data``
            if ``X`` has the label's column.

        Examples
        --------
        >>> import pm_copula as pmc
        >>> from sklearn.datasets import load_iris
        >>> iris = load_iris(as_frame=True).frame
        >>> idata = pmc.YADA().fit(iris, "target").predict(iris.head(2), prior="uniform")
        >>> idata.closed_form["map"].values.tolist()
        [0, 0]
        """
        if is_lazy(X):
            if draws not in ("auto", 0):
                raise ValueError("Dask input gives the closed form alone. Leave out draws=.")
            grid = grid if self._classifies else common_grid(self._state, prior, grid)
            question = partial(Query.closed_form, grid=grid, interval=interval)
            return result(closed_form=self._ask(question, X, covariates, obs_cov, prior=prior))
        query = query_table(self._state, X, covariates, obs_cov, progressbar)
        posterior = query.posterior(prior, grid, draws, random_seed, interval)
        return result(
            posterior=posterior.draws,
            closed_form=posterior.closed_form.assign_attrs(provenance(query.label, query.table)),
            observed_data=query.truth(),
        )

    def log_density(
        self,
        X: Any,
        *,
        label: Any = None,
        target: Any = None,
        covariates: Any = None,
        obs_cov: Any = None,
        progressbar: bool = True,
    ) -> xr.DataArray:
        """Give the log density of each row's features, with no temperature.

        ``predict`` is Bayes' rule on it, divided by ``temperature_``.

        Parameters
        ----------
        X, covariates, obs_cov, progressbar
            As in ``predict``.
        label, target : optional
            One value for all rows, or one for each. Without it, a classifier gives every class
            and a regressor averages over its default prior.

        Returns
        -------
        DataArray
            ``(obs, category)``, or ``(obs,)`` where there is no choice of class.

        Examples
        --------
        >>> import pm_copula as pmc
        >>> from sklearn.datasets import load_iris
        >>> iris = load_iris(as_frame=True).frame
        >>> pmc.MBIClassifier().fit(iris, "target").log_density(iris).shape
        (150, 3)
        """
        label = target if label is None else label
        density = self._ask(_log_density, X, covariates, obs_cov, progressbar, label=label)
        return density.rename("log_density").assign_attrs(method=self._state.density.method)

    def confidence(
        self,
        X: Any,
        label: Any = None,
        *,
        covariates: Any = None,
        obs_cov: Any = None,
        progressbar: bool = True,
    ) -> xr.Dataset:
        """Tell how ordinary each row is for a label.

        Parameters
        ----------
        X, covariates, obs_cov, progressbar
            As in ``predict``.
        label : optional
            One class or target for all rows, or one for each, perhaps from another model. By
            default, this model's prediction.

        Returns
        -------
        Dataset
            ``p_value``, the chance of a row of lower density, ``mahalanobis`` and ``label``.
            ``YADA`` adds its paper's scores, ``empirical`` and ``chi2``, and the others ``f_tail``,
            that chance under their own t distribution.

        Examples
        --------
        >>> import pm_copula as pmc
        >>> from sklearn.datasets import load_iris
        >>> iris = load_iris(as_frame=True).frame
        >>> model = pmc.YADA().fit(iris, "target")
        >>> bool(model.confidence(iris.head(1), label=2)["p_value"] < 0.01)
        True
        """
        return self._ask(Query.confidence, X, covariates, obs_cov, progressbar, label=label)

    def explain(
        self,
        X: Any,
        label: Any = None,
        *,
        against: Any = None,
        prior: Any = None,
        top: int | None = None,
        covariates: Any = None,
        obs_cov: Any = None,
    ) -> xr.Dataset:
        """Share the log odds of one label against another among the features.

        Parameters
        ----------
        X, prior, covariates, obs_cov
            As in ``predict``.
        label, against : optional
            One value for all rows, or one for each. By default the prediction, against the
            runner-up class or the median training target.
        top : int, optional
            Also name this many leading features, by contribution (``top``) and by marginal
            likelihood (``top_marginal``).

        Returns
        -------
        Dataset
            ``contribution (obs, feature)``, which includes interactions, ``dependence``, which no
            feature can be credited with, and ``prior`` sum to ``log_odds``. ``alone`` is what each
            feature says by itself, and ``marginal_log_likelihood`` the YADA paper's score.

        Examples
        --------
        >>> import pm_copula as pmc
        >>> from sklearn.datasets import load_iris
        >>> iris = load_iris(as_frame=True).frame
        >>> pmc.YADA().fit(iris, "target").explain(iris, top=2)["top"].shape
        (150, 2)
        """
        question = partial(explanation.explain, top=top)
        return self._ask(
            question, X, covariates, obs_cov, label=label, against=against, prior=prior
        )

    def sample(
        self,
        n: int,
        *,
        label: Any = None,
        given: Any = None,
        mass: float = 1.0,
        missing: bool = False,
        random_seed: Any = None,
        partitions: int | None = None,
    ) -> Any:
        """Draw synthetic rows.

        Parameters
        ----------
        n : int
            How many.
        label : optional
            One class or target, or how to weigh them: ``"uniform"`` to balance classes, or any
            other ``prior`` of ``predict``. By default, as in the training rows.
        given : mapping or table, optional
            By column name, a fixed value or a closed range such as ``slice(30, 40)``, in which None
            leaves an end open; or a table with a row of values for each of the ``n`` rows. The
            other columns are drawn given them. Covariates that are not fixed are drawn from their
            training values, independently.
        mass : float, default 1.0
            Draw only from the central region that holds this probability.
        missing : bool, default False
            Leave gaps in the features, as often and in such rows as the training rows have them.
        random_seed : int or Generator, optional
            The seed of the draws.
        partitions : int, optional
            Draw lazily on Dask, in this many parts with independent seeds.

        Returns
        -------
        ArviZ object
            ``posterior_predictive`` has a variable for each column; see ``to_frame``.

        Examples
        --------
        >>> import pm_copula as pmc
        >>> from sklearn.datasets import load_iris
        >>> iris = load_iris(as_frame=True).frame
        >>> model = pmc.YADA().fit(iris, "target")
        >>> rows = pmc.to_frame(model.sample(30, label="uniform", random_seed=1))
        >>> rows["target"].value_counts().tolist()
        [10, 10, 10]
        """
        n = check_count(n, "n")
        request = synthesis.Request.of(self._state, self.patterns_, n, label, given, mass, missing)
        if partitions is None:
            return result(posterior_predictive=request.rows(n, random_seed))
        if is_table(given):
            raise ValueError("A table of conditions is drawn in memory. Leave out partitions=.")
        from pm_copula.data.on_dask.answers import lazy_draws

        count = check_count(partitions, "partitions")
        return result(posterior_predictive=lazy_draws(request.rows, n, count, random_seed))

    def impute(
        self, X: Any, *, covariates: Any = None, draws: int = 20, random_seed: Any = None
    ) -> Any:
        """Draw the missing cells of each row given its other cells.

        A row's label is taken from the label's column where that has it, and is drawn otherwise.

        Parameters
        ----------
        X : table
            Rows with missing cells.
        covariates : column names or table, optional
            As in ``predict``. Missing levels of a covariate are drawn too.
        draws : int, default 20
            How many completed tables to draw.
        random_seed : int or Generator, optional
            The seed of the draws.

        Returns
        -------
        ArviZ object
            ``posterior_predictive`` has a ``(chain, draw, obs)`` variable for each column.

        Examples
        --------
        >>> import pm_copula as pmc
        >>> from sklearn.datasets import load_iris
        >>> iris = load_iris(as_frame=True).frame
        >>> model = pmc.YADA().fit(iris, "target")
        >>> completed = pmc.to_frame(model.impute(iris.mask(iris < 1), draws=4))
        >>> completed.loc[0].shape
        (150, 5)
        """
        query = query_table(self._state, X, covariates)
        return imputation.impute(query, self.patterns_, check_count(draws, "draws"), random_seed)

    def sample_posterior(
        self,
        X: Any = None,
        y: Any = None,
        *,
        covariates: Any = None,
        obs_cov: Any = None,
        draws: int | str = "auto",
        random_seed: Any = None,
        progressbar: bool = True,
    ) -> Any:
        """Draw the parameters independently, and replicate rows for posterior-predictive checks.

        Parameters
        ----------
        X, y, covariates, obs_cov, progressbar
            As in ``fit``; they do not change the posterior. ``y`` defaults to the label's column.
        draws : int or "auto", default "auto"
            How many draws in all: 400, or down to 100 where the replicated rows would pass 100 MB.
        random_seed : int or Generator, optional
            The seed of the draws.

        Returns
        -------
        ArviZ object
            ``posterior`` and, with ``X``, ``log_likelihood``, ``posterior_predictive``,
            ``observed_data`` and ``constant_data``.

        Examples
        --------
        >>> import pm_copula as pmc
        >>> from sklearn.datasets import load_iris
        >>> iris = load_iris(as_frame=True).frame
        >>> model = pmc.MBIClassifier().fit(iris, "target")
        >>> model.sample_posterior(draws=100).posterior["coefficients"].shape
        (2, 50, 3, 4)
        """
        schema, table = self._state.schema, None
        if X is not None:
            y = schema.label.name if y is None and schema.label else y
            table = schema.table(X, y, covariates, obs_cov).only(schema.features).for_fitting(1)[0]
        return replicates.posterior_draws(self._state, table, draws, random_seed, progressbar)

    def observe(
        self,
        name: str,
        X: Any,
        *,
        prior: Any = None,
        label: Any = None,
        target: Any = None,
        covariates: Any = None,
        obs_cov: Any = None,
        dims: Any = None,
        fit_error: bool | None = None,
    ) -> Any:
        """Add rows to the current PyMC model, as an observed variable.

        Its log likelihood is the one that ``predict`` inverts, temperature included. Where the PyMC
        model learns something of all the rows, such as their mix of classes or their mean target,
        the variable ``{name}_fit_error`` adds the errors that the fit showed on held-out rows.

        Parameters
        ----------
        name : str
            The variable's name.
        X, covariates, obs_cov
            As in ``predict``. ``X`` may also be a ``pm.Data``, whose last dimension names the
            columns.
        prior : tensor, optional
            Class probabilities, ``(classes,)`` or ``(rows, classes)``, under which the labels are
            summed out; for two classes, the probability of the second; or any fixed ``prior`` of
            ``predict``.
        label : optional
            Known classes, or a tensor of their positions in ``classes_``. Beside ``prior``, they
            count towards it, and the missing ones are summed out.
        target : tensor or array_like, optional
            A regressor's latent or known targets.
        dims : pair of str, optional
            The dimensions of rows and features; by default ``{name}_obs`` and ``{name}_feature``.
        fit_error : bool, optional
            Whether to add the fit's error; by default, where the model learns something of all the
            rows. To compare a fixed prior with a learnt one, give both the error.

        Returns
        -------
        TensorVariable

        Examples
        --------
        >>> import pm_copula as pmc
        >>> from sklearn.datasets import load_iris
        >>> iris = load_iris(as_frame=True).frame
        >>> import pymc as pm
        >>> model = pmc.YADA().fit(iris, "target")
        >>> with pm.Model():
        ...     flowers = model.observe("flowers", iris, prior=pm.Dirichlet("share", [1, 1, 1]))
        """
        from pm_copula.models.observe import observe
        from pm_copula.models.observed_table import ObservedTable

        table = ObservedTable.of(self._state, X, covariates, obs_cov)
        return observe(name, table, prior, label, target, dims, fit_error)

    def dist(
        self,
        label: Any = None,
        *,
        target: Any = None,
        covariates: Any = None,
        given: Any = None,
        columns: Sequence[Hashable] | None = None,
        size: Any = None,
        shape: Any = None,
    ) -> Any:
        """Give the distribution of rows of features, as an unnamed PyMC distribution.

        Each value below is one for all rows or one for each, and may be a tensor. In a tensor, a
        class or a covariate's level is its position.

        Parameters
        ----------
        label, target : optional
            The class or target. A model fitted without a label needs neither.
        covariates : mapping or table, optional
            The value of each covariate.
        given : mapping or table, optional
            Features to condition on, with NaN where a row lacks one. A tensor holds a column of
            ``encode``. It may also hold the label and the covariates.
        columns : sequence, optional
            The features that the distribution holds, by default all that are not given. Any others
            are integrated out.
        size, shape : optional
            As for any ``.dist()``; by default, one row for each that the values have.

        Returns
        -------
        TensorVariable
            Its last axis has the columns of ``encode``, and its logp is ``log_density``.

        Examples
        --------
        >>> import pm_copula as pmc
        >>> from sklearn.datasets import load_iris
        >>> iris = load_iris(as_frame=True).frame
        >>> model = pmc.MBIClassifier().fit(iris, "target")
        >>> model.dist(0, given={"petal width (cm)": 0.2}, size=10).type.shape
        (10, 3)
        """
        from pm_copula.models.latent import RowDistribution

        rows = RowDistribution.of(self._state.density, label, target, covariates, given)
        return rows.dist(columns, size=size, shape=shape)

    def latent(
        self,
        name: str,
        label: Any = None,
        *,
        target: Any = None,
        covariates: Any = None,
        given: Any = None,
        columns: Sequence[Hashable] | None = None,
        size: Any = None,
        shape: Any = None,
        dims: Any = None,
        initval: Any = None,
    ) -> Any:
        """Add unknown rows to the current PyMC model, with the fitted density as their prior.

        MCMC samples their normal scores, so the rows keep their bounds. Discrete columns must be
        given or left out.

        Parameters
        ----------
        name : str
            The variable's name.
        label, target, covariates, given, columns, size, shape
            As in ``dist``.
        dims : sequence of str, optional
            The last is that of the columns, by default ``{name}_feature``. If it has a coordinate,
            that chooses and orders them.
        initval : array_like, optional
            Where chains start.

        Returns
        -------
        TensorVariable

        Examples
        --------
        >>> import pm_copula as pmc
        >>> from sklearn.datasets import load_iris
        >>> iris = load_iris(as_frame=True).frame
        >>> import pymc as pm
        >>> model = pmc.MBIClassifier().fit(iris, "target")
        >>> with pm.Model():
        ...     true = model.latent("true", label=0, size=5)
        ...     measured = pm.Normal("measured", true, 0.3, observed=iris.values[:5, :4])
        """
        from pm_copula.models.latent import RowDistribution

        rows = RowDistribution.of(self._state.density, label, target, covariates, given)
        return rows.latent(name, columns, dims, initval, size=size, shape=shape)

    def encode(self, X: Any) -> xr.DataArray:
        """Give a table's features as the numbers that ``dist`` describes.

        Numbers are unchanged, dates become seconds and levels become one or more columns.

        Examples
        --------
        >>> import pm_copula as pmc
        >>> from sklearn.datasets import load_iris
        >>> iris = load_iris(as_frame=True).frame
        >>> pmc.YADA().fit(iris, "target").encode(iris).dims
        ('obs', 'feature')
        """
        return encoded_features(self._state, X)

    def save(self, path: str | os.PathLike) -> None:
        """Write the fitted model to one netCDF file, which ``pm_copula.load`` opens.

        The file holds summaries and no code. A failure leaves an earlier file whole.

        Examples
        --------
        >>> import tempfile
        >>> import pm_copula as pmc
        >>> from sklearn.datasets import load_iris
        >>> iris = load_iris(as_frame=True).frame
        >>> path = tempfile.mkdtemp() + "/iris.nc"
        >>> pmc.YADA().fit(iris, "target").save(path)
        """
        from pm_copula.models.stored_types import STORED_TYPES, SavedModel
        from pm_copula.storage import file

        saved = SavedModel(self._tag, self.get_params(), self._state, self.patterns_)
        file.write(path, saved, STORED_TYPES)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the constructor's arguments, as scikit-learn's tools expect."""
        return {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}

    def set_params(self, **params: Any) -> Self:
        """Change some of the constructor's arguments, for the next ``fit``."""
        if unknown := set(params) - set(self.get_params()):
            raise ValueError(f"{type(self).__name__} has no option {sorted(unknown)}.")
        vars(self).update(params)
        return self

    def __sklearn_tags__(self) -> NoReturn:
        raise TypeError(
            f"For scikit-learn's tools, wrap {type(self).__name__}() in pm_copula.sklearn's "
            "Classifier, Regressor or OutlierDetector."
        )

    def _with_state(self, state: Fit) -> Self:
        model = type(self)(**self.get_params())
        model.state_ = state
        return model

    def __repr__(self) -> str:
        defaults = inspect.signature(type(self)).parameters
        changed = {
            k: v for k, v in self.get_params().items() if repr(v) != repr(defaults[k].default)
        }
        head = f"{type(self).__name__}({', '.join(f'{k}={v!r}' for k, v in changed.items())})"
        if not hasattr(self, "state_"):
            return head
        details = described_rows(self.state_) | self._details() | described_density(self.state_)
        lines = [f"  {key}: {value}" for key, value in details.items()]
        rules = self.patterns_.density_of(self.state_).recoding.described()
        return "\n".join([head, *lines, *rules])


def _log_density(query: Query, label: Any) -> xr.DataArray:
    return query.log_density(label)


def _answer(question: Callable[..., Any], fit: Fit, X: Any, covariates: Any, **per_row: Any) -> Any:
    return question(query_table(fit, X, covariates), **per_row)
