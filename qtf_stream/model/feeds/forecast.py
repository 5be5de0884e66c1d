"""A place's level in a later window, from its *origin*, which is its last window with readings.

    truth = origin + a trend + b (usual later - usual then) + c (usual later - level) + d residual

The filters are chosen by how they predict one window, which says little of the next twenty. So
each place makes trial forecasts at leads of 1, 3, 9 and more windows, and regresses what happened
on those terms. The trials' errors size the intervals. Other leads are interpolated.

A place is expected to stay where it is until the trials show, beyond chance, that predicted changes
come about. So little is lost on a random walk.
"""

import math

import numpy as np

from qtf_stream.model.feeds import noise
from qtf_stream.model.feeds.records import LEAD_TERMS, LEADS, Work
from qtf_stream.model.numeric import ridge
from qtf_stream.model.numeric.arrays import Floats, Row, Table
from qtf_stream.model.numeric.jit import helper, inline
from qtf_stream.model.temporal import kalman
from qtf_stream.model.temporal.profile import other_days
from qtf_stream.model.temporal.running import (
    FAR,
    MEDIUM,
    PRIOR,
    add,
    average,
    clip,
    fading,
    ratio,
    shrunk,
)

STRIDE = 3  # each lead over the one before
TREND_KEPT, TREND_LEFT = 0.5, 0.7  # of the trend in a window: as it is measured, and as it goes on
DEPARTURE_LEFT = 0.85  # of a departure from the profile, after a window
HALF_TRUSTED = 0.05  # the weight of observations at which the profile is
REALISED = 0.75  # if this share of the predicted changes surely comes about, they count in full
ORIGIN_SHARE = 0.6  # of the origin's variance; the trials' errors have the rest in them already
LEAST_GROWTH = 1.05  # of the error, from one lead to the next

# The terms: the trend where the profile is known and where it is not, the profile's change, the
# return to the profile, and the residual. A lead's prior is partly what the lead before it found.
PRIOR_MEANS = np.array([0.3, 0.6, 0.8, 0.5, 0.0])
DEVIATIONS = np.array([0.3, 0.3, 0.2, 0.2, 1.0])
INHERITED = np.array([0.7, 0.7, 0.7, 0.7, 1.0])
RESIDUAL = LEAD_TERMS - 1
TERMS, SPREADS = range(2)  # of Work.vectors


@helper
def note_origin(place: Row, profile: Row, window: Row, pooled: Row, rules: Row) -> None:
    """Make a window whose truth has been set the place's origin."""
    origin, known = place.origin, not math.isnan(window.answer)
    truth, gap = window.answer if known else window.truth, max(window.number - origin.number, 1)
    if origin.size:  # the change over a long silence says little of the trend at its end
        change, kept = (truth - origin.truth) / gap * min(2 / gap, 1.0), TREND_KEPT**gap
        origin.trend = change + kept * (origin.trend - change)
    origin.number, origin.truth = window.number, truth
    origin.half_width = 0.0 if known else max(window.upper - truth, truth - window.lower)
    origin.level = kalman.mean_level(place.bank)
    origin.residual = place.fused - origin.level
    origin.usual, weight = other_days(place.held, profile, window.clock)
    origin.trust = _trust(weight)
    origin.size = average(place.magnitude) or window.unit
    origin.growth = noise.growth_of(place, pooled, rules)
    shape = noise.shape_of(origin.growth, origin.size, truth)
    origin.step = math.sqrt(shrunk(place.steps, (window.unit / shape) ** 2, 1.0))


@helper
def learn_leads(origin: Row, leads: Table, work: Work) -> None:
    """Score the trials that have fallen due at a new origin, and start the next ones from it."""
    x, error = work.vectors[TERMS, :LEAD_TERMS], origin.step
    below = False  # whether the lead before has just learnt, and so has a new prior to hand on
    for k in range(LEADS):
        lead, due = leads[k], STRIDE**k
        elapsed = origin.number - lead.trial.number
        scored = lead.trial.size > 0 and due <= elapsed <= 2 * due
        if scored:
            _fill_terms(x, lead.trial, elapsed, origin.usual, origin.trust)
            _score(lead, leads[0].realised, x, origin.truth)
        if elapsed >= due or not lead.trial.size:
            lead.trial = origin
        if scored or below or not lead.errors.weight:
            _solve(leads, k, work)
        below = scored
        least = LEAST_GROWTH * leads[k - 1].error if k else 0.0
        lead.error = max(shrunk(lead.errors, error, PRIOR), least)
        error = lead.error * math.sqrt(STRIDE)  # as for a random walk
    realised = leads[0].realised
    surely = average(realised) / REALISED - ratio(FAR, math.sqrt(realised.weight))
    leads[0].damping = min(max(surely, 0.0), 1.0)


@helper
def predict(
    place: Row, profile: Row, leads: Table, number: int, clock: int, work: Work, rules: Row
) -> tuple[float, float]:
    """The truth in a later window, and half the width of its interval."""
    origin, x = place.origin, work.vectors[TERMS, :LEAD_TERMS]
    ahead = max(number - origin.number, 1)
    usual, weight = other_days(place.held, profile, clock)
    _fill_terms(x, origin, ahead, usual, _trust(weight))
    position = math.log(ahead) / math.log(STRIDE)
    k = min(int(position), LEADS - 2)
    near, far, share = leads[k], leads[k + 1], min(position - k, 1.0)
    truth = origin.truth
    for term in range(LEAD_TERMS):
        beta = near.coefficients[term] + share * (far.coefficients[term] - near.coefficients[term])
        truth += beta * x[term] * (1.0 if term == RESIDUAL else leads[0].damping)
    if near.error:
        error = near.error * (far.error / near.error) ** share
        error *= math.sqrt(max(ahead / STRIDE ** (LEADS - 1), 1.0))
    else:
        error = origin.step * math.sqrt(ahead)
    error *= rules.tail_quantile * _shape(origin, truth)
    least = origin.half_width**2 + (1 - ORIGIN_SHARE) * error * error
    return truth, math.sqrt(max(ORIGIN_SHARE * origin.half_width**2 + error * error, least))


@inline
def _fill_terms(x: Floats, origin: Row, ahead: int, usual: float, trust: float) -> None:
    """On a busier day than usual, the profile's changes are taken to be larger too."""
    both, base = min(trust, origin.trust), origin.size / FAR
    trend = origin.trend * (1 - TREND_LEFT**ahead) / (1 - TREND_LEFT)
    busy = min(max((abs(origin.level) + base) / (abs(origin.usual) + base), 1 / FAR), 2.0)
    x[0], x[1], x[2] = trend * both, trend * (1 - both), (usual - origin.usual) * busy * both
    x[3] = (usual - origin.level) * trust * (1 - DEPARTURE_LEFT**ahead)
    for term in range(RESIDUAL):
        x[term] = clip(x[term], FAR**2 * origin.size)
    x[RESIDUAL] = origin.residual


@inline
def _score(lead: Row, realised: Row, x: Floats, truth: float) -> None:
    trial, change = lead.trial, 0.0
    for term in range(LEAD_TERMS):
        change += lead.coefficients[term] * x[term]
    shape = _shape(trial, trial.truth + change)
    error = abs(truth - trial.truth - change) / shape
    add(lead.errors, error, 1.0, fading(MEDIUM))
    typical = shrunk(lead.errors, lead.error, 1.0)
    weight = ratio(1.0, typical * max(error, typical / 2) * shape**2)  # as in Huber regression
    ridge.add_observation(lead.xx, lead.xy, x, truth - trial.truth, weight, fading(2 * MEDIUM))
    rest = lead.coefficients[RESIDUAL] * x[RESIDUAL]
    predicted, actual = change - rest, truth - trial.truth - rest
    if weight * predicted**2 > 0:
        add(realised, actual / predicted, weight * predicted**2, fading(3 * MEDIUM))


@inline
def _solve(leads: Table, k: int, work: Work) -> None:
    lead, spreads = leads[k], work.vectors[SPREADS, :LEAD_TERMS]
    for term in range(LEAD_TERMS):
        found = leads[k - 1].coefficients[term] - PRIOR_MEANS[term] if k else 0.0
        lead.coefficients[term] = PRIOR_MEANS[term] + INHERITED[term] * found
        spreads[term] = DEVIATIONS[term]
    if lead.errors.weight:
        ridge.solve(lead.xx, lead.xy, spreads, lead.coefficients, work.matrix)


@inline
def _shape(origin: Row, truth: float) -> float:
    return noise.shape_of(origin.growth, origin.size, (abs(origin.truth) + abs(truth)) / 2)


@inline
def _trust(weight: float) -> float:
    return weight / (weight + HALF_TRUSTED)
