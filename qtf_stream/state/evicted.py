"""What is left of the windows or tasks that were evicted, as tables to be saved, and back.

The numbers are those of a group with no shift, so they mean the same to any fit.
"""

from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from qtf_stream.claims.batch import Tables
from qtf_stream.engine.estimator import Estimator
from qtf_stream.engine.solver.crowd import Crowd
from qtf_stream.engine.store.schema import NONE
from qtf_stream.engine.windows import decay
from qtf_stream.model.hyperparameters import Hyperparameters
from qtf_stream.model.sums import shift_residuals
from qtf_stream.state import format as fmt
from qtf_stream.state import tracked

Facts: TypeAlias = dict[str, Any]


def capture(estimator: Estimator) -> tuple[Facts, Tables]:
    """The facts and the tables, which are both empty until a window has been evicted."""
    store, a = estimator.store, estimator.store.arrays
    if not a.counters.evicting:
        return {}, {}
    held = store.held_by_worker()
    slots = np.flatnonzero(a.workers.rows["claims"] > held)
    workers, sums = a.workers.rows[slots], a.statistics.evicted[slots].view(np.recarray)
    workers["h"] -= (shift := a.workers.groups["shift"][workers["group"]])
    shift_residuals(sums, -shift)
    saved_workers = {
        "worker": store.workers.names(slots),
        "claims": workers["claims"] - held[slots],
        fmt.LAST: workers["last"].copy(),
        "group": workers["group"].astype(np.int64) + (store.peers.number << 32),
        **{saved: workers[name].copy() for saved, name in fmt.WORKER_COLUMNS.items()},
        **{saved: sums[name].copy() for saved, name in fmt.SUM_COLUMNS.items()},
    }
    row = np.full(len(held) + 1, NONE)  # the extra one is for NONE itself
    row[slots] = np.arange(len(slots))
    own = a.windows.places[: store.places.size]
    places = pa.table(
        {"place": store.places.all_names(), "pool": row[own["pool"]], fmt.LAST: own["last"].copy()}
    )
    facts: Facts = {fmt.NEWEST: store.newest, fmt.TASKS: int(a.counters.evicted_tasks)}
    tables = {fmt.WORKERS: pa.table(saved_workers), fmt.PLACES: places}
    if isinstance(model := estimator.model, Crowd):
        chosen = fmt.to_saved(fmt.HYPERPARAMETER_FIELDS, model.selector.current)
        slots = np.flatnonzero(a.workers.suspects["name"])
        suspects = tracked.to_columns(a.workers.suspects.take(slots))
        tables[fmt.SUSPECTS] = pa.table({"worker": store.workers.names(slots)} | suspects)
        return facts | {fmt.HYPERPARAMETERS: chosen}, tables
    facts |= {fmt.ABSORBED: int(a.counters.absorbed), fmt.SCALE: bool(a.settings.multiplicative)}
    return facts, tables | tracked.capture(store)


def restore(estimator: Estimator, facts: Facts, tables: Tables) -> None:
    """Put what `capture` gave into a new estimator, before any claims."""
    store, a = estimator.store, estimator.store.arrays
    a.counters.evicting, estimator.settled = True, False
    a.counters.newest, a.counters.evicted_tasks = facts[fmt.NEWEST], facts[fmt.TASKS]
    if isinstance(model := estimator.model, Crowd):
        values = fmt.from_saved(fmt.HYPERPARAMETER_FIELDS, facts[fmt.HYPERPARAMETERS])
        model.selector.adopt(Hyperparameters(**values))
        decay.advance(a)
        a.priors.s2 = a.priors.tau2 = model.selector.current.s0
    else:
        a.counters.absorbed, a.settings.multiplicative = facts[fmt.ABSORBED], facts[fmt.SCALE]
        tracked.restore(store, tables)
    slots = np.zeros(0, np.int32)
    if workers := tables.get(fmt.WORKERS):
        slots = store.worker_slots(workers["worker"].combine_chunks())
        for saved, name in fmt.WORKER_COLUMNS.items():
            a.workers.rows[name][slots] = workers[saved]
        # Shards save a row each for a worker that they share.
        np.add.at(a.workers.rows["claims"], slots, np.asarray(workers["claims"]))
        np.maximum.at(a.workers.rows["last"], slots, np.asarray(workers[fmt.LAST]))
        for saved, name in fmt.SUM_COLUMNS.items():
            np.add.at(a.statistics.evicted[name], slots, np.asarray(workers[saved]))
        if a.settings.robust:
            _, leaders, groups = np.unique(workers["group"], return_index=True, return_inverse=True)
            store.join(slots, slots[leaders[groups]])
    if suspects := tables.get(fmt.SUSPECTS):
        at = store.worker_slots(suspects["worker"].combine_chunks())
        tracked.fill(a.workers.suspects, at, suspects)
    if places := tables.get(fmt.PLACES):
        at = store.place_slots(places["place"].combine_chunks())
        a.windows.places["pool"][at] = np.append(slots, NONE)[places["pool"]]
        a.windows.places["last"][at] = places[fmt.LAST]
