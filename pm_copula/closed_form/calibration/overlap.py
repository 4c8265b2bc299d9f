"""How far apart each pair of classes is: in a fit's own draws, and as held-out rows show.

The Jensen-Shannon divergence in bits is one less the least log loss of telling two equally likely
classes apart. Held-out rows measure that loss, and sampling error cannot flatter it.

References
----------
Lin (1991). Divergence measures based on the Shannon entropy. IEEE Trans. Inf. Theory 37, 145-151.
"""

import numpy as np
from scipy.special import entr, expit

from pm_copula.closed_form.core.arrays import Array, Index

# Each pair takes the power of the likelihood that suits it: steps of √2 lose under 3% of the gain.
POWERS = 2 ** np.arange(-5, 2.1, 0.5)
# The ceiling lies this many standard errors above the estimate, so it seldom cuts a true value.
STANDARD_ERRORS = 1.5


def jensen_shannon(log_density: Array) -> Array:
    """Return the divergence in bits, from ``log_density[i, draw, j]`` of draws from class i."""
    one_way = np.empty((len(log_density), len(log_density)))
    for i, of_draws in enumerate(log_density):
        gap = of_draws - of_draws[:, [i]]
        # One less the entropy of "which of the two is it?": each draw's term lies in [0, 1].
        one_way[i] = 1 - (entr(expit(gap)) + entr(expit(-gap))).mean(axis=0) / np.log(2)
    return ((one_way + one_way.T) / 2).clip(0, 1)


def separation_ceiling(log_likelihood: Array, true: Index) -> Array:
    """Return the most separation, ``(classes, classes)``, that held-out rows bear out.

    ``log_likelihood`` is ``(rows, classes)``. A class without rows bears out nothing, nor denies.
    """
    classes = log_likelihood.shape[1]
    gain = np.zeros((len(POWERS), classes, classes))
    variance = np.zeros_like(gain)
    for k in np.unique(true):
        own = log_likelihood[true == k]
        against = POWERS[:, None, None] * (own - own[:, [k]])
        bits = 1 - np.logaddexp(0, against) / np.log(2)
        gain[:, k] = bits.mean(axis=1)
        variance[:, k] = bits.var(axis=1) / len(own)
    gain = (gain + gain.mT) / 2
    error = np.sqrt(variance + variance.mT) / 2
    best = gain.argmax(axis=0)[None]
    ceiling = np.take_along_axis(gain + STANDARD_ERRORS * error, best, axis=0)[0].clip(0, 1)
    absent = np.bincount(true, minlength=classes) == 0
    return np.where(absent | absent[:, None], 1.0, ceiling)
