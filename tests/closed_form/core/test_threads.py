import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import pm_copula as pmc
from pm_copula.closed_form.core.threads import in_threads


# Mixtures are fitted to a sample, on one thread.
@pytest.mark.parametrize(
    "model",
    [pmc.YADA(components=1), pmc.MBIClassifier(), pmc.CopulaClassifier(components=1)],
    ids=repr,
)
@pytest.mark.slow
def test_threads_change_neither_answers_nor_the_blas_limit(model):
    y = np.arange(60_000) % 2
    X = np.random.default_rng(0).normal(size=(len(y), 36)) + 0.1 * y[:, None]
    answers = []
    for threads in (1, 2):
        with threadpool_limits(threads):
            before = {lib["filepath"]: lib["num_threads"] for lib in threadpool_info()}
            answers.append(model.fit(X, y, progressbar=False).predict_proba(X, progressbar=False))
            assert all(
                before.get(lib["filepath"], lib["num_threads"]) == lib["num_threads"]
                for lib in threadpool_info()
            )
    np.testing.assert_allclose(*answers, atol=1e-9)


def blas_limits(_=None):
    return {lib["num_threads"] for lib in threadpool_info() if lib["user_api"] == "blas"}


def test_workers_have_one_blas_thread_and_an_interrupted_caller_has_all():
    with threadpool_limits(2):
        answers = in_threads(blas_limits, range(20))
        assert next(answers) == {1}
        # A traceback would keep the iterator alive at this point.
        assert blas_limits() == {2}
        assert list(answers) == [{1}] * 19


def test_an_interrupt_within_the_work_lifts_the_limit():
    def interrupted(item):
        raise KeyboardInterrupt

    with threadpool_limits(2):
        with pytest.raises(KeyboardInterrupt):
            list(in_threads(interrupted, range(20)))
        assert blas_limits() == {2}
