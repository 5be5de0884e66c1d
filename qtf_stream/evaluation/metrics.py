"""Errors are measured against targets, and compared by a paired bootstrap over tasks.

Losses are summed by block: a task, or where there are very many, a random group of them. A
resample weights a block alike in every draw and for every method. Draws from one set share
their tasks, so more draws then cannot pass for more evidence.

In a backtest, a block is a span of time at a group of places. Spans and groups are resampled apart,
and a block's weight is the product of theirs, as in Owen's pigeonhole bootstrap.
"""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.special import ndtr, stdtrit

from qtf_stream.model.numeric.arrays import Floats, Ints

ERRORS = ("rmse", "mae", "mape")
METRICS = (*ERRORS, "coverage")
CONFIDENCE = 0.95
RESAMPLES = 2000
MAX_BLOCKS = 1000
MIN_TASKS = 10  # with fewer, a bootstrap is far too sure of itself
MIN_LEVELS = 5  # fewer spans or places are taken as given
TIE = 1e-9  # relative differences below this are ties


def round_half_away(x: Floats) -> Floats:
    """Round as MATLAB does. NumPy takes halves to the even side, and many medians are halves."""
    whole = np.trunc(x)
    return np.asarray(whole + np.sign(x) * (np.abs(x - whole) >= 0.5))


def block_losses(found: pd.DataFrame, target: Floats, block: Ints, blocks: int) -> Floats:
    """Sum each metric's loss, and count its targets, by block. The shape is (2, metrics, blocks).

    `found` has truth, lower and upper for each target. MAPE leaves out targets of 0.
    """
    estimate, lower, upper = (found[name].to_numpy(float) for name in ("truth", "lower", "upper"))
    error = np.abs(estimate - target)
    with np.errstate(over="ignore"):
        losses = (
            error**2,
            error,
            error / np.where(target == 0, np.nan, np.abs(target)),
            np.where(np.isnan(lower), np.nan, (lower <= target) & (target <= upper)),
        )
    totals = [np.bincount(block, np.where(np.isnan(loss), 0, loss), blocks) for loss in losses]
    return np.array([totals, [np.bincount(block, ~np.isnan(loss), blocks) for loss in losses]])


class Bootstrap:
    """All methods share one set of resamples. The first is the original sample of tasks."""

    def __init__(self, used: Ints, seed: int, factors: Sequence[Ints] = ()) -> None:
        """`used` lists the blocks that have a target, and each factor has a label for each."""
        self._used, self._weights, self._tail = used, np.ones((1, len(used))), math.nan
        levels = (np.unique(labels, return_inverse=True)[1] for labels in factors or [used])
        resampled = [level for level in levels if len(set(level)) >= MIN_LEVELS]
        if resampled and len(used) >= MIN_TASKS:
            rng, weights = np.random.default_rng(seed), np.ones((RESAMPLES, len(used)))
            for level in resampled:
                n = level.max() + 1
                weights *= rng.multinomial(n, np.full(n, 1 / n), RESAMPLES)[:, level]
            self._weights, n = np.vstack((self._weights, weights)), min(map(max, resampled)) + 1
            # Plain percentiles are too narrow for few tasks, by the factor between t and normal.
            self._tail = float(ndtr(math.sqrt(n / (n - 1)) * stdtrit(n - 1, (1 - CONFIDENCE) / 2)))

    def scores(self, losses: list[Floats]) -> dict[str, Floats]:
        """Return each metric in each resample, as a mean over the draws that have it."""
        total, draws = np.zeros((2, len(METRICS), len(self._weights)))
        with np.errstate(invalid="ignore", over="ignore"):
            for one in losses:
                loss, count = one[..., self._used] @ self._weights.T
                score = loss / count
                score[METRICS.index("rmse")] **= 0.5
                total += np.where(count > 0, score, 0)
                draws += count > 0
            return dict(zip(METRICS, total / draws, strict=True))

    def interval(self, scores: Floats) -> tuple[float, float]:
        resampled = scores[1:][~np.isnan(scores[1:])]
        if not len(resampled):
            return math.nan, math.nan
        low, high = np.quantile(resampled, [self._tail, 1 - self._tail], method="nearest")
        return float(low), float(high)

    def compare(self, scores: Floats, reference: Floats) -> str | None:
        """Say "better" or "worse" if the interval of the ratio excludes 1, and otherwise "tied"."""
        ratio = relative(scores, reference)
        if np.isnan(ratio[0]):
            return None
        low, high = self.interval(ratio)
        return "better" if high < 1 - TIE else "worse" if low > 1 + TIE else "tied"


def relative(scores: Floats, reference: Floats) -> Floats:
    """Divide the scores by the reference. Two perfect scores have a ratio of 1."""
    with np.errstate(all="ignore"):
        return np.where(scores == reference, 1.0, scores / reference)
