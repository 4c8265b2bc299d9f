"""A ruled density, on free columns that are normal so that every answer has a closed form."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from pm_copula.data.schema import Rows, Schema
from pm_copula.data.source import InMemory
from pm_copula.data.table import Table
from pm_copula.rules.density import RuledDensity
from pm_copula.rules.finding import find_rules

MEANS = np.array([[0.0, 0.0, 0.0], [1.0, 2.0, -1.0]])
SD = np.array([1.0, 2.0, 1.5])
NAN = np.nan


@dataclass(frozen=True)
class Normals:
    """Independent normal features, with a mean for each class."""

    means: np.ndarray
    sd: np.ndarray
    cells_per_row = 3

    def at_labels(self, rows, exact=True):
        return np.nansum(stats.norm.logpdf(rows.features[:, None], self.means, self.sd), axis=2)

    def log_density(self, rows):
        return self.at_labels(rows)[np.arange(len(rows)), rows.classes]

    def draw(self, rng, rows, mass=1.0):
        drawn = rng.normal(self.means[rows.classes], self.sd)
        return np.where(np.isnan(rows.features), drawn, rows.features)


def ruled(columns, means=MEANS, sd=SD):
    label = np.arange(2000) % 2
    free = np.random.default_rng(0).normal(means[label], sd)
    table = Table.of(pd.DataFrame(columns(*free.T)), label)
    source = InMemory.of(Schema.of(table, True, None, None), table).with_profiles()
    return RuledDensity(Normals(means, sd), find_rules(source)[0])


def rows_of(features, label=0):
    return replace(Rows.of_features(np.array(features)), label=np.full(len(features), 1.0 * label))


@pytest.fixture(scope="module")
def summed():
    return ruled(lambda a, b, c: {"a": a, "b": b, "c": c, "total": a + b + c})


def test_a_total_stands_in_for_one_part_exactly(summed):
    rows = rows_of([[1, 2, 3, 6], [1, 2, 3, NAN], [1, NAN, 3, 6], [NAN, 2, 3, 6]])
    expected = stats.norm.logpdf([1, 2, 3], MEANS, SD).sum(axis=1)
    np.testing.assert_allclose(summed.at_labels(rows), np.tile(expected, (4, 1)))


def test_a_rescaled_sum_has_its_jacobian():
    density = ruled(lambda a, b, c: {"a": a, "b": b, "c": c, "sum": 3 * (a + b + c)})
    # Given a and c, the sum is normal with three times the deviation of b.
    expected = stats.norm.logpdf([1, 3], 0, SD[[0, 2]]).sum() + stats.norm.logpdf(18, 12, 6)
    assert density.log_density(rows_of([[1, NAN, 3, 18]])) == pytest.approx(expected)


@pytest.mark.parametrize("missing", [[0, 1], [1, 2], [0, 1, 2]])
def test_a_total_without_several_parts_has_the_density_of_their_sum(summed, missing):
    parts = np.random.default_rng(1).normal(MEANS[1], SD, (40, 3))
    features = np.c_[parts, parts.sum(axis=1)]
    features[:, missing] = NAN
    rest = parts[:, missing].sum(axis=1, keepdims=True)
    expected = stats.norm.logpdf(rest, MEANS[:, missing].sum(axis=1), np.linalg.norm(SD[missing]))
    expected += np.nansum(stats.norm.logpdf(features[:, None, :3], MEANS, SD), axis=2)
    found = summed.at_labels(rows_of(features))
    # Each part that has to be supposed adds to the error of importance sampling.
    assert abs(found - expected).mean() < 0.15 * (len(missing) - 1)
    alone = [summed.at_labels(rows_of(features[[i]]))[0] for i in (3, 17)]
    np.testing.assert_allclose(alone, found[[3, 17]], rtol=1e-12)


def test_parts_are_drawn_given_their_total(summed):
    drawn = summed.draw(np.random.default_rng(0), rows_of([[NAN, NAN, NAN, 5.0]] * 4000, label=1))
    np.testing.assert_allclose(drawn[:, :3].sum(axis=1), 5)
    share = SD**2 / (SD**2).sum()
    np.testing.assert_allclose(drawn[:, :3].mean(axis=0), MEANS[1] + 3 * share, atol=0.08)
    np.testing.assert_allclose(drawn[:, :3].std(axis=0), SD * np.sqrt(1 - share), rtol=0.06)


def test_a_sum_and_a_difference_give_both_parts():
    density = ruled(lambda a, b, c: {"a": a, "b": b, "c": c, "sum": a + b, "difference": a - b})
    drawn = density.draw(np.random.default_rng(0), rows_of([[NAN, NAN, NAN, 3.0, -1.0]]))
    np.testing.assert_allclose(drawn[0, :2], [1, 2])


def test_an_upper_column_alone_has_the_density_of_the_lower_plus_the_gap():
    means, sd = np.array([[0, 1.0, 0], [5, 1.0, 0]]), np.array([4, 0.28, 1])
    density = ruled(lambda a, gap, x: {"low": a, "high": a + abs(gap), "x": x}, means, sd)
    assert [column.name for column in density.recoding.free_schema.features][1] == "high - low"
    high = np.linspace(-6, 12, 10)
    found = density.at_labels(rows_of([[NAN, value, NAN] for value in high]))
    expected = stats.norm.logpdf(high[:, None], means[:, 0] + 1, np.hypot(4, 0.28))
    np.testing.assert_allclose(found, expected, atol=0.08)


def test_a_row_that_breaks_a_rule_is_unlikely_in_every_class_alike(summed):
    kept, broken = summed.at_labels(rows_of([[1, 2, 3, 6], [1, 2, 3, 7]]))
    assert np.isfinite(broken).all() and (broken < kept - 20).all()
    np.testing.assert_allclose(np.diff(broken), np.diff(kept))
