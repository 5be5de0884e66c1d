"""What known answers say about each worker: its *lesson*.

A task's estimate is corrected by the mean, over its claims, of

    the worker's extra weight x the claim's residual - the worker's extra bias

Each of the two is a ridge regression of the errors on known answers. It is then scaled by how well
it predicts each answer when learnt from the others, so lessons that are only noise are dropped.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from qtf_stream.model.numeric.arrays import Floats, Ints, Row, Table, record
from qtf_stream.model.numeric.jit import inline

CAP = 3.0  # a residual counts up to so many standard deviations
BIAS_PRIOR, WEIGHT_PRIOR = 0.25, 4.0  # variances: as a share of s0, and in ordinary weights
SURE = 4.0  # the squared standard errors by which lessons have to help
FEWEST_ANSWERS = 8
LEAST_PRECISION = 0.1  # as a share of the one that the claims imply

LESSON = record(bias="f8", weight="f8")


class Terms(NamedTuple):
    """A row for each claim on a task with a known answer."""

    task: Ints  # both numbered from 0
    worker: Ints
    share: Floats  # 1 / the task's claims
    residual: Floats


@inline
def capped(residual: float, s0: float, g: float) -> float:
    cap = CAP * math.sqrt(s0 / g)
    return min(max(residual, -cap), cap)


@inline
def correction(lesson: Row, residual: Any) -> Any:
    return lesson.weight * residual - lesson.bias


@inline
def taught_precision(lesson: Row, lam: float, s2: float) -> float:
    """An ordinary weight is that of the precision 1 / s2."""
    return float(max(lam + lesson.weight / s2, LEAST_PRECISION * lam) if lesson.weight else lam)


def learn(
    terms: Terms, errors: Floats, weight: Floats, workers: int, s0: float
) -> tuple[Table, Floats]:
    """Each worker's LESSON, and each task's correction from the other tasks' answers."""
    lessons, corrections = np.zeros(workers, LESSON), np.zeros(len(errors))
    for name, x, prior in (
        ("bias", -terms.share, BIAS_PRIOR * s0),
        ("weight", terms.share * terms.residual, WEIGHT_PRIOR),
    )[: 2 * (len(errors) >= FEWEST_ANSWERS)]:
        wanted = -(errors + corrections)
        own = (weight * wanted)[terms.task] * x, weight[terms.task] * x * x
        score, precision = (np.bincount(terms.worker, term, workers) for term in own)
        others = np.maximum(precision[terms.worker] - own[1], 0) + 1 / prior
        left_out = np.bincount(terms.task, x * (score[terms.worker] - own[0]) / others, len(errors))
        scale = _usefulness(left_out.astype(float), wanted, weight)
        lessons[name] = scale * score / (precision + 1 / prior)
        corrections += scale * left_out
    return lessons, corrections


def _usefulness(guesses: Floats, wanted: Floats, weight: Floats) -> float:
    """The slope of what was wanted on the guesses, from 0 to 1, if it stands out from its noise."""
    score, precision = float((weight * guesses) @ wanted), float((weight * guesses) @ guesses)
    if not score > math.sqrt(SURE * precision):
        return 0.0
    return min(score / precision, 1.0) * (1 - SURE * (precision / score) / score)
