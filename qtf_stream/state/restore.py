"""What the journal needs of an engine: to be written out whole, and rebuilt from the log."""

from collections.abc import Mapping
from typing import Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from qtf_stream.claims.batch import FORECAST_COLUMNS, NO_TIME, ClaimBatch, Tables
from qtf_stream.engine.estimator import Estimator
from qtf_stream.engine.results.tables import FLAG_NAMES
from qtf_stream.engine.store.ids import name_numbers
from qtf_stream.engine.store.queues import push_each
from qtf_stream.engine.store.view import StoreView
from qtf_stream.engine.windows.lifecycle import Lifecycle
from qtf_stream.model.numeric.arrays import Ints, Table
from qtf_stream.state import evicted
from qtf_stream.state import format as fmt
from qtf_stream.state.evicted import Facts


class Restorable(Protocol):
    """One estimator, or a cluster's shards. The first five methods rebuild it, in this order."""

    @property
    def store(self) -> StoreView: ...

    def restore_evicted(self, facts: Facts, tables: Tables) -> None: ...

    def load(self, batch: ClaimBatch) -> None: ...

    def restore_rows(self, name: str, rows: pa.Table) -> None:
        """Make these the last published truths or abilities. Each key's last row counts."""

    def restore_finals(self, rows: pa.Table) -> None:
        """Keep each place's newest among these final rows."""

    def close_before(self, frontier: int) -> None: ...

    def contents(self) -> tuple[Facts, Tables]:
        """The evicted evidence, the claims held, and the last published rows that are not final."""

    def compact(self) -> None: ...


class RestorableEstimator:
    def __init__(self, estimator: Estimator) -> None:
        self.estimator, self.store = estimator, estimator.store
        self.load, self.compact = estimator.load, estimator.compact

    def restore_evicted(self, facts: Facts, tables: Tables) -> None:
        evicted.restore(self.estimator, facts, tables)

    def restore_rows(self, name: str, rows: pa.Table) -> None:
        store = self.store
        if name == "truths":
            self._restore_truths(rows)
            return
        slots = store.worker_slots(rows["worker"].combine_chunks())
        _fill(abilities := store.arrays.published.abilities, slots, rows, fmt.ABILITY_COLUMNS)
        abilities["flag"][slots] = np.nan_to_num(pc.index_in(rows["flag"], FLAG_NAMES).to_numpy())
        abilities["since"][slots] = rows["flagged_since"].cast(pa.int64()).fill_null(NO_TIME)
        twins = rows["copy_of"].fill_null("").combine_chunks()
        abilities["twin"][slots] = name_numbers(twins)
        abilities["multiplicative"][slots] = pc.equal(rows["scale"], "multiplicative").to_numpy()

    def restore_finals(self, rows: pa.Table) -> None:
        slots, a = self.store.place_slots(rows["task"].combine_chunks()), self.store.arrays
        numbers, latest = self.store.options.grid.numbers(_starts(rows)), a.published.latest
        newer = ~latest["shown"][slots] | (numbers >= a.windows.places["latest"][slots])
        a.windows.places["latest"][slots[newer]] = numbers[newer]
        _fill_truths(latest, a.published.latest_forecasts, slots[newer], rows.filter(newer))

    def close_before(self, frontier: int) -> None:
        Lifecycle(self.store).restore(frontier)

    def contents(self) -> tuple[Facts, Tables]:
        facts, tables = evicted.capture(self.estimator)
        claims = fmt.claims_to_table(self.store.history())
        return facts, tables | {fmt.CLAIMS: claims, **self.estimator.results()}

    def _restore_truths(self, rows: pa.Table) -> None:
        store, a, starts = self.store, self.store.arrays, np.zeros(0, np.int64)
        if store.options.window:  # a rebuild leaves deletions of windows that are no more
            rows = rows.filter(store.options.grid.floor(_starts(rows)) == _starts(rows))
            starts = _starts(rows)
        slots = store.task_slots(rows["task"].combine_chunks(), starts)
        _fill_truths(a.published.truths, a.published.forecasts, slots, rows)
        held = a.published.truths.take(slots)
        a.tasks.rows["filled"][slots] = filled = held["shown"] & (held["claims"] == 0)
        if filled.any():
            push_each(a.windows.changed, slots[filled].astype(np.int64))
            a.counters.present = max(
                a.counters.present, a.windows.rows["number"][slots[filled]].max()
            )


def _fill_truths(truths: Table, forecasts: Table, slots: Ints, rows: pa.Table) -> None:
    _fill(truths, slots, rows, fmt.TRUTH_COLUMNS)
    truths["shown"][slots] = ~np.asarray(rows["deleted"])
    _fill(forecasts, slots, rows, {n: n for n in FORECAST_COLUMNS if n in rows.column_names})


def _fill(rows: Table, slots: Ints, table: pa.Table, columns: Mapping[str, str]) -> None:
    for saved, name in columns.items():
        rows[name][slots] = np.nan_to_num(table[saved].to_numpy())


def _starts(truths: pa.Table) -> Ints:
    return np.asarray(truths["window_start"].cast(pa.int64()))
