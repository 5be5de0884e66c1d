"""Claims that leave memory: evicted with their evidence kept, or erased with it."""

import math

from qtf_stream.engine.store import schema
from qtf_stream.engine.store.claim_lists import count_claim, remove
from qtf_stream.engine.store.queues import push
from qtf_stream.engine.store.schema import NONE, Graph, Settings, Statistics, Windows
from qtf_stream.engine.store.worker_sums import add_terms
from qtf_stream.engine.windows.lists import unlink_up_to
from qtf_stream.model.numeric.arrays import Bools, Ints, Row
from qtf_stream.model.numeric.jit import inline, kernel


@kernel
def evict(
    graph: Graph,
    statistics: Statistics,
    windows: Windows,
    settings: Settings,
    slots: Ints,
    stays: Bools,
) -> None:
    """Fold final windows or tasks, oldest first, into their workers' sums."""
    for k, t in enumerate(slots):
        task, place = graph.tasks.rows[t], windows.places[0]
        if settings.windowed:
            place = windows.places[windows.rows[t].place]
            place.last = max(place.last, task.last)
            unlink_up_to(windows.rows, place, windows.rows[t].number)
        if stays[k]:
            continue
        i = task.head
        while i:
            if not math.isnan(graph.claims.active[i].value):
                _evict_claim(graph, statistics, settings, i, place)
            _drop_superseded(graph.claims, graph.counters, i)
            i = graph.claims.active[i].next_in_task
        graph.counters.evicted_tasks += 1


@kernel
def erase(
    graph: Graph, statistics: Statistics, windows: Windows, settings: Settings, rows: Ints
) -> None:
    """Remove the claims in these active rows, and all that lost to them."""
    for i in rows:
        _drop_superseded(graph.claims, graph.counters, i)
        remove(graph, statistics, windows, settings, i)


@inline
def _evict_claim(
    graph: Graph, statistics: Statistics, settings: Settings, i: int, place: Row
) -> None:
    """Move a claim's terms from its worker's live sums to the evicted sums."""
    claims, tasks, workers, counters = graph
    claim = claims.active[i]
    w = owner = claim.worker
    if workers.rows[w].anonymous:  # a place's are pooled in one, or they would fill memory
        place.pool = owner = w if place.pool == NONE else place.pool
        workers.rows[w].claims -= 1
        workers.rows[owner].claims += 1
    if claim.weight != schema.UNSOLVED:
        add_terms(statistics.deltas[w], -1.0, graph, settings, i)
        if not (settings.robust and workers.rows[w].anonymous):  # there is no such worker to learn
            add_terms(statistics.evicted[owner], 1.0, graph, settings, i)
    push(workers.dirty, w)
    push(workers.dirty, owner)
    count_claim(counters, tasks.rows[claim.task], claim, -1)
    claim.value, claim.weight = math.nan, schema.UNSOLVED
    claims.by_id[claims.details[i].id] = 0
    counters.garbage += 1


@inline
def _drop_superseded(claims: schema.Claims, counters: Row, i: int) -> None:
    detail = claims.details[i]
    while detail.superseded:
        loser = claims.superseded[detail.superseded]
        if not math.isnan(loser.value):
            claims.by_id[loser.id] = 0
        loser.value, detail.superseded = math.nan, loser.next
        counters.garbage += 1
