"""The choices made on held-out rows, against SciPy and simulations with a known truth."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats
from scipy.special import log_softmax

from pm_copula.closed_form.calibration.folds import NEVER, folds_of
from pm_copula.closed_form.calibration.overlap import separation_ceiling
from pm_copula.closed_form.calibration.search import descend
from pm_copula.closed_form.calibration.temperature import Candidates, best_power, target_nodes
from pm_copula.closed_form.calibration.typicality import Reference, p_values
from pm_copula.closed_form.calibration.verdicts import Verdicts
from pm_copula.closed_form.core.arrays import scrambled


def two_normals(rng, rows, gap=1.5):
    """Return the true log likelihoods of rows from two unit normals, and their classes."""
    labels = np.arange(rows) % 2
    return stats.norm([0, gap]).logpdf(rng.normal(gap * labels)[:, None]), labels


@given(seed=st.integers(0, 999), exaggeration=st.sampled_from([0.3, 1, 5, 1e4]))
def test_the_power_minimises_the_penalised_log_loss(seed, exaggeration):
    log_likelihood, labels = two_normals(np.random.default_rng(seed), 40)
    log_likelihood *= exaggeration
    row, log_prior = np.arange(40), np.log([0.3, 0.7])

    def loss(log_power):
        power = np.exp(log_power)
        return (
            power
            - log_power
            - log_softmax(power * log_likelihood + log_prior, 1)[row, labels].sum()
        )

    best = optimize.minimize_scalar(
        loss, bounds=(-18, 0), method="bounded", options={"xatol": 1e-9}
    )
    candidates = Candidates(log_likelihood.T, log_prior[:, None], log_likelihood[row, labels])
    assert best_power(candidates, np.ones(40)) == pytest.approx(np.exp(best.x), rel=1e-4)


def test_a_likelihood_of_targets_that_is_three_times_too_sharp_gets_a_third():
    rng = np.random.default_rng(0)
    truth = rng.normal(size=4000)
    seen = rng.normal(truth, 0.1)
    nodes, log_mass = target_nodes(truth, truth, np.ones(4000), 128)
    at_nodes, at_truth = (3 * stats.norm(x, 0.1).logpdf(seen) for x in (nodes.T, truth))
    found = best_power(Candidates(at_nodes, log_mass.T, at_truth), np.ones(4000))
    assert found == pytest.approx(1 / 3, rel=0.07)


def test_the_search_follows_a_valley_and_tries_each_point_once():
    tried = []

    def loss(first, second):
        return 3 * (first - 4) ** 2 + (second - first) ** 2

    def wins(ahead, point):
        tried.append(ahead)
        return loss(*ahead) < loss(*point)

    assert descend(wins, [list(range(7))] * 2, (0, 6)) == (4, 4)
    assert len(tried) == len(set(tried))


def test_the_search_ends_even_if_every_step_wins():
    assert descend(lambda ahead, point: True, [[0, 1, 2]], (2,)) == (0,)


@given(sizes=st.lists(st.integers(1, 60), min_size=1, max_size=4), visits=st.sampled_from([1, 3]))
def test_folds_keep_units_whole_and_take_a_fifth_of_each_class(sizes, visits):
    unit = np.arange(sum(sizes)).repeat(visits)
    classes = np.repeat(np.arange(len(sizes)), sizes)[unit]
    fold = folds_of(scrambled(np.arange(len(unit), dtype=np.uint64)), unit, classes, 5)
    assert (np.ptp(fold.reshape(-1, visits), axis=1) == 0).all()
    for k, size in enumerate(sizes):
        own = fold[classes == k][::visits]
        assert (own == NEVER).all() or np.bincount(own).max() <= np.ceil(size / 5) + 1
        assert (own == NEVER).all() == (size == 1) or size == 2


def test_a_rare_class_is_ranked_among_its_own_rows():
    rng = np.random.default_rng(0)
    sizes, scales = (3000, 400), np.array([1, 5])
    references = [
        Reference.of(scale * rng.chisquare(4, size), np.ones(size), np.ones(size))
        for size, scale in zip(sizes, scales, strict=True)
    ]
    classes = np.arange(20_000) % 2
    p = p_values(references, classes, scales[classes] * rng.chisquare(4, 20_000), np.ones(20_000))
    np.testing.assert_allclose((p.reshape(-1, 2) <= 0.05).mean(axis=0), 0.05, atol=0.02)


def test_p_values_are_uniform_whatever_share_of_cells_a_row_has():
    rng = np.random.default_rng(0)
    first, second = (Reference.of(rng.chisquare(40, 1500), *np.ones((2, 1500))) for _ in range(2))
    for reference in (first, first.pooled(second, 0.5)):
        for cells in (40, 20):
            p = reference.p_value(rng.chisquare(cells, 5000), np.full(5000, cells / 40))
            assert np.mean(p <= 0.05) == pytest.approx(0.05, abs=0.015)


def test_the_ceiling_of_separation_lies_just_above_the_truth():
    log_likelihood, labels = two_normals(np.random.default_rng(0), 40_000)
    bits = stats.norm.expect(lambda x: 1 - np.logaddexp(0, 1.5 * x - 1.125) / np.log(2))
    for exaggeration in (1, 8):
        ceiling = separation_ceiling(exaggeration * log_likelihood, labels)
        np.testing.assert_allclose(ceiling, [[0, bits], [bits, 0]], atol=0.015)


@pytest.mark.parametrize(("rows", "groups"), [(90, 3), (3000, 6)])
def test_cells_count_every_held_out_row_where_a_new_one_would_fall(rows, groups):
    log_likelihood, true = np.random.default_rng(0).normal(size=(rows, 3)), np.arange(rows) % 3
    cells = Verdicts.of(log_likelihood, true, False, np.ones(rows), 1.0).cells(3)
    assert len(cells.edges) == groups
    cell = cells.locate(log_likelihood)
    np.testing.assert_array_equal(cells.counts, stats.contingency.crosstab(true, cell).count)
    for number in np.unique(cell):
        assert np.ptp(log_likelihood[cell == number].argmax(axis=1)) == 0
