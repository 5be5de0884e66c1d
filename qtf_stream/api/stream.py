"""`Engine`: the same methods, a batch of claims at a time."""

from contextlib import closing
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, Self

import pandas as pd
import pyarrow as pa

from qtf_stream.api.frames import open_claims, open_known, to_frame
from qtf_stream.claims.batch import ClaimBatch, Tables
from qtf_stream.claims.reader import NO_REJECTS
from qtf_stream.engine.core import Core
from qtf_stream.engine.options import Options
from qtf_stream.state.journal import Header, Journal


class Changes:
    """The rows that one call to an `Engine` published, and the rows that it rejected."""

    def __init__(self, tables: Tables, rejects: pa.Table = NO_REJECTS) -> None:
        self._tables = tables | {"rejects": rejects}

    @cached_property
    def truths(self) -> pd.DataFrame:
        """task, truth, lower, upper, claims, deleted."""
        return to_frame(self._tables["truths"])

    @cached_property
    def abilities(self) -> pd.DataFrame:
        """worker, bias, precision, scale, claims, flag, deleted."""
        return to_frame(self._tables["abilities"])

    @cached_property
    def rejects(self) -> pd.DataFrame:
        """origin, reason, record."""
        return to_frame(self._tables["rejects"])

    def __repr__(self) -> str:
        sizes = ", ".join(f"{name}: {len(table):,}" for name, table in self._tables.items())
        return f"<Changes {sizes}>"


class Engine:
    """Keeps truths and abilities up to date as claims arrive.

    The options are those of `fit`, without the baselines. Use it from one thread at a time.
    """

    def __init__(
        self,
        method: str = "auto",
        *,
        repeats: str = "last",
        level: float = 0.9,
        offset: float | None = None,
        known: pd.DataFrame | pa.Table | None = None,
    ) -> None:
        self._core = Core(Options(method, repeats, level, offset, open_known(known)).for_stream())
        self._header = Header(settings=self._core.options.settings)
        self._positions: dict[str, Any] = {}  # a command's, if the state was loaded from one

    @property
    def method(self) -> str:
        """The method in force: under `auto`, the one that it has picked so far."""
        return self._core.method

    def update(self, claims: pd.DataFrame | pa.Table) -> Changes:
        """Add claims, and iterate on what they change.

        Bad rows come back as rejects. If the table as a whole is unusable, this raises
        `InputError` and the engine is as it was. An empty table does queued work.
        """
        reader, records = open_claims(claims)
        batch, rejects = reader.claims(records, self._core.accepts_negative)
        return self._apply(batch, rejects)

    def retract(self, claims: pd.DataFrame | pa.Table) -> Changes:
        """Withdraw one claim for each row, matched by id, else by task and worker.

        Where the worker has several claims on the task, the row's value and time say which.
        """
        reader, records = open_claims(claims)
        batch, rejects = reader.retractions(records)
        return self._apply(batch, rejects)

    def settle(self) -> Changes:
        """Iterate to the answer that `fit` gives for the same claims. It costs as much."""
        return Changes(self._core.settle())

    def truths(self) -> pd.DataFrame:
        """Each task's last published row."""
        return to_frame(self._core.results()["truths"])

    def abilities(self) -> pd.DataFrame:
        """Each named worker's last published row."""
        return to_frame(self._core.results()["abilities"])

    def latest(self) -> pd.DataFrame:
        """The newest row for each task. A task has only one, so this is `truths()`."""
        return self.truths()

    def save(self, path: str | PathLike[str]) -> None:
        """Write the engine to a folder, as `qtf run --state` does, replacing any state there."""
        with closing(Journal(Path(path))) as journal:
            journal.replace(self._core, self._header, self._positions)

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        """The engine that `save` or `qtf run --state` left in a folder."""
        engine = cls()
        with closing(Journal(Path(path), create=False)) as journal:
            engine._core = journal.engine()
            engine._header, engine._positions = journal.header, journal.positions
        return engine

    def _apply(self, batch: ClaimBatch, rejects: pa.Table) -> Changes:
        before = self._core.outcomes()
        changes = self._core.update(batch)
        counts = self._header.counts  # for the summary, should a command carry on from here
        for name, count in self._core.outcomes().items():
            counts[name] = counts.get(name, 0) + count - before[name]
        counts["read"] = counts.get("read", 0) + len(batch)
        return Changes(changes, rejects)
