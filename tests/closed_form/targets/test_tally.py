"""Any sample of targets gives a prior and normal scores, whatever its ties and bounds."""

from dataclasses import replace

import numpy as np
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from scipy.special import ndtr

from pm_copula.closed_form.targets.tally import Tally
from pm_copula.models.labels import Targets

LEVELS = (np.arange(2000) + 0.5) / 2000


@st.composite
def tallies(draw):
    rng = np.random.default_rng(draw(st.integers(0, 1000)))
    z = rng.normal(size=draw(st.sampled_from([3, 8, 30, 400])))
    y = draw(st.sampled_from([np.positive, np.exp]))(z) * draw(st.sampled_from([1, -3, 40]))
    shares = draw(st.sampled_from([(0, 1), (0.8, 1), (0.97, 1), (0.1, 0.7), (0, 0.95)]))
    y = y.clip(*np.quantile(y, shares)) - draw(st.booleans()) * np.quantile(y, shares[0])
    step = draw(st.sampled_from([0.0, 0.1, 1.0]))
    y = y.round(-round(np.log10(step))) if step else y
    assume(np.ptp(y) > 0)
    margin = draw(st.sampled_from([0, 0.32, np.inf]))
    kind = draw(st.sampled_from([None, None, "mixed", "continuous", "discrete"]))
    plain = replace(Tally.of(y, step), kind=kind, bounds=(y.min() - margin, y.max() + margin))
    return plain.recounted(y), y


@settings(max_examples=60)
@given(tallies())
def test_the_default_prior_keeps_the_bounds_and_the_ties(drawn):
    tally, y = drawn
    prior = Targets(tally).default_prior.normalised()
    [targets] = prior.quantile(LEVELS, tally.rounding)
    assert (np.diff(targets) >= 0).all()
    assert tally.bounds[0] <= targets[0] and targets[-1] <= tally.bounds[1]
    assert y.min() < 0 or targets[0] >= 0 or np.isfinite(tally.bounds[0])
    for value, mass in zip(prior.values, prior.mass[0], strict=True):
        assert abs(mass - np.mean(y == value)) < 0.01 + 4 / len(y)


@settings(max_examples=60)
@given(tallies())
def test_normal_scores_rise_with_the_targets(drawn):
    targets, scores = drawn[0].at_scores(np.linspace(-3, 3, 17))
    assert len(targets) >= 2 and np.isfinite([targets, scores]).all()
    assert (np.diff(targets) > 0).all() and (np.diff(scores) > 0).all()


def test_a_point_mass_has_its_mid_rank():
    y = np.append(np.zeros(800), np.random.default_rng(0).lognormal(size=200))
    targets, scores = Tally.of(y).recounted(y).at_scores(np.linspace(-3, 3, 17))
    assert targets[0] == 0 and round(scores[0], 4) == -0.2533  # the normal's 40% quantile
    ranks = (y[:, None] <= targets[1:]).mean(axis=0)
    np.testing.assert_allclose(ndtr(scores[1:]), ranks, atol=0.01)
