"""The claims that the engine holds, by name."""

import numpy as np
import pyarrow as pa

from qtf_stream.claims.batch import NO_TIME, TIME, ClaimBatch
from qtf_stream.claims.columns import is_empty
from qtf_stream.engine import compaction
from qtf_stream.engine.durations import now
from qtf_stream.engine.ingest import LAST, Rows, ingest, pairs_are_full
from qtf_stream.engine.interrupts import uninterrupted
from qtf_stream.engine.options import REPEATS, Options
from qtf_stream.engine.state import NONE, Store
from qtf_stream.engine.vocabulary import Vocabulary
from qtf_stream.engine.worker_step import enrol
from qtf_stream.model.arrays import Ints

LEAST_GARBAGE = 1024


class ClaimBook:
    """Encodes ids and applies rows to the store. It fits nothing."""

    def __init__(self, options: Options) -> None:
        self.options, self.store = options, Store()
        self.store.crowd["windowed"] = bool(options.window)
        self.places = Vocabulary()
        self.tasks, self.workers, self.ids = Vocabulary(), Vocabulary(), Vocabulary()
        self._repeats = REPEATS.index(options.repeats)

    @uninterrupted()
    def apply(self, batch: ClaimBatch) -> None:
        store, counts = self.store, self.store.counts
        rows = self._encode(batch)
        store.reserve(
            says=int(counts["says"]) + len(batch),
            workers=self.workers.size,
            ids=self.ids.size + 1,
        )
        enrolled = int(counts["workers"])
        counts["workers"] = self.workers.size
        if self.workers.size > enrolled:
            store.arrays["workers"]["anonymous"][rows.worker[is_empty(batch.worker)]] = True
            enrol(store.state, enrolled)
        row = 0
        while (row := ingest(store.state, rows, row, self._repeats)) < len(batch):
            store.reserve(superseded=int(counts["superseded"]) + 1)
            if pairs_are_full(int(counts["pairs"]), pairs := store.arrays["pairs"]):
                compaction.reindex(store, pairs[pairs != 0])

    def task_slots(self, names: pa.LargeStringArray, times: Ints) -> Ints:
        """Times matter only with windows."""
        store, window = self.store, self.options.micros.window
        numbers = times // window if window else None
        slots = self.tasks.encode(names, numbers)
        store.reserve(tasks=self.tasks.size, windows=self.tasks.size if window else 0)
        store.counts["tasks"] = self.tasks.size
        if window:
            store.arrays["windows"]["number"][slots] = numbers
        return slots

    def place_slots(self, names: pa.LargeStringArray) -> Ints:
        before, slots = self.places.size, self.places.encode(names)
        self.store.reserve(places=self.places.size)
        for name in ("oldest", "newest", "worker", "pool"):
            self.store.arrays["places"][name][before : self.places.size] = NONE
        return slots

    def task_columns(self, slots: Ints) -> dict[str, pa.Array]:
        """The columns that name these tasks."""
        columns = {"task": self.tasks.names(slots)}
        return columns | self.window_columns(self.store.arrays["windows"]["number"], slots)

    def window_columns(self, numbers: Ints, slots: Ints) -> dict[str, pa.Array]:
        if not (window := self.options.micros.window):
            return {}
        starts = numbers[slots] * window
        return {
            "window_start": pa.array(starts, TIME),
            "window_end": pa.array(starts + window, TIME),
        }

    @property
    def cluttered(self) -> bool:
        """Whether compacting now would be paid for by the rows that made the garbage."""
        counts = self.store.counts
        rows, others = counts["says"] + counts["superseded"], counts["workers"] + self.places.size
        return bool(counts["garbage"] > max(LEAST_GARBAGE, rows // 2, others // 4))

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
        )

    def outcomes(self) -> dict[str, int]:
        """What became of the rows applied so far."""
        counts = self.store.counts
        names = (
            "accepted",
            "repeated",
            "retracted",
            *["out_of_bounds"] * bool(self.options.bounds),
        )
        return {name: int(counts[name]) for name in names}

    def describe(self) -> dict[str, object]:
        s, counts = self.store.state, self.store.counts
        anonymous, claims = s.workers["anonymous"], s.workers["claims"]
        summary: dict[str, object] = {
            "claims": int(claims.sum()),
            "anonymous_claims": int(claims[anonymous].sum()),
            "tasks": int(counts["live_tasks"] + counts["retired_tasks"]),
            "workers": int(np.count_nonzero(claims[~anonymous])),
        }
        if self.options.window:
            summary["final_before"] = (
                None if self.frontier is None else f"{np.datetime64(self.frontier, 'us')}Z"
            )
        return summary

    @property
    def frontier(self) -> int | None:
        """The time before which every window is final."""
        number = int(self.store.counts["frontier"])
        return None if number == NO_TIME else number * self.options.micros.window

    def next_frontier(self, watermark: int | None) -> int | None:
        """The first window that a watermark leaves open, if that is a step forward."""
        counts, micros = self.store.counts, self.options.micros
        if (
            not micros.window
            or watermark is None
            or min(watermark, int(counts["newest"])) < NO_TIME // 2
        ):
            return None
        # It stops after the newest claim's window, so that a silence cannot make a backlog late.
        number = (
            min(watermark - micros.grace, int(counts["newest"]) + micros.window) // micros.window
        )
        return number if number > counts["frontier"] else None

    @property
    def clock(self) -> int | None:
        """What the age of saved rows is told by: event time with windows, and else the wall's."""
        return self.frontier if self.options.window else now()

    @property
    def nbytes(self) -> int:
        parts = self.store, self.tasks, self.workers, self.ids, self.places
        return sum(part.nbytes for part in parts)

    def _id_names(self, ids: Ints) -> pa.LargeStringArray:
        return self.ids.names(pa.array(ids - 1, mask=ids == 0))

    def _encode(self, batch: ClaimBatch) -> Rows:
        if batch.id is None:
            ids = np.zeros(len(batch), np.int32)
        else:
            ids = self.ids.encode(batch.id) + 1
            ids[is_empty(batch.id)] = 0
        return Rows(
            self.task_slots(batch.task, batch.time),
            self.workers.encode(batch.worker),
            ids,
            # Numba would compile again for arrays that are read-only or strided.
            np.require(batch.value, requirements=["C", "W"]),
            np.require(batch.time, requirements=["C", "W"]),
            np.require(batch.retract, requirements=["C", "W"]),
        )
