"""The shards as one engine's memory, which is rebuilt from the log when one is lost."""

import logging
from collections.abc import Callable
from typing import TypeVar

import numpy as np
import pyarrow as pa

from qtf_stream.claims.batch import ClaimBatch, Tables
from qtf_stream.cluster import routing
from qtf_stream.cluster.hosts import Hosts, LostError
from qtf_stream.cluster.lockstep import Lockstep
from qtf_stream.engine.estimator import Estimator
from qtf_stream.engine.options import Options
from qtf_stream.engine.peers import add_counts
from qtf_stream.engine.store.claim_store import ABSENT, ClaimStore
from qtf_stream.engine.store.schema import NONE
from qtf_stream.model.numeric.arrays import Ints, Row
from qtf_stream.state.journal import Journal
from qtf_stream.state.restore import Facts

T = TypeVar("T")
ATTEMPTS = 5  # at one piece of work
MIRRORED = ("newest", "frontier", "retired_tasks")

log = logging.getLogger("qtf")


class Shards:
    def __init__(self, hosts: Hosts, journal: Journal, kind: type[Estimator]) -> None:
        options = journal.options()
        self.calls = Lockstep(hosts)
        self.book: ClaimStore = _Book(options, self)
        self._journal, self._setting, self._whole = journal, (kind, options), False
        self.safely(lambda: None)

    def safely(self, work: Callable[[], T]) -> T:
        """Do some work. If a shard is lost, take all back to the last commit and do it again."""
        for _ in range(ATTEMPTS):
            try:
                if not self._whole:
                    self.calls.hosts.start(self._setting)
                    self.calls.all("status")
                    self._journal.rebuild(self)
                    self._whole = True
                result, counts = work(), self.counts
            except LostError as error:
                self._whole, cause = False, str(error)
                log.warning("A Dask worker was lost. Going back to the last commit.")
            else:
                for name in MIRRORED:
                    self.book.store.counts[name] = counts[name]
                return result
        raise ConnectionError(
            f"Dask workers were lost {ATTEMPTS} times in a row ({cause or 'they went silent'}); "
            "check their logs and their memory limits"
        )

    @property
    def counts(self) -> Row:
        return add_counts([status.counts for status in self.calls.statuses])

    def split(self, batch: ClaimBatch) -> tuple[list[ClaimBatch], int]:
        holders = None
        if batch.id is not None:
            held = self.standings(batch.id) != ABSENT
            holders = np.where(held.any(axis=0), held.argmax(axis=0), NONE)
        return routing.split_batch(batch, holders, len(self.calls))

    def standings(self, ids: pa.LargeStringArray) -> Ints:
        """A row for each shard."""
        return np.array(self.calls.all("standing", pa.concat_arrays([ids]))[0])

    def restore_past(self, facts: Facts, tables: Tables) -> None:
        self.calls.each("restore_past", routing.split_past(facts, tables, len(self.calls)))

    def load(self, batch: ClaimBatch) -> None:
        self.calls.each("load", list(zip(self.split(batch)[0])))

    def republish(self, name: str, rows: pa.Table) -> None:
        count = len(self.calls)
        parts = routing.split_rows(rows, count) if name == "truths" else [rows] * count
        self.calls.each("republish", [(name, part) for part in parts])

    def recall_finals(self, rows: pa.Table) -> None:
        """Only `Engine.latest` needs them."""

    def close_before(self, frontier: int) -> None:
        self.calls.all("close_before", frontier)

    def contents(self) -> tuple[Facts, Tables]:
        pasts, tables = self.safely(lambda: self.calls.all("write_out"))
        facts, past = routing.merge_pasts(pasts)
        return facts, past | tables

    def compact(self) -> None:
        self.safely(lambda: self.calls.all("compact"))


class _Book(ClaimStore):
    """The coordinator's. It holds no claim: only the counts that the pipeline reads."""

    def __init__(self, options: Options, shards: Shards) -> None:
        super().__init__(options)
        self._shards = shards

    def standing(self, ids: pa.LargeStringArray) -> Ints:
        return np.asarray(self._shards.safely(lambda: self._shards.standings(ids)).max(axis=0))

    @property
    def rows(self) -> int:
        return sum(status.rows for status in self._shards.calls.statuses)
