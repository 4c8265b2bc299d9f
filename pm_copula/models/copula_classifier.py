"""Class probabilities from a mixture for each class, on scores that all classes share."""

from collections.abc import Mapping
from typing import Any

from pm_copula.data.limits import MAX_COVARIANCE_CELLS, check_size
from pm_copula.data.source import Source
from pm_copula.models.classifier import Classifier
from pm_copula.models.fit import Fit
from pm_copula.models.held_out import calibrated
from pm_copula.models.labels import Classes
from pm_copula.models.mixtures.fitting import (
    STUDENT_DFS,
    Mixtures,
    component_count,
    training_sample,
)
from pm_copula.models.mixtures.search import Search
from pm_copula.models.mixtures.warped import Warps
from pm_copula.models.options import power_of


class CopulaClassifier(Classifier):
    """Class probabilities for features that are not normal, from a mixture for each class.

    Each feature has one warp for all classes. In each class the scores follow a mixture of Student
    t components, shrunk to one covariance. Held-out log loss chooses the warps, the components,
    their shrinkage and tails, and the temperature.

    Parameters
    ----------
    temperature : float or "auto", default "auto"
        What the log density is divided by before Bayes' rule; chosen by held-out log loss.
    components : int or "auto", default "auto"
        The components of each class; 1 is regularised discriminant analysis.
    kinds : mapping, optional
        Overrides the inferred kind of a column, as in ``YADA``.

    Examples
    --------
    >>> import pm_copula as pmc
    >>> from sklearn.datasets import load_iris
    >>> iris = load_iris(as_frame=True).frame
    >>> model = pmc.CopulaClassifier().fit(iris, "target")
    >>> model.predict(iris.tail(1)).closed_form["map"].item()
    2
    """

    _tag = "copula_classifier"

    def __init__(
        self,
        temperature: float | str = "auto",
        *,
        components: int | str = "auto",
        kinds: Mapping | None = None,
    ) -> None:
        self.temperature = temperature
        self.components = components
        self.kinds = kinds

    def _fit(self, source: Source, like: Any = None) -> Fit:
        power, components = power_of(self.temperature), component_count(self.components)
        training = training_sample(source)
        warps = Warps(training)
        width = len(warps.coding.source)
        remedy = "Use fewer features or classes, or MBIClassifier."
        check_size(len(source.class_rows) * width**2, MAX_COVARIANCE_CELLS, "covariances", remedy)
        mixtures = Mixtures(warps.options, components, STUDENT_DFS, 0.0, power)
        setting = like.density.setting if like else Search(mixtures, source, training).best()
        fit = Fit(mixtures.fitted(source, training, setting), Classes.of(source))
        if like:
            return Fit(fit.density, fit.labels, like.power)
        return calibrated(fit, training, mixtures.folds(training, setting), power)
