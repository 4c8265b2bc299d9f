"""90% means 90%: simulations with a known truth. With ``-s`` they print the manual's table."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import softmax

import pm_copula as pmc

pytestmark = pytest.mark.slow

CLASSIFIERS = [pmc.YADA, pmc.MBIClassifier, pmc.CopulaClassifier]
REGRESSORS = [pmc.MBIRegressor, pmc.CopulaRegressor]
QUIET = {"progressbar": False}
NEW_ROWS = 400


def each(kinds):
    return pytest.mark.parametrize("kind", kinds, ids=lambda kind: kind.__name__)


def fitted(kind, X, y):
    # Rules take time to find, and serve only synthetic rows.
    return kind(**({"rules": None} if kind is pmc.YADA else {})).fit(X, y, **QUIET)


def runs(kind, of_mbi, of_others):
    """The models that tune themselves take ten times as long, and so get fewer runs."""
    return of_mbi if "MBI" in kind.__name__ else of_others


def report(*parts, **figures):
    print("\n", *parts, *(f"{name}={value:.3f}" for name, value in figures.items()), end=" ")


def features(rng, signal, count, common=0.7):
    """Return features that share one factor, which the signal moves."""
    factor = rng.normal(signal, common)[:, None]
    return rng.normal(factor, 0.5 if common else 3.0, (len(signal), count))


def with_gaps(rng, X):
    return np.where(rng.random(X.shape) < 0.3, np.nan, X)


def with_rare_columns(rng, X):
    return np.where((np.arange(len(X))[:, None] >= 6) & (np.arange(X.shape[1]) < 2), np.nan, X)


# Rows, features, and what else sets the table apart.
TABLES = {
    "30 x 5": (30, 5, {}),
    "300 x 8": (300, 8, {}),
    "50 x 50": (50, 50, {}),
    "50 x 200": (50, 200, {}),
    "200 x 100": (200, 100, {}),
    "independent": (60, 60, {"common": 0}),
    "skewed": (200, 8, {"bend": np.exp}),
    "gaps": (150, 10, {"spoil": with_gaps}),
    "rare columns": (200, 8, {"spoil": with_rare_columns}),
    "repeats": (60, 15, {"copies": 3}),
    "rare class": (200, 8, {"share": 0.04}),
}


def simulate(kind, rng, rows, count, common=0.7, bend=None, spoil=None, copies=1, share=0.5):
    """Fit a training table; return the model, and new rows with their labels."""

    def table(n):
        y = 1 * (np.arange(n) < share * n) if kind in CLASSIFIERS else rng.normal(size=n)
        y = rng.permutation(y)
        X = features(rng, y, count, common)
        return bend(X) if bend else X, y

    X, y = table(rows)
    X = spoil(rng, X) if spoil else X
    return fitted(kind, np.tile(X, (copies, 1)), np.tile(y, copies)), *table(NEW_ROWS)


@pytest.mark.parametrize("factors", [0, 5])
def test_a_wide_table_with_gaps_whose_target_lies_outside_its_factors(factors):
    held = []
    for rng in map(np.random.default_rng, range(10, 18)):
        y = rng.normal(size=60 + NEW_ROWS)
        shared = rng.normal(size=(len(y), factors)) @ rng.normal(size=(factors, 600))
        X = rng.normal(shared + np.outer(y, rng.normal(scale=0.2, size=600)))
        model = fitted(pmc.MBIRegressor, with_gaps(rng, X[:60]), y[:60])
        held.append(pmc.score(model.predict(X[60:], draws=0, **QUIET), y[60:])["coverage"])
    report("MBIRegressor, wide with gaps,", factors, "factors", held=np.mean(held))
    assert 0.85 <= np.mean(held) <= 0.95


@each(CLASSIFIERS + REGRESSORS)
@pytest.mark.parametrize("table", TABLES)
def test_predictions_and_false_alarms(kind, table):
    rows, count, options = TABLES[table]
    figures = []
    for rng in map(np.random.default_rng, range(runs(kind, 12, 4))):
        model, X, y = simulate(kind, rng, rows, count, **options)
        scores = pmc.score(model.predict(X, draws=0, **QUIET), y)
        alarms = model.confidence(X, label=y, **QUIET)["p_value"] <= 0.05
        if kind in REGRESSORS:
            figures.append([scores["coverage"], alarms.mean()])
        else:
            figures.append([scores["log_loss"] / stats.entropy(np.bincount(y)), alarms.mean()])
    quality, alarms = np.mean(figures, axis=0)
    report(kind.__name__, table, quality=quality, alarms=alarms)
    # A classifier that ignores the features has 1. Eight rows of a rare class may teach no more.
    most = 1.03 if "share" in options else 0.95
    assert 0.85 <= quality <= 0.95 if kind in REGRESSORS else quality < most
    assert alarms < 0.065 + 2 * np.std(figures, axis=0, ddof=1)[1] / np.sqrt(len(figures))


def mix_intervals(rng, training, observed, sweeps=10_000):
    """Sample the share of class 1 by Gibbs, for many tables at once; return its 90% intervals.

    ``training`` is ``(tables, 2, cells)`` Dirichlet parameters, and ``observed`` counts the cells.
    """
    second = observed // 2
    draws = []
    for _ in range(sweeps):
        counts = np.stack([observed - second, second], axis=1)
        share = rng.beta(*(1 + counts.sum(axis=2).T[::-1]))
        cells = rng.gamma(training + counts)
        cells *= (np.stack([1 - share, share], axis=1) / cells.sum(axis=2))[..., None]
        second = rng.binomial(observed, cells[:, 1] / cells.sum(axis=1))
        draws.append(share)
    return np.quantile(draws[sweeps // 6 :], [0.05, 0.95], axis=0)


@pytest.mark.parametrize(
    ("kind", "rows", "unlabelled", "bend"),
    [*((kind, 60, 300, None) for kind in CLASSIFIERS), (pmc.MBIClassifier, 400, 3000, np.exp)],
)
def test_intervals_of_a_class_mix(kind, rows, unlabelled, bend):
    # test_observe.py holds the PyMC model equal to this one, which is far quicker to sample.
    rng = np.random.default_rng(0)
    truth = rng.uniform(0.1, 0.9, runs(kind, 200, 60))

    def table(y):
        X = rng.normal(0.7 * y[:, None], size=(len(y), 4))
        return bend(X) if bend else X

    ours, four = [], []
    for share in truth:
        y = np.arange(rows) % 2
        model = fitted(kind, table(y), y)
        new = table(1 * (rng.random(unlabelled) < share))
        scores = model.predict(new, prior="uniform", draws=0).closed_form["log_probability"].values
        verdicts = model.state_.errors.verdicts
        cells = verdicts.cells(2)
        size = cells.counts.shape[1]
        ours.append([*cells.concentration, np.bincount(cells.locate(scores), minlength=size)])
        held_out = np.where(verdicts.ranking[:, 0], 1, -1) * verdicts.margin
        edges = np.r_[-np.inf, np.quantile(held_out, [0.25, 0.5, 0.75]), np.inf]
        counts = [np.histogram(held_out[verdicts.true == k], edges)[0] + 1 for k in (0, 1)]
        four.append([*counts, np.histogram(scores[:, 1] - scores[:, 0], edges)[0]])
    (low, high), plain = (
        mix_intervals(rng, counts[:, :2], counts[:, 2].astype(int))
        for counts in (np.array(ours), np.array(four))
    )
    held = np.mean((low < truth) & (truth < high))
    width = np.mean(high - low) / np.mean(plain[1] - plain[0])
    report(kind.__name__, f"mix {rows} {unlabelled}", held=held, width=width)
    assert abs(held - 0.9) < 2.5 * np.sqrt(0.09 / len(truth))
    assert width < 1.2


@pytest.mark.parametrize(
    ("kind", "rows", "count"),
    [*((kind, 60, 3) for kind in REGRESSORS), (pmc.MBIRegressor, 200, 30)],
)
def test_intervals_of_a_population_mean(kind, rows, count):
    # The model of test_observe.py, with each row's target integrated out on a grid.
    rng = np.random.default_rng(0)
    grid, means, sds = np.linspace(-5, 5, 81), np.linspace(-1.5, 2, 100), np.linspace(0.2, 1.6, 15)
    population = stats.norm(means[:, None, None], sds[:, None]).pdf(grid)
    population /= population.sum(axis=-1, keepdims=True)
    held = []
    for _ in range(runs(kind, 60, 30)):
        y = rng.normal(size=rows)
        model = fitted(kind, features(rng, y, count), y)
        new = features(rng, rng.normal(0.5, 0.8, 500), count)
        result = model.predict(new, prior="uniform", grid=grid, draws=0, **QUIET)
        evidence = np.log(population @ result.closed_form["density"].values.T).sum(axis=-1)
        apparent = rng.choice(means, 2000, p=softmax(evidence).sum(axis=1))
        error = model.state_.errors
        shift, stretch = rng.multivariate_normal(error.mean, error.covariance, 2000).T
        mean = error.centre + (apparent - shift - error.centre) / (1 + stretch)
        low, high = np.quantile(mean, [0.05, 0.95])
        held.append(low < 0.5 < high)
    report(kind.__name__, f"mean {rows} x {count}", held=np.mean(held))
    assert np.mean(held) >= 0.85


@pytest.mark.long
@pytest.mark.parametrize(
    ("kind", "gaps"),
    [
        (pmc.MBIClassifier, "at random"),
        (pmc.MBIRegressor, "by another column"),
        (pmc.MBIRegressor, "in two columns"),
        (pmc.YADA, "at random"),
        (pmc.YADA, "by another column"),
        (pmc.YADA, "in two columns"),
        (pmc.CopulaClassifier, "at random"),
        (pmc.CopulaRegressor, "at random"),
    ],
)
def test_pooled_intervals_after_imputing(kind, gaps):
    rows, draws, held = 200, 10, []
    for rng in map(np.random.default_rng, range(100)):
        y = np.arange(rows) % 2 - 0.5 if kind in CLASSIFIERS else rng.normal(0, 0.5, rows)
        x = rng.normal(y)
        table = pd.DataFrame({"x": x, "z": rng.normal(0.7 * x, 0.7), "w": rng.normal(y)})
        lacks = rng.logistic(-0.5, 1, rows) < x if gaps == "by another column" else None
        table.loc[rng.random(rows) < 0.6 if lacks is None else lacks, "z"] = np.nan
        if gaps == "in two columns":
            table.loc[rng.random(rows) < 0.6, "x"] = np.nan
        table["y"] = y > 0 if kind in CLASSIFIERS else y
        imputed = fitted(kind, table, "y").impute(table, draws=draws, random_seed=rng)
        x, z = (imputed.posterior_predictive[name].values.reshape(draws, rows) for name in "xz")
        lines = [stats.linregress(*pair) for pair in zip(x, z, strict=True)]
        slopes, errors = np.transpose([(line.slope, line.stderr) for line in lines])
        held.append(
            [
                pooled_holds(z.mean(axis=1), stats.sem(z, axis=1), 0),
                pooled_holds(slopes, errors, 0.7),
            ]
        )
    mean, slope = np.mean(held, axis=0)
    report(kind.__name__, f"imputed {gaps}", mean=mean, slope=slope)
    assert min(mean, slope) > 0.95 - 2.5 * np.sqrt(0.95 * 0.05 / len(held))


def pooled_holds(estimates, errors, truth):
    """Tell whether the 95% interval by Rubin's rules holds the truth."""
    between = (1 + 1 / len(estimates)) * estimates.var(ddof=1)
    total = np.mean(errors**2) + between
    df = (len(estimates) - 1) * (total / between) ** 2
    return abs(estimates.mean() - truth) < stats.t.ppf(0.975, df) * np.sqrt(total)
