"""The claims that the engine holds, with their tasks, workers and ids by name."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from qtf_stream.claims.batch import NO_TIME, TIME, ClaimBatch
from qtf_stream.claims.cells.arrays import is_empty
from qtf_stream.engine import listed
from qtf_stream.engine.interrupts import uninterrupted
from qtf_stream.engine.options import REPEATS, Options
from qtf_stream.engine.other_shards import Peers, add_counters
from qtf_stream.engine.store import compaction, groups
from qtf_stream.engine.store.arrays import Arrays
from qtf_stream.engine.store.claim_lists import list_rows
from qtf_stream.engine.store.ids import IdEncoder, name_numbers
from qtf_stream.engine.store.ingestion.rows import Rows, ingest, pairs_are_full, take_means
from qtf_stream.engine.store.ingestion.superseded import FIRST, MEAN
from qtf_stream.engine.store.schema import NONE, OPEN
from qtf_stream.engine.store.view import ABSENT, OUTCOMES, StoreView, T
from qtf_stream.engine.threads import in_advance
from qtf_stream.model.numeric.arrays import Bools, Floats, Ints, Row, Table, read_only
from qtf_stream.model.scales import rescale

LEAST_GARBAGE = 1024
FILLED_WINDOWS = 4  # final ones at each place are left, or a silence would compact at every window
PIECE = 1 << 16  # rows
ENCODERS = ("tasks", "workers", "ids", "places", "sources", "pairs")


class ClaimStore(StoreView):
    """Encodes names as slots, and applies rows to the arrays. It estimates nothing."""

    def __init__(self, options: Options, peers: Peers | None = None) -> None:
        self.options, self.arrays, self.peers = options, Arrays(), peers or Peers()
        self.arrays.settings.windowed = bool(options.window)
        self.arrays.settings.tracking = options.tracking
        self.arrays.settings.repeats = REPEATS.index(options.repeats)
        self.tasks, self.workers, self.ids, self.places = (IdEncoder() for _ in range(4))
        self.sources, self.pairs = IdEncoder(), IdEncoder()  # a pair is a name and a place's slot

    @uninterrupted()
    def apply(self, batch: ClaimBatch) -> None:
        """Apply valid rows. A large batch goes in pieces, each encoded while another is applied."""
        self.arrays.reserve(active=self.counters.active + len(batch))
        pieces, tasks, named = [batch], self.tasks.size, self.workers.size
        if len(batch) > PIECE:
            pieces = [batch[start : start + PIECE] for start in range(0, len(batch), PIECE)]
        for rows, anonymous, sizes in in_advance(self._encode, pieces):
            self._make_room(*sizes)
            self._note_windows(rows.task, rows.time)
            self.arrays.workers.rows["anonymous"][anonymous] = True
            self._ingest(rows)
        self._name_tasks(tasks)
        self._name_workers(named)

    def expect(self, claims: int, growth: int) -> None:
        """Make room for so many claims in all, and for `growth` times the present tasks."""
        tasks = self.tasks.size * growth
        self.arrays.reserve(
            active=claims + 1, tasks=tasks, windows=tasks * bool(self.options.window)
        )

    def task_slots(self, names: pa.LargeStringArray, times: Ints) -> Ints:
        """These tasks' slots, adding those that are new. Times matter only with windows."""
        tasks, slots = self.tasks.size, self.tasks.encode(names, self._window_numbers(times))
        self._make_room(*self._sizes())
        self._note_windows(slots, times)
        self._name_tasks(tasks)
        return slots

    def worker_slots(self, names: pa.LargeStringArray) -> Ints:
        named, slots = self.workers.size, self.workers.encode(names)
        self._make_room(*self._sizes())
        self._name_workers(named)
        self.arrays.workers.rows["anonymous"][slots[is_empty(names)]] = True
        return slots

    def place_slots(self, names: pa.LargeStringArray) -> Ints:
        before, slots = self.places.size, self.places.encode_sparingly(names)
        self.arrays.reserve(places=self.places.size)
        new = self.arrays.windows.places[before : self.places.size]
        new["oldest"], new["newest"], new["pool"], new["last"] = NONE, NONE, NONE, NO_TIME
        return slots

    def look_up_capacities(self) -> Ints:
        """Take every task's from the table as it is now. Returns the tasks whose has changed."""
        held = self.arrays.tasks.rows["capacity"][: self.tasks.size]
        new = listed.capacities(self.options, self.tasks.all_names())
        changed = np.flatnonzero(held != new)
        held[changed] = new[changed]
        return changed

    def capacities(self, slots: Ints) -> Floats:
        """NaN where there is none."""
        held = self.arrays.tasks.rows["capacity"][slots]
        return np.where(held > 0, held, np.nan)

    def join(self, workers: Ints, others: Ints) -> None:
        """Put each of these workers in one group with its counterpart among the others."""
        a, pairs = self.arrays, (workers.astype(np.int64), others.astype(np.int64))
        groups.join_pairs(a.graph, a.statistics, *pairs)

    def recount_groups(self) -> None:
        a = self.arrays
        groups.recount(a.workers, a.settings, a.priors, a.counters.workers)

    @property
    def needs_compaction(self) -> bool:
        """Whether compacting now would be paid for by the rows that made the garbage."""
        counters = self.counters
        rows, others = counters.active + counters.superseded, counters.workers + self.places.size
        filled = FILLED_WINDOWS * self.places.size * bool(self.options.fill)
        return bool(counters.garbage > max(LEAST_GARBAGE, rows // 2, others // 4, filled))

    @uninterrupted()
    def compact(self) -> None:
        kept = compaction.compact(self.arrays)
        self.tasks = self.tasks.keep(kept.tasks)
        self.workers = self.workers.keep(kept.workers)
        self.ids = self.ids.keep(kept.ids[: self.ids.size])

    def atomically(self, work: Callable[[], T]) -> T:
        with uninterrupted():
            return work()

    @property
    def counters(self) -> Row:
        return self.arrays.counters

    def global_counters(self) -> Row:
        """The counters, over all shards."""
        return self.peers.allreduce(self.counters, add_counters)

    def outcomes(self) -> dict[str, int]:
        return {name: int(self.counters[name]) for name in OUTCOMES}

    def discount(self, rows: int, active: int) -> None:
        """Uncount rows that were applied and later rejected, of which so many were active."""
        active = min(active, rows, self.counters.accepted)
        self.counters.accepted -= active
        self.counters.repeated -= rows - active

    @property
    def rows(self) -> int:
        kinds = ("active", "superseded", "tasks", "workers")
        return sum(int(self.counters[kind]) for kind in kinds) + self.places.size + self.pairs.size

    @property
    def nbytes(self) -> int:
        encoders = (getattr(self, name) for name in ENCODERS)
        named = self.arrays.named, *(encoder.arrays for encoder in encoders)
        return sum(int(array.nbytes) for arrays in named for array in arrays.values())

    def stages(self, ids: pa.LargeStringArray) -> Ints:
        a, rows, stages = self.arrays, self.rows_with(ids), np.full(len(ids), ABSENT, np.int8)
        stages[rows != 0] = a.tasks.rows["stage"][a.claims.active["task"][rows[rows != 0]]]
        return stages

    def rows_with(self, ids: pa.LargeStringArray) -> Ints:
        """The active row of each of these claims, or of the one that superseded it; else 0."""
        claims = self.arrays.claims
        held = claims.by_id[self.ids.find(ids) + 1]
        return np.where(held < 0, claims.superseded["active"][np.maximum(-held, 0)], held)

    def open_claims(self) -> tuple[Ints, Ints]:
        tasks = self.arrays.tasks.rows[: self.tasks.size]
        slots = np.flatnonzero((tasks["stage"] == OPEN) & (tasks["claims"] > 0))
        return tasks["last"][slots], tasks["claims"][slots]

    def is_anonymous(self, workers: Ints) -> Bools:
        return np.asarray(self.arrays.workers.rows["anonymous"][workers])

    def task_columns(self, slots: Ints) -> dict[str, pa.Array]:
        """The columns that name these tasks."""
        columns = {"task": self.tasks.names(slots)}
        return columns | self.window_columns(self.arrays.windows.rows["number"], slots)

    def window_columns(self, numbers: Ints, slots: Ints) -> dict[str, pa.Array]:
        if not self.options.window:
            return {}
        starts, ends = (self.options.grid.starts(numbers[slots] + k) for k in (0, 1))
        return {"window_start": pa.array(starts, TIME), "window_end": pa.array(ends, TIME)}

    def active(self) -> Table:
        """The claims that count, with the fields `task` and `worker` as slots, and `value`."""
        return self.arrays.claims.active.take(self._active_rows())

    def times(self) -> Ints:
        """Those of the claims that count, in the same order."""
        return np.asarray(self.arrays.claims.details["time"][self._active_rows()])

    def held_by_worker(self) -> Ints:
        """How many of each one's claims are in memory."""
        return np.bincount(self.active()["worker"], minlength=len(self.arrays.workers.rows))

    def rows_of(self, slots: Ints) -> tuple[Ints, Ints]:
        """The active rows of these tasks' claims, and where each task's start and the last stop."""
        starts = np.append(0, np.cumsum(self.arrays.tasks.rows["claims"][slots], dtype=np.int64))
        list_rows(self.arrays.graph, slots.astype(np.int64), rows := np.empty(starts[-1], np.int64))
        return rows, starts

    def rows_by(self, worker: int) -> Ints:
        """The active rows of a worker's claims."""
        active = self.arrays.claims.active
        rows = 1 + np.flatnonzero(active["worker"][1 : self.counters.active] == worker)
        return np.asarray(rows[~np.isnan(active["value"][rows])])

    def scaled(self, rows: Ints) -> Floats:
        """These claims' values, on the model's scale."""
        values, settings = self.arrays.claims.active["value"][rows], self.arrays.settings
        rescale(values, settings.multiplicative, settings.offset)
        return np.asarray(values)

    def claims(self) -> pa.Table:
        """The claims that count, by name."""
        claims, details = self.active(), self.arrays.claims.details.take(self._active_rows())
        columns = {
            "task": self.tasks.names(claims["task"]),
            "worker": self.workers.names(claims["worker"]),
            "value": pa.array(claims["value"]),
            "time": pa.array(details["time"], TIME, mask=details["time"] == NO_TIME),
        }
        return pa.table(columns | ({"id": self._id_names(details["id"])} if self.ids.size else {}))

    def history(self) -> ClaimBatch:
        """Every claim held, superseded ones too, in an order that gives them the same ranks."""
        (active, details, _, losers, *_), winners = self.arrays.claims, self._active_rows()
        losers = losers[1 : self.counters.superseded]
        losers = losers[~np.isnan(losers["value"]) & ~np.isnan(active["value"][losers["active"]])]
        repeats, rank = self.arrays.settings.repeats, losers["rank"]
        if repeats == MEAN:  # the active rows are only their means
            winners = winners[:0]
        rows = np.concatenate((winners, losers["active"]))
        rank = np.concatenate((np.full(len(winners), np.iinfo(np.int64).max), rank))
        order = np.lexsort((-rank if repeats == FIRST else rank, rows))
        value, time, ids = (
            np.concatenate((table[name][winners], losers[name]))[order]
            for table, name in ((active, "value"), (details, "time"), (details, "id"))
        )
        claims = active.take(rows[order])
        names = self.tasks.names(claims["task"]), self.workers.names(claims["worker"])
        keys = self._id_names(ids).fill_null("") if self.ids.size else None
        return ClaimBatch(*names, value, time, np.zeros(len(claims), bool), keys)

    def describe(self) -> dict[str, object]:
        """Its part of a run's summary."""
        workers, counters = self.arrays.workers.rows, self.global_counters()
        anonymous, claims = workers["anonymous"], workers["claims"]
        summary: dict[str, object] = {
            "claims": self.peers.sum(int(claims.sum())),
            "anonymous_claims": self.peers.sum(int(claims[anonymous].sum())),
            "tasks": int(counters.live_tasks + counters.evicted_tasks),
            "workers": int(np.count_nonzero((claims + workers["remote_claims"])[~anonymous])),
        }
        if self.options.window:
            time = self.frontier
            summary["final_before"] = None if time is None else f"{np.datetime64(time, 'us')}Z"
        return summary

    def _active_rows(self) -> Ints:
        values = self.arrays.claims.active["value"][1 : self.counters.active]
        return 1 + np.flatnonzero(~np.isnan(values))

    def _id_names(self, ids: Ints) -> pa.LargeStringArray:
        return self.ids.names(pa.array(ids - 1, mask=ids == 0))

    def _encode(self, batch: ClaimBatch) -> tuple[Rows, Ints, tuple[int, int, int]]:
        """The rows, their anonymous workers and the encoders' sizes. It runs on another thread."""
        if batch.id is None:
            ids = np.zeros(len(batch), np.int32)
        else:
            ids = self.ids.encode(batch.id) + 1
            ids[is_empty(batch.id)] = 0
        rows = Rows(
            self.tasks.encode(batch.task, self._window_numbers(batch.time)),
            self.workers.encode(batch.worker),
            ids,
            read_only(batch.value),
            read_only(batch.time),
            read_only(batch.retract),
            np.zeros(len(batch), np.int32),
        )
        return rows, rows.worker[is_empty(batch.worker)], self._sizes()

    def _sizes(self) -> tuple[int, int, int]:
        return self.tasks.size, self.workers.size, self.ids.size

    def _make_room(self, tasks: int, workers: int, ids: int) -> None:
        a, enrolled = self.arrays, int(self.counters.workers)
        windows = tasks * bool(self.options.window)
        a.reserve(tasks=tasks, windows=windows, workers=workers, ids=ids + 1)
        a.counters.tasks, a.counters.workers = tasks, workers
        if workers > enrolled:
            groups.enrol(a.workers, a.statistics.live, a.settings, a.priors, enrolled, workers)

    def _name_tasks(self, first: int) -> None:
        if self.options.task_table and first < self.tasks.size:
            capacities = listed.capacities(self.options, self.tasks.all_names()[first:])
            self.arrays.tasks.rows["capacity"][first : self.tasks.size] = capacities

    def _name_workers(self, first: int) -> None:
        if first < self.workers.size:
            names, new = self.workers.all_names()[first:], slice(first, self.workers.size)
            workers = self.arrays.workers
            workers.rows["name"][new] = name_numbers(names)
            listed.introduce(self.options, names, workers.rows[new], workers.beliefs[new])

    def _window_numbers(self, times: Ints) -> Ints | None:
        return self.options.grid.numbers(times) if self.options.window else None

    def _note_windows(self, slots: Ints, times: Ints) -> None:
        if self.options.window:
            self.arrays.windows.rows["number"][slots] = self._window_numbers(times)

    def _ingest(self, rows: Rows) -> None:
        a = self.arrays

        def go_on(at: int) -> int:
            return ingest(a.graph, a.statistics, a.windows, a.settings, a.matches, rows, at)

        at = 0
        while (at := go_on(at)) < len(rows.id):
            a.reserve(superseded=a.counters.superseded + 1)
            if pairs_are_full(a.counters, pairs := a.claims.pairs):
                compaction.reindex(a, pairs[pairs != 0])
            if a.counters.entries >= len(a.matches.entries):
                a.clear_matches(2 * int(a.counters.entries))
        if a.settings.repeats == MEAN:
            stale = np.unique(rows.stale[rows.stale > 0])
            take_means(a.graph, a.statistics, a.windows, a.settings, stale)
