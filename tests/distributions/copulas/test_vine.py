"""Vines against pyvinecopulib, GaussianCopula, exact arithmetic, sums and their own draws."""

import itertools
import pickle
import subprocess
import sys

import arviz as az
import cloudpickle
import mpmath as mp
import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
import pyvinecopulib as pv
from hypothesis import given
from hypothesis import strategies as st
from pymc.logprob.utils import ParameterValueError
from pytensor.graph.traversal import applys_between, graph_inputs
from scipy import special, stats

import pm_copula as pmc
from pm_copula.distributions.copulas.stacking import stack_compactly
from pm_copula.distributions.copulas.vine_selection import FAMILIES, ONE_SIDED
from pm_copula.distributions.copulas.vine_structure import edges_of
from pm_copula.distributions.kernels import vine as vine_kernels

# Each set of families compiles its own kernels, so the quick tests all take the same two.
QUICK = ("gaussian", "gumbel")
SETS = pytest.mark.parametrize(
    "families",
    [QUICK, pytest.param(tuple(FAMILIES), marks=pytest.mark.slow)],
    ids=["two", "six"],
)
normal, gumbel = pmc.GaussianCopula.pair, pmc.GumbelCopula.pair


def peer_vine(kinds, families, seed):
    """Return a random regular vine that has each of some families."""
    rng, d, names = np.random.default_rng(seed), len(kinds), itertools.cycle(families)

    def pair(name, tau):
        family = getattr(pv.BicopFamily, name)
        rotation = int(rng.choice([0, 90, 180, 270])) if name in ONE_SIDED else 0
        tau *= 1 if name in ONE_SIDED else rng.choice([-1, 1])
        if name == "student":  # its cdf in pyvinecopulib is exact only at a whole number
            return pv.Bicop(family=family, parameters=np.array([[np.sin(tau * np.pi / 2)], [4]]))
        parameters = pv.Bicop(family=family).tau_to_parameters(tau)
        return pv.Bicop(family=family, rotation=rotation, parameters=parameters)

    trees = [
        [pair(next(names), rng.uniform(0.3, 0.6) / (1 + tree / 2)) for _ in range(d - 1 - tree)]
        for tree in range(d - 1)
    ]
    structure = pv.RVineStructure.sample(d, seeds=[seed + 1])
    return pv.Vinecop.from_structure(structure, pair_copulas=trees, var_types=list(kinds))


def copulas_of(peer):
    edges = itertools.chain(*peer.get_trees())
    return {
        tuple(j - 1 for j in (*edge["conditioned"], *edge["conditioning"])): edge["pair_copula"]
        for edge in edges
    }


def pairs_of(peer, change=None):
    """Return the peer's pairs, with Kendall's τ and ν scaled by ``change[i]`` if that is given."""
    pairs = {}
    for i, (key, copula) in enumerate(copulas_of(peer).items()):
        name, parameters = copula.family.name, copula.parameters.ravel()
        options = {"rotation": copula.rotation} if copula.rotation else {}
        if change is not None:
            options |= {"nu": 4 * change[i]} if name == "student" else {}
            pairs[key] = FAMILIES[name].pair(tau=copula.tau * change[i], **options)
        elif name != "indep":
            pairs[key] = FAMILIES[name].pair(*parameters, **options)
    return pairs


def marginals_of(kinds, shift=0.0):
    return [pm.Poisson.dist(2 + shift) if kind == "d" else pm.Normal.dist(shift) for kind in kinds]


def rows_of(kinds, count=None, u=None):
    u = np.random.default_rng(0).uniform(0.05, 0.95, (count, len(kinds))) if u is None else u
    return np.where(np.array(list(kinds)) == "d", stats.poisson(2).ppf(u), special.ndtri(u))


def peer_logp(peer, x):
    is_count, counts = np.array(peer.var_types) == "d", stats.poisson(2)
    u = np.where(is_count, counts.cdf(x), special.ndtr(x))
    own = np.where(is_count, counts.logpmf(x), stats.norm.logpdf(x)).sum(1)
    return own + np.log(peer.pdf(np.hstack([u, counts.cdf(x - 1)[:, is_count]])))


def chain(tau=0.5):
    """Return the pairs of the path 0, 1, 2, 3, whose leaves are its two ends."""
    return {
        (0, 1): gumbel(tau=tau),
        (2, 1): gumbel(tau=-0.5, rotation=90),
        (2, 3): normal(0.6),
        (0, 2, 1): gumbel(tau=0.5, rotation=180),
        (1, 3, 2): normal(-0.7),
        (3, 0, 1, 2): gumbel(tau=-0.3, rotation=270),
    }


def vine(kinds="cccc", **kwargs):
    return pmc.VineCopula.dist(marginals_of(kinds), chain(), **kwargs)


@pytest.mark.usefixtures("interpreted")
class TestDensity:
    @SETS
    @pytest.mark.parametrize("kinds", ["ccccc", "cdcdd", "ddddd"])
    def test_it_equals_pyvinecopulibs(self, families, kinds):
        for seed in range(3):
            # pyvinecopulib approximates a conditional mass below 5e-5, which odd rows would have.
            peer = peer_vine(kinds, families, seed)
            x = rows_of(kinds, u=peer.sample(120, seeds=[seed]))
            found = pm.logp(pmc.VineCopula.dist(marginals_of(kinds), pairs_of(peer)), x).eval()
            np.testing.assert_allclose(found, peer_logp(peer, x), rtol=0, atol=1e-6)

    @given(st.integers(0, 1000), st.sets(st.integers(2, 14)))
    def test_a_pair_that_is_left_out_is_independent(self, seed, left_out):
        whole, numbers = peer_vine("c" * 6, QUICK, seed), itertools.count()
        trees = [
            [pv.Bicop() if next(numbers) in left_out else copula for copula in tree]
            for tree in whole.pair_copulas
        ]
        peer, x = (
            pv.Vinecop.from_structure(whole.structure, pair_copulas=trees),
            rows_of("c" * 6, 5),
        )
        pairs = dict(reversed(pairs_of(peer).items()))
        found = pm.logp(pmc.VineCopula.dist(pm.Normal.dist(), pairs, shape=(5, 6)), x).eval()
        np.testing.assert_allclose(found, peer_logp(peer, x), rtol=0, atol=1e-6)

    def test_partial_correlations_give_the_gaussian_copula(self):
        corr = np.corrcoef(np.random.default_rng(0).normal(size=(5, 8)))
        pairs = {}
        for key in copulas_of(peer_vine("ccccc", QUICK, 0)):
            precision = np.linalg.inv(corr[np.ix_(key, key)])
            pairs[key] = normal(-precision[0, 1] / np.sqrt(precision[0, 0] * precision[1, 1]))
        pairs[0, 5] = gumbel(1)  # independent, and it keeps to the kernel that is compiled
        marginals, x = [pm.Gumbel.dist(0, 1)] * 6, 3 * rows_of("c" * 6, 20)
        found = pm.logp(pmc.VineCopula.dist(marginals, pairs), x).eval()
        expected = pm.logp(pmc.GaussianCopula.dist(marginals[:5], corr), x[:, :5]).eval()
        np.testing.assert_allclose(found, expected + stats.gumbel_r.logpdf(x[:, 5]), rtol=1e-10)

    @SETS
    @pytest.mark.parametrize("kinds", ["cccc", "dcdd"])
    def test_gradient_in_a_model(self, families, kinds, finite_differences):
        peer, x = peer_vine(kinds, families, 1), rows_of(kinds, 12)
        x[:3, peer.order[0] - 1] = np.nan
        with pm.Model() as model:
            free = pm.Normal("free", shape=7)
            change = [pt.exp(free[i] * (np.linspace(-1, 1, 12) if i % 2 else 1)) for i in range(6)]
            pmc.VineCopula("y", marginals_of(kinds, free[6]), pairs_of(peer, change), observed=x)
        logp, point = model.compile_logp(), np.linspace(-0.3, 0.3, 7)
        expected = finite_differences(lambda free: logp({"free": free}), point)
        np.testing.assert_allclose(model.compile_dlogp()({"free": point}), expected, rtol=1e-5)

    def test_each_row_has_its_own_parameter_in_every_block(self):
        count = 2 * vine_kernels.BLOCK_CELLS // (6 * 25)  # more than two blocks
        tau, x = pytensor.shared(np.resize([0.1, 0.4, 0.8], count)), rows_of("cccc", 3)
        rows = np.resize(x, (count, 4))
        logp = pm.logp(pmc.VineCopula.dist(marginals_of("cccc"), chain(tau)), rows)
        found = np.array(pytensor.function([], [logp, pt.grad(logp.sum(), tau)])())
        for i, own in enumerate(map(pytensor.shared, tau.get_value()[:3])):
            one = pm.logp(pmc.VineCopula.dist(marginals_of("cccc"), chain(own)), x[i])
            np.testing.assert_allclose(found[0, i::3], one.eval())
            np.testing.assert_allclose(found[1, i::3], pt.grad(one, own).eval())

    @SETS
    @pytest.mark.parametrize("has_atoms", [False, True])
    def test_it_stays_finite_under_strong_dependence_far_out(self, families, has_atoms):
        far, peer = special.ndtri(1e-10), peer_vine("c" * 5, families, 2)
        change = [0.9 / abs(copula.tau) for copula in copulas_of(peer).values()]
        with pm.Model() as model:
            free = pm.Normal("free", shape=11)
            marginals = pm.Normal.dist(free[10])
            marginals = pm.Censored.dist(marginals, far, -far) if has_atoms else marginals
            pairs = pairs_of(peer, change * pt.exp(free[:10]))
            x = np.array(list(itertools.product([far, 0.3, -far], repeat=5)))
            pmc.VineCopula("y", marginals, pairs, observed=x)
        point = {"free": np.zeros(11)}
        assert np.isfinite(model.compile_logp()(point))
        assert np.isfinite(model.compile_dlogp()(point)).all()

    @pytest.mark.parametrize(
        ("name", "theta"),
        [
            ("gumbel", 10),
            ("gumbel", 1.001),
            *(
                pytest.param(*each, marks=pytest.mark.slow)
                for each in [("clayton", 18), ("clayton", 1e-3), ("frank", 38), ("joe", 19)]
            ),
        ],
    )
    def test_a_pair_keeps_its_digits_in_every_corner(self, name, theta):
        cdf = {
            "clayton": lambda u, v, t: (u**-t + v**-t - 1) ** (-1 / t),
            "gumbel": lambda u, v, t: mp.exp(-(((-mp.log(u)) ** t + (-mp.log(v)) ** t) ** (1 / t))),
            "frank": lambda u, v, t: (
                -mp.log1p(mp.expm1(-t * u) * mp.expm1(-t * v) / mp.expm1(-t)) / t
            ),
            "joe": lambda u, v, t: 1 - (1 - (1 - (1 - u) ** t) * (1 - (1 - v) ** t)) ** (1 / t),
        }[name]
        # The other columns are absent. They keep to the kernels that are compiled.
        others = QUICK if name in QUICK else FAMILIES
        pairs = {(0, 1): FAMILIES[name].pair(theta)}
        for j, other in enumerate(others):
            pairs[j + 1, j + 2] = FAMILIES[other].pair(
                tau=0.1, **{"nu": 4} if other == "student" else {}
            )
        copula = pmc.VineCopula.dist([pm.Normal.dist()] * (len(pairs) + 1), pairs, columns=[0, 1])
        corners = np.array(list(itertools.product([-9, -6.4, 0.3, 6.4, 9], repeat=2)))

        def log_box(corner, width):
            levels = [(mp.ncdf(z), mp.ncdf(z + mp.mpf(width))) for z in corner]
            values = [cdf(u, v, mp.mpf(theta)) for u, v in itertools.product(*levels)]
            return mp.log(values[0] - values[1] - values[2] + values[3])

        with mp.workdps(500):
            densities = [float(log_box(each, 1e-20) - 2 * mp.log(1e-20)) for each in corners]
            boxes = [float(log_box(each, 0.5)) for each in corners]
        np.testing.assert_allclose(pm.logp(copula, corners).eval(), densities, rtol=1e-9)
        found = np.log(pmc.probability(copula, corners, corners + 0.5).eval())
        # The least probabilities are subnormal floats, or zero.
        np.testing.assert_allclose(found, np.log(np.exp(boxes)), atol=1e-6)

    def test_gaps_are_sums_and_integrals(self):
        grid, step = np.linspace(-8, 8, 801, retstep=True)
        counts, nan = np.arange(30), np.nan
        for whole, weight, gappy in [
            ([[z, 1, 0.5, 2] for z in grid], step, [nan, 1, 0.5, 2]),
            ([[nan, k, 0.5, 2] for k in counts], 1, [nan, nan, 0.5, 2]),
            ([[nan, 1, 0.5, k] for k in counts], 1, [nan, 1, 0.5, nan]),
            ([[nan, 1, z, nan] for z in grid], step, [nan, 1, nan, nan]),
        ]:
            density = np.exp(pm.logp(vine("cdcd"), np.array([*whole, gappy])).eval())
            assert weight * density[:-1].sum() == pytest.approx(density[-1], rel=1e-7)
        assert density[-1] == pytest.approx(stats.poisson(2).pmf(1))

    def test_a_given_range_is_a_sum(self):
        whole = np.exp(pm.logp(vine("cdcd"), [[0.2, 1, 0.5, k] for k in (1, 2, 3)]).eval()).sum()
        found = pm.logp(vine("cdcd", given={3: slice(1, 3)}), [0.2, 1, 0.5]).eval()
        assert np.exp(found) == pytest.approx(whole / stats.poisson(2).pmf([1, 2, 3]).sum())


@pytest.mark.usefixtures("interpreted")
class TestDraws:
    @SETS
    def test_pyvinecopulib_turns_them_into_independent_uniforms(self, families):
        peer = peer_vine("ccccc", families, 3)
        copula = pmc.VineCopula.dist(pm.Uniform.dist(), pairs_of(peer), shape=(4000, 5))
        u = peer.rosenblatt(pm.draw(copula, random_seed=1))
        assert min(stats.kstest(column, "uniform").pvalue for column in u.T) > 1e-3
        features = np.hstack([u, abs(u - 0.5)])
        assert abs(np.corrcoef(features.T) - np.eye(10)).max() < 4 / np.sqrt(len(u))

    @pytest.mark.slow
    def test_point_masses_come_as_often_as_logp_says(self):
        """A continuous vine cut into cells fails this, by a chi-squared of thousands."""
        marginals = [pm.Bernoulli.dist(p) for p in (0.3, 0.5, 0.6, 0.4)]
        cells = np.array(list(itertools.product([0, 1], repeat=4)))
        shares = np.exp(pm.logp(pmc.VineCopula.dist(marginals, chain()), cells).eval())
        assert shares.sum() == pytest.approx(1, abs=1e-9)
        x = pm.draw(pmc.VineCopula.dist(marginals, chain(), size=(2, 10_000)), random_seed=1)
        counts = np.bincount((x @ [8, 4, 2, 1]).astype(int).ravel(), minlength=16)
        assert stats.chisquare(counts, shares * counts.sum()).pvalue > 1e-3

    @pytest.mark.slow
    @pytest.mark.parametrize(
        ("known", "column"), [({1: 3}, 0), ({1: 0, 2: 1.5, 3: 4}, 0), ({0: -1, 1: 1}, 2)]
    )
    def test_density_draws_and_quantiles_agree_given_other_columns(self, known, column):
        options = {"given": known, "columns": [column]}
        grid, step = np.linspace(-7, 7, 1401, retstep=True)
        density = np.exp(pm.logp(vine("cdcd", **options), grid[:, None]).eval())
        cdf = step * (density.cumsum() - density / 2)
        assert cdf[-1] == pytest.approx(1, abs=1e-6)
        draws = pm.draw(vine("cdcd", size=2000, **options), random_seed=1)[:, 0]
        assert stats.kstest(draws, lambda x: np.interp(x, grid, cdf)).pvalue > 1e-3
        quantiles = pm.icdf(vine("cdcd", **options), np.array([0.01, 0.7])).eval()
        np.testing.assert_allclose(np.interp(quantiles, grid, cdf), [0.01, 0.7], atol=1e-3)

    @pytest.mark.slow
    def test_a_given_range_keeps_the_rows_that_lie_in_it(self):
        marginals = [pm.Normal.dist(), pm.Bernoulli.dist(0.5), pm.Normal.dist(), pm.Normal.dist()]
        x = pm.draw(pmc.VineCopula.dist(marginals, chain(), size=6000), random_seed=1)
        expected = x[(x[:, 0] >= 0.3) & (x[:, 0] <= 2)]
        options = {"given": {0: slice(0.3, 2)}, "columns": range(4), "size": 2000}
        found = pm.draw(pmc.VineCopula.dist(marginals, chain(), **options), random_seed=2)
        for weights in [*np.eye(4), [1, 0, 0, 1], [1, 2, -2, -1]]:
            assert stats.ks_2samp(found @ weights, expected @ weights).pvalue > 1e-3

    def test_impute_draws_each_rows_gaps_and_the_values_behind_censored_leaves(self):
        plain = [pm.Normal.dist(), pm.Bernoulli.dist(0.5), pm.Bernoulli.dist(0.4), pm.Normal.dist()]
        marginals = [pm.Censored.dist(plain[0], None, 0.0), *plain[1:]]
        patterns = [[0, 1, np.nan, np.nan], [np.nan, np.nan, 1, np.nan], [-1, 0, 1, 0.5]]
        rows = np.tile(patterns, (1500, 1))
        with pm.Model():
            y = pmc.VineCopula("y", marginals, chain(), observed=rows)
            whole = pm.draw(pmc.VineCopula.impute("whole", y, censored=True), random_seed=1)
        np.testing.assert_array_equal(whole[2::3], rows[2::3])
        x = pm.draw(pmc.VineCopula.dist(plain, chain(), size=8000), random_seed=2)
        for found, expected in [
            (whole[0::3], x[(x[:, 0] > 0) & (x[:, 1] == 1)]),
            (whole[1::3], x[x[:, 2] == 1]),
        ]:
            for weights in [*np.eye(4), [1, 0, 0, 1], [1, 2, -2, -1]]:
                assert stats.ks_2samp(found @ weights, expected @ weights).pvalue > 1e-3


class TestStructure:
    def test_exactly_the_pairs_that_some_regular_vine_holds_are_accepted(self):
        def plain(key):
            return (*sorted(key[:2]), *sorted(key[2:]))

        vines = set()
        for seed in range(6000):
            edges = itertools.chain(*pv.RVineStructure.sample(5, seeds=[seed + 1]).get_trees())
            vines.add(frozenset(plain([j - 1 for j in (a, b, *rest)]) for a, b, rest in edges))
        assert len(vines) == 480  # all there are
        keys, rng, accepted = sorted(set().union(*vines)), np.random.default_rng(0), 0
        for _ in range(1500):
            chosen = {keys[i] for i in rng.choice(len(keys), rng.integers(2, 5))}
            if any(chosen <= each for each in vines):
                accepted += 1
                assert len(edges_of(chosen, 5, None)) == len(chosen)
            else:
                with pytest.raises(ValueError, match="regular vine"):
                    edges_of(chosen, 5, None)
        assert 200 < accepted < 1300

    @pytest.mark.parametrize(
        ("keys", "words"),
        [
            (["ab", "bc", "ca"], r"holds the pair \('c', 'a'\)"),
            (["adb", "ab", "bc", "cd"], r"holds the pair \('a', 'd', 'b'\)"),
            (["ab", "ba"], r"\('b', 'a'\) joins the same two columns as \('a', 'b'\)"),
            (["ab", "abc"], r"\('a', 'b', 'c'\) joins the same two"),
            (["aba"], r"twice: \['a', 'b', 'a'\]"),
            (["ae"], r"got \['a', 'e'\]"),
            (["a"], r"tuple of its two columns"),
        ],
    )
    def test_the_pair_that_breaks_a_vine_is_named(self, keys, words):
        marginals = dict.fromkeys("abcd", pm.Normal.dist())
        with pytest.raises(ValueError, match=words):
            pmc.VineCopula.dist(marginals, {tuple(key): normal(0.3) for key in keys})

    def test_size_limits(self):
        with pytest.raises(ValueError, match="501 columns"):
            pmc.VineCopula.dist(pm.Normal.dist(), {}, shape=501)
        pairs = dict.fromkeys(itertools.combinations(range(101), 2), normal(0.1))
        with pytest.raises(ValueError, match="5,050 pairs"):
            pmc.VineCopula.dist(pm.Normal.dist(), pairs, shape=101)

    def test_the_graph_does_not_grow_with_the_pairs(self):
        def operations(d):
            free, peer = pt.vector(), peer_vine("c" * d, tuple(FAMILIES), 0)
            pairs = pairs_of(peer, [pt.exp(free[i]) for i in range(d * (d - 1) // 2)])
            logp = pm.logp(pmc.VineCopula.dist(pm.Normal.dist(), pairs, shape=d), np.zeros(d))
            return len(list(applys_between(graph_inputs([logp]), [logp])))

        assert operations(15) == operations(6)

    @pytest.mark.usefixtures("interpreted")
    def test_stacking_changes_no_value(self):
        rng = np.random.default_rng(0)
        vector, matrix = (pytensor.shared(rng.normal(size=size)) for size in (4, (3, 3)))
        tensors = [vector[2], matrix[1], pt.as_tensor(0.5), matrix[:, 2], vector[-1], matrix[0, 1]]
        tensors += [matrix[..., 0], vector[1:], vector.sum(), matrix[2], pt.as_tensor([1, 2, 3])]
        tensors += [pt.exp(vector[i] * matrix[i]) + i for i in (0, 2, 1)]
        expected = np.stack(np.broadcast_arrays(*(x.eval() for x in tensors)), axis=-1)
        np.testing.assert_allclose(stack_compactly(tensors).eval(), expected)


@pytest.mark.usefixtures("interpreted")
class TestRefusals:
    advice = r"Any of \[0, 3\] can be missing"

    def test_gaps_and_given_columns_that_have_no_exact_form(self):
        with pm.Model(), pytest.raises(ValueError, match=rf"Row 1 .* without \[1\].*{self.advice}"):
            rows = [[np.nan, np.nan, 0, 0], [0, np.nan, 0, 0]]
            pmc.VineCopula("y", marginals_of("cccc"), chain(), observed=rows)
        with pytest.raises(ValueError, match=rf"Giving \[0, 2\].*{self.advice}"):
            vine(given={0: 1, 2: 1})
        with pytest.raises(ValueError, match=self.advice):
            pm.logp(vine(columns=[0, 3]), [0, 0])

    def test_such_gaps_that_arrive_later(self):
        data = pytensor.shared(np.zeros((1, 4)))
        with pm.Model() as model:
            y = pmc.VineCopula("y", marginals_of("cccc"), chain(), observed=data)
            whole = pmc.VineCopula.impute("whole", y)
        logp = model.compile_logp()
        data.set_value(np.array([[0, 0, np.nan, 0]]))
        for result in (lambda: logp({}), whole.eval):
            with pytest.raises((ParameterValueError, AssertionError), match=self.advice):
                result()

    @pytest.mark.parametrize("kinds", ["cccc", "dddd"])
    def test_limits_on_a_column_that_a_pair_is_given(self, kinds):
        with pytest.raises(ParameterValueError, match="count draws"):
            pmc.probability(vine(kinds), upper=1).eval()
        with pytest.raises(ParameterValueError, match="count draws"):
            pm.logp(vine(kinds, given={1: slice(1, 3)}), [1, 1, 1]).eval()

    def test_values_behind_a_censored_column_that_a_pair_is_given(self):
        marginals = pm.Censored.dist(pm.Normal.dist(), None, 1)
        with pm.Model(), pytest.raises(ValueError, match=r"censored values of \[1, 2\]"):
            y = pmc.VineCopula("y", marginals, chain(), observed=np.ones((1, 4)))
            pmc.VineCopula.impute("whole", y, censored=True)

    @pytest.mark.parametrize(
        ("make", "words"),
        [
            (lambda: normal(), "exactly one of `rho` and `tau`"),
            (lambda: gumbel(2, tau=0.5), "exactly one of `theta` and `tau`"),
            (lambda: normal(tau=1.5), "got tau=1.5"),
            (lambda: gumbel(0.5), "1 <= theta"),
            (lambda: gumbel(tau=0.3, rotation=90), "rotation=0 or 180"),
            (lambda: gumbel(pt.scalar(), rotation=45), "0, 90, 180 or 270"),
            (lambda: pmc.StudentTCopula.pair(0.5), "needs `nu`"),
            (lambda: pmc.StudentTCopula.pair(0.5, nu=0), "got nu=0"),
            (lambda: pmc.VineCopula.dist(marginals_of("cc"), {(0, 1): 0.5}), r"pair \(0, 1\) must"),
            (lambda: pmc.VineCopula.dist(marginals_of("cc"), [normal(0.5)]), "must map tuples"),
        ],
    )
    def test_bad_pairs(self, make, words):
        with pytest.raises((TypeError, ValueError), match=words):
            make()

    @pytest.mark.parametrize("name", ["clayton", "gumbel"])
    def test_negative_dependence_is_pointed_to_a_rotation(self, name):
        family, tau = FAMILIES[name], pytensor.shared(-0.3)
        for make in (
            lambda: family.pair(tau=-0.3),
            lambda: family.dist(marginals_of("cc"), theta=-0.5),
            lambda: family.dist(marginals_of("ccc"), tau=-0.3),
            lambda: pm.logp(family.dist(marginals_of("cc"), tau=tau), [0, 0]).eval(),
        )[: 4 if name in QUICK else 3]:
            with pytest.raises(ValueError, match="rotation=90"):
                make()

    def test_an_invalid_parameter_raises_or_has_no_density(self):
        with pm.Model() as model:
            y = pmc.VineCopula("y", marginals_of("cccc"), chain(pm.Flat("tau")), observed=[[0] * 4])
        assert model.compile_logp(mode="FAST_COMPILE")({"tau": -0.2}) == -np.inf
        with pytest.raises(ParameterValueError, match=r"each Gumbel pair.*rotation=90"):
            y.eval({model["tau"]: -0.2})


@pytest.mark.usefixtures("interpreted")
class TestFromData:
    def test_a_vinecop_keeps_its_structure_and_families(self):
        peer = peer_vine("cdcc", QUICK, 4)
        x = rows_of("cdcc", u=peer.sample(30, seeds=[1]))
        table = pd.DataFrame(x, columns=list("abcd"))
        marginals = dict(reversed(list(zip("abcd", marginals_of("cdcc"), strict=True))))
        model = pmc.VineCopula.from_data(table, marginals, vinecop=peer)
        copulas = copulas_of(peer)
        for title, key in zip(model.coords["y_pair"], copulas, strict=True):
            assert title.split(" (")[0].replace(" |", ",").split(", ") == ["abcd"[j] for j in key]
        fixed = pm.do(model, {"y_tau": [copula.tau for copula in copulas.values()]})
        assert fixed.compile_logp()({}) == pytest.approx(peer_logp(peer, x).sum())

    def test_the_pairs_of_a_table_are_found_and_labelled(self):
        pairs = {(0, 1): gumbel(tau=-0.6, rotation=90), (1, 2): normal(0.8)}
        x = pm.draw(pmc.VineCopula.dist(marginals_of("cccc"), pairs, size=1500), random_seed=1)
        table = pd.DataFrame(np.exp(x), columns=list("abcd"))
        table["c"] = stats.poisson(3).ppf(special.ndtr(x[:, 2]))
        with pm.Model() as outer:
            marginals = dict.fromkeys("abd", pm.LogNormal.dist()) | {"c": pm.Poisson.dist(3)}
            assert pmc.VineCopula.from_data(table, marginals, name="v") is outer
        first, second = sorted(outer.coords["v_pair"], key=lambda title: "Gumbel" in title)
        assert first in ("b, c (Gaussian)", "c, b (Gaussian)")
        assert second in ("a, b (Gumbel 90)", "b, a (Gumbel 270)")

    def test_the_selected_vine_can_lack_a_column_with_gaps(self):
        star = {(0, j): normal(0.8) if j > 1 else gumbel(3) for j in range(1, 4)}
        x = pm.draw(pmc.VineCopula.dist(marginals_of("cccc"), star, size=300), random_seed=1)
        x[::10, 0] = np.nan
        families = [getattr(pv.BicopFamily, name) for name in QUICK]
        model = pmc.VineCopula.from_data(x, family_set=families)
        assert not any(
            "0" in title.partition("|")[2].split("(")[0] for title in model.coords["y_pair"]
        )

    def test_what_cannot_be_used_is_named(self):
        bb1 = pv.Bicop(family=pv.BicopFamily.bb1, parameters=np.array([[1.0], [2.0]]))
        peer = pv.Vinecop.from_structure(pv.DVineStructure([1, 2]), pair_copulas=[[bb1]])
        for kinds, options, words in [
            ("cc", {}, "The pair 0, 1 has the family bb1"),
            ("ccc", {}, "has 2 columns, but `data` has 3"),
            ("cc", {"trunc_lvl": 1}, "would be ignored"),
            ("c", {}, "two columns"),
        ]:
            with pytest.raises(ValueError, match=words):
                pmc.VineCopula.from_data(rows_of(kinds, 9), vinecop=peer, **options)


def small_model(kinds="cdcc"):
    with pm.Model() as model:
        marginals = marginals_of(kinds, pm.Normal("shift", 0, 0.1))
        rows = rows_of(kinds, 10)
        rows[0, 0] = np.nan
        pmc.VineCopula("y", marginals, chain(pm.Beta("tau", 2, 2)), observed=rows)
    return model


@pytest.mark.usefixtures("interpreted")
def test_as_a_prior_and_as_a_component():
    rows = rows_of("cccc", 3)
    with pm.Model() as model:
        pmc.VineCopula("x", [pm.LogNormal.dist()] * 4, chain())
        parts = [pmc.VineCopula.dist(marginals_of("cccc"), chain(tau)) for tau in (0.1, 0.7)]
        pm.Mixture("y", [0.3, 0.7], parts, observed=rows)
    each = [pm.logp(part, rows).eval() for part in parts]
    expected = special.logsumexp(each, axis=0, b=[[0.3], [0.7]]).sum()
    expected += pm.logp(vine(), rows[0]).eval()
    model = pickle.loads(cloudpickle.dumps(model))
    assert model.compile_logp()({"x_columnwise__": rows[0]}) == pytest.approx(expected)


@pytest.mark.slow
def test_another_process_can_load_a_gradient():
    model = small_model()
    function = model.compile_dlogp(mode="FAST_COMPILE")
    point = model.initial_point()
    code = "import pickle, sys; f, x = pickle.load(sys.stdin.buffer); print(*f(x))"
    message = cloudpickle.dumps((function, point))
    printed = subprocess.check_output([sys.executable, "-c", code], input=message)
    np.testing.assert_allclose(np.array(printed.split(), dtype=float), function(point))


@pytest.mark.slow
def test_jax_gives_the_same_gradient():
    import jax
    from pymc.sampling.jax import get_jaxified_logp

    model, point = small_model(), {"shift": np.array(0.1), "tau_logodds__": np.array(0.3)}
    found = jax.jit(jax.grad(get_jaxified_logp(model)))(list(point.values()))
    np.testing.assert_allclose(found, model.compile_dlogp(mode="FAST_COMPILE")(point), rtol=1e-8)


@pytest.mark.slow
def test_nuts_recovers_the_pairs_and_the_marginals_together():
    pairs = {(0, 1): gumbel(tau=0.5), (1, 2): normal(tau=-0.4), (0, 2, 1): gumbel(tau=0.3)}
    marginals = pm.Normal.dist([1, 2, 3], 1)
    x = pm.draw(pmc.VineCopula.dist(marginals, pairs, shape=(300, 3)), random_seed=1)
    x[:30, 0] = np.nan
    with pm.Model():
        tau = pm.Uniform("tau", [0, -1, 0], 1)
        makers = zip(pairs, (gumbel, normal, gumbel), strict=True)
        free = {key: make(tau=tau[i]) for i, (key, make) in enumerate(makers)}
        pmc.VineCopula("y", pm.Normal.dist(pm.Normal("mean", 0, 5, shape=3)), free, observed=x)
        idata = pm.sample(400, tune=300, chains=2, cores=1, random_seed=1, progressbar=False)
        pm.compute_log_likelihood(idata, progressbar=False)
        pm.sample_posterior_predictive(idata, extend_inferencedata=True, progressbar=False)
    for name, truth in {"tau": [0.5, -0.4, 0.3], "mean": [1, 2, 3]}.items():
        draws = idata.posterior[name].values.reshape(-1, 3)
        assert (abs(draws.mean(0) - truth) < 3 * draws.std(0)).all()
        assert draws.std(0).max() < 0.08
    assert az.loo(idata, pointwise=True).pareto_k.shape == (300,)
    assert len(pmc.plot_ppc_dependence(idata).axes) == 3
