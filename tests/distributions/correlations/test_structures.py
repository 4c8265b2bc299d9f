"""The structures against their matrices, written out, and against SciPy's densities."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
import xarray as xr
from pymc.logprob.utils import ParameterValueError
from scipy import signal, stats

import pm_copula as pmc
from pm_copula._compat import arviz_object

pytestmark = pytest.mark.usefixtures("interpreted")

GROUPS = np.array(list("bacbbacbdb"))
TIMES = np.array([3, 1, 0, 0, 7, 4, 2, 1, 5, 4.0])
VALUES = np.array([0.3, -1.2, 0.8, np.nan, 1.9, -0.4, 0.1, 0.6, -2.1, 1.1])
LOADINGS = np.random.default_rng(0).uniform(-0.55, 0.55, (10, 3))
APART, SAME = abs(TIMES[:, None] - TIMES), GROUPS[:, None] == GROUPS
IN_TURN = pd.Series(GROUPS).groupby(GROUPS).cumcount().to_numpy()


def arma_matrix(ar, ma, times):
    weights = signal.lfilter([1, *ma], [1, *-np.array(ar)], np.arange(2000) == 0)
    covariances = np.correlate(weights, weights, "full")[1999:]
    return covariances[abs(times[:, None] - times).astype(int)] / covariances[0]


# Each structure, its matrix, and whether it has groups.
STRUCTURES = {
    "AR1": (pmc.AR1(-0.6), arma_matrix([-0.6], [], np.arange(10))),
    "AR1 at uneven times": (pmc.AR1(0.7, GROUPS, TIMES / 3), 0.7 ** (APART / 3) * SAME),
    "AR1 in groups": (pmc.AR1(0.7, GROUPS), arma_matrix([0.7], [], IN_TURN) * SAME),
    "ARMA": (pmc.ARMA([-0.5, 0.3], 0.7), arma_matrix([-0.5, 0.3], [0.7], np.arange(10))),
    "ARMA at times": (
        pmc.ARMA([0.6], [0.4, -1.3], GROUPS, TIMES),
        arma_matrix([0.6], [0.4, -1.3], TIMES) * SAME,
    ),
    "MA": (pmc.ARMA(ma=[0.8], groups=GROUPS), arma_matrix([], [0.8], IN_TURN) * SAME),
    "Exchangeable": (pmc.Exchangeable(0.6, GROUPS), 0.6 * SAME + 0.4 * np.eye(10)),
    "negative": (pmc.Exchangeable(-0.2, GROUPS), -0.2 * SAME + 1.2 * np.eye(10)),
    "Factor": (pmc.Factor(LOADINGS), np.where(np.eye(10), 1, LOADINGS @ LOADINGS.T)),
}


def some(*quick):
    cases = [
        pytest.param(*case, id=name, marks=() if name in quick else pytest.mark.slow)
        for name, case in STRUCTURES.items()
    ]
    return pytest.mark.parametrize(("corr", "matrix"), cases)


def parts(corr):
    """The sets of rows that are independent of each other."""
    has_groups = getattr(corr, "groups", None) is not None
    return [group == GROUPS for group in "abcd"] if has_groups else [np.ones(10, bool)]


def joint_logp(matrix, rows, nu=None):
    rows = rows & ~np.isnan(VALUES)
    part = matrix[rows][:, rows]
    if nu is None:
        return stats.multivariate_normal(cov=part).logpdf(VALUES[rows])
    return stats.multivariate_t(shape=part, df=nu).logpdf(VALUES[rows])


@some(*STRUCTURES)
def test_continuous_marginals_are_exact(corr, matrix):
    expected = [joint_logp(matrix, rows) for rows in parts(corr)]
    long = pm.logp(pmc.GaussianCopula.dist(pm.Normal.dist(), corr, shape=10), VALUES).eval()
    if len(expected) > 1:
        np.testing.assert_allclose(long, expected)
    assert long.sum() == pytest.approx(sum(expected))
    table = pmc.GaussianCopula.dist(pm.Normal.dist(), corr, shape=(2, 10))
    np.testing.assert_allclose(pm.logp(table, [VALUES, -VALUES]).eval(), [sum(expected)] * 2)


@some("AR1 at uneven times")
def test_each_group_of_a_t_copula_is_a_multivariate_t(corr, matrix):
    expected = sum(joint_logp(matrix, rows, nu=3) for rows in parts(corr))
    for shape in (10, (1, 10)):
        y = pmc.StudentTCopula.dist(pm.StudentT.dist(3), 3, corr, shape=shape)
        assert pm.logp(y, VALUES).sum().eval() == pytest.approx(expected)


@pytest.mark.parametrize("nu", [None, pytest.param(3, marks=pytest.mark.slow)])
def test_one_series_has_a_term_for_each_time_given_its_past(nu):
    times = np.array([3, 1, 0, 9, 7, 4, 2, 11, 5, 6.5])
    corr, matrix = pmc.AR1(0.7, times=times), 0.7 ** abs(times[:, None] - times)
    if nu is None:
        y = pmc.GaussianCopula.dist(pm.Normal.dist(), corr)
    else:
        y = pmc.StudentTCopula.dist(pm.StudentT.dist(nu), nu, corr)
    terms = pm.logp(y, VALUES).eval()
    for time in times:
        assert terms[times <= time].sum() == pytest.approx(joint_logp(matrix, times <= time, nu))


@pytest.mark.slow
def test_a_t_copula_far_out():
    rows = np.array([[28, 1, 0.5], [0.2, -0.3, 1], [-60, -59, 3]])
    dense = pmc.StudentTCopula.dist(pm.Normal.dist(), 1, 0.6 + 0.4 * np.eye(3))
    corr = pmc.Exchangeable(0.6, np.repeat([0, 1, 2], 3))
    found = pm.logp(pmc.StudentTCopula.dist(pm.Normal.dist(), 1, corr), rows.ravel())
    np.testing.assert_allclose(found.eval(), pm.logp(dense, rows).eval())


@pytest.mark.slow
@pytest.mark.parametrize("name", ["AR1", "ARMA", "Factor"])
def test_a_table_of_counts_equals_its_matrix(name):
    corr, matrix = STRUCTURES[name]
    rows = np.random.default_rng(1).poisson(2, (3, 10))
    for make, error in (pmc.GaussianCopula.dist, 0.03), (pmc.StudentTCopula.dist, 1e-9):
        nu = () if error > 1e-3 else (4,)
        found, expected = (
            pm.logp(make(pm.Poisson.dist(2), *nu, x, shape=(3, 10)), rows).eval()
            for x in (corr, matrix)
        )
        np.testing.assert_allclose(found, expected, atol=error)


@some("ARMA at times", "Exchangeable")
def test_draws_have_the_correlations(corr, matrix):
    y = pmc.GaussianCopula.dist(pm.Normal.dist(), corr, shape=10)
    many = pm.distributions.shape_utils.change_dist_size(y, (4000,))
    np.testing.assert_allclose(np.cov(pm.draw(many, random_seed=1).T), matrix, atol=0.08)


@some("ARMA at times", "negative")
def test_gaps_are_drawn_given_the_rest_and_residuals_are_innovations(corr, matrix):
    values = np.where(np.isin(np.arange(10), [1, 4]), np.nan, VALUES)
    with pm.Model():
        y = pmc.GaussianCopula("y", pm.Normal.dist(), corr, observed=np.tile(values, (4000, 1)))
        added = pmc.GaussianCopula.impute("filled", y), pmc.GaussianCopula.residuals("rest", y)
    filled, residuals = pm.draw(added, random_seed=1)
    gap = np.isnan(values)
    slopes = np.linalg.solve(matrix[~gap][:, ~gap], matrix[~gap][:, gap]).T
    left = matrix[gap][:, gap] - slopes @ matrix[~gap][:, gap]
    np.testing.assert_allclose(filled[:, gap].mean(0), slopes @ values[~gap], atol=0.06)
    np.testing.assert_allclose(np.cov(filled[:, gap].T), left, atol=0.08)
    order = np.argsort(np.zeros(10) if getattr(corr, "times", None) is None else TIMES, stable=True)
    seen = order[~gap[order]]
    white = np.linalg.solve(np.linalg.cholesky(matrix[seen][:, seen]), values[seen])
    np.testing.assert_allclose(residuals[0, seen], white)
    assert np.isnan(residuals[:, gap]).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    "corr",
    [
        pmc.AR1(0.9),
        pmc.ARMA([0.5, 0.3], [0.6]),
        pmc.Exchangeable(0.9),
        pmc.Exchangeable(-0.13),
        pmc.Factor(np.column_stack([np.full(8, 0.7), np.linspace(-0.6, 0.6, 8)])),
    ],
)
def test_forecasts_of_binary_values_equal_rejection(corr):
    marginal = pm.Bernoulli.dist(0.3)
    draws = pm.draw(pmc.GaussianCopula.dist(marginal, corr, shape=(60_000, 8)), random_seed=1)
    for past in ([0, 0, 0, 0, 0, 0], [0, 0, 0, 0, 1, 1]):
        kept = draws[(draws[:, :6] == past).all(1), 6:]
        with pm.Model():
            rows = np.tile([*past, np.nan, np.nan], (4000, 1))
            y = pmc.GaussianCopula("y", marginal, corr, observed=rows)
            drawn = pm.draw(pmc.GaussianCopula.impute("filled", y), random_seed=2)[:, 6:]
        error = np.sqrt(kept.var(0) * (1 / len(kept) + 1 / 4000))
        assert (abs(drawn.mean(0) - kept.mean(0)) < 3.5 * error).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "options", "marginal"),
    [
        (pmc.GaussianCopula, {}, lambda: pm.Poisson.dist(1)),
        (pmc.StudentTCopula, {"nu": 3}, lambda: pm.LogNormal.dist()),
    ],
)
@pytest.mark.parametrize("structure", [pmc.AR1, pmc.Exchangeable])
def test_residuals_of_the_true_model_are_independent_normals(family, options, marginal, structure):
    groups = np.arange(4000) // 5
    data = pm.draw(family.dist(marginal(), corr=structure(0.8, groups), **options), random_seed=1)
    with pm.Model():
        for name, rho in ("right", 0.8), ("wrong", 0.2):
            y = family(name, marginal(), corr=structure(rho, groups), observed=data, **options)
            found = pm.draw(family.residuals(f"{name}_residuals", y), random_seed=2)
            pairs = found.reshape(-1, 5)
            link = np.corrcoef(pairs[:, :-1].ravel(), pairs[:, 1:].ravel())[0, 1]
            if name == "right":
                assert abs(link) < 0.05 and stats.kstest(found, "norm").pvalue > 0.001
            else:
                assert link > 0.2


@pytest.mark.slow
def test_a_t_copula_draws_a_gap_from_a_t():
    with pm.Model():
        rows = np.tile([4.0, np.nan], 3000)
        corr = pmc.AR1(0.6, groups=np.arange(6000) // 2)
        y = pmc.StudentTCopula("y", pm.StudentT.dist(3), 3, corr, observed=rows)
        drawn = pm.draw(pmc.StudentTCopula.impute("filled", y), random_seed=1)[1::2]
    assert stats.kstest(drawn, stats.t(4, 2.4, np.sqrt(19 * 0.64 / 4)).cdf).pvalue > 0.01


COUNTS = np.array([0, 3, 1, np.nan, 0, 7, 2, 0, 1, 4])
FREE = {
    "AR1": lambda x: pmc.AR1(x[0], GROUPS, TIMES),
    "ARMA": lambda x: pmc.ARMA([x[0], -x[1]], [x[1]], GROUPS),
    "Exchangeable": lambda x: pmc.Exchangeable(x[0], GROUPS),
    "Factor": lambda x: pmc.Factor(x[1] * LOADINGS[:, 0] + x[0]),
}


def regression(name, family="Gaussian"):
    with pm.Model() as model:
        x = pm.Normal("x", shape=4)
        mean, corr = pt.exp(x[2] * TIMES / 5), FREE[name](x)
        if family == "Gaussian":
            pmc.GaussianCopula("y", pm.NegativeBinomial.dist(mean, x[3]), corr, observed=COUNTS)
        else:
            pmc.StudentTCopula("y", pm.Normal.dist(mean), x[3], corr, observed=COUNTS)
    return model


@pytest.mark.parametrize("family", ["Gaussian", pytest.param("t", marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    "name",
    [pytest.param(x, marks=() if x in ("AR1", "Exchangeable") else pytest.mark.slow) for x in FREE],
)
def test_gradients_in_a_model(name, family, finite_differences):
    model = regression(name, family)
    logp, gradient = model.compile_logp(), model.compile_dlogp()
    for rho in (0.6, 0.0, -0.15):
        at = np.array([rho, 0.3, 0.5, 2])
        expected = finite_differences(lambda x: logp({"x": x}), at)
        np.testing.assert_allclose(gradient({"x": at}), expected, rtol=1e-4, atol=1e-5)
    with pytest.raises(ParameterValueError):  # once compiled, minus infinity
        logp({"x": np.array([1.2, -0.3, 0.5, 2])})


@pytest.mark.slow
@pytest.mark.parametrize(("name", "family"), [*((x, "Gaussian") for x in FREE), ("AR1", "t")])
def test_jax_gives_the_same_gradient(name, family):
    import jax
    from pymc.sampling.jax import get_jaxified_logp

    model, at = regression(name, family), np.array([0.5, 0.3, 0.5, 2])
    value, [gradient] = jax.jit(jax.value_and_grad(get_jaxified_logp(model)))([at])
    assert value == pytest.approx(model.compile_logp()({"x": at}))
    np.testing.assert_allclose(gradient, model.compile_dlogp()({"x": at}), rtol=1e-6, atol=1e-9)


def test_groups_times_and_data_are_replaced_together():
    with pm.Model(coords={"row": range(3)}) as model:
        groups = pm.Data("groups", [5, 5, 2], dims="row")
        times, data = (pm.Data(name, np.arange(3.0), dims="row") for name in ("times", "data"))
        corr = pmc.AR1(pm.Uniform("rho"), groups, times)
        y = pmc.GaussianCopula("y", pm.Normal.dist(), corr, observed=data, dims="row")
        pmc.GaussianCopula.impute("filled", y)
        new = {"groups": [*map(ord, GROUPS)], "times": TIMES, "data": VALUES}
        pmc.set_data(new, coords={"row": range(10)})
        idata = arviz_object({"posterior": xr.Dataset({"rho": (("chain", "draw"), [[0.7]])})})
        terms = pm.compute_log_likelihood(idata, progressbar=False).log_likelihood["y"]
        drawn = pm.sample_posterior_predictive(idata, var_names=["y", "filled"], progressbar=False)
        expected = [joint_logp(0.7**APART, group == GROUPS) for group in "abcd"]
        np.testing.assert_allclose(terms[0, 0], expected)
        assert drawn.posterior_predictive["y"].sizes["row"] == 10
        assert np.isfinite(drawn.posterior_predictive["filled"]).all()

        pm.set_data({"times": np.zeros(10)})
        assert model.compile_logp(mode="FAST_COMPILE")({"rho_interval__": 0.0}) == -np.inf
        with pytest.raises(ParameterValueError, match="no time repeats"):
            pm.draw(y)
        data.set_value(np.zeros(4))
        with pytest.raises(ValueError, match="one value for each row"):
            model.compile_logp()({"rho_interval__": 0.0})


def test_a_correlation_may_differ_between_groups():
    rho = np.where(GROUPS == "b", 0.8, 0.1)
    y = pmc.GaussianCopula.dist(pm.Normal.dist(), pmc.AR1(rho, GROUPS, TIMES))
    expected = [joint_logp(rho**APART, group == GROUPS) for group in "abcd"]
    np.testing.assert_allclose(pm.logp(y, VALUES).eval(), expected)
    rows = pmc.GaussianCopula.dist(pm.Normal.dist(shape=10), pmc.Exchangeable([0.8, 0.1]))
    expected = [joint_logp(np.where(np.eye(10), 1, x), np.ones(10, bool)) for x in (0.8, 0.1)]
    np.testing.assert_allclose(pm.logp(rows, VALUES).eval(), expected)


def test_labels_of_columns_are_read_and_those_of_rows_are_not():
    names = list("pqrstuvwxy")
    marginals, table = {x: pm.Normal.dist() for x in names}, pd.DataFrame([VALUES], columns=names)
    loadings = pd.DataFrame(LOADINGS, names)[::-1]
    groups, times = pd.Series(GROUPS, names)[::-1], dict(zip(names[::-1], TIMES[::-1], strict=True))
    with pm.Model(coords={"row": names[::-1]}) as model:
        pmc.GaussianCopula("factor", marginals, pmc.Factor(loadings), observed=table)
        turned = pmc.Factor(xr.DataArray(loadings).T)
        pmc.GaussianCopula("turned", pm.Normal.dist(), turned, observed=table)
        pmc.GaussianCopula("wide", marginals, pmc.AR1(0.7, groups, times), observed=table)
        corr = pmc.AR1(0.7, pd.Series(GROUPS, dtype="category"), TIMES)
        pmc.GaussianCopula("long", pm.Normal.dist(), corr, observed=table.iloc[0], dims="row")
    found = [x.sum() for x in model.compile_logp(sum=False)({})]
    matrices = STRUCTURES["Factor"][1], 0.7**APART * SAME
    expected = [joint_logp(matrix, np.ones(10, bool)) for matrix in matrices]
    np.testing.assert_allclose(found, np.repeat(expected, 2))


def test_probabilities_and_conditions():
    y = pmc.GaussianCopula.dist(pm.Normal.dist(), pmc.Exchangeable(0.5), shape=6)
    assert pmc.probability(y, upper=0).eval() == pytest.approx(1 / 7)
    assert pm.logcdf(y, np.zeros(6)).eval() == pytest.approx(-np.log(7))
    last = pmc.GaussianCopula.dist([pm.Normal.dist()] * 3, pmc.AR1(0.6), given={0: 5, 1: 2})
    assert pm.logp(last, [1.0]).eval() == pytest.approx(stats.norm(1.2, 0.8).logpdf(1))


def test_a_free_series_is_transformed():
    with pm.Model() as model:
        pmc.GaussianCopula("x", pm.LogNormal.dist(), pmc.AR1(0.7, GROUPS, TIMES))
    point = np.nan_to_num(VALUES)
    expected = stats.multivariate_normal(cov=0.7**APART * SAME).logpdf(point)
    assert model.compile_logp()({"x_columnwise__": point}) == pytest.approx(expected)
    np.testing.assert_array_equal(model.initial_point()["x_columnwise__"], np.zeros(10))


@pytest.mark.parametrize(
    ("corr", "message"),
    [
        (pmc.AR1(1.0), "-1 < rho < 1"),
        (pmc.AR1(-0.5, times=[0, 1, 2.5]), "rho >= 0, unless"),
        (pmc.AR1(0.5, [1, 2, 1], [4, 4, 4]), "time 4 is repeated, in the rows 0 and 2"),
        (pmc.AR1(0.5, times=[0, np.nan, 1]), "`times` has missing"),
        (pmc.AR1(0.5, times=pd.date_range("2020", periods=3)), "Convert dates"),
        (pmc.AR1(0.5, ["a", np.nan, "b"]), "`groups` has missing"),
        (pmc.AR1(0.5, pd.Series(["a", None, "b"], dtype="string")), "`groups` has missing"),
        (pmc.AR1(0.5, [1, 2]), r"same number of rows, but have \[2, 3\]"),
        (pmc.AR1([0.5, 0.4, 0.5], [1, 1, 2]), "same within each group"),
        (pmc.ARMA([0.7, 0.4]), "`ar` is stationary"),
        (pmc.ARMA([0.7], times=[0, 1, 2.5]), "whole steps apart"),
        (pmc.ARMA([0.7], times=[0, 86_400e9, 2 * 86_400e9]), "skip at most 1,000,000"),
        (pmc.Exchangeable(-0.5), r"-1 / \(m - 1\) < rho"),
        (pmc.Factor([[0.8, 0.7]] * 3), "sum to less than 1"),
        (pmc.Factor([0.5, 0.5]), "2 columns, but its shape has 3"),
    ],
)
def test_bad_structures(corr, message):
    with pm.Model(), pytest.raises(ValueError, match=message):
        pmc.GaussianCopula("y", pm.Normal.dist(), corr, observed=np.zeros(3))


def test_bad_uses():
    corr, data = pmc.AR1(0.5), np.zeros(4)
    with pm.Model():
        with pytest.raises(ValueError, match="there is only one"):
            pmc.GaussianCopula("y", pm.Normal.dist(), corr, observed=data[:, None])
        with pytest.raises(ValueError, match="break up its groups"):
            pmc.GaussianCopula(
                "y", pm.Normal.dist(), corr, observed=pm.Minibatch(data, batch_size=2)
            )
        with pytest.raises(ValueError, match="takes no point masses"):
            pmc.StudentTCopula("y", pm.Poisson.dist(1), 4, corr, observed=data)
        with pytest.raises(ValueError, match="holds -1, below"):
            pmc.GaussianCopula("y", pm.Poisson.dist(1), corr, observed=data - 1)
        with pytest.raises(ValueError, match="number of rows is unknown"):
            pmc.GaussianCopula("y", pm.Normal.dist(), corr)
