"""Proper scores and weighted scores, against formulas and scikit-learn."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats
from sklearn import metrics

import pm_copula as pmc

BLANK = np.full((4, 1), np.nan)


def regressor(target):
    noise = np.random.default_rng(0).normal(size=(len(target), 1))
    return pmc.MBIRegressor().fit(target[:, None] + noise, target)


def test_scores_of_normal_posteriors():
    mean, sd, truth = np.array([[0, 1, -2, 0], [1, 0.2, 3, 1], [0.3, 1.5, -2, -2.5]])
    model = regressor(np.random.default_rng(1).normal(size=100))
    scores = pmc.score(model.predict(BLANK, prior=stats.norm(mean, sd)), truth)
    z = (truth - mean) / sd
    crps = sd * (z * (2 * stats.norm.cdf(z) - 1) + 2 * stats.norm.pdf(z) - 1 / np.sqrt(np.pi))
    assert scores["crps"].item() == pytest.approx(crps.mean(), rel=0.005)
    assert scores["log_score"].item() == pytest.approx(
        stats.norm(mean, sd).logpdf(truth).mean(), abs=0.01
    )


def test_scores_of_a_count():
    exact, truth, values = stats.poisson(2), np.array([0, 1, 2, 7]), np.arange(50)
    model = regressor(exact.rvs(300, random_state=0))
    scores = pmc.score(model.predict(BLANK, prior=exact), truth)
    crps = ((exact.cdf(values) - (values >= truth[:, None])) ** 2).sum(axis=1)
    assert scores["crps"].item() == pytest.approx(crps.mean(), rel=1e-5)
    assert scores["log_score"].item() == pytest.approx(exact.logpmf(truth).mean(), rel=1e-5)


def test_scores_of_a_point_mass_beside_a_density():
    target, truth = np.append(np.zeros(60), np.linspace(0.1, 2, 40)), np.array([0, 0, 0.5, 1.9])
    scores = pmc.score(regressor(target).predict(BLANK, prior="uniform"), truth)
    crps = [
        integrate.quad(lambda t, y=y: (0.6 + 0.2 * t - (t >= y)) ** 2, 0, 2, points=[y])[0]
        for y in truth
    ]
    assert scores["crps"].item() == pytest.approx(np.mean(crps), rel=1e-4)
    assert scores["log_score"].item() == pytest.approx(np.log([0.6, 0.2]).mean(), rel=1e-4)


def test_a_coarse_grid_gives_no_proper_score_and_all_the_others():
    target = np.random.default_rng(1).normal(size=100)
    scores = pmc.score(regressor(target).predict(target[:, None], grid=3), target)
    assert [name for name, value in scores.items() if np.isnan(value)] == ["crps", "log_score"]


@pytest.mark.parametrize("label", ["species", "body_mass_g"])
def test_a_weight_counts_as_so_many_rows(penguins, label):
    birds = penguins.dropna()[["species", "body_mass_g", "bill_depth_mm"]]
    weights = pd.Series(np.random.default_rng(0).integers(0, 4, len(birds)), birds.index)
    model = (pmc.MBIClassifier if label == "species" else pmc.MBIRegressor)().fit(birds, label)
    found = pmc.score(model.predict(birds, draws=0), weights=7 * weights[::-1])
    repeated = pmc.score(model.predict(birds.loc[birds.index.repeat(weights)], draws=0))
    for name, value in repeated.items():
        scale = weights.mean() if name == "confusion" else 1
        np.testing.assert_allclose(scale * found[name], value, rtol=1e-3, err_msg=name)


def test_cross_validation_hands_its_weights_to_score(penguins):
    birds = penguins.dropna()[["species", "body_mass_g"]]
    weights = np.random.default_rng(0).exponential(size=len(birds))
    idata = pmc.cross_validate(
        pmc.MBIClassifier(), birds.assign(w=weights), "species", weights="w", cv=3
    )
    probability = idata.closed_form["probability"].values
    expected = metrics.log_loss(birds["species"], probability, sample_weight=weights)
    assert pmc.score(idata)["log_loss"].item() == pytest.approx(expected)
    assert pmc.plot_confusion(idata).axes[0].images
    for wrong in (-weights, np.nan * weights, 0 * weights):
        with pytest.raises(ValueError, match="weights"):
            pmc.score(idata, weights=wrong)
