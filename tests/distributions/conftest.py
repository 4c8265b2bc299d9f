import numpy as np
import pytensor
import pytest


@pytest.fixture
def interpreted():
    """Run PyTensor graphs in Python: a compiler takes far longer than these few evaluations."""
    # Both sides of a switch are evaluated, and NumPy would warn about the one that is not used.
    with pytensor.config.change_flags(mode="FAST_COMPILE", cxx=""), np.errstate(all="ignore"):
        yield


@pytest.fixture(scope="session")
def finite_differences():
    def gradient(function, point, step=1e-5):
        point = np.asarray(point, dtype=float)
        moves = step * np.eye(point.size).reshape(point.size, *point.shape)
        slopes = [(function(point + move) - function(point - move)) / (2 * step) for move in moves]
        return np.reshape(slopes, point.shape)

    return gradient
