"""The robust models: claim = truth + bias + Student-t noise, fitted by variational EM.

A task has a truth z with variance v, and a difficulty g that scales every precision on it.
A worker has a bias h with variance vh, and a precision lam; both are shrunk toward the
crowd's, whose noise variance is s2 and whose biases have variance tau2. s0 is a first guess at s2.
"""

from typing import Any

import numpy as np

from qtf_stream.model.numeric.arrays import Floats, Row, Slots, Table
from qtf_stream.model.numeric.jit import helper, inline
from qtf_stream.model.sums import squared_error

TAIL = 4.0  # degrees of freedom of the noise
DIFFICULTY_PRIOR = 3.0  # pseudo-claims for g = 1
PRECISION_PRIOR = 3.0  # pseudo-claims for lam = 1 / s2
OUTLIER, OUTLIER_CLAIMS = 5.0, 8  # standard deviations from the crowd, on at least so many claims
INTERVAL_INFLATION = 1.5  # mean-field variances are too small

LEAST_G = 0.1  # or two wild claims in five make a task so hard that they capture it
NOISE_RANGE = 10.0  # s2 stays within this factor of s0, or it collapses on tied data
LEAST_TAU2 = 0.25  # as a share of s2, or tau2 sticks at 0 in a young stream
LEAST_LAM = 1e-6  # times s0, or a worker who claims 1e100 takes 700 sweeps to sink


@inline
def tail_weight(squared: Any) -> Any:
    """The Student-t weight u = 5 / (4 + squared), of a squared error in units of its variance."""
    return (TAIL + 1) / (TAIL + squared)


@inline
def scaled_error(error: float, lam: float, variance: float) -> float:
    """lam e2: a claim's expected squared error over its worker's noise. `variance` is v + vh."""
    return lam * (error * error + variance)


@inline
def refine_truth(
    y: Floats, by: Slots, workers: Table, weight: Floats, z: float, v: float, g: float
) -> tuple[float, float, float]:
    """One EM step for a task with claims y by these workers. Writes their weights u.

    g = (3 + m) / (3 + sum u lam e2),  v = 1 / sum u g lam,  z = v sum u g lam (y - h)
    """
    score = precision = misfit = 0.0
    for i in range(len(y)):
        worker = workers[by[i]]
        error = y[i] - worker.h - z
        squared = scaled_error(error, worker.lam, v + worker.vh)
        u = weight[i] = tail_weight(g * squared)
        misfit += u * squared
        precision += u * worker.lam
        score += u * worker.lam * error
    g = max((DIFFICULTY_PRIOR + len(y)) / (DIFFICULTY_PRIOR + misfit), LEAST_G)
    v = 1 / (g * precision)
    return z + v * g * score, v, g


@helper
def is_outlier(sums: Row, shift: float, tau2: float) -> bool:
    """Whether a worker's bias is, beyond doubt, not one of the crowd's.

    Shrunk toward theirs, it would pass for noise; counted among them, it would move every truth.
    """
    if sums.n < OUTLIER_CLAIMS or sums.a <= 0:
        return False
    h = sums.b / sums.a
    variance = squared_error(sums, h, 0.0) / (sums.n * sums.a)
    return bool((h - shift) ** 2 > OUTLIER**2 * (tau2 + variance))


@helper
def refine_ability(
    sums: Row, lam: float, shift: float, prior: float, s2: float, s0: float, claims: float
) -> tuple[float, float, float]:
    """One EM step for a worker whose bias has a normal prior: mean `shift`, precision `prior`.

    vh = 1 / (lam a + prior),  h = vh (lam b + shift prior),  lam = (n + k) / (errors + k s2)

    Here k is 3, plus the `claims` behind a starting belief in s2.
    """
    vh = 1 / (lam * max(sums.a, 0.0) + prior)
    h = vh * (lam * sums.b + shift * prior)
    k = PRECISION_PRIOR + claims
    lam = (sums.n + k) / (squared_error(sums, h, vh) + k * s2)
    return h, vh, max(lam, LEAST_LAM / s0)


@helper
def crowd_variances(mean_lam: float, mean_scatter: float, s0: float) -> tuple[float, float]:
    """s2 and tau2, from the workers' means of lam and of (h - shift)^2 + vh."""
    s2 = 1 / min(max(mean_lam, 1 / (NOISE_RANGE * s0)), NOISE_RANGE / s0)
    return s2, max(mean_scatter, LEAST_TAU2 * s2)


@inline
def level_of(group: Row) -> Any:
    """The centre of a group's biases, which is added to its truths and taken off its biases."""
    return group.shift + group.centre


@inline
def disagreement(s2: float, tau2: float, g: Any) -> Any:
    """The variance of an uncorrected claim by an ordinary worker, on a task of difficulty g."""
    return tau2 + s2 / g


@inline
def shared_variance(tau2: float, workers: Any) -> Any:
    """The variance of a group's mean bias, which no agreement within it can reveal."""
    return tau2 / np.maximum(workers, 1)
