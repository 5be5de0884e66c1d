"""`Engine`: the same methods, a batch of claims at a time."""

from contextlib import closing
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, Self

import pandas as pd
import pyarrow as pa

from qtf_stream.api.frames import open_claims, to_frame, to_options
from qtf_stream.claims.batch import END_OF_TIME, ClaimBatch, Tables
from qtf_stream.claims.reader import NO_REJECTS
from qtf_stream.engine.durations import now, to_micros
from qtf_stream.engine.estimator import Estimator
from qtf_stream.engine.options import Duration
from qtf_stream.engine.results import tables
from qtf_stream.engine.results.decisions import decide
from qtf_stream.engine.screening import admit
from qtf_stream.model.numeric.arrays import Bools
from qtf_stream.state.header import Header
from qtf_stream.state.journal import Journal
from qtf_stream.state.spill import SpillStore


class Changes:
    """The rows that one call to an `Engine` published, and the rows that it rejected."""

    def __init__(self, changes: Tables, rejects: pa.Table = NO_REJECTS) -> None:
        self._tables = changes | {"rejects": rejects}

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

    The options are those of `fit`, without the baselines. Final windows wait in a temporary file,
    for as long in event time as `retain` says. Use it from one thread at a time.
    """

    def __init__(
        self,
        method: str = "auto",
        *,
        repeats: str = "last",
        level: float = 0.9,
        offset: float | None = None,
        known: pd.DataFrame | pa.Table | None = None,
        bounds: tuple[float, float] | None = None,
        out_of_bounds: str = "reject",
        window: Duration | None = None,
        grace: Duration | None = None,
        max_skew: Duration = "5min",
        smooth: bool | None = None,
        half_life: Duration | None = None,
        target_width: float | None = None,
        retain: Duration | None = None,
    ) -> None:
        options = to_options(
            known,
            method=method,
            repeats=repeats,
            level=level,
            offset=offset,
            bounds=bounds,
            out_of_bounds=out_of_bounds,
            window=window,
            grace=grace,
            max_skew=max_skew,
            smooth=smooth,
            half_life=half_life,
            target_width=target_width,
        )
        self._estimator, self._shelf = Estimator(options.for_stream()), SpillStore()
        self._retain = None if retain is None else to_micros("retain", retain)
        self._heard = now()  # when it was last given rows
        self._header = Header(settings=self._estimator.options.settings)
        self._positions: dict[str, Any] = {}  # a command's, if the state was loaded from one

    @property
    def method(self) -> str:
        """The method in force: under `auto`, the one that it has picked so far."""
        return self._estimator.method

    def update(self, claims: pd.DataFrame | pa.Table) -> Changes:
        """Add claims, and iterate on what they change.

        Bad rows come back as rejects. If the table as a whole is unusable, this raises
        `InputError` and the engine is as it was. An empty table does queued work, and lets the
        silence since the last rows close windows.
        """
        reader, records = open_claims(claims)
        batch, rejects = reader.claims(records, self._estimator.accepts_negative, self._screen)
        return self._apply(batch, rejects)

    def retract(self, claims: pd.DataFrame | pa.Table) -> Changes:
        """Withdraw one claim for each row, matched by id, else by task and worker.

        Where the worker has several claims on the task, the row's value and time say which.
        """
        reader, records = open_claims(claims)
        batch, rejects = reader.retractions(records, self._screen)
        return self._apply(batch, rejects)

    def settle(self) -> Changes:
        """Iterate to the answer that `fit` gives for the same claims. It costs as much."""
        return self._keep(self._estimator.settle())

    def finalize(self) -> Changes:
        """Settle, and make every window so far final, as at the end of the input."""
        return self._keep(self._estimator.settle(watermark=END_OF_TIME))

    def truths(self) -> pd.DataFrame:
        """Each task's last published row."""
        return self._decided(pa.table(self._shelf.with_finals(self._estimator.results()["truths"])))

    def abilities(self) -> pd.DataFrame:
        """Each named worker's last published row."""
        return to_frame(self._estimator.results()["abilities"])

    def latest(self) -> pd.DataFrame:
        """The newest row for each task. Without windows, this is `truths()`."""
        return self._decided(tables.latest(self._estimator.book))

    def save(self, path: str | PathLike[str]) -> None:
        """Write the engine to a folder, as `qtf run --state` does, replacing any state there."""
        with closing(Journal(Path(path))) as journal:
            journal.replace(self._estimator, self._header, self._positions, self._shelf)

    @classmethod
    def load(cls, path: str | PathLike[str], *, retain: Duration | None = None) -> Self:
        """The engine that `save` or `qtf run --state` left in a folder."""
        engine = cls(retain=retain)
        with closing(Journal(Path(path), create=False)) as journal:
            engine._estimator = journal.engine()
            engine._header, engine._positions = journal.header, journal.positions
            engine._shelf.copy(journal.shelf, 0)
        return engine

    def _decided(self, truths: pa.Table) -> pd.DataFrame:
        return to_frame(decide({"truths": truths}, self._estimator.options)["truths"])

    def _screen(self, batch: ClaimBatch) -> tuple[ClaimBatch, dict[str, Bools]]:
        return admit(self._estimator.book, batch, in_turn=True)

    def _apply(self, batch: ClaimBatch, rejects: pa.Table) -> Changes:
        book, before = self._estimator.book, self._estimator.book.outcomes()
        newest = int(batch.time[~batch.retract].max(initial=book.store.counts["newest"]))
        silence = now() - self._heard
        if len(batch) or len(rejects):
            self._heard, silence = now(), 0
        changes = self._estimator.update(batch, min(newest + silence, now()))
        counts = self._header.counts  # for the summary, should a command carry on from here
        for name, count in book.outcomes().items():
            counts[name] = counts.get(name, 0) + count - before[name]
        counts["read"] = counts.get("read", 0) + len(batch)
        return self._keep(changes, rejects)

    def _keep(self, changes: Tables, rejects: pa.Table = NO_REJECTS) -> Changes:
        if (
            frontier := self._estimator.book.frontier
        ) != self._header.frontier and frontier is not None:
            self._header.frontier = frontier
            self._shelf.keep(0, changes)
            if self._retain:
                self._shelf.horizon = frontier - self._retain
            self._shelf.maintain(0)
        return Changes(decide(changes, self._estimator.options), rejects)
