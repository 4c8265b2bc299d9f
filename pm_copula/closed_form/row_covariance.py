"""The known covariance between rows, ``V`` in the MBI paper."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class AR1:
    """Rows in time order with ``V[i, j] = rho ** abs(i - j)``."""

    rho: Any
