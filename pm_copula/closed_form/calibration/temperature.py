"""The power of the likelihood under which held-out rows get their true labels best.

References
----------
Guo, Pleiss, Sun and Weinberger (2017). On calibration of modern neural networks. ICML.
"""

from typing import NamedTuple

import numpy as np

from pm_copula.closed_form.core.arrays import Array, Index, log, log_sum

# A power this small makes every posterior the prior.
LEAST_POWER = 1e-8
# Newton's method needs about six steps, and bisection under forty.
MAX_STEPS = 100
TOLERANCE = 1e-6
# A power's posterior is summed over so many nodes, which reach so many standard errors of the log
# of a variance, and at most a factor of about 12.
POSTERIOR_NODES = 16
POSTERIOR_REACH = 8
MOST_REACH = 2.5
# Without some doubt, rows that happen to hold no error favour the surest choice, which then fails.
DOUBTED_ROWS = 0.5
# A row's nodes lie this near to its true target, and this far, in the targets' cdf.
NEAREST_NODE = 2e-4
FARTHEST_NODE = 0.05


class Candidates(NamedTuple):
    """Held-out rows under every candidate label, and under the true one.

    ``log_likelihood`` is ``(candidates, rows)``, ``log_prior`` broadcasts against it, and
    ``at_truth`` is ``(rows,)``.
    """

    log_likelihood: Array
    log_prior: Array
    at_truth: Array

    @classmethod
    def of_classes(cls, log_likelihood: Array, true: Index, weight: Array) -> "Candidates":
        """Prepare ``(rows, classes)`` likelihoods, with a trace of each truth on its rival."""
        classes = log_likelihood.shape[1]
        is_true = true[:, None] == np.arange(classes)
        rival = np.where(is_true & (classes > 1), -np.inf, log_likelihood).max(axis=1)
        doubt = DOUBTED_ROWS / max(weight.sum(), 1)
        at_truth = (1 - doubt) * log_likelihood[is_true] + doubt * rival
        shares = weight @ is_true / weight.sum()
        return cls(log_likelihood.T, log(shares)[:, None], at_truth)

    def losses(self, power: float) -> Array:
        """Return each row's log loss, less that of the prior alone."""
        return log_sum(power * (self.log_likelihood - self.at_truth) + self.log_prior, axis=0)


def target_nodes(truth: Array, targets: Array, weight: Array, count: int) -> tuple[Array, Array]:
    """Return ``(rows, nodes)`` candidates for true targets, and the prior's log mass at each.

    The prior is the distribution of the weighted ``targets``. Half of the nodes are its even
    quantiles, and the others crowd about the truth, where a sharp posterior lies.
    """
    order = np.argsort(targets)
    ordered = targets[order]
    cdf = (np.cumsum(weight[order]) - weight[order] / 2) / weight.sum()
    level = (np.interp(truth, ordered, cdf) - np.interp(-truth, -ordered[::-1], -cdf[::-1])) / 2
    steps = np.geomspace(NEAREST_NODE, FARTHEST_NODE, count // 4 + 1)[1:]
    even = np.tile((np.arange(count // 2) + 0.5) / (count // 2), (len(truth), 1))
    levels = np.sort(np.hstack([even, level[:, None] + np.r_[-steps, 0, steps]]).clip(0, 1))
    edges = np.pad((levels[:, 1:] + levels[:, :-1]) / 2, ((0, 0), (1, 1)), constant_values=(0, 1))
    return np.interp(levels, cdf, ordered), log(np.diff(edges))


def distrust(power: float) -> float:
    """Return minus the log prior of a power: one row's worth of trust in Bayes' rule."""
    return power - 1 - np.log(power)


def best_power(candidates: Candidates, weight: Array) -> float:
    """Find the power that minimises the weighted sum of log losses, plus its ``distrust``.

    It is at most 1: a few rows without an error are no reason to be surer than Bayes' rule.
    """
    gap = np.ascontiguousarray(candidates.log_likelihood - candidates.at_truth)
    low = LEAST_POWER
    high = power = 1.0
    # The loss is convex: take Newton's steps, and bisect where one leaves the bracket.
    for _ in range(MAX_STEPS):
        logits = power * gap + candidates.log_prior
        posterior = np.exp(logits - logits.max(axis=0))
        posterior /= posterior.sum(axis=0)
        mean = np.einsum("ij,ij->j", posterior, gap)
        variance = np.einsum("ij,ij->j", posterior, (gap - mean) ** 2)
        slope = weight @ mean + 1 - 1 / power
        low, high = (power, high) if slope < 0 else (low, power)
        step = slope / (weight @ variance + 1 / power**2)
        if abs(step) < TOLERANCE * power or high - low < TOLERANCE * power:
            break
        power = power - step if low < power - step < high else max(np.sqrt(low * high), high / 4)
    return float(power)


def mean_power(candidates: Candidates, weight: Array, best: float) -> float:
    """Return one over the posterior mean of the temperature, about the ``best`` power.

    An interval's variance is proportional to the temperature, whose mode would leave it narrow.
    """
    reach = min(POSTERIOR_REACH * np.sqrt(2 / weight.sum()), MOST_REACH)
    powers = np.geomspace(best * np.exp(-reach), min(best * np.exp(reach), 1), POSTERIOR_NODES)
    loss = np.array([weight @ candidates.losses(power) + distrust(power) for power in powers])
    return float(1 / np.average(1 / powers, weights=np.exp(loss.min() - loss)))
