"""The row that stands for each place now, with how fresh it is and how full."""

from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from qtf_stream.claims.batch import NO_TIME, TEXT
from qtf_stream.claims.lookups import Lookup
from qtf_stream.model.numeric.arrays import Floats, Ints
from qtf_stream.service.queries.cache import ResultCache
from qtf_stream.service.queries.encoding import JsonRows, to_iso

FRESH, FILLED, STALE = range(3)
STATES = ("fresh", "filled", "stale")
SILENT_WINDOWS = 3  # whole ones with no claim, after which a place has gone silent


class Latest:
    """Its arrays have a cell for each place or, without windows, for each task."""

    def __init__(self, cache: ResultCache, task: str | None = None) -> None:
        """Given a task, it has that one alone, or none."""
        rows = self._rows = cache.tables["truths"]
        self.table, high = cache.options.task_table or Lookup({}), cache.options.limits[1]
        self._bound = high if rows.windowed and 0 < high < np.inf else np.nan
        self.has_capacities = bool(
            np.isfinite(np.fmin(self.table.column("capacity"), self._bound)).any()
        )
        self.is_windowed = rows.windowed
        if not rows.windowed:
            self.slots = np.flatnonzero(rows["live"]) if task is None else rows.slots_of(task)
            self.state, self.silent = np.zeros((2, len(self.slots)), np.int8)
            self.heard, self.present = np.broadcast_to(NO_TIME, len(self.slots)), NO_TIME
            return
        grid, recent = cache.options.grid, cache.recent()
        if task is not None:
            recent = recent[rows["name_id"][recent] == rows.id_of(task)]
        self.slots, heard = rows.last_of(recent), np.full(len(rows.names), -1)
        with_claims = rows.last_of(recent[rows["claims"][recent] > 0])
        heard[rows["name_id"][with_claims]] = with_claims
        heard = heard[rows["name_id"][self.slots]]
        self.heard = np.where(heard < 0, NO_TIME, rows["window_end"][heard])
        self.present = cache.present
        # A window that has only just begun is no silence, so the one before it is fresh too.
        number = grid.numbers(max(self.present, NO_TIME // 2))
        is_fresh = self.heard >= grid.starts(number)
        self.silent = self.heard <= grid.starts(number - SILENT_WINDOWS)
        self.slots = np.where(is_fresh, heard, self.slots)
        is_current = self["window_end"] >= grid.starts(number)
        self.state = np.where(is_fresh, FRESH, np.where(is_current, FILLED, STALE))

    def __getitem__(self, column: str) -> NDArray[Any]:
        return np.asarray(self._rows[column][self.slots])

    def has(self, column: str) -> bool:
        return column in self._rows.types

    @cached_property
    def tasks(self) -> pa.LargeStringArray:
        return self._rows.names.take(self["name_id"])

    @cached_property
    def names(self) -> pa.LargeStringArray:
        """As they are shown."""
        return shown_names(self.table, self.tasks)

    def listed(self, column: str) -> Floats:
        """A column of numbers from the table of tasks."""
        if not self.table.rows:
            return np.broadcast_to(np.nan, len(self.slots))
        return np.asarray(self.table.column(column)[self._listed])

    def share(self, column: str) -> Floats:
        """Of the place's capacity or, failing that, of the upper bound."""
        if not (self.has(column) and self.has_capacities):
            return np.broadcast_to(np.nan, len(self.slots))
        return np.asarray(self[column] / np.fmin(self.listed("capacity"), self._bound))

    def take(self, at: Ints) -> JsonRows:
        rows = self._rows.take(self.slots[at])
        more = {
            "name": shown_names(
                self.table, pa.array([row["task"] for row in rows], TEXT)
            ).to_pylist(),
            "state": [STATES[state] for state in self.state[at]],
            "heard": to_iso(self.heard[at]),
            "share": self.share("truth")[at].tolist(),
            "forecast_share": self.share("forecast")[at].tolist(),
        }
        return [row | {name: more[name][k] for name in more} for k, row in enumerate(rows)]

    @cached_property
    def _listed(self) -> Ints:
        return self.table.find(self.tasks)


def shown_names(table: Lookup | None, tasks: pa.LargeStringArray) -> pa.LargeStringArray:
    if not (table and table.rows):
        return tasks
    return pc.coalesce(table.texts("name").take(table.find(tasks)), tasks)
