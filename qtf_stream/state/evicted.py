"""What is left of the windows that were evicted from memory, as tables to be saved, and back.

The numbers are those of a group with no shift, so they mean the same to any fit.
"""

from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from qtf_stream.claims.batch import Tables
from qtf_stream.engine.estimator import Estimator
from qtf_stream.engine.store.schema import NONE
from qtf_stream.engine.windows import decay
from qtf_stream.model.hyperparameters import Hyperparameters
from qtf_stream.model.sums import shift_residuals
from qtf_stream.state import format as fmt

Facts: TypeAlias = dict[str, Any]


def capture(estimator: Estimator) -> tuple[Facts, Tables]:
    """The facts and the tables, which are both empty until a window has been evicted."""
    if not estimator.selector.fixed:
        return {}, {}
    store, a = estimator.store, estimator.store.arrays
    held = np.bincount(store.active()["worker"], minlength=len(a.workers.rows))
    places = a.windows.places[: store.places.size]
    wanted = np.append(a.workers.rows["claims"] > held, False)  # the extra one is for NONE itself
    wanted[places["worker"]] = True  # on a shard, its evidence may be held by another
    slots = np.flatnonzero(wanted[:-1])
    workers, sums = a.workers.rows[slots], a.statistics.evicted[slots].view(np.recarray)
    workers["h"] -= (shift := a.workers.groups["shift"][workers["group"]])
    shift_residuals(sums, -shift)
    saved_workers = {
        "worker": store.workers.names(slots),
        "claims": workers["claims"] - held[slots],
        "group": workers["group"].copy(),
        **{saved: workers[name].copy() for saved, name in fmt.WORKER_COLUMNS.items()},
        **{saved: sums[name].copy() for saved, name in fmt.SUM_COLUMNS.items()},
    }
    row = np.full(len(wanted), NONE)
    row[slots] = np.arange(len(slots))
    saved_places = {
        "place": store.places.names(np.arange(len(places))),
        **{saved: row[places[name]] for saved, name in fmt.PLACE_LINKS.items()},
        **{saved: places[name].copy() for saved, name in fmt.PLACE_COLUMNS.items()},
    }
    for saved, name in fmt.FILTER_COLUMNS.items():
        bank = places[name]
        saved_places[saved] = pa.FixedSizeListArray.from_arrays(bank.ravel(), bank.shape[1])
    facts = {
        fmt.HYPERPARAMETERS: fmt.to_saved(fmt.HYPERPARAMETER_FIELDS, estimator.selector.current),
        fmt.NEWEST: store.newest,
        fmt.TASKS: int(a.counters.evicted_tasks),
    }
    return facts, {fmt.WORKERS: pa.table(saved_workers), fmt.PLACES: pa.table(saved_places)}


def restore(estimator: Estimator, facts: Facts, tables: Tables) -> None:
    """Put what `capture` gave into a new estimator, before any claims."""
    store, a, selector = estimator.store, estimator.store.arrays, estimator.selector
    values = fmt.from_saved(fmt.HYPERPARAMETER_FIELDS, facts[fmt.HYPERPARAMETERS])
    selector.adopt(Hyperparameters(**values))
    selector.fixed, estimator.settled = True, False
    a.counters.newest, a.counters.evicted_tasks = facts[fmt.NEWEST], facts[fmt.TASKS]
    decay.advance(a)
    a.priors.s2 = a.priors.tau2 = selector.current.s0
    slots = np.zeros(0, np.int32)
    if workers := tables.get(fmt.WORKERS):
        slots = store.worker_slots(workers["worker"].combine_chunks())
        for saved, name in fmt.WORKER_COLUMNS.items():
            a.workers.rows[name][slots] = workers[saved]
        # Shards save a row each for a worker that they share.
        np.add.at(a.workers.rows["claims"], slots, np.asarray(workers["claims"]))
        for saved, name in fmt.SUM_COLUMNS.items():
            np.add.at(a.statistics.evicted[name], slots, np.asarray(workers[saved]))
        _, leaders, groups = np.unique(workers["group"], return_index=True, return_inverse=True)
        store.join(slots, slots[leaders[groups]])
    if places := tables.get(fmt.PLACES):
        at, rows = store.place_slots(places["place"].combine_chunks()), a.windows.places
        for saved, name in fmt.PLACE_LINKS.items():
            rows[name][at] = np.append(slots, NONE)[places[saved]]
        for saved, name in fmt.PLACE_COLUMNS.items():
            rows[name][at] = places[saved]
        for saved, name in fmt.FILTER_COLUMNS.items():
            rows[name][at] = np.reshape(places[saved].combine_chunks().flatten(), (len(at), -1))
