"""This baseline takes the plain mean of each task's claims."""

from qtf_stream.baselines.base import Claims, Estimate, Sweeps


def fit(claims: Claims, sweeps: Sweeps) -> Estimate:
    return Estimate(claims.median + claims.task_mean(claims.deviation))
