"""Processor time of every public method of the five models, from one row to 100,000.

The table has ten mixed features in clusters, and 5% of its cells are missing.

Usage: python examples/benchmarks/methods.py [model ...] [rows ...]
"""

import sys
import tempfile
from time import process_time

import numpy as np
import pandas as pd

import pm_copula as pmc

MODELS = ("YADA", "CopulaClassifier", "CopulaRegressor", "MBIClassifier", "MBIRegressor")
ROWS = (1, 1_000, 10_000, 100_000)
# The fit that all queries share has so many rows.
FITTED_ROWS = 10_000
# Parameter draws replicate at most so many rows; 100,000 would pass the limit on drawn cells.
MOST_REPLICATED = 10_000
QUIET = {"progressbar": False}


def table(rows, kind):
    rng = np.random.default_rng(0)
    centres = rng.normal(0, 1.5, (6, 11))
    cluster = rng.integers(6, size=rows)
    z = centres[cluster] + rng.normal(size=(rows, 11)) + 0.5 * rng.normal(size=(rows, 1))
    frame = pd.DataFrame(z[:, :5]).add_prefix("x")
    frame["amount"] = np.exp(z[:, 5] / 2)
    frame["spend"] = z[:, 6].clip(min=0)
    frame["visits"] = np.digitize(z[:, 7], [-1, 0, 1, 2])
    frame["member"] = 1.0 * (z[:, 8] > 0)
    frame["region"] = np.array(list("abcd"))[np.digitize(z[:, 9], [-1, 0, 1])]
    frame = frame.mask(rng.random(frame.shape) < 0.05)
    return frame.assign(y=z[:, 10] if "Regressor" in kind else cluster % 3)


def seconds(work):
    start = process_time()
    work()
    return process_time() - start


def queries(model, X):
    calls = {
        "predict": lambda: model.predict(X, draws=0, **QUIET),
        "log_density": lambda: model.log_density(X, **QUIET),
        "confidence": lambda: model.confidence(X, **QUIET),
        "explain": lambda: model.explain(X),
        "sample": lambda: model.sample(len(X), random_seed=0),
        "impute": lambda: model.impute(X, random_seed=0),
        "encode": lambda: model.encode(X),
    }
    if len(X) <= MOST_REPLICATED:
        calls["sample_posterior"] = lambda: model.sample_posterior(X, random_seed=0, **QUIET)
    if hasattr(model, "update"):
        calls["update"] = lambda: model.update(X)
    if isinstance(model, pmc.YADA):
        calls["marginal_log_density"] = lambda: model.marginal_log_density(X)
        calls["conditional_log_density"] = lambda: model.conditional_log_density(X, ["x0"])
        calls["to_scores"] = lambda: model.to_scores(X)
    return calls


def without_rows(model, folder):
    calls = {
        "save": lambda: model.save(f"{folder}/model.nc"),
        "load": lambda: pmc.load(f"{folder}/model.nc"),
    }
    names = "separation", "entropy", "divergence", "implied_correlation"
    calls |= {name: getattr(model, name) for name in names if hasattr(model, name)}
    return calls | ({"merge": lambda: model.merge(model)} if hasattr(model, "merge") else {})


def report(name, sizes):
    kind, data = getattr(pmc, name), table(max(*sizes, FITTED_ROWS), name)
    model = kind().fit(data[:FITTED_ROWS], "y", **QUIET)
    times = {}
    for rows in sizes:
        X = data[:rows]
        fitting = {"fit": lambda X=X: kind().fit(X, "y", **QUIET)} if rows > 1 else {}
        times[rows] = {key: seconds(work) for key, work in (fitting | queries(model, X)).items()}
    times = pd.DataFrame(times)
    tenfold = [times[10 * rows] / times[rows] for rows in sizes if 10 * rows in sizes]
    if tenfold:
        times["most growth"] = pd.concat(tenfold, axis=1).max(axis=1)
    print(model, times.round(2).to_string(), sep="\n")
    with tempfile.TemporaryDirectory() as folder:
        print({key: round(seconds(work), 2) for key, work in without_rows(model, folder).items()})
    rows = max(size for size in sizes if size <= MOST_REPLICATED)
    ratio = times.loc["sample_posterior", rows] / times.loc["log_density", rows]
    print(f"sample_posterior over log_density, at {rows:,} rows: {ratio:.0f}")
    if kind is pmc.CopulaRegressor:
        one = kind(components=1).fit(data[:FITTED_ROWS], "y", **QUIET)
        linear = pd.Series({key: seconds(work) for key, work in queries(one, data[:rows]).items()})
        print("Over components=1:", (times[rows] / linear).dropna().round(1).to_dict())
    print(flush=True)


if __name__ == "__main__":
    sizes = [int(word) for word in sys.argv[1:] if word.isdigit()] or ROWS
    for name in [word for word in sys.argv[1:] if not word.isdigit()] or MODELS:
        report(name, sizes)
