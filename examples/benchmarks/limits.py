"""Run each stated size limit at its edge, in a process that may address only 6 GB.

Usage: python examples/benchmarks/limits.py [case ...]; the cases are listed in CASES below.
The cap needs Linux.
"""

import resource
import subprocess
import sys
import time
from functools import partial
from itertools import islice
from math import isqrt

import numpy as np
import pandas as pd

import pm_copula as pmc
from pm_copula.closed_form.core.em import MAX_LINKED_CELLS
from pm_copula.data import limits
from pm_copula.models.linear.design import MAX_COMPLETIONS
from pm_copula.models.linear.mbi import MAX_DEGREE, MAX_KNOTS
from pm_copula.models.mixtures.fitting import MAX_COMPONENTS

CAP = 6 * 10**9
QUIET = {"progressbar": False}
REGRESSORS = (pmc.MBIRegressor, pmc.CopulaRegressor)


def table(kind, rows, features, classes=2, gaps=0.0):
    """Return features that share one factor, and a label that moves them."""
    rng = np.random.default_rng(0)
    y = rng.normal(size=rows) if kind in REGRESSORS else np.arange(rows) % classes
    X = rng.normal(size=(rows, features))
    X += rng.normal(size=(rows, 1))
    X += np.outer(np.sin(y), rng.normal(size=features))
    if gaps:
        X[rng.random(X.shape) < gaps] = np.nan
    return X, y


def fit_and_predict(kind, rows, features, classes=2, gaps=0.0, **options):
    X, y = table(kind, rows, features, classes, gaps)
    kind(**options).fit(X, y, **QUIET).predict(X[:100], **QUIET)


def wide(kind):
    fit_and_predict(kind, limits.MAX_SCATTER_CELLS // limits.MAX_FEATURES, limits.MAX_FEATURES)


def long(kind):
    features = isqrt(limits.MAX_SCATTER_CELLS)
    fit_and_predict(kind, 2 * features, features)


def long_and_gappy(kind):
    features = isqrt(limits.MAX_SCATTER_CELLS)
    fit_and_predict(kind, 2 * features, features, gaps=0.001)


def gappy(kind):
    fit_and_predict(kind, 200, limits.MAX_FEATURES, gaps=0.05)


def covariances(kind, classes):
    features = isqrt(limits.MAX_COVARIANCE_CELLS // classes)
    fit_and_predict(kind, max(2_000, 20 * classes), features, classes)


def levels(kind):
    X, y = table(kind, 10 * limits.MAX_LEVELS, 3)
    X = pd.DataFrame(X).assign(town=pd.Categorical(np.arange(len(X)) // 10))
    kind().fit(X, y, **QUIET).predict(X[:100], **QUIET)


def linked_cells():
    X, y = table(pmc.MBIClassifier, MAX_LINKED_CELLS, 10)
    X[np.arange(len(X)), np.arange(len(X)) // 2 % 10] = np.nan
    pmc.MBIClassifier().fit(X, y, obs_cov=pmc.AR1(0.5), **QUIET)


def missing_covariates():
    X, y = table(pmc.MBIClassifier, 10 * MAX_COMPLETIONS, 10)
    sites = pd.DataFrame({"site": pd.Categorical(np.arange(len(X)) // 10)})
    model = pmc.MBIClassifier().fit(X, y, covariates=sites, **QUIET)
    model.predict(X[:100], covariates=sites[:100].where(sites[:100] == 0), **QUIET)


def fitted(kind, features=10):
    """Return a small model, and a thousand rows to ask it about."""
    X, y = table(kind, 1_000, features)
    return kind().fit(X, y, **QUIET), X, y


def grid(kind):
    model, X, _ = fitted(kind)
    rows = limits.MAX_CELLS // limits.MAX_GRID
    model.predict(np.resize(X, (rows, 10)), grid=limits.MAX_GRID, draws=0, **QUIET)


def drawn_labels(kind):
    model, X, _ = fitted(kind)
    model.predict(X, draws=limits.MAX_CELLS // len(X), **QUIET)


def synthetic_rows(kind):
    model, *_ = fitted(kind, features=49)
    pmc.to_frame(model.sample(limits.MAX_CELLS // 50))


def imputed_cells(kind):
    model, X, _ = fitted(kind, features=49)
    X = np.tile(X, (20, 1))
    X[::100, 0] = np.nan
    model.impute(X, draws=limits.MAX_CELLS // (50 * len(X)))


def replicates(kind):
    model, X, y = fitted(kind, features=50)
    X, y = np.tile(X, (20, 1)), np.tile(y, 20)
    model.sample_posterior(X, y, draws=limits.MAX_CELLS // X.size, **QUIET)


def parameters(kind):
    model, *_ = fitted(kind, features=100)
    matrices = 2.2 if kind in COPULAS else 1  # two classes, and the components of a mixture
    model.sample_posterior(draws=int(limits.MAX_CELLS / (matrices * 102 * 100)), **QUIET)


def separation(kind):
    model, *_ = fitted(kind, features=50)
    model.separation(draws=limits.MAX_CELLS // (2 * 50), **QUIET)


# The copulas' cases import PyMC themselves, so that it takes none of the other cases' memory.


def gradient_and_draw(model, variable):
    import pymc as pm

    assert np.isfinite(model.compile_dlogp()(model.initial_point())).all()
    assert np.isfinite(pm.draw(variable, random_seed=1)).all()


def point_masses(family):
    import pymc as pm

    from pm_copula.distributions.copulas.archimedean import MOST_INTERVALS

    family, rng = getattr(pmc, f"{family}Copula"), np.random.default_rng(0)
    counts = rng.poisson(rng.gamma(10, size=(1_000, 1)), (1_000, MOST_INTERVALS)).astype(float)
    counts[::10, 0] = np.nan
    with pm.Model() as model:
        marginals = pm.Poisson.dist(pm.Gamma("mean", 10, 1, shape=MOST_INTERVALS))
        y = family("y", marginals, tau=pm.Beta("tau", 2, 3), observed=counts)
        gradient_and_draw(model, family.impute("whole", y))


def vine(is_whole, is_censored=False):
    """Fit 1,000 rows and draw 10, with the most pairs: a whole vine, or the widest one."""
    import pymc as pm

    from pm_copula.distributions.copulas.vine_dependence import MOST_COLUMNS, MOST_PAIRS

    d = isqrt(2 * MOST_PAIRS) if is_whole else MOST_COLUMNS
    keys = ((j, j + gap, *range(j + 1, j + gap)) for gap in range(1, d) for j in range(d - gap))
    keys, families = list(islice(keys, MOST_PAIRS)), (pmc.GaussianCopula, pmc.GumbelCopula)
    rows = table(pmc.YADA, 1_000, d, classes=1)[0]
    with pm.Model() as model:
        tau = pm.Beta("tau", 2, 100, shape=len(keys))
        pairs = {key: families[i % 2].pair(tau=tau[i]) for i, key in enumerate(keys)}
        marginals = pm.Normal.dist(0, pm.LogNormal("sd", 0.3, 0.1, shape=d))
        if is_censored:
            marginals, rows = pm.Censored.dist(marginals, None, 1), np.minimum(rows, 1)
        pmc.VineCopula("y", marginals, pairs, observed=rows)
    gradient_and_draw(model, pmc.VineCopula.dist(marginals, pairs, shape=(10, d)))


def skipped_steps():
    import pymc as pm

    from pm_copula.distributions.correlations.grouping import MOST_SKIPPED

    with pm.Model() as model:
        corr = pmc.ARMA(*pmc.stationary_arma("noise", 2, 1), times=[0, 1, MOST_SKIPPED + 2])
        y = pmc.GaussianCopula("y", pm.Bernoulli.dist(0.3), corr, observed=[0, 1, 1])
    gradient_and_draw(model, y)


def for_each(case, *kinds, **options):
    suffix = "".join(f"-{value}" for value in options.values())
    return {f"{case.__name__}{suffix}-{k.__name__}": partial(case, k, **options) for k in kinds}


LINEAR = (pmc.MBIClassifier, *REGRESSORS)
COPULAS = (pmc.YADA, pmc.CopulaClassifier)
CASES = {
    **for_each(wide, *LINEAR),
    **for_each(long, *LINEAR),
    **for_each(long_and_gappy, pmc.MBIClassifier),
    **for_each(gappy, *LINEAR),
    **for_each(covariances, *COPULAS, classes=2),
    **for_each(covariances, *COPULAS, classes=limits.MAX_LEVELS),
    "classes": partial(fit_and_predict, pmc.MBIClassifier, 20_000, 100, limits.MAX_LEVELS),
    **for_each(levels, *LINEAR, *COPULAS),
    "components": partial(fit_and_predict, pmc.YADA, 10_000, 20, components=MAX_COMPONENTS),
    "degree": partial(
        fit_and_predict, pmc.MBIRegressor, 10_000, 100, basis="polynomial", degree=MAX_DEGREE
    ),
    "knots": partial(
        fit_and_predict, pmc.MBIRegressor, 10_000, 100, basis="spline", knots=MAX_KNOTS
    ),
    "linked_cells": linked_cells,
    "missing_covariates": missing_covariates,
    **for_each(grid, *REGRESSORS),
    **for_each(drawn_labels, pmc.YADA, pmc.MBIRegressor),
    **for_each(synthetic_rows, *COPULAS, pmc.MBIRegressor),
    **for_each(imputed_cells, pmc.YADA, pmc.MBIClassifier),
    **for_each(replicates, pmc.YADA, pmc.MBIClassifier),
    **for_each(parameters, *COPULAS, pmc.MBIClassifier),
    **for_each(separation, pmc.YADA, pmc.MBIClassifier),
    **{
        f"point_masses-{family}": partial(point_masses, family)
        for family in ("Clayton", "Frank", "Gumbel", "Joe")
    },
    "skipped_steps": skipped_steps,
    "whole_vine": partial(vine, is_whole=True),
    "censored_vine": partial(vine, is_whole=True, is_censored=True),
    "wide_vine": partial(vine, is_whole=False),
}


def run_capped(name):
    resource.setrlimit(resource.RLIMIT_AS, (CAP, CAP))
    start = time.perf_counter()
    CASES[name]()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"{name}: {time.perf_counter() - start:.0f} s, {peak:.1f} GB", flush=True)


if __name__ == "__main__":
    names = sys.argv[1:] or list(CASES)
    if len(names) == 1:
        run_capped(*names)
    else:
        failed = [name for name in names if subprocess.call([sys.executable, __file__, name])]
        sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)
