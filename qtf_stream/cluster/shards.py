"""The shards as one store of claims, which is rebuilt from the log when a shard is lost."""

from collections import Counter
from collections.abc import Callable

import numpy as np
import pyarrow as pa

from qtf_stream.claims.batch import ClaimBatch, Tables
from qtf_stream.claims.errors import log
from qtf_stream.cluster import routing
from qtf_stream.cluster.hosts import Hosts, LostError
from qtf_stream.cluster.lockstep import Lockstep
from qtf_stream.engine.estimator import Estimator
from qtf_stream.engine.other_shards import add_counters
from qtf_stream.engine.store.schema import NONE
from qtf_stream.engine.store.view import ABSENT, OUTCOMES, StoreView, T
from qtf_stream.model.numeric.arrays import Ints, Row
from qtf_stream.state.evicted import Facts
from qtf_stream.state.journal import Journal

ATTEMPTS = 5  # at one piece of work


class Shards(StoreView):
    """It is `Restorable` too. The coordinator holds no claim itself."""

    def __init__(self, hosts: Hosts, journal: Journal, kind: type[Estimator]) -> None:
        self.options, self.calls, self.store = journal.options(), Lockstep(hosts), self
        self._journal, self._kind, self._whole, self._working = journal, kind, False, False
        self._outcomes: Counter[str] = Counter()  # kept here, as rebuilt shards count afresh
        self.atomically(lambda: None)

    def atomically(self, work: Callable[[], T]) -> T:
        """If a shard is lost, roll all back to the last commit and do the work again."""
        if self._working:  # only the outermost work is retried, as the rollback undoes all of it
            return work()
        for _ in range(ATTEMPTS):
            self._working, outcomes = True, self._outcomes.copy()
            try:
                if not self._whole:
                    self.calls.hosts.start((self._kind, self.options))
                    self.calls.all("status")
                    self._journal.rebuild(self)
                    self._whole = True
                return work()
            except LostError as error:
                self._whole, self._outcomes, cause = False, outcomes, str(error)
                log.warning("A Dask worker was lost. Going back to the last commit.")
            finally:
                self._working = False
        raise ConnectionError(
            f"Dask workers were lost {ATTEMPTS} times in a row ({cause or 'they went silent'}); "
            "check their logs and their memory limits"
        )

    @property
    def counters(self) -> Row:
        return add_counters([status.counters for status in self.calls.statuses])

    @property
    def rows(self) -> int:
        return sum(status.rows for status in self.calls.statuses)

    def outcomes(self) -> dict[str, int]:
        return {name: self._outcomes[name] for name in OUTCOMES}

    def stages(self, ids: pa.LargeStringArray) -> Ints:
        return np.asarray(self.atomically(lambda: self._stages_by_shard(ids)).max(axis=0))

    def open_claims(self) -> tuple[Ints, Ints]:
        times, claims = zip(*self.atomically(lambda: self.calls.all("open_claims"))[0], strict=True)
        return np.concatenate(times), np.concatenate(claims)

    def update(self, batch: ClaimBatch, *arguments: object) -> Tables:
        """Give each shard its rows, and count their outcomes."""
        before, (parts, moved) = self.counters, self._split(batch)
        _, changes = self.calls.each("update", [(part, *arguments) for part in parts])
        added = Counter({name: int(self.counters[name] - before[name]) for name in OUTCOMES})
        # To the shards, a claim that moved between them was one retracted and another accepted.
        corrected = min(moved, added["accepted"])
        added.update(retracted=-moved, accepted=-corrected, repeated=corrected)
        self._outcomes.update(added)
        return changes

    def restore_evicted(self, facts: Facts, tables: Tables) -> None:
        self.calls.each("restore_evicted", routing.split_evicted(facts, tables, len(self.calls)))

    def load(self, batch: ClaimBatch) -> None:
        self.calls.each("load", list(zip(self._split(batch)[0])))

    def restore_rows(self, name: str, rows: pa.Table) -> None:
        count = len(self.calls)
        parts = routing.split_rows(rows, count) if name == "truths" else [rows] * count
        self.calls.each("restore_rows", [(name, part) for part in parts])

    def restore_finals(self, rows: pa.Table) -> None:
        """Do nothing, as only `Engine.latest` needs them."""

    def close_before(self, frontier: int) -> None:
        self.calls.all("close_before", frontier)

    def contents(self) -> tuple[Facts, Tables]:
        each, tables = self.atomically(lambda: self.calls.all("write_out"))
        facts, evicted = routing.merge_evicted(each)
        return facts, evicted | tables

    def compact(self) -> None:
        self.atomically(lambda: self.calls.all("compact"))

    def _split(self, batch: ClaimBatch) -> tuple[list[ClaimBatch], int]:
        holders = None
        if batch.id is not None:
            held = self._stages_by_shard(batch.id) != ABSENT
            holders = np.where(held.any(axis=0), held.argmax(axis=0), NONE)
        return routing.split_batch(batch, holders, len(self.calls))

    def _stages_by_shard(self, ids: pa.LargeStringArray) -> Ints:
        return np.array(self.calls.all("stages", pa.concat_arrays([ids]))[0])
