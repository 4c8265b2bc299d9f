"""A fitted density as a distribution, and as the prior of unknown rows."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from scipy import integrate, stats

import pm_copula as pmc

interpreted = pytest.mark.usefixtures("interpreted")


def curved(n, seed=0):
    """Two curved columns, one with a point mass, two of levels, a class and a covariate."""
    rng = np.random.default_rng(seed)
    side, age, x = rng.integers(2, size=n), rng.normal(40, 10, n), rng.uniform(-2, 2, n)
    return pd.DataFrame(
        {
            "x": x + age / 20,
            "y": np.exp(x**2 / 3 + side / 2 + rng.normal(0, 0.1, n)),
            "spend": np.maximum(x + rng.normal(size=n), 0.1),
            "grade": np.digitize(x + rng.normal(size=n), [-1, 1]),
            "town": np.array(list("abc"))[np.digitize(abs(x) + rng.normal(size=n), [0.5, 1.5])],
            "side": np.array(["left", "right"])[side],
            "age": age,
        }
    )


TRAIN, NEW = curved(300), curved(6, seed=1)
OPTIONS = {"kinds": {"grade": "ordinal"}}
ADJUSTED = {"covariates": ["age", "town"]}
FITS = {
    "mixture": lambda: pmc.YADA(components=4, **OPTIONS).fit(TRAIN, "side"),
    "copula": lambda: pmc.YADA(components=1).fit(TRAIN[["x", "y", "spend", "side"]], "side"),
    "plane": lambda: pmc.YADA(components=4, bounds={"y": (0, None)}).fit(TRAIN[["x", "y"]]),
    "classifier": lambda: pmc.CopulaClassifier(components=4).fit(TRAIN, "side", **ADJUSTED),
    "regressor": lambda: pmc.CopulaRegressor(components=4).fit(TRAIN, "spend", **ADJUSTED),
    "warped": lambda: pmc.CopulaRegressor(components=1).fit(TRAIN, "spend", **ADJUSTED),
    "linear": lambda: pmc.MBIClassifier().fit(TRAIN, "side", **ADJUSTED),
    "spline": lambda: pmc.MBIRegressor(basis="spline").fit(TRAIN, "spend", **ADJUSTED),
}


@pytest.fixture(scope="module")
def fits():
    class Lazy(dict):
        def __missing__(self, name):
            return self.setdefault(name, FITS[name]())

    return Lazy()


def context(fitted, rows):
    """Return the label and the covariates of rows, as `dist` takes them."""
    schema = fitted.state_.schema
    covariates = rows[[column.name for column in schema.covariates]] if schema.covariates else None
    return {"label": rows[schema.label.name] if schema.label else None, "covariates": covariates}


def log_density(fitted, rows):
    """Score each row alone."""
    each = (rows.iloc[[i]] for i in range(len(rows)))
    return np.array([fitted.log_density(r, label=context(fitted, r)["label"]).item() for r in each])


def assert_is_the_density(fitted, rows, column, atol=1e-7):
    """Hold the logp of rows, and its slope in a column, equal to the closed form's."""
    encoded, step = fitted.encode(rows), pt.dvector()
    along = (encoded["feature"] == column).values.astype(float)
    logp = pm.logp(fitted.dist(**context(fitted, rows)), encoded.values + step[:, None] * along)
    evaluate = pytensor.function([step], [logp, pt.grad(logp.sum(), step)])
    value, slope = evaluate(np.zeros(len(rows)))
    np.testing.assert_allclose(value, log_density(fitted, rows), atol=atol, rtol=0)
    up, down = (
        log_density(fitted, rows.assign(**{column: rows[column] + h})) for h in (1e-6, -1e-6)
    )
    np.testing.assert_allclose(slope, (up - down) / 2e-6, rtol=1e-4, atol=1e-4)


@interpreted
@pytest.mark.parametrize("name", FITS)
def test_the_logp_and_its_gradient_are_the_closed_forms(fits, name):
    assert_is_the_density(fits[name], NEW, "y")
    assert_is_the_density(fits[name], NEW.assign(x=NEW["x"].where(NEW.index % 3 > 0)), "y")


@interpreted
def test_one_component_is_a_gaussian_copula(fits):
    op = fits["copula"].dist("left").owner.op
    assert op.name == "GaussianCopula"
    assert fits["plane"].dist().owner.op.name == "MixtureCopula"


@interpreted
@pytest.mark.parametrize("name", ["mixture", "classifier", "regressor", "linear"])
def test_given_columns_divide_the_density_and_others_are_integrated_out(fits, name):
    fitted = fits[name]
    given = NEW[["x", "grade", "town"] if name == "mixture" else ["x", "grade"]]
    given = given.assign(x=given["x"].where(given.index != 2))
    dist = fitted.dist(**context(fitted, NEW), given=given, columns=["y"])
    assert dist.type.shape == (6, 1)
    features = [column.name for column in fitted.state_.schema.features]
    known = NEW.assign(**dict.fromkeys(features, np.nan)).assign(**given)
    expected = log_density(fitted, known.assign(y=NEW["y"])) - log_density(fitted, known)
    np.testing.assert_allclose(pm.logp(dist, NEW[["y"]].to_numpy()).eval(), expected, atol=1e-7)


@interpreted
@pytest.mark.parametrize("name", ["classifier", "regressor", "warped", "spline", "copula"])
def test_labels_and_covariates_may_be_tensors(fits, name):
    fitted, label, age = fits[name], pt.dvector(), pt.dvector()
    is_classifier = hasattr(fitted, "classes_")
    town = pt.as_tensor(np.searchsorted(list("abc"), NEW["town"]))
    covariates = None if name == "copula" else {"age": age, "town": town}
    logp = pm.logp(fitted.dist(label, covariates=covariates), fitted.encode(NEW).values)
    point = {label: 1.0 * (NEW["side"] == "right") if is_classifier else NEW["spend"] + 0.01}
    point |= {age: NEW["age"]} if covariates else {}
    rows = NEW if is_classifier else NEW.assign(spend=point[label])
    np.testing.assert_allclose(logp.eval(point), log_density(fitted, rows), atol=1e-7)
    for column, tensor in [("age", age)] * bool(covariates) + [("spend", label)] * (
        not is_classifier
    ):
        up, down = (
            log_density(fitted, rows.assign(**{column: rows[column] + h})) for h in (1e-6, -1e-6)
        )
        slope = pt.grad(logp.sum(), tensor).eval(point)
        np.testing.assert_allclose(slope, (up - down) / 2e-6, rtol=1e-4, atol=1e-5)


@interpreted
@pytest.mark.parametrize("name", ["mixture", "plane", "classifier", "regressor", "linear"])
@pytest.mark.parametrize("given", [{}, {"x": 3.2}], ids=str)
def test_draws_follow_the_logp(fits, name, given):
    fitted = fits[name]
    options = {k: v if v is None else v.iloc[0] for k, v in context(fitted, NEW).items()}
    options |= {"given": given, "columns": ["y"]}
    grid = np.linspace(-10, 20, 3001) + 1e-3
    density = np.exp(pm.logp(fitted.dist(**options), grid[:, None]).eval())
    cdf = integrate.cumulative_trapezoid(density, grid, initial=0)
    assert cdf[-1] == pytest.approx(1, abs=0.01)
    draws = pm.draw(fitted.dist(**options, size=3000), random_seed=0)[:, 0]
    assert stats.kstest(draws, lambda y: np.interp(y, grid, cdf)).pvalue > 0.001


@interpreted
def test_many_levels_have_their_shares_in_each_component():
    rng = np.random.default_rng(0)
    shop = rng.integers(30, size=1500)
    table = pd.DataFrame({"x": rng.normal(4.0 * (shop % 3)), "shop": [f"s{i}" for i in shop]})
    fitted = pmc.YADA(components=4).fit(table)
    assert len(fitted.dist().owner.op.joint.dependence.flags) == 29
    assert_is_the_density(fitted, table[:40:5], "x")
    draws = pm.draw(fitted.dist(given={"x": 8.0}, size=2000), random_seed=0)
    assert draws.sum(axis=1).max() == 1
    shops = np.array([int(name[6:-1]) for name in fitted.encode(table)["feature"].values[1:]])
    assert draws[:, shops % 3 != 2].sum() / 2000 < 0.15
    drawn = pm.draw(fitted.dist(given={"shop": "s5"}, size=500), random_seed=0)
    assert np.median(drawn) == pytest.approx(8, abs=0.5)


@pytest.mark.slow
@interpreted
@pytest.mark.parametrize("kind", [pmc.YADA, pmc.CopulaRegressor])
def test_a_wide_mixture_lies_in_a_subspace(kind):
    rng = np.random.default_rng(0)
    hidden = rng.normal(size=(400, 2)) + 3 * rng.integers(2, size=(400, 1))
    table = pd.DataFrame(rng.normal(hidden @ rng.normal(size=(2, 70)))).add_prefix("x")
    fitted = kind(components=4).fit(table, None if kind is pmc.YADA else "x69")
    options = {} if kind is pmc.YADA else {"target": table["x69"].median()}
    assert fitted.dist(**options).owner.op.joint.dependence.classes[0].components.subspace
    rows = table[:5].copy()
    rows.iloc[1, 1:4] = rows.iloc[2, 3:-1] = np.nan
    assert_is_the_density(fitted, rows, "x0")
    ours = pm.draw(fitted.dist(**options, size=600), random_seed=0)
    theirs = fitted.sample(600, label=options.get("target"), random_seed=0)
    theirs = fitted.encode(pmc.to_frame(theirs)).values
    assert stats.ks_2samp(ours[:, :3], theirs[:, :3], method="asymp").statistic.max() < 0.12


@interpreted
def test_rules_leave_the_free_columns():
    table = TRAIN[["x", "y", "age"]].round(2)
    table = table.assign(total=table["x"] + table["y"])
    fitted = pmc.YADA(components=1).fit(table)
    free = fitted.encode(table)["feature"].values.tolist()
    [worked_out] = set(table) - set(free)
    logp = pm.logp(fitted.dist(), fitted.encode(table[:5]).values).eval()
    np.testing.assert_allclose(logp, fitted.log_density(table[:5]), atol=1e-7)
    assert fitted.dist(given=table[:5].drop(columns="age")).type.shape == (5, 1)
    with pytest.raises(ValueError, match="A rule ties"):
        fitted.dist(given={worked_out: 3.0})


@interpreted
def test_a_range_confines_its_column(fits):
    fitted, y = fits["plane"], np.linspace(0.8, 4, 5)
    x = np.linspace(2.5, 3.5, 401)
    joint = np.exp([fitted.log_density(pd.DataFrame({"x": x, "y": value})) for value in y])
    mass = np.exp(fitted.log_density(pd.DataFrame({"x": x, "y": np.nan})))
    logp = pm.logp(fitted.dist(given={"x": slice(2.5, 3.5)}), y[:, None]).eval()
    expected = integrate.trapezoid(joint, x) / integrate.trapezoid(mass, x)
    np.testing.assert_allclose(np.exp(logp), expected, rtol=1e-3)
    ranged = fits["linear"].dist(
        **context(fits["linear"], NEW), given={"x": slice(2, 3)}, columns="y"
    )
    with pytest.raises(ValueError, match="normal components"):
        pm.logp(ranged, [1.0]).eval()


@interpreted
@pytest.mark.parametrize("name", ["plane", "regressor", "linear"])
def test_the_transform_keeps_the_density_whole(fits, name):
    fitted = fits[name]
    options = {k: v if v is None else v.iloc[0] for k, v in context(fitted, NEW).items()}
    z = np.linspace(-7, 7, 1401)
    with pm.Model() as model:
        rows = fitted.latent("rows", **options, columns=["y"], size=len(z))
    [logp] = model.compile_logp(sum=False)({"rows_score__": z[:, None]})
    assert integrate.trapezoid(np.exp(logp), z) == pytest.approx(1, abs=0.005)
    y = model.rvs_to_transforms[rows].backward(pt.as_tensor(z[:, None]), *rows.owner.inputs).eval()
    assert (np.diff(y[:, 0]) > 0).all()
    assert name != "plane" or y.min() > 0


@interpreted
def test_latent_rows_have_shapes_and_named_columns(fits):
    fitted = fits["plane"]
    with pm.Model(coords={"bird": range(4), "turned": ["y", "x"]}) as model:
        assert fitted.latent("one").type.shape == (2,)
        assert fitted.latent("grid", shape=(3, 4, 2)).type.shape == (3, 4, 2)
        fitted.latent("turned_rows", dims=("bird", "turned"), initval=np.tile([2.0, -0.5], (4, 1)))
        fitted.latent("each", given={"x": pm.Normal("x", 2, shape=5)})
    assert model.coords["grid_feature"] == ("x", "y")
    assert model.coords["each_feature"] == ("y",)
    point = model.initial_point()
    assert point["turned_rows_score__"].shape == (4, 2)
    assert np.isfinite(model.compile_logp([model["turned_rows"]])(point))


@interpreted
def test_mistakes_are_named(fits):
    mixture, linear, around = fits["mixture"], fits["linear"], {"age": 40, "town": "a"}
    with pm.Model() as model:
        for fitted, options, message in (
            (mixture, {"label": "left"}, r"\['spend', 'grade', 'town'\].*given=.*columns="),
            (mixture, {}, "needs a value"),
            (mixture, {"label": "up"}, "has the levels"),
            (mixture, {"label": "left", "given": {"side": "left"}}, "twice"),
            (mixture, {"label": "left", "given": {"z": 1}}, "no columns"),
            (mixture, {"label": "left", "given": {"town": pt.ones(())}}, "columns of encode"),
            (mixture, {"label": "left", "columns": ["z"]}, "not 'z'"),
            (mixture, {"label": "left", "columns": ["x"], "dims": ("a", "b", "c")}, "dims must"),
            (linear, {"label": "left", "covariates": around | {"age": np.nan}}, "in each row"),
            (fits["plane"], {"label": 1}, "without a label"),
            (fits["plane"], {"given": {"x": 1, "y": 1}}, "No column is left"),
        ):
            with pytest.raises(ValueError, match=message):
                fitted.latent("rows", **options)
    assert not model.free_RVs


SINGLE_PRECISION = """
import numpy as np, pandas as pd, pymc as pm, pytensor, pm_copula as pmc
pytensor.config.mode = pytensor.compile.mode.Mode("py", "None")
rng = np.random.default_rng(0)
y = np.arange(200) % 2
table = pd.DataFrame({"x": np.maximum(rng.normal(y), 1 / 3), "z": rng.normal(y)})
fitted, rows = pmc.YADA(components=1).fit(table, y), table[:20]
assert (rows["x"] == 1 / 3).any()
density = fitted.log_density(rows, label=1).values
logp = pm.logp(fitted.dist(1), rows.to_numpy("float32")).eval()
np.testing.assert_allclose(logp, density, atol=1e-3)
with pm.Model(coords={"column": ["x", "z"]}) as model:
    fitted.observe("constant", rows, label=1)
    fitted.observe("shared", pm.Data("data", rows, dims=("row", "column")), label=1)
for logp in model.compile_logp(sum=False)({}):
    np.testing.assert_allclose(logp, density / fitted.temperature_, atol=1e-3)
"""


@pytest.mark.slow
def test_rows_in_single_precision_meet_their_point_masses():
    flags = f"{os.environ.get('PYTENSOR_FLAGS', '')},floatX=float32,cxx="
    environment = os.environ | {"PYTENSOR_FLAGS": flags.lstrip(",")}
    subprocess.run([sys.executable, "-c", SINGLE_PRECISION], env=environment, check=True)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Skipping .* as JAX tracing would remove it")
@pytest.mark.parametrize("name", ["plane", "mixture", "regressor"])
def test_jax_has_the_same_gradient(fits, name):
    fitted = fits[name]
    given = {} if name == "plane" else NEW[["grade"]]
    with pm.Model() as model:
        fitted.latent("rows", **context(fitted, NEW), given=given, columns=["x", "y"], size=6)
    point = {"rows_score__": np.random.default_rng(0).normal(size=(6, 2))}
    slopes = [model.compile_dlogp(mode=mode)(point) for mode in ("JAX", "FAST_COMPILE")]
    np.testing.assert_allclose(*slopes, rtol=1e-6)


@pytest.mark.slow
def test_noisy_rows_have_the_posterior_that_quadrature_gives(fits):
    fitted, measured = fits["plane"], np.array([1.2, 2.0, 3.0])
    x = np.array([2.0, 3.0, 0.5])
    with pm.Model():
        y = fitted.latent("y", given={"x": x})[:, 0]
        pm.Normal("measured", y, 0.5, observed=measured)
        idata = pm.sample(1000, tune=500, chains=2, cores=1, random_seed=0, progressbar=False)
    assert idata.sample_stats["diverging"].mean() <= 0.02
    grid = np.linspace(0.01, 8, 800)
    prior = np.exp([fitted.log_density(pd.DataFrame({"x": value, "y": grid})) for value in x])
    weight = prior * stats.norm(measured[:, None], 0.5).pdf(grid)
    found = idata.posterior["y"].sel(y_feature="y").mean(("chain", "draw"))
    np.testing.assert_allclose(found, weight @ grid / weight.sum(axis=1), atol=0.05)


@interpreted
@pytest.mark.parametrize("name", ["YADA", "mixed_yada", "mixed_regressor", "adjusted_classifier"])
def test_saved_models_of_format_2_keep_their_density(name):
    fitted = pmc.load(Path(__file__).parents[1] / "data" / "saved" / f"{name}-2.nc")
    rows = pmc.to_frame(fitted.sample(4, random_seed=0)).reset_index(drop=True)
    logp = pm.logp(fitted.dist(**context(fitted, rows)), fitted.encode(rows).values)
    np.testing.assert_allclose(logp.eval(), log_density(fitted, rows), atol=1e-6)
