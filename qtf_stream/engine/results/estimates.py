"""From a task's fit to the estimate that is published. None of this feeds back into the fit."""

import math
from typing import Any

from qtf_stream.engine.store.dirty import PROMPT_CLAIMS
from qtf_stream.engine.store.groups import group_of
from qtf_stream.engine.store.schema import Calibration, Graph, Priors, Settings
from qtf_stream.model import robust
from qtf_stream.model.crowds import hedge, lessons
from qtf_stream.model.crowds.calibration import Estimate, shared_error
from qtf_stream.model.numeric.arrays import Floats
from qtf_stream.model.numeric.jit import helper, inline
from qtf_stream.model.scales import lowest, to_scale


@inline
def from_claims(
    graph: Graph, settings: Settings, priors: Priors, quantiles: Floats, t: int
) -> Estimate:
    task, leader = graph.tasks.rows[t], group_of(graph, t)
    z, variance, shared, disagreement, exactness = task.z, task.v, 0.0, settings.s0, 0.0
    voices = max(task.voices if settings.robust else task.claims, 1)
    if settings.robust:
        group = graph.workers.groups[leader]
        shared = robust.shared_variance(priors.tau2, group.counted)
        disagreement = robust.disagreement(priors.s2, priors.tau2, task.g)
        z, variance = z + robust.level_of(group), robust.INTERVAL_INFLATION * variance
        z, variance = hedge.hedge(z, variance, task.median, disagreement, voices)
        exactness = hedge.exactness(task.tied, voices, settings.ties, settings.near_ties)
    z = max(z, lowest(settings.multiplicative, settings.offset))
    quantile = quantiles[min(voices, len(quantiles) - 1)]
    return Estimate(z, variance, shared, disagreement, quantile, task.median, exactness, leader)


@inline
def at_best(found: Estimate, quantile: float) -> Estimate:
    """What it would be with any number of claims, which have this quantile."""
    z, _, shared, disagreement, _, median, exactness, group = found
    return Estimate(z, 0.0, shared, disagreement, quantile, median, exactness, group)


@inline
def calibrated(
    graph: Graph, calibration: Calibration, settings: Settings, found: Estimate, t: int
) -> tuple[float, float, float]:
    """The estimate after known answers, the variance of their correction, and the median's share.

    That share is how far the published truth is then moved to a tied median.
    """
    crowd, group, z = calibration.crowd[0], calibration.groups[found.group], found.z
    if crowd.taught and takes_lessons(graph.tasks.rows[t].claims):
        z += _lessons(graph, calibration, settings, t)
    error, variance = shared_error(crowd, group, z, found.disagreement, found.shared)
    return z - error, variance, found.exactness * (1 - crowd.doubt_of_ties)


@inline
def takes_lessons(claims: Any) -> Any:
    """No one worker matters to a huge task, and going through its claims would be slow."""
    return claims <= PROMPT_CLAIMS


@helper
def _lessons(graph: Graph, calibration: Calibration, settings: Settings, t: int) -> float:
    task, total = graph.tasks.rows[t], 0.0
    i = task.head
    while i:
        claim = graph.claims.active[i]
        if not math.isnan(claim.value) and not graph.workers.rows[claim.worker].roles:
            total += lessons.correction(
                calibration.lessons[claim.worker], residual(graph, settings, i)
            )
        i = claim.next_in_task
    return float(total / task.voices)


@inline
def residual(graph: Graph, settings: Settings, i: int) -> float:
    """Claim i less its task's fitted truth, as lessons use it."""
    claim = graph.claims.active[i]
    task, group = graph.tasks.rows[claim.task], graph.workers.groups[group_of(graph, claim.task)]
    y = to_scale(claim.value, settings.multiplicative, settings.offset)
    return lessons.capped(y - task.z - robust.level_of(group), settings.s0, task.g)
