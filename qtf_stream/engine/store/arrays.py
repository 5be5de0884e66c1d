"""The arrays behind the parts in `schema`, and how they grow."""

from collections.abc import Iterator
from operator import itemgetter
from typing import Any, TypeVar, cast

import numpy as np

from qtf_stream.claims.batch import END_OF_TIME, NO_TIME
from qtf_stream.engine.store import schema
from qtf_stream.engine.store.queues import HEADER
from qtf_stream.model.beliefs import BELIEF
from qtf_stream.model.crowds.calibration import CALIBRATION, GROUP_BIAS
from qtf_stream.model.crowds.lessons import LESSON
from qtf_stream.model.feeds import records
from qtf_stream.model.numeric.arrays import Bools, Row, Table, as_bytes
from qtf_stream.model.sums import SUMS
from qtf_stream.model.temporal.profile import PROFILE

Part = TypeVar("Part")

LARGE_GROWTH = 4  # times an array's length
MOVED = 1024  # rows at a time, so that the copy stays in the processor's cache

# The arrays that have a row, and the queues that have a cell, for each claim, task and so on.
ROWS: dict[str, dict[str, Any]] = {
    "active": {"claims.active": schema.CLAIM, "claims.details": schema.DETAIL},
    "terms": {"claims.terms": schema.TERM},
    "superseded": {"claims.superseded": schema.SUPERSEDED},
    "ids": {"claims.by_id": np.int32},
    "tasks": {"tasks.rows": schema.TASK, "published.truths": schema.TRUTH_ROW},
    "windows": {"windows.rows": schema.WINDOW, "published.forecasts": records.FORECAST},
    "places": {"windows.places": schema.PLACE, "published.latest": schema.TRUTH_ROW}
    | {"published.latest_forecasts": records.FORECAST},
    "workers": {"workers.rows": schema.WORKER, "workers.groups": schema.GROUP}
    | {"workers.suspects": schema.SUSPECT, "workers.beliefs": BELIEF, "calibration.lessons": LESSON}
    | {"published.abilities": schema.ABILITY_ROW, "calibration.groups": GROUP_BIAS}
    | {f"statistics.{name}": SUMS for name in schema.Statistics._fields},
    "profiles": {"feeds.places": records.PLACE, "feeds.profiles": PROFILE},
    "leads": {"feeds.leads": records.LEAD},
    "pairs": {"feeds.pairs": records.PAIR, "feeds.flags": np.int8, "feeds.alarms": schema.ALARM},
    "sources": {"feeds.sources": records.SOURCE, "feeds.news": records.SOURCE}
    | {"feeds.numbers": np.int64, "feeds.verdicts": schema.VERDICT},
}
QUEUES = {
    "tasks": [f"tasks.{name}" for name in schema.Tasks._fields[1:]],
    "windows": ["windows.changed"],
    "workers": [f"workers.{name}" for name in schema.Workers._fields[4:]],
    "sources": ["feeds.touched"],
}
FEEDS = [f"feeds.{name}" for name in schema.Feeds._fields]


def _part(kind: type[Part]) -> Part:
    """A property that gathers the arrays called `part.field`."""
    fields = itemgetter(*(f"{kind.__name__.lower()}.{name}" for name in vars(kind)["_fields"]))
    return cast(Part, property(lambda self: kind(*fields(self.named))))


class Arrays:
    """Owns the arrays, and hands them out in parts. A part is stale once they have grown."""

    claims, tasks, workers = _part(schema.Claims), _part(schema.Tasks), _part(schema.Workers)
    statistics, windows = _part(schema.Statistics), _part(schema.Windows)
    calibration, published = _part(schema.Calibration), _part(schema.Published)
    feeds, matches = _part(schema.Feeds), _part(schema.Matches)
    settings: schema.Settings = property(lambda self: self.named["settings"][0])
    priors: schema.Priors = property(lambda self: self.named["priors"][0])
    counters: Row = property(lambda self: self.named["counters"][0])

    def __init__(self) -> None:
        single = {"settings": schema.SETTINGS, "priors": schema.PRIORS, "counters": schema.COUNTERS}
        self.named: dict[str, Table] = {"claims.pairs": np.zeros(table_size(0), np.int32)}
        for arrays in (single, {"calibration.crowd": CALIBRATION}, *ROWS.values()):
            self.named |= {name: np.zeros(1, dtype) for name, dtype in arrays.items()}
        for queues in QUEUES.values():
            self.named |= {name: np.zeros(HEADER, np.int32) for name in queues}
        self.named["feeds.pooled"] = np.zeros(2, records.POOLED)
        self.clear_matches(0)
        self.counters.active = self.counters.superseded = 1
        self.counters.newest = self.counters.frontier = self.counters.absorbed = NO_TIME
        self.counters.present, self.counters.oldest = NO_TIME, END_OF_TIME

    @property
    def graph(self) -> schema.Graph:
        return schema.Graph(self.claims, self.tasks, self.workers, self.counters)

    def reserve(self, **rows: int) -> None:
        """Make room for at least so many rows of each kind in ROWS."""
        for name, size in _lengths(rows):
            reserve(self.named, name, size)

    def keep(self, kind: str, kept: Bools) -> None:
        """Keep only these rows of a kind, renumbered in order. Its queues must be empty.

        They move within their arrays, which are mostly about to fill up again.
        """
        slots = np.flatnonzero(kept)
        for name in ROWS[kind]:
            rows = as_bytes(self.named[name])
            for start in range(0, len(slots), MOVED):
                some = slots[start : start + MOVED]
                rows[start : start + len(some)] = rows.take(some)
            rows[len(slots) :].view(np.uint8).fill(0)
            if len(rows) > 2 * len(slots):
                _copy(self.named, name, len(slots))

    def clear_queues(self, *kinds: str) -> None:
        for name in (name for kind in kinds for name in QUEUES[kind]):
            self.named[name].fill(0)

    def clear_matches(self, room: int) -> None:
        """Empty that table, and give it room for so many entries."""
        self.named["matches.heads"] = np.zeros(table_size(room // 2), np.int32)
        self.named["matches.entries"] = np.zeros(room + 1, schema.ENTRY)
        self.tasks.rows["indexed"], self.counters.entries = False, 0

    def trim(self, **rows: int) -> None:
        for name, size in _lengths(rows):
            if size < len(self.named[name]):
                _resize(self.named, name, size)


def reserve(arrays: dict[str, Table], name: str, rows: int) -> None:
    """Make arrays[name] at least `rows` long. New rows are zero."""
    if rows > LARGE_GROWTH * len(arrays[name]) + 64:  # fresh zeros cost nothing until they are used
        _copy(arrays, name, rows)
    elif rows > len(arrays[name]):
        # Growing in place remaps pages instead of copying them, so small steps are affordable
        # and little memory lies idle.
        _resize(arrays, name, max(rows, len(arrays[name]) * 17 // 16 + 64))


def table_size(entries: int) -> int:
    """The cells that an open-addressing hash table needs: a power of two, at most 2/3 full."""
    return 1 << max(4, (entries * 3 // 2).bit_length())


def _lengths(rows: dict[str, int]) -> Iterator[tuple[str, int]]:
    for kind, size in rows.items():
        yield from ((name, size) for name in ROWS[kind])
        yield from ((name, size + HEADER) for name in QUEUES.get(kind, ()))


def _resize(arrays: dict[str, Table], name: str, rows: int) -> None:
    try:
        arrays[name].resize(rows)
    except ValueError:  # something else still refers to the array
        _copy(arrays, name, rows)


def _copy(arrays: dict[str, Table], name: str, rows: int) -> None:
    old, arrays[name] = arrays[name][:rows], np.zeros(rows, arrays[name].dtype)
    arrays[name].view(np.uint8)[: old.nbytes] = old.view(np.uint8)  # field by field is slow
