"""Vine copulas beside pyvinecopulib, and at their size limits. Times are CPU seconds.

Usage: OMP_NUM_THREADS=1 python examples/benchmarks/vines.py gradient | compiling | limits
The cap on memory needs Linux.
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
import timeit
from itertools import cycle

import numpy as np
import pymc as pm
import pyvinecopulib as pv
from scipy import special

import pm_copula as pmc
from pm_copula.distributions.copulas.archimedean import MOST_INTERVALS
from pm_copula.distributions.copulas.vine_dependence import MOST_COLUMNS, MOST_PAIRS
from pm_copula.distributions.copulas.vine_selection import FAMILIES, ONE_SIDED

ROWS = 1_000
NU = 4.5  # pyvinecopulib is quicker at a whole number, which a sampler never meets
CAP = 6 * 10**9
SETS = {name: [name] for name in FAMILIES} | {"all six": list(FAMILIES)}


def peer_vine(d, families, trees=None):
    """Return a random regular vine, whose dependence fades from tree to tree."""
    rng, names = np.random.default_rng(0), cycle(families)

    def pair(name, tau):
        family = getattr(pv.BicopFamily, name)
        if name == "student":
            return pv.Bicop(family=family, parameters=np.array([[np.sin(tau * np.pi / 2)], [NU]]))
        rotation = int(rng.choice([0, 90, 180, 270])) if name in ONE_SIDED else 0
        parameters = pv.Bicop(family=family).tau_to_parameters(tau)
        return pv.Bicop(family=family, rotation=rotation, parameters=parameters)

    structure = pv.RVineStructure.sample(d, seeds=[1])
    structure.truncate(trees or d - 1)
    pairs = [
        [pair(next(names), rng.uniform(0.2, 0.6) / (1 + tree)) for _ in range(d - 1 - tree)]
        for tree in range(structure.trunc_lvl)
    ]
    return pv.Vinecop.from_structure(structure, pair_copulas=pairs)


def compiled_gradient(peer, marginals, rows):
    """Return a model of the peer's vine, and its logp and gradient at the peer's parameters."""
    model = pmc.VineCopula.from_data(rows, marginals, vinecop=peer)
    copulas = [edge["pair_copula"] for tree in peer.get_trees() for edge in tree]
    tau = np.array([copula.tau for copula in copulas])
    is_signed = np.array([copula.family.name not in ONE_SIDED for copula in copulas])
    start = model.initial_point()
    start["y_tau_interval__"] = special.logit(np.where(is_signed, (tau + 1) / 2, tau % 1))
    if "y_nu_log__" in start:
        start["y_nu_log__"] = np.full_like(start["y_nu_log__"], np.log(NU))
    function = model.logp_dlogp_function(ravel_inputs=True, initial_point=start)
    function.set_extra_values({})
    point = np.concatenate([value.ravel() for value in start.values()])
    assert np.isfinite(function(point)[1]).all()
    return model, lambda: function(point)


def continuous(d, families):
    peer = peer_vine(d, families)
    u = np.asfortranarray(peer.sample(ROWS, seeds=[1]))
    _, ours = compiled_gradient(peer, pm.Normal.dist(), special.ndtri(u))
    return ours, lambda: peer.loglik(u, num_threads=1)


def gradient():
    """Compare logp with its gradient in all the pairs' parameters to the peer's likelihood."""
    for title, families in SETS.items():
        for d in (5, 15):
            timers = [timeit.Timer(f, timer=time.process_time) for f in continuous(d, families)]
            own, other = np.min([[timer.timeit(2) / 2 for timer in timers] for _ in range(10)], 0)
            print(
                f"{title}, {d} columns: {own * 1e3:.1f} ms against {other * 1e3:.1f} ms, "
                f"ratio {own / other:.2f}",
                flush=True,
            )


def compile_once(d, title):
    start = time.process_time()
    continuous(int(d), SETS[title])
    print(time.process_time() - start)


def compiling():
    """Compare the time to build and compile 15 columns with that for 5, from empty caches."""
    for title in ("gumbel", "all six"):
        seconds = []
        for d in ("5", "15"):
            with tempfile.TemporaryDirectory() as cache:
                environment = os.environ | {"PYTENSOR_FLAGS": f"base_compiledir={cache}"}
                command = [sys.executable, __file__, "compile_once", d, title]
                seconds.append(float(subprocess.check_output(command, env=environment)))
        few, many = seconds
        print(f"{title}: {few:.0f} s and {many:.0f} s, ratio {many / few:.2f}", flush=True)


def large_vine(d, trees, has_atoms=False):
    peer = peer_vine(d, ["gaussian", "gumbel"], trees)
    rows = special.ndtri(peer.sample(ROWS, seeds=[1]))
    marginals = pm.Censored.dist(pm.Normal.dist(), None, 1) if has_atoms else pm.Normal.dist()
    model, _ = compiled_gradient(peer, marginals, np.minimum(rows, 1) if has_atoms else rows)
    if not has_atoms:
        with model:
            weak = {"y_tau": model["y_tau"].owner.inputs[2] * 0.1 + 0.05}
        assert np.isfinite(pm.draw(pm.do(model, weak)["y"], random_seed=1)).all()


def point_masses(family):
    tau = 0.4
    truth = family.dist([pm.Poisson.dist(10)] * MOST_INTERVALS, tau=tau, size=ROWS)
    with pm.Model() as model:
        marginals = pm.Poisson.dist(pm.Gamma("mean", 10, 1, shape=MOST_INTERVALS))
        y = family("y", marginals, tau=pm.Beta("tau", 2, 3), observed=pm.draw(truth, random_seed=1))
    assert np.isfinite(model.compile_dlogp()(model.initial_point())).all()
    assert np.isfinite(pm.draw(family.impute("whole", y, model=model), random_seed=1)).all()


FULL = int((1 + (1 + 8 * MOST_PAIRS) ** 0.5) / 2)  # the columns of the largest whole vine
LIMITS = {
    "pairs": lambda: large_vine(FULL, None),
    "censored pairs": lambda: large_vine(FULL, None, has_atoms=True),
    "columns": lambda: large_vine(MOST_COLUMNS, MOST_PAIRS // MOST_COLUMNS),
    **{
        f"{name} point masses": lambda name=name: point_masses(FAMILIES[name])
        for name in ("clayton", "gumbel", "frank", "joe")
    },
}


def run_capped(name):
    resource.setrlimit(resource.RLIMIT_AS, (CAP, CAP))
    start = time.process_time()
    LIMITS[name]()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"{name}: {time.process_time() - start:.0f} s, {peak:.1f} GB", flush=True)


def limits():
    """Take a gradient, and draws, at each limit, in a process that may address only 6 GB."""
    for name in LIMITS:
        subprocess.check_call([sys.executable, __file__, "run_capped", name])


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
