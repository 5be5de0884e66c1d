"""A two-filter smoother: one estimate of each window from its past, and another from its future.

Both have seen the window's own readings. The textbook form takes those off once, but a filter may
have discounted a wild one. So this is a weighted mean, whose variance allows for what they share.
"""

from typing import NamedTuple

import numpy as np

from qtf_stream.model.numeric.arrays import Floats, Ints
from qtf_stream.model.temporal.running import MEDIUM


class Estimates(NamedTuple):
    truth: Floats
    lower: Floats
    upper: Floats
    least_width: Floats  # of the interval, from the error that more readings would not remove


class Pass(NamedTuple):
    """What a filter made of some windows."""

    estimates: Estimates
    own: Floats  # the share of each truth that is from its own readings; 1 for a silent window
    answers: Ints  # the known answers that it had seen by then


def smooth(forward: Pass, backward: Pass) -> Estimates:
    """Variances are held as squared half-widths, since both intervals are of one level."""
    (f, passing_f, lasting_f), (b, passing_b, lasting_b) = _split(forward), _split(backward)
    # A filter that has seen few answers has yet to learn the error that the sources share.
    doubt_f = passing_f / (1 + np.minimum(forward.answers, MEDIUM))
    doubt_b = passing_b / (1 + np.minimum(backward.answers, MEDIUM))
    w = _ratio(doubt_f, doubt_f + doubt_b)  # the backward estimate's share
    truth = f.truth + w * (b.truth - f.truth)

    # The readings alone would correlate them by the root of this, but on a trend the filters lag in
    # opposite directions, and the more so the less they take from the readings.
    covariance = forward.own * backward.own * np.sqrt(passing_f) * np.sqrt(passing_b)
    passing = (1 - w) ** 2 * passing_f + w**2 * passing_b + 2 * w * (1 - w) * covariance
    lasting = (1 - w) * lasting_f + w * lasting_b
    # Estimates that are further apart than their intervals allow have a jump between them.
    excess = np.maximum((b.truth - f.truth) ** 2 - passing_f - passing_b, 0)
    half = np.sqrt(passing + lasting + w * (1 - w) * excess)
    # Their intervals are within any bounds, and so this one is too.
    lower = np.maximum(truth - half, np.minimum(f.lower, b.lower))
    upper = np.minimum(truth + half, np.maximum(f.upper, b.upper))
    least_width = (upper - lower) * _ratio(np.sqrt(lasting), half)
    return Estimates(np.clip(truth, lower, upper), lower, upper, least_width)


def _split(one: Pass) -> tuple[Estimates, Floats, Floats]:
    """With the variances of their passing and their lasting errors. A bound may cut one side."""
    truth, lower, upper, least_width = one.estimates
    variance = np.maximum(upper - truth, truth - lower) ** 2
    share = np.minimum(_ratio(least_width, upper - lower), 1) ** 2
    return one.estimates, variance * (1 - share), variance * share


def _ratio(a: Floats, b: Floats) -> Floats:
    return np.asarray(np.divide(a, b, out=np.zeros(len(a)), where=b > 0))
