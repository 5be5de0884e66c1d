"""What known answers say about the errors that a whole crowd shares.

On a task with a known answer, the crowd's estimate z is wrong by

    its group's bias + a slope x z + a slope x its claims' spread + Student-t noise

Groups' biases scatter about the crowd's by their shared variance. The noise has the variance
that the claims imply, plus an `excess` where the workers err together, or less a share of `slack`
where they are better than they look.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from qtf_stream.model.crowds import lessons
from qtf_stream.model.crowds.hedge import doubt_of_ties
from qtf_stream.model.hyperparameters import MAD_TO_SD
from qtf_stream.model.numeric.arrays import Floats, Row, Table, record
from qtf_stream.model.numeric.jit import inline
from qtf_stream.model.robust import tail_weight

# An effect is half believed when its square, in standard errors, is CHANCE + CAUTION / answers.
CHANCE, CAUTION = 3.0, 8.0
SLACK_CAUTION = 16.0  # with so many answers, the variance that the claims imply may be halved
HALF_MEASURED = 4.0  # and with so many, half of the prior on the shared error is left
BIAS_PRIOR = 2.0  # standard deviations: in sqrt(s0) for each answer,
SLOPE_PRIOR = 0.5  # and of a slope's effect, in typical errors
REPRESENTATIVE = 0.5  # answers should have this share of the variance of all the tasks' levels
REFINEMENTS = 12
LEAST_HELD_OUT = 0.1  # 1 - leverage, by which an error is divided to leave its answer out

# A slope is not carried past the values, from low to high, that it was seen on.
EFFECT = record(slope="f8", variance="f8", centre="f8", low="f8", high="f8")
# With no known answers, both of these are all zeros.
CALIBRATION = record(
    bias="f8",
    bias_variance="f8",
    level=EFFECT,
    spread=EFFECT,
    covariance="f8",  # of the two slopes
    excess="f8",  # as a share of a task's disagreement
    slack="f8",
    widening="f8",  # of intervals, as a share
    doubt_of_ties="f8",
    taught="f8",  # 1 if some worker has a lesson
    checked="f8",  # the answers,
    covered="f8",  # and those that their intervals hold when each is left out, before the widening
)
GROUP_BIAS = record(bias="f8", trust="f8")  # what its own answers say, and their weight


class Estimate(NamedTuple):
    """What the claims alone say of a task, on the model's scale; or an array of each, for many."""

    z: Any
    variance: Any  # of z, apart from its group's bias
    shared: Any  # the variance of that bias
    disagreement: Any  # the variance of an uncorrected claim
    quantile: Any  # its interval's half-width, in standard errors
    median: Any
    exactness: Any  # how far the median is taken to be exactly right
    group: Any


class Fitted(NamedTuple):
    crowd: Row  # of CALIBRATION
    groups: Table  # of GROUP_BIAS
    lessons: Table  # of LESSON


@inline
def shared_error(crowd: Row, group: Row, z: Any, disagreement: Any, shared: Any) -> tuple[Any, Any]:
    """By how much an estimate z is too high, and the variance of that."""
    x, w = _feature(crowd.level, z), _feature(crowd.spread, np.sqrt(disagreement))
    error = usual_error(crowd, group) + crowd.level.slope * x + crowd.spread.slope * w
    slopes = crowd.level.variance * x * x + crowd.spread.variance * w * w
    slopes, rest = np.maximum(slopes + 2 * crowd.covariance * x * w, 0.0), 1 - group.trust
    return error, rest * (shared + rest * crowd.bias_variance) + slopes


@inline
def usual_error(crowd: Row, group: Row) -> Any:
    """The error on a group's ordinary task, which is part of each of its workers' biases."""
    return group.trust * group.bias + (1 - group.trust) * crowd.bias


@inline
def half_width(crowd: Row, found: Estimate, extra: Any, tail: float, share: float) -> Any:
    """Half an interval's width, given the variance of the estimate's correction.

    `tail` is the noise's quantile, and `share` the shared error to assume until it is measured.
    """
    assumed = share**2 / (1 + (crowd.checked / HALF_MEASURED) ** 2) * found.disagreement
    claimed = found.quantile**2 * ((1 - crowd.slack) * found.variance + extra + assumed)
    return (1 + crowd.widening) * np.sqrt(claimed + tail**2 * crowd.excess * found.disagreement)


@inline
def _feature(effect: Row, x: Any) -> Any:
    return np.minimum(np.maximum(x, effect.low), effect.high) - effect.centre


def calibrate(
    seen: Estimate, truth: Floats, terms: lessons.Terms, workers: int, settings: Row, tail: float
) -> Fitted:
    """Fit the answers. `tail` is the quantile of the noise, and groups are numbered from 0."""
    crowd, groups, weight, errors, extra = _fit(seen, truth, settings)
    taught, corrections = lessons.learn(terms, errors, weight, workers, settings.s0)
    if corrections.any():
        seen = seen._replace(z=seen.z + corrections)
        crowd, groups, weight, errors, extra = _fit(seen, truth, settings)
    crowd.taught, crowd.checked = corrections.any(), len(truth)
    hits = np.abs(seen.median - truth) <= 1e-9 * math.sqrt(settings.s0)
    crowd.doubt_of_ties = doubt_of_ties(seen.exactness, hits)

    scores = np.abs(errors) / half_width(crowd, seen, extra, tail, settings.shared_error)
    crowd.covered, crowd.widening = np.count_nonzero(scores <= 1), _widening(scores, settings.level)
    return Fitted(crowd, groups, taught)


def _fit(seen: Estimate, truth: Floats, settings: Row) -> tuple[Row, Table, Floats, Floats, Floats]:
    """Student-t regression.

    Also returns each answer's weight and, with it left out, its error and its correction's doubt.
    """
    crowd, groups = np.zeros(1, CALIBRATION)[0], np.recarray(seen.group.max() + 1, GROUP_BIAS)
    misses, scale = seen.z - truth, seen.disagreement
    # One pseudo-answer has the crowd right, so that it takes two real ones to show otherwise.
    padded = np.append(misses, 0.0)
    squared = (padded - np.median(padded)) ** 2
    surplus = MAD_TO_SD**2 * np.median(squared) - np.median(seen.variance)
    crowd.excess, squared = max(surplus, 0.0) / np.median(scale), squared[:-1]
    typical = max(MAD_TO_SD**2 * np.quantile(padded**2, 0.5, method="lower"), settings.s0 / 4)
    for _ in range(REFINEMENTS):
        variance = (1 - crowd.slack) * seen.variance + crowd.excess * scale
        weight = tail_weight(squared / variance) / variance
        _regress(crowd, groups, seen, misses, weight, typical, settings)
        error, extra = shared_error(crowd, groups[seen.group], seen.z, scale, seen.shared)
        squared = (misses - error) ** 2 + extra
        surplus = tail_weight(squared / variance) * squared - seen.variance
        trust = (variance.min() / variance) ** 2
        crowd.excess = max(
            np.average(surplus / scale, weights=trust * (scale / scale.max()) ** 2), 0
        )
        slack = -(trust @ surplus) / (trust @ seen.variance)
        crowd.slack = min(max(slack, 0.0), len(misses) / (len(misses) + SLACK_CAUTION))
    held_out = np.maximum(1 - weight * extra, LEAST_HELD_OUT)
    return crowd, groups, weight, (misses - error) / held_out, extra / held_out


def _regress(
    crowd: Row,
    groups: Table,
    seen: Estimate,
    misses: Floats,
    weight: Floats,
    typical: float,
    settings: Row,
) -> None:
    """Generalised least squares with a random effect for each group, and then shrinkage."""
    total, answers = np.bincount(seen.group, weight), len(misses)

    def by_group(column: Floats) -> Floats:
        return np.asarray(np.bincount(seen.group, weight / total[seen.group] * column))

    mean_miss, shared = by_group(misses), by_group(seen.shared)
    inverse = 1 / (shared + 1 / total)  # inverse-variance weights, for the groups
    groups.trust = shared * inverse
    # The prior on the bias loosens with the answers: it is there to bound what a wrong one can do.
    crowd.bias_variance = 1 / (inverse.sum() + 1 / ((BIAS_PRIOR * answers) ** 2 * settings.s0))
    bias = crowd.bias_variance * (inverse @ mean_miss)
    crowd.bias = bias * _shrinkage(bias / crowd.bias_variance * bias, answers)

    # Each feature is measured in its standard deviations, over all tasks where that is known.
    features = np.array([seen.z, np.sqrt(seen.disagreement)])
    spread = max(features[1].var(), features[1].mean() ** 2 / 4)  # or a slope could be huge
    units = np.sqrt(np.array([settings.level_variance, spread]) + 1e-6 * settings.s0)
    means = np.array([by_group(feature) for feature in features])
    centres = means @ (inverse / inverse.sum())
    x, mean_x = ((part.T - centres).T / units[:, None] for part in (features, means))
    regressors = weight * (x - (groups.trust * mean_x)[:, seen.group])
    precision = regressors @ x.T
    # Alike answers would give a slope that is made of their estimates' own noise.
    precision[0, 0] = max(precision[0, 0], REPRESENTATIVE * weight.sum())
    precision += np.eye(2) / (SLOPE_PRIOR**2 * typical)
    covariance = np.linalg.pinv(precision, hermitian=True)
    slopes = covariance @ (score := regressors @ misses)
    slopes *= _shrinkage(slopes @ score, answers)
    slopes[0] = min(slopes[0], units[0])  # it never inverts the order of the estimates
    groups.bias = mean_miss - slopes @ mean_x
    covariance /= np.outer(units, units)
    for k, name in enumerate(("level", "spread")):
        ends = features[k].min(), features[k].max()
        crowd[name] = (slopes[k] / units[k], covariance[k, k], centres[k], *ends)
    crowd.covariance = covariance[0, 1]


def _shrinkage(evidence: float, answers: int) -> float:
    """The share of an effect to believe, given its squared size in standard errors."""
    return float(1 - 1 / (1 + min(evidence / (CHANCE + CAUTION / answers), 1e9) ** 2))


def _widening(scores: Floats, level: float) -> float:
    """What intervals lack to cover a new task at the level, given the errors in half-widths.

    This is a conformal quantile. The worst error is left out, as its answer may be wrong.
    """
    rank = min(math.ceil(level * (len(scores) + 1)), len(scores) - 1)
    return max(float(np.sort(scores)[rank - 1]) - 1, 0.0) if rank else 0.0
