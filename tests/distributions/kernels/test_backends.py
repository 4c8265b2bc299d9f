"""The kernels under JAX's transformations, in other processes, and in Numba's cache."""

import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from pymc.sampling.jax import get_jaxified_graph
from pytensor.graph import vectorize_graph

import pm_copula as pmc
from pm_copula.distributions.marginals.log_tails import gamma_score

pytestmark = pytest.mark.filterwarnings("ignore:Skipping")

ROWS = np.array([[0.3, 1.0], [2.0, 0.0], [1.1, 3.0]])


def logp(shape, second):
    copula = pmc.GaussianCopula.dist([pm.Gamma.dist(shape, 1), second], [[1, 0.5], [0.5, 1]])
    return pm.logp(copula, ROWS).sum()


def run(code, flags="", **options):
    environment = os.environ | {"PYTENSOR_FLAGS": f"{os.environ.get('PYTENSOR_FLAGS', '')},{flags}"}
    return subprocess.check_output([sys.executable, "-c", code], env=environment, **options)


def test_second_derivatives_under_jax(finite_differences):
    point, at = pt.dvector(), np.array([0.4, 2.5])
    score = gamma_score(point[0], point[1])
    value, slope = (get_jaxified_graph([point], [y]) for y in (score, pt.grad(score, point)))
    expected = finite_differences(lambda x: slope(x)[0].sum(), at)
    np.testing.assert_allclose(jax.grad(lambda x: slope(x)[0].sum())(at), expected, rtol=1e-6)
    np.testing.assert_allclose(jax.hessian(lambda x: value(x)[0])(at).sum(0), expected, rtol=1e-6)


@pytest.mark.slow
def test_the_second_derivative_of_a_box_is_refused_under_jax():
    shape = pt.dscalar()
    slope = get_jaxified_graph([shape], [pt.grad(logp(shape, pm.Poisson.dist(1)), shape)])
    with pytest.raises(ValueError, match="do not support JVP"):
        jax.grad(lambda x: slope(x)[0])(2.0)


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["JAX", "NUMBA"])
def test_a_vectorised_logp_and_gradient(mode):
    one, many = pt.dscalar(), pt.dvector()
    value = logp(one, pm.Poisson.dist(1))
    graphs = [value, pt.grad(value, one)]
    expected = [pytensor.function([one], graphs, mode="FAST_COMPILE")(x) for x in (1.5, 2.5)]
    values = vectorize_graph(value, {one: many})
    found = pytensor.function([many], [values, pt.grad(values.sum(), many)], mode=mode)([1.5, 2.5])
    np.testing.assert_allclose(np.transpose(found), expected)


@pytest.mark.slow
def test_a_jax_function_runs_in_a_new_process():
    """That is how PyMC's own sampler sends it to its workers."""
    shape = pt.dscalar()
    function = pytensor.function([shape], gamma_score(0.3, shape), mode="JAX")
    code = "import pickle, sys; print(pickle.load(sys.stdin.buffer)(2.5))"
    assert float(run(code, input=pickle.dumps(function))) == pytest.approx(function(2.5))


@pytest.mark.slow
def test_without_numbas_cache():
    code = """
from pm_copula.distributions.marginals.log_tails import log_ndtr
import pytensor.tensor as pt
x = pt.dscalar()
print(log_ndtr(x).eval({x: 0.0}, mode="NUMBA"))"""
    assert float(run(code, "numba__cache=False")) == pytest.approx(np.log(0.5))


@pytest.mark.slow
def test_an_upgrade_does_not_get_the_kernels_of_a_running_process(tmp_path):
    shutil.copytree(Path(pmc.__file__).parent, tmp_path / "pm_copula")
    code = """
from pathlib import Path
from pm_copula.distributions.marginals.log_tails import log_ndtr
source = Path("pm_copula/distributions/kernels/normal.py")
source.write_text(source.read_text().replace("return log_p, 1 /", "return 7.0, 1 /"))
print(log_ndtr.__self__.run([[0.0]], [[0.0]], [[0.0]])[0].item())"""
    found = [float(run(code, f"base_compiledir={tmp_path}", cwd=tmp_path)) for _ in range(2)]
    assert found == pytest.approx([np.log(0.5), 7])
