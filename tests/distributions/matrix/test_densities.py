"""NormalWishart, MGLM and MatrixT against SciPy, exact arithmetic and the moments of draws."""

import json
import math
import tracemalloc
from dataclasses import replace
from fractions import Fraction

import cloudpickle
import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pymc.distributions.distribution import support_point
from pymc.distributions.shape_utils import change_dist_size
from pymc.exceptions import ImputationWarning
from pymc.logprob.utils import ParameterValueError
from pytensor.compile.mode import Mode
from scipy import special, stats

import pm_copula as pmc

both = pytest.mark.parametrize("family", [pmc.MGLM, pmc.MatrixT], ids=["MGLM", "MatrixT"])
every_obs_cov = pytest.mark.parametrize(
    "rows", ["identity", "variances", "matrix", "ar1", "visits", "exchangeable"]
)


@pytest.fixture(autouse=True, scope="module")
def _compile_nothing():
    # The sampling tests cover the rewritten, compiled graphs.
    with pytensor.config.change_flags(mode=Mode("py", "minimum_compile"), cxx=""):
        yield


def positive_definite(rng, side):
    root = rng.normal(size=(side, side + 2))
    return root @ root.T / side + 0.2 * np.eye(side)


def ar1_matrix(rho, n):
    return rho ** np.abs(np.subtract.outer(np.arange(n), np.arange(n)))


class Problem:
    """Random parameters and data, with the densities that SciPy gives them."""

    def __init__(self, rows="identity", n=5, p=3, v=2, seed=0):
        rng = np.random.default_rng(seed)
        self.X, self.Y = rng.normal(size=(n, p)), rng.normal(size=(n, v))
        self.B, self.M = rng.normal(size=(2, p, v))
        self.Lambda = positive_definite(rng, p)
        self.T, self.Omega = positive_definite(rng, v), positive_definite(rng, v)
        self.nu = v - 1 + rng.uniform(0.1, 4)
        variances, matrix, rho = rng.gamma(3, size=n), positive_definite(rng, n), rng.uniform(-1, 1)
        groups, times, link = np.arange(n) % 2, np.sqrt(np.arange(n))[::-1], abs(rho)
        same, apart = groups[:, None] == groups, abs(times[:, None] - times)
        self.obs_cov, self.V = {
            "identity": (None, np.eye(n)),
            "variances": (variances, np.diag(variances)),
            "matrix": (matrix, matrix),
            "ar1": (pmc.AR1(rho), ar1_matrix(rho, n)),
            "visits": (pmc.AR1(link, groups, times), link**apart * same),
            "exchangeable": (pmc.Exchangeable(link, groups), np.where(np.eye(n), 1, link * same)),
        }[rows]

    def arguments(self, family, **changes):
        names = {
            pmc.MGLM: ["X", "B", "T", "obs_cov"],
            pmc.MatrixT: ["X", "M", "Lambda", "Omega", "nu", "obs_cov"],
            pmc.NormalWishart: ["M", "Lambda", "Omega", "nu"],
        }[family]
        return {name: getattr(self, name) for name in names} | changes

    def mean(self, family):
        return self.X @ (self.B if family is pmc.MGLM else self.M)

    def log_prior(self, M, Lambda, Omega, nu):
        inv = np.linalg.inv
        log_T = stats.wishart(nu, inv(Omega)).logpdf(self.T)
        return log_T + stats.matrix_normal(M, inv(Lambda), inv(self.T)).logpdf(self.B)

    def logp(self, family):
        X, Y, M, Lambda, P = self.X, self.Y, self.M, self.Lambda, np.linalg.inv(self.V)
        likelihood = stats.matrix_normal(X @ self.B, self.V, np.linalg.inv(self.T)).logpdf(Y)
        if family is pmc.MGLM:
            return likelihood
        # Bayes' rule, at any B and T: evidence = likelihood * prior / posterior.
        Lambda_n = X.T @ P @ X + Lambda
        M_n = np.linalg.solve(Lambda_n, X.T @ P @ Y + Lambda @ M)
        Omega_n = self.Omega + Y.T @ P @ Y + M.T @ Lambda @ M - M_n.T @ Lambda_n @ M_n
        posterior = self.log_prior(M_n, Lambda_n, Omega_n, self.nu + len(Y))
        return likelihood + self.log_prior(M, Lambda, self.Omega, self.nu) - posterior


def prior_logp(problem, **changes):
    """The prior's log density at the problem's B and T, as an expression."""
    B, T = pmc.NormalWishart.dist(**problem.arguments(pmc.NormalWishart, **changes))
    values = {B: pt.as_tensor(problem.B), T: pt.as_tensor(problem.T)}
    return pt.add(*pm.logprob.conditional_logp(values).values())


def assert_mean(draws, expected):
    error = draws.std(axis=0) / np.sqrt(len(draws))
    np.testing.assert_array_less(np.abs(draws.mean(axis=0) - expected), 4.5 * error)


def assert_covariance(draws, mean, row_cov, column_cov):
    flat = (draws - mean).reshape(len(draws), -1)
    assert_mean(flat, 0)
    assert_mean(flat[:, :, None] * flat[:, None, :], np.kron(row_cov, column_cov))


def assert_gradient(model):
    """Hold the gradient along one random direction per variable to a central difference."""
    rng = np.random.default_rng(0)
    point = {k: rng.normal(0, 0.4, x.shape) for k, x in model.initial_point().items()}
    logp = model.logp()
    evaluate = model.compile_fn([logp, *pt.grad(logp, model.value_vars)], inputs=model.value_vars)
    for variable, gradient in zip(model.value_vars, evaluate(point)[1:], strict=True):
        step = 1e-6 * rng.normal(size=gradient.shape)
        up, down = (point | {variable.name: point[variable.name] + s} for s in (step, -step))
        difference = (evaluate(up)[0] - evaluate(down)[0]) / 2
        np.testing.assert_allclose(np.sum(gradient * step), difference, rtol=1e-5)


lengths = st.integers(1, 5)


class TestLogp:
    @both
    @every_obs_cov
    @settings(max_examples=3)
    @given(n=lengths, p=lengths, v=lengths, seed=st.integers(0, 1000))
    def test_matches_scipy(self, family, rows, n, p, v, seed):
        problem = Problem(rows, n, p, v, seed)
        logp = pm.logp(family.dist(**problem.arguments(family)), problem.Y).eval()
        pointwise = family is pmc.MGLM and rows in ("identity", "variances")
        assert logp.shape == ((n,) if pointwise else ())
        np.testing.assert_allclose(logp.sum(), problem.logp(family), rtol=1e-9)

    @settings(max_examples=6)
    @given(p=lengths, v=lengths, seed=st.integers(0, 1000))
    def test_prior_matches_scipy(self, p, v, seed):
        problem = Problem(p=p, v=v, seed=seed)
        expected = problem.log_prior(**problem.arguments(pmc.NormalWishart))
        np.testing.assert_allclose(prior_logp(problem).eval(), expected, rtol=1e-9)

    def test_independent_rows_each_have_their_own_density(self):
        problem = Problem("variances")
        logp = pm.logp(pmc.MGLM.dist(**problem.arguments(pmc.MGLM)), problem.Y).eval()
        rows = zip(problem.Y, problem.mean(pmc.MGLM), problem.obs_cov, strict=True)
        cov = np.linalg.inv(problem.T)
        np.testing.assert_allclose(
            logp,
            [stats.multivariate_normal(mean, scale * cov).logpdf(y) for y, mean, scale in rows],
        )

    def test_a_mixture_mixes_row_by_row(self):
        problem = Problem()
        X, Y, T, weights = problem.X, problem.Y, problem.T, [0.3, 0.7]
        mixture = pm.Mixture.dist(weights, [pmc.MGLM.dist(X, B, T) for B in (problem.B, problem.M)])
        noise = stats.multivariate_normal(cov=np.linalg.inv(T))
        expected = np.log(
            weights @ np.array([noise.pdf(Y - X @ B) for B in (problem.B, problem.M)])
        )
        np.testing.assert_allclose(pm.logp(mixture, Y).eval(), expected)
        assert pm.draw(mixture, random_seed=1).shape == Y.shape

    def test_one_column_of_matrix_t_is_multivariate_t(self):
        problem = Problem("ar1", v=1)
        spread = problem.V + problem.X @ np.linalg.solve(problem.Lambda, problem.X.T)
        mean = problem.mean(pmc.MatrixT)[:, 0]
        expected = stats.multivariate_t(mean, spread * problem.Omega / problem.nu, problem.nu)
        logp = pm.logp(pmc.MatrixT.dist(**problem.arguments(pmc.MatrixT)), problem.Y).eval()
        np.testing.assert_allclose(logp, expected.logpdf(problem.Y[:, 0]))

    def test_reference_evidence_and_posterior(self, shared):
        reference = json.loads((shared / "reference" / "mbi_reference.json").read_text())
        case = reference["conjugate_update"]
        X, Y, obs_cov = np.array(case["design"]), np.array(case["features"]), pmc.AR1(case["ar1"])
        evidence = pm.logp(pmc.MatrixT.dist(X, **case["prior"], obs_cov=obs_cov), Y).eval()
        assert evidence == pytest.approx(case["log_evidence"], abs=1e-8, rel=0)

        problem = Problem(p=X.shape[1], v=Y.shape[1])
        likelihood = pm.logp(pmc.MGLM.dist(X, problem.B, problem.T, obs_cov=obs_cov), Y)
        ratio = prior_logp(problem, **case["prior"]) - prior_logp(problem, **case["posterior"])
        assert (likelihood + ratio).eval() == pytest.approx(case["log_evidence"], abs=1e-8, rel=0)

    @pytest.mark.parametrize(
        ("design_mean", "data_mean", "precision"), [(0, 1e7, 1e-14), (0, 1e6, 1), (1e6, 0, 1e-14)]
    )
    def test_evidence_with_large_means_matches_exact_arithmetic(
        self, design_mean, data_mean, precision
    ):
        rng, n, v, nu = np.random.default_rng(0), 12, 2, 3.5
        X = np.column_stack([np.ones(n), design_mean + rng.normal(size=n)])
        Y = data_mean + rng.normal(size=(n, v))
        Lambda = precision * np.eye(2)
        logp = pm.logp(pmc.MatrixT.dist(X, np.zeros((2, v)), Lambda, np.eye(v), nu), Y).eval()

        X, Y, Lambda, Omega = map(np.vectorize(Fraction), (X, Y, Lambda, np.eye(v)))
        (a, b), (c, d) = X.T @ X + Lambda
        det_Lambda_n = a * d - b * c
        explained = Y.T @ X @ np.array([[d, -b], [-c, a]]) @ X.T @ Y / det_Lambda_n
        (a, b), (c, d) = Omega + Y.T @ Y - explained
        expected = (
            v / 2 * (2 * math.log(precision) - math.log(det_Lambda_n) - n * math.log(math.pi))
            - (nu + n) / 2 * math.log(a * d - b * c)
            + special.multigammaln((nu + n) / 2, v)
            - special.multigammaln(nu / 2, v)
        )
        np.testing.assert_allclose(logp, expected, rtol=1e-8)


class TestGradients:
    @pytest.mark.parametrize(
        ("family", "rows"), [(pmc.MGLM, "variances"), (pmc.MGLM, "matrix"), (pmc.MatrixT, "ar1")]
    )
    @pytest.mark.slow
    def test_every_parameter_may_be_random(self, family, rows):
        problem = Problem(rows)
        with pm.Model() as model:
            X = pm.Normal("X", shape=problem.X.shape)
            prior = {
                "M": pm.Normal("M", shape=problem.M.shape),
                "Lambda": problem.Lambda + pt.diag(pm.LogNormal("Lambda", shape=3)),
                "Omega": problem.Omega + pm.LogNormal("Omega"),
                "nu": 1 + pm.LogNormal("nu"),
            }
            spread = pm.Uniform("spread")
            obs_cov = pmc.AR1(spread) if rows == "ar1" else problem.obs_cov + spread
            if family is pmc.MGLM:
                B, T = pmc.NormalWishart("prior", **prior)
                pmc.MGLM("Y", X, B, T, obs_cov=obs_cov, observed=problem.Y)
            else:
                pmc.MatrixT("Y", X, **prior, obs_cov=obs_cov, observed=problem.Y)
        assert_gradient(model)

    @pytest.mark.parametrize(("v", "static"), [(1, True), (3, True), (3, False)])
    def test_transform_inverts_and_has_the_right_jacobian(self, v, static):
        problem = Problem(v=v)
        prior = problem.arguments(pmc.NormalWishart)
        with pm.Model() as model:
            prior = prior if static else {name: pm.Data(name, x) for name, x in prior.items()}
            _, T = pmc.NormalWishart("prior", **prior)
        transform, inputs, free = model.rvs_to_transforms[T], T.owner.inputs, pt.vector()
        backward = pytensor.function([free], transform.backward(free, *inputs))
        point = transform.forward(pt.as_tensor(problem.T), *inputs).eval()
        np.testing.assert_allclose(backward(point), problem.T)

        steps = 1e-6 * np.eye(len(point))
        slopes = [(backward(point + s) - backward(point - s))[np.tril_indices(v)] for s in steps]
        expected = np.linalg.slogdet(np.array(slopes) / 2e-6).logabsdet
        log_jac_det = transform.log_jac_det(free, *inputs).eval({free: point})
        np.testing.assert_allclose(log_jac_det, expected, rtol=1e-6)


class TestDraws:
    @both
    @every_obs_cov
    def test_moments(self, family, rows):
        problem = Problem(rows, n=4)
        problem.nu = 9.5
        draws = pm.draw(family.dist(**problem.arguments(family), size=20_000), random_seed=1)
        row_cov, column_cov = problem.V, np.linalg.inv(problem.T)
        if family is pmc.MatrixT:
            row_cov = row_cov + problem.X @ np.linalg.solve(problem.Lambda, problem.X.T)
            column_cov = problem.Omega / (problem.nu - 2 - 1)
        assert_covariance(draws, problem.mean(family), row_cov, column_cov)

    def test_matrix_t_has_student_tails(self):
        problem = Problem(n=1, v=3)
        problem.nu = 3.5
        dist = pmc.MatrixT.dist(**problem.arguments(pmc.MatrixT), size=20_000)
        deviations = (pm.draw(dist, random_seed=1) - problem.mean(pmc.MatrixT))[:, 0]
        df = problem.nu - 3 + 1
        spread = 1 + (problem.X @ np.linalg.solve(problem.Lambda, problem.X.T)).item()
        standard = deviations / np.sqrt(spread * np.diag(problem.Omega) / df)
        assert np.all(stats.kstest(standard, stats.t(df).cdf).pvalue > 1e-3)

    def test_prior_with_fractional_degrees_of_freedom(self):
        problem = Problem(v=3)
        problem.nu = 2.9
        prior = pmc.NormalWishart.dist(**problem.arguments(pmc.NormalWishart), size=20_000)
        B, T = pm.draw(prior, random_seed=1)
        wishart = stats.wishart(problem.nu, np.linalg.inv(problem.Omega))
        assert_mean(T, wishart.mean())
        assert_mean((T - wishart.mean()) ** 2, wishart.var())
        given_T = (B - problem.M) @ np.linalg.cholesky(T)
        assert_covariance(given_T, 0, np.linalg.inv(problem.Lambda), np.eye(3))

    def test_nearly_singular_draws_stay_in_the_support(self):
        prior = Problem(v=3).arguments(pmc.NormalWishart, nu=2.05)
        B, T = pm.draw(pmc.NormalWishart.dist(**prior, size=2000), random_seed=1)
        assert np.isfinite(B).all()
        assert np.isfinite(np.linalg.cholesky(T)).all()

    @both
    @every_obs_cov
    def test_one_row_and_column_and_the_seed(self, family, rows):
        dist = family.dist(**Problem(rows, n=1, p=1, v=1).arguments(family))
        draws = pm.draw(dist, draws=2, random_seed=1)
        assert draws.shape == (2, 1, 1)
        assert draws[0] != draws[1]
        restored = cloudpickle.loads(cloudpickle.dumps(dist))
        np.testing.assert_array_equal(pm.draw(restored, draws=2, random_seed=1), draws)

    @both
    @pytest.mark.parametrize("rows", ["identity", "variances", "ar1"])
    def test_memory_is_linear_in_the_rows(self, family, rows):
        n, problem = 2000, Problem()
        X = pt.as_tensor(np.resize(problem.X, (n, 3)))
        obs_cov = {"identity": None, "variances": np.ones(n), "ar1": pmc.AR1(0.5)}[rows]
        Y = family.dist(**problem.arguments(family, X=X, obs_cov=obs_cov))
        value = pt.matrix()
        draw, logp = pm.compile([], Y), pytensor.function([value], pm.logp(Y, value))
        tracemalloc.start()
        try:
            logp(draw())
            _, peak = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
        assert peak < n * n  # bytes: even a Boolean n x n matrix would take this much


class TestShapes:
    @both
    @every_obs_cov
    def test_batched_parameters(self, family, rows):
        problems = [Problem(rows, seed=seed) for seed in range(3)]
        first = problems[0]
        for problem in problems:
            problem.X, problem.Y = first.X, first.Y
            if rows == "variances":
                problem.obs_cov, problem.V = first.obs_cov, first.V
        batched = {
            name: np.stack([getattr(problem, name) for problem in problems])
            for name in first.arguments(family).keys() - {"X", "obs_cov"}
        }
        if rows == "matrix":
            batched["obs_cov"] = np.stack([problem.V for problem in problems])
        if hasattr(first.obs_cov, "rho"):
            rho = [problem.obs_cov.rho for problem in problems]
            batched["obs_cov"] = replace(first.obs_cov, rho=rho)
        dist = family.dist(**first.arguments(family, **batched))

        logp = pm.logp(dist, first.Y).eval().reshape(3, -1).sum(axis=1)
        np.testing.assert_allclose(logp, [problem.logp(family) for problem in problems])
        larger = change_dist_size(dist, (4,), expand=True)
        assert pm.draw(larger, random_seed=1).shape == (4, 3, 5, 2)
        means = np.stack([problem.mean(family) for problem in problems])
        np.testing.assert_allclose(support_point(larger).eval(), np.stack([means] * 4))

    def test_a_batch_of_means_gets_a_batch_of_precisions(self):
        problem = Problem()
        prior = problem.arguments(pmc.NormalWishart, M=np.stack([problem.M, problem.B]))
        with pm.Model() as model:
            B, T = pmc.NormalWishart("prior", **prior)
        expected_T = problem.nu * np.linalg.inv(problem.Omega)
        np.testing.assert_allclose(support_point(T).eval(), [expected_T, expected_T])
        point = model.initial_point()
        np.testing.assert_allclose(point["prior_B"], prior["M"])
        logps = model.compile_logp([B, T], sum=False)(point)
        assert [logp.shape for logp in logps] == [(2,), (2,)]

    @both
    @every_obs_cov
    def test_dims_and_new_rows(self, family, rows):
        problem, coords = Problem(rows), {"obs": range(5), "feature": ["a", "b"]}

        def by_row(obs_cov):
            parts = {"V": obs_cov} | getattr(obs_cov, "__dict__", {})
            return {name: x for name, x in parts.items() if isinstance(x, np.ndarray)}

        with pm.Model(coords=coords) as model:
            X = pm.Data("X", problem.X, dims=("obs", "regressor"))
            data = {name: pm.Data(name, x) for name, x in by_row(problem.obs_cov).items()}
            obs_cov = replace(problem.obs_cov, **data) if "groups" in data else problem.obs_cov
            obs_cov = data.get("V", obs_cov)
            arguments = problem.arguments(family, X=X, obs_cov=obs_cov)
            family("Y", **arguments, observed=problem.Y, dims=("obs", "feature"))
            np.testing.assert_allclose(model.compile_logp()({}), problem.logp(family))

            new = Problem(rows, n=7)
            pm.set_data({"X": new.X, **by_row(new.obs_cov)}, coords={"obs": range(7)})
        assert pm.draw(model["Y"], random_seed=1).shape == (7, 2)

    @pytest.mark.parametrize("size", [(), (1,), (4,)])
    @pytest.mark.parametrize("length", [1, 3])
    def test_static_shapes_are_kept(self, size, length):
        problem = Problem(n=length, p=length, v=length)
        B, T = pmc.NormalWishart.dist(**problem.arguments(pmc.NormalWishart), size=size)
        likelihood = pmc.MGLM.dist(problem.X, B, T)
        evidence = pmc.MatrixT.dist(**problem.arguments(pmc.MatrixT), size=size)
        assert {x.type.shape for x in (B, T, likelihood, evidence)} == {(*size, length, length)}

    def test_prior_names_and_dims(self):
        prior = Problem().arguments(pmc.NormalWishart)
        with pm.Model(coords={"site": range(4), "regressor": range(3), "feature": ["a", "b"]}):
            pmc.NormalWishart("pooled", **prior, dims=("regressor", "feature"))
            pmc.NormalWishart("local", **prior, dims=("site", "regressor", "feature"))
            draws = pm.sample_prior_predictive(2, random_seed=1).prior
        assert {name: x.dims[2:] for name, x in draws.data_vars.items()} == {
            "pooled_B": ("regressor", "feature"),
            "pooled_T": ("feature", "feature_bis"),
            "local_B": ("site", "regressor", "feature"),
            "local_T": ("site", "feature", "feature_bis"),
        }
        assert list(draws["feature_bis"].values) == ["a", "b"]

    @pytest.mark.parametrize(
        ("family", "changes", "message"),
        [
            (pmc.MGLM, {"X": np.ones(5)}, r"X must have shape \(n, p\) but has shape \(5,\)"),
            (pmc.MGLM, {"B": np.ones((4, 2))}, "B must have .* p = 3 in X"),
            (pmc.MGLM, {"T": np.eye(1)}, "T must have .* v = 2 in B"),
            (pmc.MGLM, {"obs_cov": np.ones(1)}, "obs_cov must have .* n = 5 in X"),
            (pmc.MGLM, {"obs_cov": np.ones((5, 1))}, "obs_cov must have .* n = 5 in X"),
            (pmc.MGLM, {"obs_cov": 0.5}, "not a scalar"),
            (pmc.MGLM, {"observed": np.ones((5, 1))}, "variable must have .* v = 2 in B"),
            (pmc.MGLM, {"observed": np.ones(5)}, r"variable must have shape \(n, v\)"),
            (pmc.MGLM, {"B": np.ones((4, 3, 2)), "size": ()}, "more batch axes"),
            (pmc.MatrixT, {"Lambda": np.eye(2)}, "Lambda must have .* p = 3 in X"),
            (pmc.MatrixT, {"observed": np.ones((1, 2))}, "variable must have .* n = 5 in X"),
            (pmc.NormalWishart, {"Omega": np.eye(3)}, "Omega must have .* v = 2 in M"),
            (pmc.NormalWishart, {"dims": "two"}, r"variable must have shape \(p, v\)"),
            (pmc.NormalWishart, {"dims": ("two", "two")}, "variable must have .* p = 3 in M"),
        ],
    )
    def test_mismatches_are_named(self, family, changes, message):
        with pm.Model(coords={"two": range(2)}), pytest.raises(ValueError, match=message):
            family("Y", **Problem().arguments(family, **changes))

    @both
    def test_one_observed_row_does_not_broadcast_against_a_resizable_design(self, family):
        problem = Problem()
        with pm.Model() as model:
            X = pm.Data("X", problem.X)
            family("Y", **problem.arguments(family, X=X), observed=problem.Y[:1])
        with pytest.raises(AssertionError, match="SpecifyShape"):
            model.compile_logp()({})


class TestInvalidInput:
    indefinite, asymmetric = np.array([[1.0, 2], [2, 1]]), np.array([[1.0, 0], [0.5, 1]])

    @pytest.mark.parametrize(
        ("family", "changes", "message"),
        [
            (pmc.MGLM, {"T": indefinite}, "T is"),
            (pmc.MGLM, {"T": asymmetric}, "T is"),
            (pmc.MGLM, {"obs_cov": [1, 0]}, "obs_cov > 0"),
            (pmc.MGLM, {"obs_cov": indefinite}, "obs_cov is"),
            (pmc.MGLM, {"obs_cov": pmc.AR1(1)}, "rho"),
            (pmc.MatrixT, {"obs_cov": pmc.AR1(-1.5)}, "rho"),
            (pmc.MatrixT, {"Lambda": np.zeros((2, 2))}, "Lambda is"),
            (pmc.MatrixT, {"Omega": indefinite}, "Omega is"),
            (pmc.MatrixT, {"nu": 1}, "nu > v - 1"),
            (pmc.NormalWishart, {"Lambda": indefinite}, "Lambda is"),
            (pmc.NormalWishart, {"Omega": asymmetric}, "Omega is"),
            (pmc.NormalWishart, {"nu": 0.9}, "nu > v - 1"),
        ],
    )
    def test_parameters(self, family, changes, message):
        problem = Problem(n=2, p=2, v=2)
        if family is pmc.NormalWishart:
            logp = prior_logp(problem, **changes)
        else:
            logp = pm.logp(family.dist(**problem.arguments(family, **changes)), problem.Y)
        with np.errstate(all="ignore"):
            with pytest.raises(ParameterValueError, match=message):
                logp.eval()
            assert pm.compile([], logp.sum(), mode="FAST_COMPILE")() == -np.inf

    @pytest.mark.parametrize("value", [indefinite, asymmetric])
    def test_precision_outside_the_support(self, value):
        _, T = pmc.NormalWishart.dist(**Problem().arguments(pmc.NormalWishart))
        assert pm.logp(T, value).eval() == -np.inf


class TestMissingCells:
    @pytest.mark.parametrize("rows", ["identity", "variances"])
    def test_independent_rows_keep_a_pointwise_likelihood(self, rows):
        problem = Problem(rows, v=3)
        Y, cov = problem.Y, np.linalg.inv(problem.T)
        Y[1, 0] = Y[2, 1:] = Y[4] = np.nan
        with pm.Model() as model:
            scale = pm.LogNormal("scale")
            changes = {"B": pm.Normal("B", shape=(3, 3)), "T": scale * problem.T}
            y = pmc.MGLM("Y", **problem.arguments(pmc.MGLM, **changes), observed=Y)
        assert [rv.name for rv in model.free_RVs] == ["scale", "B"]
        expected = [
            stats.multivariate_normal(cov=problem.V[i, i] * cov[seen][:, seen]).logpdf(error[seen])
            for i, error in enumerate(Y[:4] - problem.mean(pmc.MGLM)[:4])
            for seen in [~np.isnan(error)]
        ]
        [found] = model.compile_logp(y, sum=False)({"scale_log__": 0.0, "B": problem.B})
        np.testing.assert_allclose(found, [*expected, 0], atol=1e-12)
        assert_gradient(model)

    @pytest.mark.parametrize(("family", "rows"), [(pmc.MGLM, "ar1"), (pmc.MatrixT, "variances")])
    def test_dependent_rows_are_imputed_under_the_joint_density(self, family, rows):
        problem = Problem(rows)
        missing = np.zeros((5, 2), dtype=bool)
        missing[1, 0] = missing[3] = True
        with pm.Model() as model, pytest.warns(ImputationWarning):
            family("Y", **problem.arguments(family), observed=np.where(missing, np.nan, problem.Y))
        start = model.initial_point()["Y_unobserved"]
        np.testing.assert_allclose(start, problem.mean(family)[missing])
        logp = model.compile_logp()({"Y_unobserved": problem.Y[missing]})
        np.testing.assert_allclose(logp, problem.logp(family))
