"""What is left of the windows that have gone from memory, as tables to be saved, and back.

The numbers are those of a group with no shift, so they mean the same to any fit.
"""

from dataclasses import asdict
from typing import Any

import numpy as np
import pyarrow as pa

from qtf_stream.claims.batch import Tables
from qtf_stream.engine.estimator import Estimator
from qtf_stream.engine.store.groups import unite
from qtf_stream.engine.store.schema import NONE
from qtf_stream.engine.windows import decay
from qtf_stream.model.hyperparameters import Hyperparameters
from qtf_stream.model.sums import NAMES, shift_residuals
from qtf_stream.model.temporal.smoothing import FILTERS, RATES

TABLES = ("past_workers", "past_places")
BELIEF = ("number", "z", "variance")


def capture(core: Estimator) -> tuple[dict[str, Any], Tables]:
    """Both are empty until a window has left."""
    if not core.chooser.pinned:
        return {}, {}
    book, s, counts = core.book, core.book.store.state, core.book.store.counts
    says = s.says[1 : counts["says"]]
    held = np.bincount(says["worker"][~np.isnan(says["value"])], minlength=len(s.workers))
    places = s.places[: book.places.size]
    wanted = np.append(s.workers["claims"] > held, False)  # the extra one is for NONE itself
    wanted[places["worker"]] = True  # on a shard, its past may be another's
    slots = np.flatnonzero(wanted[:-1])
    workers, sums = s.workers[slots], s.frozen[slots].view(np.recarray)
    shift = s.groups["shift"][workers["group"]]
    shift_residuals(sums, -shift)
    past_workers = {
        "worker": book.workers.names(slots),
        "claims": workers["claims"] - held[slots],
        "group": workers["group"].copy(),
        "h": workers["h"] - shift,
        **{name: workers[name].copy() for name in ("vh", "lam")},
        **{name: sums[name].copy() for name in NAMES},
    }
    row = np.full(len(s.workers) + 1, NONE)
    row[slots] = np.arange(len(slots))
    past_places = {
        "place": book.places.names(np.arange(len(places))),
        **{name: row[places[name]] for name in ("worker", "pool")},
        **{name: places[name].copy() for name in BELIEF},
        **{n: pa.FixedSizeListArray.from_arrays(places[n].ravel(), len(RATES)) for n in FILTERS},
    }
    facts = {
        "choices": asdict(core.choices),
        "newest": int(counts["newest"]),
        "tasks": int(counts["retired_tasks"]),
    }
    return facts, {"past_workers": pa.table(past_workers), "past_places": pa.table(past_places)}


def restore(core: Estimator, facts: dict[str, Any], tables: Tables) -> None:
    """Into a new engine, before any claims."""
    book = core.book
    core.chooser.adopt(Hyperparameters(**facts["choices"]))
    core.chooser.pinned, core.settled = True, False
    book.store.counts["newest"], book.store.counts["retired_tasks"] = (
        facts["newest"],
        facts["tasks"],
    )
    decay.advance(book.store)
    book.store.crowd["s2"] = book.store.crowd["tau2"] = core.choices.s0
    slots = np.zeros(0, np.int32)
    if workers := tables.get("past_workers"):
        slots = book.worker_slots(workers["worker"].combine_chunks())
        s = book.store.state
        for name in ("h", "vh", "lam"):
            s.workers[name][slots] = workers[name]
        # Shards save a row each for a worker that they share.
        np.add.at(s.workers["claims"], slots, np.asarray(workers["claims"]))
        for name in NAMES:
            np.add.at(s.frozen[name], slots, np.asarray(workers[name]))
        _, leaders, groups = np.unique(workers["group"], return_index=True, return_inverse=True)
        unite(s, slots.astype(np.int64), slots[leaders[groups]].astype(np.int64))
    if places := tables.get("past_places"):
        at = book.place_slots(places["place"].combine_chunks())
        rows = book.store.arrays["places"]
        for name in ("worker", "pool"):
            rows[name][at] = np.append(slots, NONE)[places[name]]
        for name in BELIEF:
            rows[name][at] = places[name]
        for name in FILTERS:
            rows[name][at] = np.reshape(places[name].combine_chunks().flatten(), (len(at), -1))
