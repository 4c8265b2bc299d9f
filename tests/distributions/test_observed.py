"""Data as users pass them: by name, in batches, in single precision, and out of range."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
import xarray as xr
from scipy import stats

import pm_copula as pmc

pytestmark = pytest.mark.usefixtures("interpreted")

CORR = np.array([[1, 0.6, -0.3], [0.6, 1, 0.1], [-0.3, 0.1, 1]])
MEANS = {"a": 0.0, "b": 100, "c": -5}
ROWS = np.array([[0.5, 101, -4], [-1, 99, -5]])
EXPECTED = stats.multivariate_normal([*MEANS.values()], CORR).logpdf(ROWS).sum()
SHUFFLED = pd.DataFrame(ROWS, columns=[*MEANS])[["c", "a", "b"]]
LABELLED = xr.DataArray(SHUFFLED, dims=("row", "column"))
TABLES = {
    "pandas": SHUFFLED.assign(note="text"),
    "nullable": SHUFFLED.convert_dtypes(),
    "polars": pl.from_pandas(SHUFFLED),
    "lazy": pl.from_pandas(SHUFFLED).lazy(),
    "arrow": pa.Table.from_pandas(SHUFFLED),
    "batch": pa.record_batch(SHUFFLED),
    "structs": pa.record_batch(SHUFFLED).to_struct_array(),
    "records": SHUFFLED.to_records(index=False),
    "rows": SHUFFLED.to_dict("records"),
    "array": LABELLED,
    "transposed": LABELLED.T,
    "dataset": LABELLED.to_dataset("column"),
    "unnamed": pd.DataFrame(ROWS),
}


def named():
    return {name: pm.Normal.dist(mean) for name, mean in MEANS.items()}


@pytest.mark.parametrize("table", TABLES.values(), ids=TABLES)
def test_columns_are_found_by_their_coordinate_or_by_the_marginals_names(table):
    options = {"observed": table, "dims": ("row", "column")}
    with pm.Model(coords={"row": range(2), "column": [*MEANS]}) as model:
        pmc.GaussianCopula("by_coordinate", pm.Normal.dist([*MEANS.values()]), CORR, **options)
        pmc.GaussianCopula("by_name", named(), CORR, observed=table)
        ones, B = np.ones((2, 1)), [[*MEANS.values()]]
        pmc.MGLM("linear", ones, B, np.linalg.inv(CORR), **options)
        pmc.MatrixT("evidence", ones, B, np.eye(1), np.eye(3), 5, **options)
    for y in model.observed_RVs:
        np.testing.assert_array_equal(model.rvs_to_values[y].eval(), ROWS)
    logps = model.compile_logp(model.observed_RVs[:3], sum=False)({})
    np.testing.assert_allclose(np.sum(logps, axis=1), EXPECTED)


def test_results_are_labelled_by_the_marginals_names():
    with pm.Model() as model:
        chol = pmc.LKJCholeskyCorr("chol", n=3)
        y = pmc.GaussianCopula(
            "y",
            named(),
            chol=chol,
            observed=pl.DataFrame({"c": [None, -4]}),
            columns=["c"],
            given={"b": pl.Series([99, 100])},
        )
        pmc.GaussianCopula.impute("filled", y)
        pmc.GaussianCopula("x", named(), chol=chol, given=SHUFFLED[["a"]])
        idata = pm.sample_prior_predictive(3, random_seed=1)
    assert model.named_vars_to_dims["filled"] == ("y_dim_0", "y_column")
    assert (idata.prior["filled"].sel(y_column="c", y_dim_0=1) == -4).all()
    assert list(idata.prior["x_column"]) == ["b", "c"]
    assert list(pmc.correlation(idata.prior["chol"])["pair"]) == ["a, b", "a, c", "b, c"]


def test_names_hold_whatever_order_the_coordinate_and_the_matrix_have():
    matrix = pd.DataFrame(CORR, [*MEANS], [*MEANS]).loc[["b", "c", "a"], ["b", "c", "a"]]
    with pm.Model(coords={"row": range(2), "column": ["c", "b", "a"]}) as model:
        y = pmc.GaussianCopula("y", named(), matrix, observed=SHUFFLED, dims=("row", "column"))
    assert model.compile_logp()({}) == pytest.approx(EXPECTED)
    np.testing.assert_allclose(pm.draw(y, 20, random_seed=1).mean((0, 1)), [-5, 100, 0], atol=0.6)
    assert pmc.probability(y, lower={"b": 100}).eval() == pytest.approx(0.5)


OTHER = ["c", "a", "b"]
MATRIX = pd.DataFrame(CORR, [*MEANS], [*MEANS]).loc[OTHER, OTHER]
FACTOR = pd.DataFrame(np.linalg.cholesky(MATRIX), OTHER)
MATRICES = {
    "pandas": lambda: {"corr": MATRIX},
    "rows in another order": lambda: {"corr": MATRIX.sort_index()},
    "rows only": lambda: {"corr": MATRIX.set_axis(range(3), axis=1)},
    "xarray": lambda: {"corr": xr.DataArray(MATRIX.sort_index(axis=1), dims=("i", "j"))},
    "polars": lambda: {"corr": pl.from_pandas(MATRIX)},
    "a column of labels": lambda: {"corr": pl.from_pandas(MATRIX.sort_index().reset_index())},
    "arrow": lambda: {"corr": pa.record_batch(MATRIX.reset_index(drop=True))},
    "data": lambda: {"corr": pm.Data("corr", MATRIX, dims=("other", "again"))},
    "factor": lambda: {"chol": FACTOR},
    "factor as data": lambda: {"chol": pm.Data("chol", FACTOR, dims=("other", "step"))},
}
COORDS = {"row": range(2), "column": [*MEANS], "other": OTHER, "again": OTHER, "step": range(3)}


@pytest.mark.parametrize("matrix", MATRICES.values(), ids=MATRICES)
def test_a_labelled_matrix_is_read_by_its_labels(matrix):
    table, listed = SHUFFLED[[*MEANS]], [*named().values()]
    with pm.Model(coords=COORDS) as model:
        options = matrix()
        pmc.GaussianCopula("mapping", named(), observed=SHUFFLED, **options)
        pmc.GaussianCopula("dims", listed, observed=ROWS, dims=("row", "column"), **options)
        pmc.GaussianCopula("table", pm.Normal.dist([*MEANS.values()]), observed=table, **options)
        pmc.GaussianCopula("first", listed, observed=table[["a"]], columns=[0], corr=CORR)
        rest = {"observed": table[["b", "c"]], "given": {0: ROWS[:, 0]}}
        pmc.GaussianCopula("rest", listed, **rest, **options)
    logps = np.sum(model.compile_logp(model.observed_RVs, sum=False)({}), axis=1)
    np.testing.assert_allclose([*logps[:3], logps[3:].sum()], EXPECTED)


@pytest.mark.parametrize("rename", [{"a": "A"}, {"a": "b"}, str.upper])
def test_a_matrix_with_other_labels_is_refused(rename):
    matrix = MATRIX.rename(index=rename, columns=rename)
    for form in (matrix, xr.DataArray(matrix)):
        with pytest.raises(ValueError, match="`corr` has the labels"):
            pmc.StudentTCopula.dist(named(), 4, form)
    with pm.Model(), pytest.raises(ValueError, match="`corr` has the labels"):
        matrix = MATRIX.rename(columns={"a": "A"})
        pmc.GaussianCopula("y", pm.Normal.dist(), matrix, observed=SHUFFLED)


def test_one_prior_serves_copulas_of_different_columns():
    with pm.Model() as model:
        chol = pmc.LKJCholeskyCorr("chol", n=2)
        for names in ("ab", "ac", "xy"):
            pmc.GaussianCopula(names, {name: pm.Normal.dist() for name in names}, chol=chol)
    assert model.coords["chol_column"] == ("a", "b")


def test_data_with_dims_are_read_by_their_coordinate():
    with pm.Model(coords=COORDS) as model:
        data = pm.Data("data", SHUFFLED, dims=("row", "other"))
        turned = pm.Data("turned", SHUFFLED.T, dims=("other", "row"))
        pmc.GaussianCopula("by_name", named(), CORR, observed=data)
        pmc.GaussianCopula("transposed", named(), CORR, observed=turned)
        ones, B = np.ones((2, 1)), [[*MEANS.values()]]
        pmc.MGLM("linear", ones, B, np.linalg.inv(CORR), observed=data, dims=("row", "column"))
        batch = {"observed": pm.Minibatch(data, batch_size=2), "total_size": 2}
        with pytest.raises(ValueError, match="behind a minibatch must have the columns"):
            pmc.GaussianCopula("batch", named(), CORR, **batch)
    logp = model.compile_logp()
    assert logp({}) == pytest.approx(3 * EXPECTED)
    pmc.set_data({"data": SHUFFLED[["b", "a", "c"]][::-1], "turned": SHUFFLED.T.values}, model)
    assert logp({}) == pytest.approx(3 * EXPECTED)


def test_a_single_labelled_row():
    with pm.Model() as model:
        pmc.GaussianCopula("first", named(), CORR, observed=SHUFFLED.iloc[0])
        pmc.GaussianCopula("second", named(), CORR, observed=LABELLED[1])
    assert model.compile_logp()({}) == pytest.approx(EXPECTED)


def test_data_are_replaced_by_name_and_may_have_gaps():
    with pm.Model() as model:
        pmc.GaussianCopula("y", named(), CORR, observed=pm.Data("data", np.zeros((5, 3))))
        pmc.set_data({"data": pl.from_pandas(SHUFFLED)})
        assert model.compile_logp()({}) == pytest.approx(EXPECTED)
        pmc.set_data({"data": SHUFFLED.assign(b=np.nan, c=np.nan)})
        assert model.compile_logp()({}) == pytest.approx(stats.norm.logpdf(ROWS[:, 0]).sum())
        with pytest.raises(ValueError, match="no column 'a'"):
            pmc.set_data({"data": SHUFFLED[["b", "c"]]})
    with pm.Model() as model:
        pmc.GaussianCopula("y", named(), CORR, size=2)
    assert pmc.observe(model, {"y": SHUFFLED}).compile_logp()({}) == pytest.approx(EXPECTED)


@pytest.mark.parametrize("observed", [None, ROWS])
def test_new_rows_when_the_marginals_name_the_columns(observed):
    with pm.Model(coords={"row": range(2)}) as model:
        marginals = named() | {"a": pm.Normal.dist(pm.Data("x", np.zeros(2), dims="row"))}
        y = pmc.GaussianCopula("y", marginals, CORR, observed=observed, dims=("row", "outcome"))
        pmc.GaussianCopula("free", marginals, CORR)
        pm.set_data({"x": np.zeros(5)}, coords={"row": range(5)})
    assert pm.draw(y).shape == (5, 3)
    assert model.coords["outcome"] == ("a", "b", "c")
    for each in (model, model.copy()):
        assert each.dim_lengths["free_dim_0"].eval() == 5


@pytest.mark.slow
def test_nutpie_samples_a_free_copula_after_new_rows():
    with pytensor.config.change_flags(mode="NUMBA"), pm.Model():
        marginals = {"a": pm.Normal.dist(pm.Data("x", np.zeros(2))), "b": pm.Normal.dist()}
        pmc.GaussianCopula("y", marginals, CORR[:2, :2])
        pm.set_data({"x": 10 * np.arange(3.0)})
        options = {"progressbar": False, "compute_convergence_checks": False}
        idata = pm.sample(200, tune=200, chains=1, nuts_sampler="nutpie", random_seed=1, **options)
    means = idata.posterior["y"].sel(y_column="a").mean(("chain", "draw"))
    np.testing.assert_allclose(means, [0, 10, 20], atol=0.4)


@pytest.mark.filterwarnings("ignore:.*experimental")
def test_variables_of_pymc_dims_are_passed_as_their_values():
    import pymc.dims as pmd

    with pm.Model(coords=COORDS) as model:
        data = pmd.Data("data", SHUFFLED.to_numpy(), dims=("row", "other"))
        marginal = pmd.Normal.dist(0, dim_lengths={"column": 3})
        for marginals in (marginal, [marginal], {"a": marginal, "b": marginal, "c": marginal}):
            with pytest.raises(TypeError, match=r"\.values"):
                pmc.GaussianCopula("y", marginals, CORR)
        for argument in ("observed", "given"):
            with pytest.raises(TypeError, match=r"\.values"):
                pmc.GaussianCopula("y", named(), CORR, **{argument: data})
        pmc.GaussianCopula("y", named(), CORR, observed=data.values)
    assert model.compile_logp()({}) == pytest.approx(EXPECTED)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"observed": SHUFFLED[["a", "b"]]}, "no column 'c'"),
        ({"observed": SHUFFLED.assign(b="high")}, "'b' must hold numbers"),
        ({"given": {"d": 1}}, r"the names \['a', 'b', 'c'\]"),
        ({"dims": "other"}, "their coordinate is"),
    ],
)
def test_names_that_do_not_match(options, message):
    with pm.Model(coords={"other": ["a", "b", "z"]}), pytest.raises(ValueError, match=message):
        pmc.GaussianCopula("y", named(), CORR, **options)


@pytest.mark.parametrize(
    ("marginal", "value", "message"),
    [
        (lambda x: pm.OrderedProbit.dist(x, np.arange(4.0)), 5, "holds 5, above.*subtract 1"),
        (lambda x: pm.Bernoulli.dist(logit_p=x), 2, "holds 2, above.*subtract 1"),
        (lambda x: pm.Poisson.dist(x**2), 1.5, "holds 1.5, which its discrete"),
        (lambda x: pm.ZeroInflatedPoisson.dist(0.5, x**2), -99, "holds -99, below"),
        (lambda x: pm.Gamma.dist(2, x**2), 0, "holds 0, on the edge.*hurdle"),
        (lambda x: pm.Censored.dist(pm.Normal.dist(x), None, 3), 4, "holds 4, above"),
        (lambda x: pm.Normal.dist(x), np.inf, "holds inf, which is not finite"),
    ],
)
def test_data_outside_a_fixed_support_name_their_column(marginal, value, message):
    table = pd.DataFrame({"age": [0.1, 0.2, 0.3], "item": [1, np.nan, value]})
    with pm.Model() as model:
        marginals = [pm.Normal.dist(), marginal(pm.Normal("x"))]
        with pytest.raises(ValueError, match=f"column 'item' {message}"):
            pmc.GaussianCopula("y", marginals, CORR[:2, :2], observed=table)
    assert not model.observed_RVs


def test_a_support_that_is_free_is_left_to_the_sampler():
    with pm.Model() as model:
        marginal = pm.Uniform.dist(0, pm.HalfNormal("end"))
        pmc.GaussianCopula("y", marginal, np.eye(2), observed=[[50, 1]])
    assert np.isfinite(model.compile_logp()({"end_log__": 4.0}))


def test_a_covariance_is_refused_by_name():
    with pm.Model():
        results = pm.LKJCholeskyCov("cov", n=3, eta=2, sd_dist=pm.Exponential.dist(1))
        factor, corr, sd = results
        scaled = sd[:, None] * pmc.LKJCholeskyCorr("chol", n=3)
        for chol in (factor, scaled, results, 2 * np.eye(3), pm.Data("data", 2 * np.eye(3))):
            with pytest.raises(ValueError, match=r"`chol` is the factor of a covariance.*`corr=`"):
                pmc.GaussianCopula("y", pm.Normal.dist(), chol=chol)
        with pytest.raises(ValueError, match="`corr` must be 1 on the diagonal"):
            pmc.StudentTCopula("y", pm.Normal.dist(), 4, corr=factor @ factor.T)
        pmc.GaussianCopula("right", pm.Normal.dist(), corr=corr)
        pmc.GaussianCopula("rescaled", pm.Normal.dist(), chol=factor / sd[:, None])


@pytest.mark.parametrize("dtype", ["int64", "float32", "float64"])
@pytest.mark.slow
def test_minibatches_of_any_type(dtype):
    with pm.Model() as model:
        counts = np.tile([1, 4], (100, 1)).astype(dtype)
        first, second, third = (
            {"observed": batch, "total_size": 100}
            for batch in pm.Minibatch(counts, counts, counts, batch_size=10)
        )
        y = pmc.GaussianCopula("gaussian", pm.Poisson.dist(3), np.eye(2), **first)
        pmc.ClaytonCopula("clayton", {name: pm.Poisson.dist(3) for name in "ab"}, 0, **second)
        pmc.MGLM("linear", np.ones((10, 1)), np.zeros((1, 2)), np.eye(2), **third)
    expected = 200 * stats.poisson(3).logpmf([1, 4]).sum() + 100 * stats.norm.logpdf([1, 4]).sum()
    assert model.compile_logp()({}) == pytest.approx(expected)
    assert pmc.probability(y, upper=0).eval() == pytest.approx(np.exp(-6))


def test_gaps_that_reach_a_linear_model_after_compiling():
    data = pytensor.shared(ROWS)
    with pm.Model() as model:
        pmc.MGLM("Y", np.ones((2, 1)), [[*MEANS.values()]], np.linalg.inv(CORR), observed=data)
    logp = model.compile_logp()
    assert logp({}) == pytest.approx(EXPECTED)
    data.set_value(np.where([True, False, False], ROWS, np.nan))
    assert logp({}) == pytest.approx(stats.norm.logpdf(ROWS[:, 0]).sum())


def every_distribution():
    rows = np.array([[0.5, 2, 1], [1.5, 0, np.nan]])
    with pm.Model() as model:
        chol = pmc.LKJCholeskyCorr("chol", n=3, eta=2)
        rate = pmc.KDE("rate", np.arange(1.0, 30), bounds=(0, None))
        shift = pmc.Empirical("shift", np.arange(30.0) / 30)
        marginals = [
            pm.Gamma.dist(2, rate / 9),
            pm.Poisson.dist(3),
            pm.Bernoulli.dist(logit_p=shift),
        ]
        pmc.GaussianCopula("gaussian", marginals, chol=chol, observed=rows)
        pmc.ClaytonCopula("clayton", marginals, theta=rate / 9, observed=rows)
        pmc.StudentTCopula("latent", pm.LogNormal.dist(), 4, chol=chol)
        prior = np.zeros((1, 3)), np.eye(1), np.eye(3), 5
        B, T = pmc.NormalWishart("prior", *prior)
        pmc.MGLM("linear", np.ones((2, 1)), B, T, observed=rows)
        pmc.MatrixT("evidence", np.ones((2, 1)), *prior)
    return model


@pytest.mark.slow
def test_every_distribution_follows_floatx():
    double = every_distribution()
    point = {name: value + 0.1 for name, value in double.initial_point().items()}
    with pytensor.config.change_flags(floatX="float32"):
        single = every_distribution()
        assert {x.dtype for x in (*single.basic_RVs, *single.value_vars)} == {"float32"}
        start = single.initial_point()
        assert {value.dtype.name for value in start.values()} == {"float32"}
        rounded = {name: value.astype("float32") for name, value in point.items()}
        logp, gradient = single.compile_logp()(rounded), single.compile_dlogp()(rounded)
        drawn = pm.draw(single.basic_RVs, random_seed=1)
    assert all(np.isfinite(x).all() for x in drawn)
    assert logp == pytest.approx(double.compile_logp()(point), rel=1e-5)
    np.testing.assert_allclose(gradient, double.compile_dlogp()(point), rtol=1e-3, atol=1e-4)


@pytest.mark.slow
def test_second_derivatives(finite_differences):
    x = pt.dvector()
    marginals = [pm.Gamma.dist(x[0], 2), pm.Poisson.dist(x[1]), pm.Weibull.dist(x[0], 1)]
    copula = pmc.GaussianCopula.dist(marginals, x[2] * CORR + (1 - x[2]) * np.eye(3))
    gradient = pt.grad(pm.logp(copula, [[1.2, 3, 0.4], [0.3, 0, np.nan]]).sum(), x)
    evaluate = pytensor.function([x], [gradient, pt.grad(gradient.sum(), x)])
    expected = finite_differences(lambda at: evaluate(at)[0].sum(), [2, 3, 0.8])
    np.testing.assert_allclose(evaluate([2, 3, 0.8])[1], expected, rtol=1e-5)
