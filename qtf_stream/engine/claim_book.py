"""The claims that the engine holds, by name."""

import numpy as np
import pyarrow as pa

from qtf_stream.claims.batch import NO_TIME, TIME, ClaimBatch
from qtf_stream.claims.columns import is_empty
from qtf_stream.engine import compaction
from qtf_stream.engine.ingest import LAST, Rows, ingest, pairs_are_full
from qtf_stream.engine.interrupts import uninterrupted
from qtf_stream.engine.options import REPEATS
from qtf_stream.engine.state import Store
from qtf_stream.engine.vocabulary import Vocabulary
from qtf_stream.engine.worker_step import enrol
from qtf_stream.model.arrays import Ints

LEAST_GARBAGE = 1024


class ClaimBook:
    """Encodes ids and applies rows to the store. It fits nothing."""

    def __init__(self, repeats: str) -> None:
        self.store = Store()
        self.tasks, self.workers, self.ids = Vocabulary(), Vocabulary(), Vocabulary()
        self._repeats = REPEATS.index(repeats)

    @uninterrupted()
    def apply(self, batch: ClaimBatch) -> None:
        store, counts = self.store, self.store.counts
        rows = self._encode(batch)
        store.reserve(
            says=int(counts["says"]) + len(batch),
            tasks=self.tasks.size,
            workers=self.workers.size,
            ids=self.ids.size + 1,
        )
        enrolled = int(counts["workers"])
        counts["tasks"], counts["workers"] = self.tasks.size, self.workers.size
        if self.workers.size > enrolled:
            store.arrays["workers"]["anonymous"][rows.worker[is_empty(batch.worker)]] = True
            enrol(store.state, enrolled)
        row = 0
        while (row := ingest(store.state, rows, row, self._repeats)) < len(batch):
            store.reserve(superseded=int(counts["superseded"]) + 1)
            if pairs_are_full(int(counts["pairs"]), pairs := store.arrays["pairs"]):
                compaction.reindex(store, pairs[pairs != 0])

    def reserve_tasks(self, names: pa.LargeStringArray) -> Ints:
        """These tasks' slots. One that gets no claim loses its slot at the next compaction."""
        slots = self.tasks.encode(names)
        self.store.reserve(tasks=self.tasks.size)
        self.store.counts["tasks"] = self.tasks.size
        return slots

    @property
    def cluttered(self) -> bool:
        """Whether compacting now would be paid for by the rows that made the garbage."""
        counts = self.store.counts
        rows = counts["says"] + counts["superseded"]
        return bool(counts["garbage"] > max(LEAST_GARBAGE, rows // 2))

    @uninterrupted()
    def compact(self) -> None:
        kept = compaction.compact(self.store)
        self.tasks = self.tasks.keep(kept.tasks)
        self.workers = self.workers.keep(kept.workers)
        self.ids = self.ids.keep(kept.ids[: self.ids.size])

    def claims(self) -> pa.Table:
        """The claims that count, under the repeats rule."""
        s = self.store.state
        rows = 1 + np.flatnonzero(~np.isnan(s.says["value"][1 : self.store.counts["says"]]))
        says, details = s.says.take(rows), s.details.take(rows)
        columns = {
            "task": self.tasks.names(says["task"]),
            "worker": self.workers.names(says["worker"]),
            "value": pa.array(says["value"]),
            "time": pa.array(details["time"], TIME, mask=details["time"] == NO_TIME),
        }
        if self.ids.size:
            columns["id"] = self._id_names(details["id"])
        return pa.table(columns)

    def history(self) -> ClaimBatch:
        """Every claim held, superseded ones too, in an order that gives them the same ranks."""
        s, counts = self.store.state, self.store.counts
        winners = 1 + np.flatnonzero(~np.isnan(s.says["value"][1 : counts["says"]]))
        losers = s.superseded[1 : counts["superseded"]]
        losers = losers[~np.isnan(losers["value"]) & ~np.isnan(s.says["value"][losers["say"]])]
        says = np.concatenate((winners, losers["say"]))
        rank = np.concatenate((np.full(len(winners), np.iinfo(np.int64).max), losers["rank"]))
        order = np.lexsort((rank if self._repeats == LAST else -rank, says))
        value, time, ids = (
            np.concatenate((table[name][winners], losers[name]))[order]
            for table, name in ((s.says, "value"), (s.details, "time"), (s.details, "id"))
        )
        says = s.says.take(says[order])
        return ClaimBatch(
            self.tasks.names(says["task"]),
            self.workers.names(says["worker"]),
            value,
            time,
            np.zeros(len(says), bool),
            self._id_names(ids).fill_null("") if self.ids.size else None,
            self.tasks.windows(says["task"]),
        )

    def outcomes(self) -> dict[str, int]:
        """What became of the rows applied so far."""
        counts = self.store.counts
        return {name: int(counts[name]) for name in ("accepted", "repeated", "retracted")}

    def describe(self) -> dict[str, object]:
        s, counts = self.store.state, self.store.counts
        anonymous, claims = s.workers["anonymous"], s.workers["claims"]
        return {
            "claims": int(counts["claims"]),
            "anonymous_claims": int(claims[anonymous].sum()),
            "tasks": int(counts["live_tasks"]),
            "workers": int(np.count_nonzero(claims[~anonymous])),
        }

    @property
    def nbytes(self) -> int:
        return sum(part.nbytes for part in (self.store, self.tasks, self.workers, self.ids))

    def _id_names(self, ids: Ints) -> pa.LargeStringArray:
        return self.ids.names(pa.array(ids - 1, mask=ids == 0))

    def _encode(self, batch: ClaimBatch) -> Rows:
        if batch.id is None:
            ids = np.zeros(len(batch), np.int32)
        else:
            ids = self.ids.encode(batch.id) + 1
            ids[is_empty(batch.id)] = 0
        return Rows(
            self.tasks.encode(batch.task, batch.window),
            self.workers.encode(batch.worker),
            ids,
            # Numba would compile again for arrays that are read-only or strided.
            np.require(batch.value, requirements=["C", "W"]),
            np.require(batch.time, requirements=["C", "W"]),
            np.require(batch.retract, requirements=["C", "W"]),
        )
