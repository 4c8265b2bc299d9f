from functools import partial

import numpy as np
import pytensor
import pytest
from pytensor.compile.mode import Mode

from pm_copula._compat import major_version


@pytest.fixture
def interpreted(monkeypatch):
    """Run PyTensor graphs as they are, in Python: compiling takes far longer than using them."""
    mode = Mode(linker="py", optimizer="None")
    if major_version("pymc") < 6:
        # A loop does not inherit the mode, and its fused body would run one element at a time.
        monkeypatch.setattr(pytensor, "scan", partial(pytensor.scan, mode=mode))
    # Both sides of a switch are evaluated, and NumPy would warn about the one that is not used.
    with pytensor.config.change_flags(mode=mode, cxx=""), np.errstate(all="ignore"):
        yield


@pytest.fixture(scope="session")
def finite_differences():
    def gradient(function, point, step=1e-5):
        point = np.asarray(point, dtype=float)
        moves = step * np.eye(point.size).reshape(point.size, *point.shape)
        slopes = [(function(point + move) - function(point - move)) / (2 * step) for move in moves]
        return np.reshape(slopes, point.shape)

    return gradient
