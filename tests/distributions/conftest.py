import numpy as np
import pytest


@pytest.fixture(scope="session")
def finite_differences():
    def gradient(function, point, step=1e-5):
        point = np.asarray(point, dtype=float)
        moves = step * np.eye(point.size).reshape(point.size, *point.shape)
        slopes = [(function(point + move) - function(point - move)) / (2 * step) for move in moves]
        return np.reshape(slopes, point.shape)

    return gradient
