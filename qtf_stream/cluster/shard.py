"""One shard's estimator, and what the coordinator may ask of it."""

from typing import NamedTuple

import pyarrow as pa

from qtf_stream.claims.batch import ClaimBatch, Tables
from qtf_stream.claims.lookups import Lookup
from qtf_stream.claims.side_tables import Answers
from qtf_stream.engine.estimator import Estimator
from qtf_stream.engine.solver.iterate import OnSweep
from qtf_stream.model.numeric.arrays import Row
from qtf_stream.state.evicted import Facts
from qtf_stream.state.format import EVICTED_TABLES
from qtf_stream.state.restore import RestorableEstimator

PAGE_ROWS = 100_000


class Status(NamedTuple):
    """What a shard sends with every reply."""

    counters: Row
    rows: int
    nbytes: int
    queued: int
    busy: bool
    accepts_negative: bool


class Shard(RestorableEstimator):
    """Its methods are called by name. They leave tables in an outbox, which is read in pages."""

    def __init__(self, estimator: Estimator, on_sweep: OnSweep) -> None:
        super().__init__(estimator)
        self.describe, self.explain = estimator.describe, estimator.explain
        self.explain_worker = estimator.explain_worker
        self.candidates, self.open_claims = estimator.candidates, estimator.store.open_claims
        self.stages, self.has_silent = estimator.store.stages, estimator.has_silent
        self._on_sweep = on_sweep
        self._outbox: list[tuple[str, pa.Table]] = []

    def status(self) -> Status:
        engine, store = self.estimator, self.store
        sizes = store.rows, store.nbytes, engine.queued
        return Status(store.counters.copy(), *sizes, engine.busy, engine.accepts_negative)

    def update(
        self, batch: ClaimBatch, watermark: int | None, behind: bool, explains_finals: bool
    ) -> None:
        self.estimator.explains_finals = explains_finals
        self._send(self.estimator.update(batch, watermark, behind))

    def settle(self, watermark: int | None, explains_finals: bool) -> None:
        self.estimator.explains_finals = explains_finals
        self._send(self.estimator.settle(self._on_sweep, watermark))

    def revise_known(self, answers: Answers) -> None:
        self._send(self.estimator.revise_known(answers))

    def revise_tasks(self, tasks: Lookup) -> None:
        self._send(self.estimator.revise_tasks(tasks))

    def republish(self) -> None:
        self._send(self.estimator.republish())

    def expire(self, horizon: int) -> None:
        self._send(self.estimator.expire(horizon))

    def results(self) -> None:
        self._send(self.estimator.results())

    def write_out(self) -> tuple[Facts, Tables]:
        """Return its evicted evidence, and send the rest of its contents."""
        facts, tables = self.contents()
        self._send({name: rows for name, rows in tables.items() if name not in EVICTED_TABLES})
        return facts, {name: tables[name] for name in EVICTED_TABLES if name in tables}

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

    def _send(self, tables: Tables) -> None:
        """Every shard knows every worker, so only the first sends the abilities."""
        first = self.store.peers.number == 0
        self._outbox += [item for item in tables.items() if first or item[0] != "abilities"]
