"""Keeping the workers' sufficient statistics in step with their claims."""

import math

from qtf_stream.engine.store.schema import UNSOLVED, Claims, Graph, Settings, Statistics
from qtf_stream.model.numeric.arrays import Row
from qtf_stream.model.numeric.jit import inline
from qtf_stream.model.scales import to_scale
from qtf_stream.model.sums import add_claim, add_moments, add_sums, clear, decay

CANCELLATION = 1e-9  # a sum that falls to this share of its peak is mostly rounding error


@inline
def age_weight(claims: Claims, settings: Settings, i: int) -> float:
    """The share of claim i that is left as evidence about its worker, after decay."""
    half_life = settings.half_life
    return decay(settings.clock - claims.details[i].time, half_life) if half_life else 1.0


@inline
def add_terms(sums: Row, sign: float, graph: Graph, settings: Settings, i: int) -> None:
    """Add claim i's terms to these sums, as of its task's last solve. Sign -1 takes them out."""
    claim = graph.claims.active[i]
    y = to_scale(claim.value, settings.multiplicative, settings.offset)
    add_scaled_terms(sums, sign, graph.claims, graph.tasks.rows[claim.task], settings, i, y)


@inline
def add_scaled_terms(
    sums: Row, sign: float, claims: Claims, task: Row, settings: Settings, i: int, y: float
) -> None:
    """As `add_terms`, for a caller that already has y, the claim on the model's scale."""
    sign *= age_weight(claims, settings, i)
    add_claim(sums, sign, claims.active[i].weight, y - task.z, task.v if settings.robust else 0.0)
    add_moments(sums, sign, y, y - task.z)


@inline
def apply_deltas(graph: Graph, statistics: Statistics, settings: Settings, w: int) -> None:
    """Add a worker's deltas to its live sums.

    If a wild claim has swamped the sums and then left, they are added up again from the claims.
    """
    worker, live = graph.workers.rows[w], statistics.live[w]
    worker.peak_c = max(worker.peak_c, live.c)
    worker.peak_squares = max(worker.peak_squares, live.yy + live.rr)
    add_sums(live, statistics.deltas[w])
    clear(statistics.deltas[w])
    squares = live.yy + live.rr
    swamped = live.c < CANCELLATION * worker.peak_c or squares < CANCELLATION * worker.peak_squares
    if swamped or live.n == 0 or worker.claims == 0:
        i, remaining = worker.head, live.n  # an exact count, unless claims decay
        clear(live)
        worker.peak_c = worker.peak_squares = 0.0
        while i and (remaining or settings.half_life):
            claim = graph.claims.active[i]
            if not math.isnan(claim.value) and claim.weight != UNSOLVED:
                add_terms(live, 1.0, graph, settings, i)
                remaining -= 1
            i = claim.next_in_worker
