"""QTF-A and QTF-M, exactly as in Ouyang et al., "Aggregating Crowdsourced Quantitative Claims".

The two differ only in scale: equations 12-14 are equations 6-8 on logarithms.
"""

import numpy as np

from qtf_stream.model.numeric.arrays import Floats, Row, Slots, Table
from qtf_stream.model.numeric.jit import helper, inline
from qtf_stream.model.numeric.medians import median, pairwise_scale
from qtf_stream.model.sums import squared_error

GAMMA_SHAPE = 1 + 1e-4  # a
GAMMA_RATE = 1e-4  # b
DAMPING = 0.7  # or two workers who share their tasks would overshoot each other for ever


@helper
def truth_prior(y: Floats, work: Floats) -> tuple[float, float]:
    """A task's mu and 1 / nu = S^2 (section 4.2.1). Reorders y."""
    return median(y), pairwise_scale(y, work) ** 2


@inline
def truth(
    y: Floats, by: Slots, workers: Table, mu: float, prior_variance: float
) -> tuple[float, float]:
    """Equation 8 for claims y by these workers, and the variance that its denominator implies.

    It is multiplied through by 1 / nu, so that S = 0 gives its limit, the median.
    """
    score = precision = 0.0
    for i in range(len(y)):
        worker = workers[by[i]]
        score += worker.lam * (y[i] - worker.h - mu)
        precision += worker.lam
    variance = prior_variance / (1 + prior_variance * precision)
    return mu + variance * score, variance


@helper
def ability(sums: Row) -> tuple[float, float]:
    """Equations 6 and 7. With no evidence lam = 0, so that truths start at their medians."""
    if sums.n == 0:
        return 0.0, 0.0
    h = sums.b / sums.n
    lam = (sums.n / 2 + GAMMA_SHAPE - 1) / (squared_error(sums, h, 0.0) / 2 + GAMMA_RATE)
    return h, lam


def relaxation(leverage: Floats) -> Floats:
    """The over-relaxation factor: how much further than equation 6 a bias can safely step.

    A worker's leverage is its mean share of its tasks' precision. Those truths follow its
    bias by that share, so the plain step covers only 1 - leverage of the way.
    """
    return np.maximum(1.0, DAMPING / np.maximum(1 - leverage, 1e-9))
