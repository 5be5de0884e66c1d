"""Workers' flags: telling from a worker's sums that something is wrong with it."""

import math

from qtf_stream.model.numeric.arrays import Row
from qtf_stream.model.numeric.jit import helper

# As they are published, the gravest first, and each one's code.
FLAGS = (None, "stuck", "inverted", "drifting", "copy", "noisy")
SOUND, STUCK, INVERTED, DRIFTING, COPY, NOISY = range(len(FLAGS))

FEWEST_CLAIMS = 10
# A stuck worker's claims have under these shares of its truths' variance, and of the usual noise's.
STUCK_OF_TRUTHS, STUCK_OF_NOISE = 0.05, 0.25
# An inverted worker's correlation with its truths is below this, and so many standard errors.
INVERTED_CORRELATION, INVERTED_ERRORS = -0.5, -3.0
NOISY_FACTOR = 3.0  # a noisy worker's standard deviation is over this many times the usual one
# An unrelated worker's claims rise by less than this for each unit of truth, and by so many
# standard errors less than 1; and its noise has at least this share of the truths' variance.
UNRELATED_GAIN, UNRELATED_ERRORS, UNRELATED_NOISE = 1 / 3, 4.0, 0.25
ROUNDING = 1e-12


@helper
def diagnose(sums: Row, lam: float, s2: float, s0: float) -> tuple[int, bool]:
    """A worker's flag, as an index into FLAGS, and whether its claims ignore their truths."""
    ordinary = max(s2, s0 / 4)  # one exact sensor would pull s2 far below the rest
    if sums.n < FEWEST_CLAIMS:
        return SOUND, False
    y, r = sums.y / sums.n, sums.r / sums.n
    # `claims` and `truths` are variances, and `covariance` is that of the one with the other.
    claims, residual = max(sums.yy / sums.n - y * y, 0.0), sums.yr / sums.n - y * r
    truths, covariance = claims - 2 * residual + sums.rr / sums.n - r * r, claims - residual
    if truths > ordinary + ROUNDING * y * y:  # or there was nothing to follow
        if claims < min(STUCK_OF_TRUTHS * truths, STUCK_OF_NOISE * ordinary):
            return STUCK, True
        correlation = covariance / math.sqrt(claims * truths)
        if correlation < min(INVERTED_CORRELATION, INVERTED_ERRORS / math.sqrt(sums.n)):
            return INVERTED, True
        gain = covariance / truths
        error = math.sqrt(max(claims / truths - gain * gain, 0.0) / (sums.n - 2))
        # One slip on a huge task can flatten a good worker's line, but not lower its precision.
        imprecise = lam * truths * UNRELATED_NOISE < 1
        if imprecise and gain < min(UNRELATED_GAIN, 1 - UNRELATED_ERRORS * error):
            return NOISY, True
    return NOISY if lam * ordinary * NOISY_FACTOR**2 < 1 else SOUND, False
