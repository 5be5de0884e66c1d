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
ROUNDING = 1e-12


@helper
def diagnose(sums: Row, lam: float, s2: float, s0: float) -> int:
    """A worker's flag, as an index into FLAGS, from how its claims vary with their truths."""
    ordinary = max(s2, s0 / 4)  # one exact sensor would pull s2 far below the rest
    if sums.n < FEWEST_CLAIMS:
        return SOUND
    y, r = sums.y / sums.n, sums.r / sums.n
    # `claims` and `truths` are variances, and `covariance` is that of y with r.
    claims, covariance = max(sums.yy / sums.n - y * y, 0.0), sums.yr / sums.n - y * r
    truths = claims - 2 * covariance + sums.rr / sums.n - r * r
    if truths > ordinary + ROUNDING * y * y:  # or there was nothing to follow
        if claims < min(STUCK_OF_TRUTHS * truths, STUCK_OF_NOISE * ordinary):
            return STUCK
        correlation = (claims - covariance) / math.sqrt(claims * truths)
        if correlation < min(INVERTED_CORRELATION, INVERTED_ERRORS / math.sqrt(sums.n)):
            return INVERTED
    return NOISY if lam * ordinary * NOISY_FACTOR**2 < 1 else SOUND
