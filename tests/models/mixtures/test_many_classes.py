"""So many classes that only some held-out rows are measured from all of them."""

import numpy as np
import pytest

import pm_copula as pmc
from pm_copula.models.mixtures import fitting


@pytest.mark.parametrize("kind", [pmc.YADA, pmc.CopulaClassifier])
def test_a_search_on_some_rows_is_nearly_as_good_as_the_truth(kind, monkeypatch):
    monkeypatch.setattr(fitting, "SETTING_WORK", 1e4)
    rng, y = np.random.default_rng(0), np.arange(1000) % 20
    means = rng.normal(size=(20, 3))
    train, test = means[y] + rng.normal(size=(2, 1000, 3))
    model = kind().fit(train, y)
    assert len(model.state_.errors.verdicts.true) < 700

    truth = np.exp(-((test[:, None] - means) ** 2).sum(axis=2) / 2)
    least = -np.log(truth[range(1000), y] / truth.sum(axis=1)).mean()
    assert pmc.score(model.predict(test, draws=0), y)["log_loss"] < least + 0.1
