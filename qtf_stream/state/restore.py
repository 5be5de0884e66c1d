"""What the durable log needs of an engine: to be written out whole, and rebuilt piece by piece."""

from typing import Any, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from qtf_stream.claims.batch import ClaimBatch, Tables
from qtf_stream.engine.estimator import Estimator
from qtf_stream.engine.results.tables import FLAG_NAMES
from qtf_stream.engine.store.claim_store import ClaimStore
from qtf_stream.engine.store.schema import FINAL
from qtf_stream.model.numeric.arrays import Ints, Table
from qtf_stream.state import evicted

Facts = dict[str, Any]


class Restorable(Protocol):
    """One engine's, or a cluster's. It is rebuilt by these calls, in this order."""

    book: ClaimStore

    def restore_past(self, facts: Facts, tables: Tables) -> None: ...

    def load(self, batch: ClaimBatch) -> None: ...

    def republish(self, name: str, rows: pa.Table) -> None:
        """Make these, one for each key, the last published truths or abilities."""

    def recall_finals(self, rows: pa.Table) -> None: ...

    def close_before(self, frontier: int) -> None: ...

    def contents(self) -> tuple[Facts, Tables]:
        """The past, the claims held, and the last published rows that are not final."""

    def compact(self) -> None: ...


class RestorableEstimator:
    def __init__(self, core: Estimator) -> None:
        self.core, self.book = core, core.book

    def restore_past(self, facts: Facts, tables: Tables) -> None:
        evicted.restore(self.core, facts, tables)

    def load(self, batch: ClaimBatch) -> None:
        self.core.load(batch)

    def republish(self, name: str, rows: pa.Table) -> None:
        book, arrays = self.book, self.book.store.arrays
        if name == "truths":
            starts = _starts(rows) if book.options.window else np.zeros(0, np.int64)
            slots = book.task_slots(rows["task"].combine_chunks(), starts)
            _fill(arrays["truth_rows"], slots, rows)
            return
        slots = book.worker_slots(rows["worker"].combine_chunks())
        coded = rows.drop_columns("flag")
        coded = coded.append_column("flag", pc.index_in(rows["flag"], FLAG_NAMES))
        coded = coded.append_column("multiplicative", pc.equal(rows["scale"], "multiplicative"))
        _fill(arrays["ability_rows"], slots, coded)

    def recall_finals(self, rows: pa.Table) -> None:
        book, arrays = self.book, self.book.store.arrays
        places = book.place_slots(rows["task"].combine_chunks())
        numbers = _starts(rows) // book.options.micros.window
        unseen = arrays["latest_rows"]["claims"][places] == 0
        newer = unseen | (numbers >= arrays["places"]["latest"][places])
        arrays["places"]["latest"][places[newer]] = numbers[newer]
        _fill(arrays["latest_rows"], places[newer], rows.filter(newer))

    def close_before(self, frontier: int) -> None:
        store = self.book.store
        number = store.counts["frontier"] = frontier // self.book.options.micros.window
        behind = store.arrays["windows"]["number"][: self.book.tasks.size] < number
        store.arrays["tasks"]["stage"][np.flatnonzero(behind)] = FINAL

    def contents(self) -> tuple[Facts, Tables]:
        facts, tables = evicted.capture(self.core)
        return facts, tables | {"claims": self.book.history().to_arrow(), **self.core.results()}

    def compact(self) -> None:
        self.core.compact()


def _fill(rows: Table, slots: Ints, table: pa.Table) -> None:
    for name in rows.dtype.names:
        rows[name][slots] = np.nan_to_num(table[name].to_numpy())


def _starts(truths: pa.Table) -> Ints:
    return np.asarray(truths["window_start"].cast(pa.int64()))
