"""Vine copulas beside pyvinecopulib. Times are CPU seconds.

Usage: OMP_NUM_THREADS=1 python examples/benchmarks/vines.py gradient | compiling [family]
"""

import os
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
from pm_copula.distributions.copulas.vine_selection import FAMILIES, ONE_SIDED

ROWS = 1_000
NU = 4.5  # pyvinecopulib is quicker at a whole number, which a sampler never meets
SETS = {name: [name] for name in FAMILIES} | {"all six": list(FAMILIES)}


def peer_vine(d, families):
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
    pairs = [
        [pair(next(names), rng.uniform(0.2, 0.6) / (1 + tree)) for _ in range(d - 1 - tree)]
        for tree in range(d - 1)
    ]
    return pv.Vinecop.from_structure(structure, pair_copulas=pairs)


def compiled_gradient(peer, rows):
    """Return our logp and gradient of the peer's vine, at the peer's parameters."""
    model = pmc.VineCopula.from_data(rows, pm.Normal.dist(), vinecop=peer)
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
    return lambda: function(point)


def continuous(d, families):
    peer = peer_vine(d, families)
    u = np.asfortranarray(peer.sample(ROWS, seeds=[1]))
    return compiled_gradient(peer, special.ndtri(u)), lambda: peer.loglik(u, num_threads=1)


def gradient(*titles):
    """Compare logp with its gradient in all the pairs' parameters to the peer's likelihood."""
    for title in titles or SETS:
        for d in (5, 15):
            timers = [timeit.Timer(f, timer=time.process_time) for f in continuous(d, SETS[title])]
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


def compiling(title="all six"):
    """Compare the time to build and compile 15 columns with that for 5, from empty caches."""
    seconds = []
    for d in ("5", "15"):
        with tempfile.TemporaryDirectory() as cache:
            environment = os.environ | {"PYTENSOR_FLAGS": f"base_compiledir={cache}"}
            command = [sys.executable, __file__, "compile_once", d, title]
            seconds.append(float(subprocess.check_output(command, env=environment)))
    few, many = seconds
    print(f"{title}: {few:.0f} s and {many:.0f} s, ratio {many / few:.2f}", flush=True)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
