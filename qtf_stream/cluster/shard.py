"""One shard's engine, and what the coordinator may ask of it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import pyarrow as pa

from qtf_stream.claims.batch import ClaimBatch, Tables
from qtf_stream.engine.estimator import Estimator
from qtf_stream.engine.options import Options
from qtf_stream.engine.peers import Peers
from qtf_stream.model.numeric.arrays import Row
from qtf_stream.state import evicted
from qtf_stream.state.restore import RestorableEstimator

PAGE_ROWS = 100_000
EXPLAINED = "explained"


class Status(NamedTuple):
    counts: Row
    rows: int
    nbytes: int
    queued: int
    busy: bool
    accepts_negative: bool


class Shard(RestorableEstimator):
    """Tables are not returned but left in an outbox, which is read a page at a time."""

    def __init__(self, kind: type[Estimator], options: Options, peers: Peers) -> None:
        super().__init__(kind(options, peers))
        self.on_sweep: Callable[[int], None] | None = None
        self._outbox: list[tuple[str, pa.Table]] = []

    def status(self) -> Status:
        core, book = self.core, self.book
        counts = book.store.counts.copy()
        return Status(counts, book.rows, book.nbytes, core.queued, core.busy, core.accepts_negative)

    def step(self, batch: ClaimBatch, watermark: int | None, explaining: bool) -> None:
        self._listen(explaining)
        self._send(self.core.step(batch, watermark))

    def settle(self, watermark: int | None, explaining: bool) -> None:
        self._listen(explaining)
        self._send(self.core.settle(self.on_sweep, watermark))

    def results(self) -> None:
        self._send(self.core.results())

    def write_out(self) -> tuple[dict[str, Any], Tables]:
        """The past. The rest of its contents go to the outbox."""
        facts, tables = self.contents()
        self._send({name: rows for name, rows in tables.items() if name not in evicted.TABLES})
        return facts, {name: tables[name] for name in evicted.TABLES if facts}

    def describe(self) -> dict[str, object]:
        return self.core.describe()

    def standing(self, ids: pa.LargeStringArray) -> Any:
        return self.book.standing(ids)

    def explain(self, task: str) -> pa.Table:
        return self.core.explain(task)

    def page(self) -> tuple[list[tuple[str, pa.Buffer]], bool]:
        """The next rows in the outbox, as Arrow streams, and whether more remain."""
        page, room = [], PAGE_ROWS
        while self._outbox and room:
            name, table = self._outbox.pop(0)
            if len(table) > room:
                self._outbox.insert(0, (name, table[room:]))
            # Pickling a slice would take the whole table along.
            with pa.ipc.new_stream(stream := pa.BufferOutputStream(), table.schema) as writer:
                writer.write_table(table[:room])
            page.append((name, stream.getvalue()))
            room -= min(len(table), room)
        return page, bool(self._outbox)

    def _listen(self, explaining: bool) -> None:
        self.core.on_final = (lambda rows: self._send({EXPLAINED: rows})) if explaining else None

    def _send(self, tables: Tables) -> None:
        """Every shard knows every worker, so the first speaks for all."""
        first = self.book.peers.number == 0
        self._outbox += [item for item in tables.items() if first or item[0] != "abilities"]
