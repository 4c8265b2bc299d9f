"""The manual's recipes for unordered and interval-censored outcomes, against their formulas."""

import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats

pytestmark = pytest.mark.usefixtures("interpreted")


@pytest.fixture
def page():
    text = (Path(__file__).parents[3] / "docs" / "families.md").read_text("utf-8")
    names = {}
    exec("\n".join(re.findall(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE)), names)
    return SimpleNamespace(**names)


def likelihood(model, **point):
    return model.compile_fn(model.observedlogp, on_unused_input="ignore")(point)


def test_binary_choices(page):
    income, r, t = page.trips["income"], np.array([0.6, -0.48]), np.array([0, 0.5])
    given = stats.multivariate_normal(cov=np.eye(2) - np.outer(r, r))
    limits = t - np.outer(income, r)
    car = stats.norm.sf(limits[:, 0] / 0.8)
    bike = given.cdf(limits)
    chosen = np.select([page.mode == "car", page.mode == "bike"], [car, bike], 1 - car - bike)
    found = likelihood(
        page.choices, p_logodds__=stats.logistic.ppf(stats.norm.sf(t)), slopes=r / 0.64
    )
    assert found == pytest.approx((np.log(chosen) + stats.norm.logpdf(income)).sum(), rel=1e-5)


def test_intervals(page):
    point = page.intervals.initial_point() | {"mu": 1.0, "sigma_log__": np.log(0.5)}
    [name] = set(point) - {"mu", "sigma_log__"}
    point[name] = np.array([-0.7])
    [chol] = page.intervals.replace_rvs_by_values([page.intervals["chol"]])
    rho, rest = page.intervals.compile_fn(chol, on_unused_input="ignore")({name: point[name]})[1]
    passed, load = page.parts["passed"], page.parts["load"].to_numpy()
    cdf = stats.norm.cdf((np.log(page.inspections) - 1) / 0.5, rho * load[:, None], rest)
    shares = np.diff(cdf, prepend=0, append=1)[np.arange(len(load)), passed]
    expected = (np.log(shares) + stats.norm.logpdf(load)).sum()
    assert rho < -0.3 and likelihood(page.intervals, **point) == pytest.approx(expected)
