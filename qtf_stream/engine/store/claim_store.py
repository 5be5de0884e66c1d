"""The claims that the engine holds, by name."""

import numpy as np
import pyarrow as pa

from qtf_stream.claims.batch import NO_TIME, TIME, ClaimBatch
from qtf_stream.claims.cells.columns import is_empty
from qtf_stream.engine.durations import now
from qtf_stream.engine.interrupts import uninterrupted
from qtf_stream.engine.options import REPEATS, Options
from qtf_stream.engine.peers import Peers, add_counts
from qtf_stream.engine.solver.worker_step import enrol
from qtf_stream.engine.store import compaction
from qtf_stream.engine.store.ids import IdEncoder
from qtf_stream.engine.store.ingest import LAST, Rows, ingest, pairs_are_full
from qtf_stream.engine.store.schema import NONE, Store
from qtf_stream.engine.threads import in_advance
from qtf_stream.model.numeric.arrays import Ints, Row, Table

LEAST_GARBAGE = 1024
PIECE = 1 << 16  # rows
ABSENT = -1


class ClaimStore:
    """Encodes ids and applies rows to the store. It fits nothing."""

    def __init__(self, options: Options, peers: Peers | None = None) -> None:
        self.options, self.store, self.peers = options, Store(), peers or Peers()
        self.store.crowd["windowed"] = bool(options.window)
        self.places = IdEncoder()
        self.tasks, self.workers, self.ids = IdEncoder(), IdEncoder(), IdEncoder()
        self._repeats = REPEATS.index(options.repeats)

    @uninterrupted()
    def apply(self, batch: ClaimBatch) -> None:
        """A large batch goes in pieces, each encoded while the one before is applied."""
        self.store.reserve(says=int(self.store.counts["says"]) + len(batch))
        pieces = [batch]
        if len(batch) > PIECE:
            pieces = [batch[start : start + PIECE] for start in range(0, len(batch), PIECE)]
        for rows, anonymous, sizes in in_advance(self._encode, pieces):
            self._make_room(*sizes)
            self._note_windows(rows.task, rows.time)
            self.store.arrays["workers"]["anonymous"][anonymous] = True
            self._ingest(rows)

    def task_slots(self, names: pa.LargeStringArray, times: Ints) -> Ints:
        """Times matter only with windows."""
        slots = self.tasks.encode(names, self._window_numbers(times))
        self._make_room(*self._sizes())
        self._note_windows(slots, times)
        return slots

    def worker_slots(self, names: pa.LargeStringArray) -> Ints:
        slots = self.workers.encode(names)
        self._make_room(*self._sizes())
        self.store.arrays["workers"]["anonymous"][slots[is_empty(names)]] = True
        return slots

    def place_slots(self, names: pa.LargeStringArray) -> Ints:
        before, slots = self.places.size, self.places.encode(names)
        self.store.reserve(places=self.places.size)
        for name in ("oldest", "newest", "worker", "pool"):
            self.store.arrays["places"][name][before : self.places.size] = NONE
        return slots

    def standing(self, ids: pa.LargeStringArray) -> Ints:
        """The stage of the task that holds each of these claims, or ABSENT."""
        s = self.store.state
        held = s.by_id[self.ids.find(ids) + 1]
        says = np.where(held < 0, s.superseded["say"][np.maximum(-held, 0)], held)[held != 0]
        stages = np.full(len(ids), ABSENT, np.int8)
        stages[held != 0] = s.tasks["stage"][s.says["task"][says]]
        return stages

    def census(self) -> Row:
        """The counts, over all shards."""
        return self.peers.pool(self.store.counts, add_counts)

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
        s, counts = self.store.state, self.census()
        anonymous, claims = s.workers["anonymous"], s.workers["claims"]
        summary: dict[str, object] = {
            "claims": self.peers.total(int(claims.sum())),
            "anonymous_claims": self.peers.total(int(claims[anonymous].sum())),
            "tasks": int(counts["live_tasks"] + counts["retired_tasks"]),
            "workers": int(np.count_nonzero((claims + s.workers["elsewhere"])[~anonymous])),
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
    def rows(self) -> int:
        """How many it holds, of all kinds."""
        kinds = ("says", "superseded", "tasks", "workers")
        return sum(int(self.store.counts[kind]) for kind in kinds) + self.places.size

    @property
    def nbytes(self) -> int:
        parts = self.store, self.tasks, self.workers, self.ids, self.places
        return sum(part.nbytes for part in parts)

    def _id_names(self, ids: Ints) -> pa.LargeStringArray:
        return self.ids.names(pa.array(ids - 1, mask=ids == 0))

    def _encode(self, batch: ClaimBatch) -> tuple[Rows, Ints, tuple[int, int, int]]:
        """Also the anonymous workers, and the sizes reached. It leaves the store alone."""
        if batch.id is None:
            ids = np.zeros(len(batch), np.int32)
        else:
            ids = self.ids.encode(batch.id) + 1
            ids[is_empty(batch.id)] = 0
        rows = Rows(
            self.tasks.encode(batch.task, self._window_numbers(batch.time)),
            self.workers.encode(batch.worker),
            ids,
            *map(_read_only, (batch.value, batch.time, batch.retract)),
        )
        return rows, rows.worker[is_empty(batch.worker)], self._sizes()

    def _sizes(self) -> tuple[int, int, int]:
        return self.tasks.size, self.workers.size, self.ids.size

    def _make_room(self, tasks: int, workers: int, ids: int) -> None:
        store, enrolled = self.store, int(self.store.counts["workers"])
        store.reserve(
            tasks=tasks, windows=tasks * bool(self.options.window), workers=workers, ids=ids + 1
        )
        store.counts["tasks"], store.counts["workers"] = tasks, workers
        if workers > enrolled:
            enrol(store.state, enrolled)

    def _window_numbers(self, times: Ints) -> Ints | None:
        return times // self.options.micros.window if self.options.window else None

    def _note_windows(self, slots: Ints, times: Ints) -> None:
        if self.options.window:
            self.store.arrays["windows"]["number"][slots] = self._window_numbers(times)

    def _ingest(self, rows: Rows) -> None:
        store, counts, row = self.store, self.store.counts, 0
        while (row := ingest(store.state, rows, row, self._repeats)) < len(rows.task):
            store.reserve(superseded=int(counts["superseded"]) + 1)
            if pairs_are_full(int(counts["pairs"]), pairs := store.arrays["pairs"]):
                compaction.reindex(store, pairs[pairs != 0])


def _read_only(column: Table) -> Table:
    """Numba would compile once for each kind of array, and Arrow's cannot be written."""
    column = np.ascontiguousarray(column).view()
    column.flags.writeable = False
    return column
