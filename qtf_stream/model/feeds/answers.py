"""Known answers as calibration: what each teaches, and the truths and intervals that follow.

An answer is scored before it is learnt, so its error is a fair sample of those to come. A quantile
of the recent errors gives the intervals their width, as in conformal prediction.
"""

import math

from qtf_stream.model.feeds import corrections
from qtf_stream.model.feeds.corrections import correction, error_scale, typical_error
from qtf_stream.model.feeds.records import BINS, CORRECTIONS, Work
from qtf_stream.model.intervals import interval
from qtf_stream.model.numeric.arrays import Floats, Row, Table
from qtf_stream.model.numeric.jit import helper, inline
from qtf_stream.model.numeric.ridge import add_observation
from qtf_stream.model.temporal import running
from qtf_stream.model.temporal.running import FAR, MEDIUM, PRIOR, SHORT, add, clip, fading, ratio

MEMORY = 3 * MEDIUM  # answers
LEAST_SCORE, BIN_RATIO = 0.25, 1.1  # the histogram's first edge, and each edge over the last
MEAN_TO_SD = math.sqrt(math.pi / 2)  # for the absolute value of a normal error


@helper
def conclude(
    place: Row,
    pairs: Table,
    readings: Table,
    window: Row,
    pooled: Row,
    work: Work,
    rules: Row,
    current: bool,
) -> None:
    """Set a window's truth and its interval. If `current`, `pooled` includes this window."""
    z, low = window.z, floor_of(window, all_positive(pooled, readings))
    if pooled.answers.count and window.disagreement:
        z += correction(place, pairs, readings, window, pooled, work)
        z += current * _common_error(pooled) * typical_error(place, window, pooled)
    window.shift += z - window.z
    half = _half_width(place, window, pooled, rules)
    window.truth, window.lower, window.upper = interval(z, half, False, 0.0, low, window.high)
    lasting = _lasting_variance(window, rules)
    share = ratio(lasting, window.variance + lasting)
    window.least_width = (window.upper - window.lower) * math.sqrt(share)


@helper
def learn_answer(
    place: Row,
    pairs: Table,
    readings: Table,
    window: Row,
    pooled: Row,
    news: Row,
    work: Work,
    rules: Row,
) -> None:
    own, sums, answer, vectors = place.answers, news.answers, window.answer, work.vectors
    news.totals.negatives += answer < 0
    if not (window.disagreement and window.checks):
        return
    if not own.truths.n:
        own.origin = window.z
        news.totals.answered_places += 1
    corrections.seat_regulars(own.seats, pairs, readings)
    z = window.z + correction(place, pairs, readings, window, pooled, work)
    floor = floor_of(window, all_positive(pooled, readings))
    typical = typical_error(place, window, pooled)
    error = answer - max(z, min(floor, answer))

    news.totals.checked += 1
    news.totals.covered += abs(error) <= _half_width(place, window, pooled, rules)
    sums.count += 1
    sums.histogram[_bin(abs(error) / typical)] += pooled.answers.count > 0
    for k in range(CORRECTIONS):
        guess = max(window.z + vectors[corrections.GUESSES, k], min(floor, answer))
        sums.losses[k] += min(abs(answer - guess) / typical, FAR**2)

    if pooled.answers.count <= PRIOR:  # there is no telling yet what is typical
        typical = max(typical, abs(error))
    # One wrong answer must not set the size of an error.
    miss, scale = z - window.z + clip(error, FAR**2 * typical), error_scale(place, window)
    add(sums.miss, abs(miss) / scale, 1.0, 1.0)
    add(sums.error, min(abs(error), FAR**2 * typical) / scale, 1.0, 1.0)
    add(own.error, min(abs(error), FAR**2 * typical) / scale, 1.0, fading(MEDIUM))
    running.add_moments(sums.offset, window.z, -miss, 1 / scale**2)
    running.add_moments(sums.truths, answer, 0.0, 1.0)
    running.add_point(own.truths, answer, 0.0, 1.0, fading(MEMORY))
    running.add_moments(news.latest, clip(error / typical, FAR), 0.0, 1.0)
    left = corrections.PASSING_LEFT ** max(window.number - own.number, 0)
    # Large errors that keep to one side show that conditions have changed.
    changed = abs(error) > 2 * typical and error * own.passing.total > 0
    add(own.passing, clip(error / typical, FAR), 1.0, left)
    own.number = window.number

    seen, weight = _censored(answer, z, typical) if answer == floor else (answer, 1.0)
    weight /= typical * max(typical, abs(error))  # as in Huber regression
    x, shared = vectors[corrections.FEATURES], vectors[corrections.POOLED_FEATURES]
    add_observation(own.xx, own.xy, x, seen - window.z, weight, 0.5 if changed else fading(MEMORY))
    add_observation(sums.xx, sums.xy, shared, seen - window.z, weight, 1.0)


@inline
def note_agreement(news: Row) -> None:
    """Once all of a window's answers are in, note how far their errors went together."""
    latest = news.latest
    add(news.answers.squared, ratio(latest.xx, latest.n), latest.n, 1.0)
    if latest.n > 1:
        product = (latest.x**2 - latest.xx) / (latest.n * (latest.n - 1))
        add(news.answers.together, product, latest.n - 1, 1.0)


@inline
def _common_error(pooled: Row) -> float:
    """The error that this window's answers show all places to share, in typical errors."""
    sums, latest = pooled.answers, pooled.latest
    together = running.shrunk(sums.together, 0.0, FAR * SHORT)
    share = min(max(ratio(together, running.average(sums.squared)), 0.0), 1.0)
    return ratio(share * latest.x, 1 + share * (latest.n - 1))


@inline
def _censored(floor: float, z: float, typical: float) -> tuple[float, float]:
    """An answer at the floor says only that the line is there or below, as in Tobit regression.

    Returns the ordinary observation that would have the same effect, and its weight.
    """
    deviation = MEAN_TO_SD * typical
    t = clip((floor - z) / deviation, FAR)
    hazard = math.exp(-t * t / 2) / math.erfc(-t / math.sqrt(2)) / MEAN_TO_SD
    return min(z - deviation / (hazard + t), floor), hazard * (hazard + t)


@inline
def all_positive(pooled: Row, readings: Table) -> bool:
    """Whether no reading or answer has yet been below 0."""
    positive = not pooled.totals.negatives
    for reading in readings:
        positive &= reading.value >= 0
    return positive


@inline
def floor_of(window: Row, positive: bool) -> float:
    """With no lower bound, 0 is one while all is positive."""
    return float(0.0 if positive and window.low == -math.inf and window.high > 0 else window.low)


@helper
def _half_width(place: Row, window: Row, pooled: Row, rules: Row) -> float:
    """It comes from the known answers' errors or, with none, from the readings."""
    implied = float(rules.quantile * math.sqrt(window.variance + _lasting_variance(window, rules)))
    if not (pooled.answers.count and window.disagreement):
        return implied
    half = _stretch(pooled.answers.histogram, rules) * typical_error(place, window, pooled)
    # The errors at a few other places, which have corrections of their own, may not be typical.
    doubt = 1 / (1 + place.answers.truths.n) / max(pooled.totals.answered_places, 1.0)
    return float(half + doubt * max(implied - half, 0.0))


@inline
def _lasting_variance(window: Row, rules: Row) -> float:
    """Of the error that no number of readings would remove."""
    return float(window.lasting + rules.shared_error**2 * window.disagreement)


@inline
def _bin(score: float) -> int:
    edges = math.log(max(score / LEAST_SCORE, 1.0)) / math.log(BIN_RATIO)
    return math.ceil(min(edges, BINS - 1))


@inline
def _stretch(histogram: Floats, rules: Row) -> float:
    """Half an interval's width in typical errors: the scores' quantile, shrunk to the normal's."""
    count = below = 0.0
    for k in range(BINS):
        count += histogram[k]
    for k in range(BINS):
        below += histogram[k]
        if below >= min(rules.level * (count + 1), count):
            break
    found, normal = LEAST_SCORE * BIN_RATIO**k, MEAN_TO_SD * rules.quantile
    return float(count * found + PRIOR * normal) / (count + PRIOR)
