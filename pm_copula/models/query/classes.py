"""Questions to a model of classes. A model fitted without a label has the one class 0."""

from typing import Any

import numpy as np
import xarray as xr

from pm_copula.closed_form.core.arrays import Array, draw_index
from pm_copula.data.column import UNSEEN
from pm_copula.models import inversion
from pm_copula.models.priors.classes import ClassPrior, class_prior
from pm_copula.models.priors.forms import resolved
from pm_copula.models.query.base import Comparison, Query


class ClassQuery(Query):
    """Rows whose label is one of a few classes."""

    def class_prior(self, prior: Any) -> ClassPrior:
        """Read a prior on classes."""
        prior = resolved(prior, self.rows.features, len(self.label.levels))
        return class_prior(prior, self.label.levels, self.fit.labels.counts, self.table)

    def log_likelihood(self) -> Array:
        """Return what Bayes' rule weighs the classes by, ``(rows, classes)``."""
        return self.map(lambda rows, _: self.fit.class_log_likelihood(rows))

    def class_log_density(self) -> Array:
        """Return the log density of the features in each class, ``(rows, classes)``."""
        return self.map(lambda rows, _: self.fit.density.at_labels(rows))

    def log_probability(self, prior: Any = None) -> Array:
        """Return the log posterior of each class."""
        bayes = self.class_prior(prior).posterior
        return self.map(lambda rows, block: bayes(self.fit.class_log_likelihood(rows), block))

    def probability(self, prior: Any) -> xr.DataArray:
        """Return the posterior of each class."""
        values = self.log_probability(prior)
        return self.labelled(np.exp(values, out=values), "category").rename("probability")

    def posterior(
        self, prior: Any, grid: Any, draws: int | str, random_seed: Any, interval: Any = None
    ) -> inversion.LabelPosterior:
        """Invert the model."""
        draws = inversion.draw_count(draws, len(self.rows))
        if inversion.checked_grid(grid, len(self.rows)) is not None:
            raise ValueError("grid= is for regressors. A classifier's grid is its classes.")
        if interval is not None:
            raise ValueError("interval= is for regressors. A classifier gives probabilities.")
        return inversion.class_posterior(
            self.log_probability(prior), self.label.levels, self.table.index, draws, random_seed
        )

    def best_label(self, prior: Any = None) -> Array:
        """Return each row's likeliest class."""
        return self.log_probability(prior).argmax(axis=1).astype(float)

    def label_quantiles(self, levels: Array, prior: Any = None, tempered: bool = True) -> Array:
        """Return the classes at ``(rows, draws)`` levels of each row's posterior cdf."""
        log_likelihood = self.log_likelihood() if tempered else self.class_log_density()
        probability = np.exp(self.class_prior(prior).posterior(log_likelihood))
        return draw_index(probability, levels).astype(float)

    def at_label(self, labels: Array) -> Array:
        """Return each row's log density in its own class; a class the model lacks has none."""
        values = self.map(lambda rows, _: self.fit.density.log_density(rows), labels.clip(min=0))
        return np.where(labels == UNSEEN, -np.inf, values)

    def log_density(self, label: Any) -> xr.DataArray:
        """Return the log density of the features, in one class or in each."""
        if self.fit.schema.classes and label is None:
            return self.labelled(self.class_log_density(), "category")
        return self.labelled(self.at_label(self.label_or_best(label)))

    def compare(self, label: Any, against: Any, prior: Any) -> Comparison:
        """Weigh one class against another: by default the likeliest against the runner-up."""
        log_likelihood = self.log_likelihood()
        bayes = self.class_prior(prior).posterior
        log_probability = bayes(log_likelihood)
        ranking = np.argsort(-log_probability, axis=1, kind="stable")
        first = ranking[:, 0] if label is None else self.encoded(label).astype(int)
        runner_up = np.where(ranking[:, 0] == first, ranking[:, 1], ranking[:, 0])
        second = runner_up if against is None else self.encoded(against, "against").astype(int)
        row = np.arange(len(first))
        return Comparison(
            first=first,
            second=second,
            evidence=log_likelihood[row, first] - log_likelihood[row, second],
            log_odds=log_probability[row, first] - log_probability[row, second],
            log_prior=bayes(0 * log_likelihood)[row, first],
        )
