"""This baseline of the QTF paper takes the median, or the mean of the middle two claims."""

from qtf_stream.baselines.base import Claims, Estimate, Sweeps


def fit(claims: Claims, sweeps: Sweeps) -> Estimate:
    return Estimate(claims.median)
