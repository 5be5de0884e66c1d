"""Truth, Bias and Precision (Ouyang et al. 2015), in the form of nesl/TruthDiscovery.

A task has one of K hidden levels of difficulty, and a worker a bias h and a precision lam at
each. K is 3 for claims that look multiplicative and otherwise 2, as the QTF paper has for counts
and percentages.

Reconstructed: the start, the gamma prior (qtf-a's), the use of that code's prior for truths, and
the objective. Chosen here: one pass over h, lam and the truths in each sweep, a generalised EM.
"""

from collections.abc import Iterator

import numpy as np

from qtf_stream.baselines.base import Claims, Estimate, Sweeps, divide
from qtf_stream.baselines.candidates import TIE
from qtf_stream.model.hyperparameters import Sample, select
from qtf_stream.model.numeric.arrays import Floats

SHAPE, RATE = 1 + 1e-4, 1e-4  # of the prior for lam
MIN_SPREAD = 1e-3
MIN_EVIDENCE = 1e-12  # in claims; with less, a bias is 0
SMOOTHING = 0.1  # the share of a task's starting probability that is spread over all levels
TOLERANCE = 1e-4  # of the objective


def fit(claims: Claims, sweeps: Sweeps, levels: int | None = None) -> Estimate:
    steps, before = em_steps(claims, levels or _levels(claims)), -np.inf
    for _ in sweeps.until_converged():
        truth, objective = next(steps)
        sweeps.converged, before = abs(objective - before) < TOLERANCE, objective
    return Estimate(truth)


def em_steps(claims: Claims, levels: int) -> Iterator[tuple[Floats, float]]:
    """Yield each sweep's truths and its log posterior, less a constant, which never falls."""
    spread = claims.task_mean(claims.deviation**2)
    nu = claims.m / (spread + MIN_SPREAD)
    g, residual = _start(spread, levels), claims.deviation
    while True:
        pi = (g.sum(axis=1) + 1) / (len(nu) + levels)
        abilities = [_abilities(claims, residual, g_k[claims.task]) for g_k in g]

        pull, precision = np.zeros(len(nu)), nu.copy()
        for g_k, (h, lam) in zip(g, abilities, strict=True):
            weight = lam[claims.worker]
            pull += g_k * claims.task_sum(weight * (claims.deviation - h[claims.worker]))
            precision += g_k * claims.task_sum(weight)
        shift = pull / precision
        residual = claims.residual(shift)

        joint = np.log(pi)[:, None] + [_log_likelihood(claims, residual, *one) for one in abilities]
        peak = joint.max(axis=0)
        g = np.exp(joint - peak)
        total = g.sum(axis=0)
        g /= total

        objective = np.sum(peak + np.log(total) - nu * shift**2 / 2) + np.log(pi).sum()
        objective += sum(np.sum((SHAPE - 1) * np.log(lam) - RATE * lam) for _, lam in abilities)
        yield claims.median + shift, float(objective)


def _levels(claims: Claims) -> int:
    sample, negatives = Sample(claims.value, claims.starts), int(np.sum(claims.value < 0))
    return 3 if select(sample, None, None, negatives).multiplicative else 2


def _start(spread: Floats, levels: int) -> Floats:
    """Return g[k, j], from equal groups of tasks by spread. Tied tasks share their middle rank."""
    ordered = np.sort(spread)
    below = np.searchsorted(ordered, spread * (1 - TIE), "left")
    not_above = np.searchsorted(ordered, spread * (1 + TIE), "right")
    level = levels * (below + not_above) // (2 * len(spread))
    return np.asarray(SMOOTHING / levels + (1 - SMOOTHING) * (level == np.arange(levels)[:, None]))


def _abilities(claims: Claims, residual: Floats, g: Floats) -> tuple[Floats, Floats]:
    """Return h and lam at one level, where g is each claim's probability of being at it."""
    evidence = claims.worker_sum(g)
    h = divide(claims.worker_sum(g * residual), evidence * (evidence >= MIN_EVIDENCE))
    error = claims.worker_sum(g * (residual - h[claims.worker]) ** 2)
    return h, (evidence / 2 + SHAPE - 1) / (error / 2 + RATE)


def _log_likelihood(claims: Claims, residual: Floats, h: Floats, lam: Floats) -> Floats:
    """Return each task's log likelihood, supposing that it is at this level."""
    error = lam[claims.worker] * (residual - h[claims.worker]) ** 2
    return claims.task_sum(np.log(lam)[claims.worker] - error) / 2
