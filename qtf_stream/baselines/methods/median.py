"""The median, a baseline of the QTF paper. An even count gives the mean of the middle two."""

from qtf_stream.baselines.base import Claims, Estimate, Sweeps


def fit(claims: Claims, sweeps: Sweeps) -> Estimate:
    return Estimate(claims.median)
