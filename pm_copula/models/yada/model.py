"""Yet Another Discriminant Analysis: a copula with data-driven marginals for each class."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pm_copula.closed_form.core.arrays import Array, Mask
from pm_copula.closed_form.marginals.tail_models import tail_pair
from pm_copula.data.cells import level_array
from pm_copula.data.level_coding import Coding
from pm_copula.data.limits import MAX_COVARIANCE_CELLS, check_count, check_size
from pm_copula.data.results import per_class
from pm_copula.data.source import Source
from pm_copula.models.classifier import Classifier
from pm_copula.models.fit import Fit, YADAFit
from pm_copula.models.held_out import calibrated
from pm_copula.models.labels import Classes
from pm_copula.models.mixtures.fitting import Mixtures, component_count, training_sample
from pm_copula.models.mixtures.search import Search
from pm_copula.models.options import check_choice, power_of
from pm_copula.models.printing import listed
from pm_copula.models.separation import between_classes, simulated_log_density
from pm_copula.models.yada import queries
from pm_copula.models.yada.marginals import OWN, Marginals
from pm_copula.rules.density import free_density, ruled
from pm_copula.rules.finding import find_rules
from pm_copula.rules.gaps import GapTrees
from pm_copula.rules.recoding import Recoding

# Beside the label's log loss, that of all the features together has this weight in the search.
FEATURES_WEIGHT = 1.0
METHODS = ("likelihood", "mahalanobis", "ensemble")


class YADA(Classifier):
    """A copula for each class, or one for the whole table if fitted without a label.

    The normal scores of data-driven marginals follow a normal distribution or, where clusters or
    curves call for it, a mixture. The held-out likelihood of the features and the label chooses the
    marginals, the components and their shrinkage.

    Parameters
    ----------
    marginals : {"kde", "empirical"}, default "kde"
        How to smooth continuous columns.
    kinds : mapping, optional
        Overrides the inferred kind of a column: ``"continuous"``, ``"mixed"`` (continuous with
        point masses), ``"discrete"``, ``"ordinal"`` or ``"categorical"``.
    bounds : mapping, optional
        ``(lower, upper)`` by column name, with None for an open end.
    temperature : float or "auto", default "auto"
        What ``log_density`` is divided by before Bayes' rule; chosen by held-out log loss.
    components : int or "auto", default "auto"
        The components of each class; 1 is the paper's Gaussian copula on each class's marginals.
        With ``"auto"``, held-out rows choose them, and a table that one copula fits gets one.
    tails : str or pair of str, optional
        The left and right tails beyond the data: ``"gaussian"``, ``"exponential"``,
        ``"lognormal"`` or ``"power"``. By default empirical marginals have the first, and kernel
        estimates the last, or the second under several components.
    method : {"likelihood", "mahalanobis", "ensemble"}, default "likelihood"
        What the classes are weighed by: their density, the distance of the normal scores, or the
        votes of random subsets of the features.
    rules : "auto" or None, default "auto"
        Whether to find rules that all training rows obey, such as steps, totals and orders, which
        ``sample`` and ``impute`` then obey too. A rule between columns recodes the table before the
        fit: the density is one of the free columns, and the others are worked out from them.
    ensemble_size, subset_size : int, optional
        The number of subsets, and of features in each: by default 100, and half of the features.
    random_seed : int, optional
        The seed of the subsets. Nothing else in fitting is random.

    Examples
    --------
    >>> import pm_copula as pmc
    >>> from sklearn.datasets import load_iris
    >>> iris = load_iris(as_frame=True).frame
    >>> model = pmc.YADA(bounds={"petal width (cm)": (0, None)}).fit(iris, "target")
    >>> model.predict(iris.tail(1)).closed_form["map"].item()
    2
    """

    _tag = "yada"
    _needs_label = False

    def __init__(
        self,
        marginals: str = "kde",
        kinds: Mapping | None = None,
        bounds: Mapping | None = None,
        temperature: float | str = "auto",
        *,
        components: int | str = "auto",
        tails: str | tuple[str, str] | None = None,
        method: str = "likelihood",
        rules: str | None = "auto",
        ensemble_size: int = 100,
        subset_size: int | None = None,
        random_seed: int | None = None,
    ) -> None:
        self.marginals = marginals
        self.kinds = kinds
        self.bounds = bounds
        self.temperature = temperature
        self.components = components
        self.tails = tails
        self.method = method
        self.rules = rules
        self.ensemble_size = ensemble_size
        self.subset_size = subset_size
        self.random_seed = random_seed

    def _check_arguments(self, y: Any, covariates: Any, obs_cov: Any) -> None:
        if covariates is not None or obs_cov is not None:
            raise ValueError("YADA takes no covariates or obs_cov. Use CopulaClassifier for them.")

    def _fit(self, source: Source, like: Any = None) -> Fit:
        check_choice("marginals", self.marginals, ("kde", "empirical"))
        check_choice("method", self.method, METHODS)
        check_choice("rules", self.rules, ("auto", None))
        power, components = power_of(self.temperature), component_count(self.components)
        tails = tail_pair("gaussian" if self.tails is None else self.tails)
        subsets = self._subsets(len(source.schema.features))
        table = source
        recoding, source = (
            find_rules(table) if self.rules else (Recoding.plain(table.schema), table)
        )
        schema = source.schema
        coding = Coding.questions(schema.features, source.level_scores)
        size = len(source.class_rows) * len(coding.source) ** 2
        remedy = "Use fewer features or classes, or MBIClassifier."
        check_size(size, MAX_COVARIANCE_CELLS, "correlations", remedy)

        training = training_sample(source)
        smoothing = ("local", self.tails and tails) if self.marginals == "kde" else (tails, None)
        marginals = Marginals(source, training, coding, *smoothing)  # type: ignore[arg-type]
        options = marginals.options(components)
        weight = FEATURES_WEIGHT / len(schema.features) if schema.label else 1.0
        mixtures = Mixtures(options, components, (np.inf,), weight, power, single_only=(OWN,))
        setting = free_density(like.density).setting if like else None
        if setting is None or setting.marginals not in options:
            setting = Search(mixtures, source, training).best()
        mixtures = replace(
            mixtures, marginals=marginals.options(components, setting.components > 1)
        )
        gaps = GapTrees.fit(table) if recoding.has_heaps and not like else None
        density = ruled(mixtures.fitted(source, training, setting), recoding, gaps)
        fit = YADAFit(density, Classes.of(source), rule=self.method, subsets=subsets)
        if like:
            return replace(fit, power=like.power)
        power = 1.0 if self.method == "ensemble" else power
        folds = [
            (replace(fold, rows=recoding.restored(fold.rows)), ruled(free, recoding))
            for fold, free in mixtures.folds(training, setting)
        ]
        return calibrated(fit, training, folds, power)

    def _subsets(self, features: int) -> Mask:
        if self.method != "ensemble":
            return np.zeros((0, features), bool)
        size = (features + 1) // 2 if self.subset_size is None else self.subset_size
        if check_count(size, "subset_size") > features:
            raise ValueError(f"subset_size is {size}, but the table has {features} features.")
        members = np.tile(
            np.arange(features) < size, (check_count(self.ensemble_size, "ensemble_size"), 1)
        )
        return np.random.default_rng(self.random_seed).permuted(members, axis=1)

    @property
    def kinds_(self) -> dict[Any, str]:
        """The kind of each feature, as declared or inferred, or ``"worked out"`` by a rule."""
        scores = free_density(self.state_.density).scores
        layout, coding = scores.marginals.layout, scores.coding
        found = np.select([layout.discrete, layout.has_atoms], ["discrete", "mixed"], "continuous")
        inferred = dict(zip(coding.source, found.tolist(), strict=True))
        free = {
            c.name: c.kind if c.form == "level" else inferred[j]
            for j, c in enumerate(coding.columns)
        }
        return {c.name: free.get(c.name, "worked out") for c in self.state_.schema.features}

    @property
    def correlation_(self) -> xr.DataArray:
        """The correlation of each class's latent scores, over the columns of ``encode``."""
        return self._matrices(self._correlations())

    def _correlations(self) -> Array:
        density = free_density(self.state_.density)
        return density.scores.correlations(density.mixtures)

    def _matrices(self, values: Array) -> xr.DataArray:
        names = level_array(free_density(self._state.density).scores.coding.names)
        dims = ("category", "feature", "other_feature")
        matrices = xr.DataArray(values, dict.fromkeys(dims[1:], names), dims)
        return per_class(matrices, self._state.schema.classes)

    def _details(self) -> dict[str, Any]:
        kinds = self.kinds_
        lines = {
            kind: listed(name for name in kinds if kinds[name] == kind) for kind in kinds.values()
        }
        bounded = [
            f"{c.name} {c.bounds}"
            for c in self.state_.schema.features
            if np.isfinite(c.bounds).any()
        ]
        return lines | ({"bounded": listed(bounded)} if bounded else {})

    def marginal_log_density(self, X: Any) -> xr.DataArray:
        """Give each feature's own log density or mass, ``(obs, category, feature)``; 0 if missing.

        Examples
        --------
        >>> import pm_copula as pmc
        >>> from sklearn.datasets import load_iris
        >>> iris = load_iris(as_frame=True).frame
        >>> pmc.YADA().fit(iris, "target").marginal_log_density(iris).shape
        (150, 3, 4)
        """
        return self._ask(queries.marginal_log_density, X)

    def conditional_log_density(self, X: Any, given: Sequence[Any]) -> xr.DataArray:
        """Give the log density of each row's other features, given those named in ``given``.

        Examples
        --------
        >>> import pm_copula as pmc
        >>> from sklearn.datasets import load_iris
        >>> iris = load_iris(as_frame=True).frame
        >>> model = pmc.YADA().fit(iris, "target")
        >>> model.conditional_log_density(iris, given=["petal length (cm)"]).shape
        (150, 3)
        """
        return self._ask(partial(queries.conditional_log_density, given=given), X)

    def to_scores(self, X: Any, label: Any = None) -> xr.DataArray:
        """Map rows to the normal scores of a class, over the columns of ``encode``.

        A point mass gives the mean score of its interval, and a missing cell gives NaN. ``label``
        is one class for all rows or one for each, and by default the prediction.

        Examples
        --------
        >>> import pm_copula as pmc
        >>> from sklearn.datasets import load_iris
        >>> iris = load_iris(as_frame=True).frame
        >>> pmc.YADA().fit(iris, "target").to_scores(iris, iris["target"]).shape
        (150, 4)
        """
        return self._ask(queries.to_scores, X, label=label)

    def from_scores(self, scores: Any, label: Any = None) -> pd.DataFrame:
        """Map normal scores back to a table of features, for one class or one for each row.

        Examples
        --------
        >>> import pm_copula as pmc
        >>> from sklearn.datasets import load_iris
        >>> iris = load_iris(as_frame=True).frame
        >>> pmc.YADA().fit(iris, "target").from_scores([[0, 0, 0, 0]], 0).shape
        (1, 4)
        """
        return queries.from_scores(self._state, scores, label)

    def implied_correlation(self) -> xr.DataArray:
        """Give the Pearson correlation of the features that each class's copula implies.

        Examples
        --------
        >>> import pm_copula as pmc
        >>> from sklearn.datasets import load_iris
        >>> iris = load_iris(as_frame=True).frame
        >>> pmc.YADA().fit(iris, "target").implied_correlation().shape
        (3, 4, 4)
        """
        return self._matrices(queries.implied_correlations(self._state))

    def entropy(
        self, *, draws: int = 1000, random_seed: Any = None, progressbar: bool = True
    ) -> xr.DataArray:
        """Estimate each class's entropy in nats, from ``draws`` rows of it.

        Examples
        --------
        >>> import pm_copula as pmc
        >>> from sklearn.datasets import load_iris
        >>> iris = load_iris(as_frame=True).frame
        >>> pmc.YADA().fit(iris, "target").entropy(random_seed=1).dims
        ('category',)
        """
        log_density = simulated_log_density(self._state, draws, random_seed, progressbar)
        entropy = -np.einsum("idi->id", log_density).mean(axis=1)
        return per_class(
            xr.DataArray(entropy, dims="category", name="entropy"), self._state.schema.classes
        )

    def divergence(
        self, *, draws: int = 1000, random_seed: Any = None, progressbar: bool = True
    ) -> xr.Dataset:
        """Estimate the Kullback-Leibler divergence of each class from each other, in nats.

        Returns
        -------
        Dataset
            ``total``, from ``draws`` rows of each class, and ``dependence``, the exact divergence
            of the latent normals, both ``(category, other_category)``. The second ignores the
            marginals and is no part of the first: it can be larger.

        Examples
        --------
        >>> import pm_copula as pmc
        >>> from sklearn.datasets import load_iris
        >>> iris = load_iris(as_frame=True).frame
        >>> pmc.YADA().fit(iris, "target").divergence(random_seed=1)["total"].shape
        (3, 3)
        """
        log_density = simulated_log_density(self._state, draws, random_seed, progressbar)
        total = between_classes(self._state, queries.divergence(log_density))
        dependence = between_classes(
            self._state, queries.dependence_divergence(self._correlations())
        )
        return xr.Dataset({"total": total, "dependence": dependence})
