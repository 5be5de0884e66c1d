"""The correction that known answers call for. The *miss* is answer - estimate.

    miss = offset + slope z + c (past - z) + d (recent errors) + sum c_source (reading - z) + error

One ridge regression over all places gives the prior of each place's own, which alone weighs
sources. Several corrections, from none to a bold one, are averaged by how well each has foretold
the answers before it learnt them.
"""

import math

import numpy as np

from qtf_stream.model.feeds.records import CORRECTIONS, SEATS, TERMS, Work
from qtf_stream.model.feeds.sources import GAIN
from qtf_stream.model.numeric import ridge
from qtf_stream.model.numeric.arrays import Floats, Ints, Row, Table
from qtf_stream.model.numeric.jit import helper, inline
from qtf_stream.model.temporal.running import FAR, MEDIUM, SHORT, average, clip, ratio, shrunk

# Each correction's factors on the prior deviations of the pooled coefficients and of a place's own.
BOLDNESS = np.array([(0, 0), (0.3, 0.3), (1, 0.3), (3, 1), (0.3, 1), (1, 3)])
WEIGHT = 2 * GAIN  # the prior deviation of a coefficient that is a pure number
PASSING_LEFT = 0.85  # the share of an error at a place that still counts a window later
ALIKE = 1 / 16  # answers with under this share of the levels' variance teach no slope

OFFSET, SLOPE, PAST, PASSING = range(TERMS - SEATS)  # the terms; then the seats, or
USUAL_LEVEL = PASSING + 1  # in the pooled regression, this
FEATURES, POOLED_FEATURES, DEVIATIONS, BETA, POOLED_BETA, GUESSES = range(6)  # of Work.vectors


@inline
def error_scale(place: Row, window: Row) -> float:
    """What errors are taken to be in proportion to, at all places."""
    return (math.sqrt(window.disagreement + window.variance) + average(place.answers.scale)) / 2


@inline
def typical_error(place: Row, window: Row, pooled: Row) -> float:
    """The mean absolute error to be expected after the correction."""
    everywhere = shrunk(pooled.answers.error, 0.5, 1.0)
    return error_scale(place, window) * shrunk(place.answers.error, everywhere, SHORT)


@helper
def correction(
    place: Row, pairs: Table, readings: Table, window: Row, pooled: Row, work: Work
) -> float:
    """The miss to be expected. Leaves the features and each guess in `work.vectors`."""
    sums, own, vectors = pooled.answers, place.answers, work.vectors
    deviations, beta, guesses = vectors[DEVIATIONS], vectors[BETA], vectors[GUESSES]
    _fill_features(vectors, place, pairs, readings, window, pooled)
    miss = average(sums.miss) * error_scale(place, window)
    varied = ratio(own.truths.xx, own.truths.n) > ALIKE * ratio(place.levels.xx, place.levels.n)
    least = math.inf
    for k in range(CORRECTIONS):
        _pooled_prior(place, window, pooled, work, miss, BOLDNESS[k, 0])
        bold = BOLDNESS[k, 1]
        deviations[:] = min(bold, 1.0) * WEIGHT * varied
        deviations[OFFSET], deviations[SLOPE] = bold * miss, bold * GAIN * varied
        if own.truths.n and bold:
            ridge.solve(own.xx, own.xy, deviations, beta, work.matrix)
        guesses[k], least = 0.0, min(least, sums.losses[k] + 1)
        for term in range(TERMS):
            guesses[k] += beta[term] * vectors[FEATURES, term]
    total = weights = 0.0
    for k in range(CORRECTIONS):  # Laplace likelihoods, tempered as errors come in runs
        weight = (least / (sums.losses[k] + 1)) ** (sums.count / 4)
        total, weights = total + weight * guesses[k], weights + weight
    return total / weights


@inline
def seat_regulars(seats: Ints, pairs: Table, readings: Table) -> None:
    """Give the free seats to regulars that have none, in order of name."""
    for seat in range(SEATS):
        if seats[seat]:
            continue
        for reading in readings:
            name, wanted = pairs[reading.pair].name, reading.regular and reading.sound
            for other in range(SEATS):
                wanted &= seats[other] != name
            if wanted and (name < seats[seat] or not seats[seat]):
                seats[seat] = name


@helper
def _pooled_prior(
    place: Row, window: Row, pooled: Row, work: Work, miss: float, bold: float
) -> None:
    """Set the prior means of a place's coefficients, from the answers at all places."""
    sums, deviations, beta = pooled.answers, work.vectors[DEVIATIONS], work.vectors[POOLED_BETA]
    varied = _variance(sums.truths) > ALIKE * _variance(pooled.recent.levels)
    deviations[:], beta[:] = bold * WEIGHT * varied, 0.0
    deviations[OFFSET], deviations[PASSING] = bold * miss, bold * WEIGHT
    ridge.solve(sums.xx, sums.xy, deviations, beta, work.matrix)
    offset = beta[OFFSET] + beta[USUAL_LEVEL] * place.levels.x
    # With few places answered, it may be no more than their own error. Even the passing part of
    # that is slow to average out, as the filter carries it from window to window.
    own = window.lasting + window.variance / (1 + sums.count / MEDIUM)
    doubt = FAR**2 * ratio(own, pooled.totals.answered_places)
    offset *= ratio(offset**2, offset**2 + doubt)
    for term in range(TERMS):
        work.vectors[BETA, term] = beta[term] if term <= PASSING else 0.0
    work.vectors[BETA, OFFSET] = offset + beta[SLOPE] * (place.answers.origin - place.levels.x)


@inline
def _fill_features(
    vectors: Floats, place: Row, pairs: Table, readings: Table, window: Row, pooled: Row
) -> None:
    x, shared, own, z = vectors[FEATURES], vectors[POOLED_FEATURES], place.answers, window.z
    limit = FAR * error_scale(place, window)
    left = PASSING_LEFT ** max(window.number - own.number, 0)
    recent = left * own.passing.total / (left * own.passing.weight + 1)
    x[:] = 0.0
    x[OFFSET] = shared[OFFSET] = 1.0
    x[PAST] = shared[PAST] = clip(window.past - z, limit)
    x[PASSING] = shared[PASSING] = recent * typical_error(place, window, pooled)
    x[SLOPE], shared[SLOPE], shared[USUAL_LEVEL] = (
        z - own.origin,
        z - place.levels.x,
        place.levels.x,
    )
    for reading in readings:
        for seat in range(SEATS if reading.sound and reading.pair else 0):
            if own.seats[seat] == pairs[reading.pair].name:
                x[PASSING + 1 + seat] = clip(reading.value - z, limit)


@inline
def _variance(sums: Row) -> float:
    return ratio(sums.xx, sums.n) - ratio(sums.x, sums.n) ** 2
