"""`Engine`: the same methods, a batch of claims at a time."""

from contextlib import closing
from functools import cached_property
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import pandas as pd
import pyarrow as pa

from qtf_stream.api import display
from qtf_stream.api.columns import KEYWORDS
from qtf_stream.api.frames import open_answers, open_claims, to_frame, to_name
from qtf_stream.api.keywords import only, to_options, with_options
from qtf_stream.claims.batch import END_OF_TIME, KEYS, NO_TIME, ClaimBatch, Tables
from qtf_stream.claims.errors import InputError, plural
from qtf_stream.claims.parsed import NO_REJECTS
from qtf_stream.engine.durations import now, to_micros
from qtf_stream.engine.estimator import Estimator
from qtf_stream.engine.options import Duration
from qtf_stream.engine.results import tables
from qtf_stream.engine.results.targets import Targets
from qtf_stream.pipeline import retention
from qtf_stream.pipeline.assignment import Assigner
from qtf_stream.pipeline.step import process, receive, without_closed
from qtf_stream.state.journal import Journal
from qtf_stream.state.run_metadata import Header
from qtf_stream.state.spill import SpillStore

if TYPE_CHECKING:
    from matplotlib.axes import Axes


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
        """worker, bias, precision, scale, claims, flag, deleted, flagged_since, copy_of."""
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

    Use it from one thread at a time.
    """

    @with_options()
    def __init__(
        self, method: str = "auto", *, retain: Duration | None = None, **options: Any
    ) -> None:
        """Take the options of `fit`, apart from the baselines.

        Final rows wait in a temporary file, for as long in event time as `retain` says. A worker,
        place or task that has been silent for that long is dropped.
        """
        settings, self._columns = to_options(method=method, **options)
        self._estimator = Estimator(settings.for_stream())
        self._spill, self._assigner = SpillStore(), Assigner()
        self._retain = None if retain is None else to_micros("retain", retain)
        self._heard = now()  # when it was last given rows
        self._resumed = NO_TIME  # how far a state that it was loaded from had been filled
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
        silence since the last rows close windows or tasks.
        """
        return self._process(claims, retracting=False)

    def retract(self, claims: pd.DataFrame | pa.Table) -> Changes:
        """Withdraw one claim for each row, matched by id, else by task and worker.

        Where the worker has several claims on the task, the row's value and time say which.
        """
        return self._process(claims, retracting=True)

    def add_known(self, answers: pd.DataFrame | pa.Table) -> Changes:
        """Add or replace known answers, given as for `known`. The other answers stay.

        If they change more rows than one update's budget allows, the rest follow in later updates.
        """
        grid = self._estimator.options.windows
        known = open_answers(answers, "answers", grid, self._columns)
        return self._keep(self._estimator.revise_known(known))

    def next_tasks(self, worker: object, n: int = 1) -> pd.DataFrame:
        """The truths of the `n` open tasks where this worker's answer would help most, best first.

        None is done, or answered by the worker. Tasks that were just offered to other workers count
        for less, so that those who ask at once are spread out.
        """
        if not (isinstance(n, Integral) and n >= 0):
            raise InputError(f"n is {n!r}; give a whole number of tasks, such as 1")
        return self._to_frame(self._assigner.next_tasks(self._estimator, to_name(worker), int(n)))

    def settle(self) -> Changes:
        """Iterate to the answer that `fit` gives for the same claims. It costs as much."""
        return self._keep(self._estimator.settle())

    def finalize(self) -> Changes:
        """Settle, and make every window or task so far final, as at the end of the input."""
        return self._keep(self._estimator.settle(watermark=END_OF_TIME))

    def truths(self) -> pd.DataFrame:
        """Each task's last published row."""
        still_open = self._estimator.results()["truths"]
        return self._to_frame(pa.table(self._spill.with_finals(still_open)))

    def abilities(self) -> pd.DataFrame:
        """Each named worker's last published row."""
        return to_frame(self._estimator.results()["abilities"])

    def latest(self) -> pd.DataFrame:
        """The newest row for each task. Without windows, this is `truths()`."""
        if not self._estimator.options.window:
            return self.truths()
        return self._to_frame(tables.latest(self._estimator.store))

    def plot(self, task: object, ax: "Axes | None" = None) -> "Axes":
        """Draw a task's estimate and interval, with those of its claims that are still held."""
        options = self._estimator.options
        return display.plot(task, self.truths(), self._estimator.store.claims, options.calendar, ax)

    def _repr_html_(self) -> str:
        about: dict[str, Any] = self._estimator.store.describe()
        unit, workers = "window" if self._estimator.options.window else "task", self.abilities()
        held = f"{plural(about['claims'], 'claim')} on {plural(about['tasks'], unit)}"
        facts = [self.method, held, f"{plural(workers.flag.count(), 'worker')} flagged"]
        tables = {"latest()": self.latest(), "abilities()": workers}
        return display.to_html("Engine", facts, tables)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the engine to a folder, as `qtf run --state` does, replacing any state there."""
        with closing(Journal(Path(path))) as journal:
            journal.replace(self._estimator, self._header, self._positions, self._spill)

    @classmethod
    @with_options(())
    def load(
        cls, path: str | PathLike[str], *, retain: Duration | None = None, **columns: Any
    ) -> Self:
        """The engine that `save` or `qtf run --state` left in a folder."""
        engine = cls(retain=retain, **only(columns, KEYWORDS, "load"))
        with closing(Journal(Path(path), create=False)) as journal:
            engine._estimator = journal.engine()
            engine._header, engine._positions = journal.header, journal.positions
            engine._resumed = engine._estimator.store.present
            engine._spill.copy(journal.spill, 0)
        return engine

    @cached_property
    def _targets(self) -> Targets:
        return Targets(self._estimator.options)

    def _to_frame(self, truths: pa.Table) -> pd.DataFrame:
        return to_frame(self._targets.of(truths))

    def _process(self, claims: pd.DataFrame | pa.Table, retracting: bool) -> Changes:
        store, (reader, records) = self._estimator.store, open_claims(claims, self._columns)
        parsed, before = receive(reader, store.options, records, retracting), store.outcomes()
        parsed = without_closed(parsed, self._spill, store.options)
        self._columns.watch(store, parsed.claims)
        silence = 0 if reader.read else now() - self._heard
        self._heard, newest = now() - silence, max(store.newest, self._resumed)

        def watermark_of(batch: ClaimBatch) -> int:
            return min(int(batch.time[~batch.retract].max(initial=newest)) + silence, now())

        expired = self._expire(parsed.claims)
        parsed, changes, _ = process(self._estimator, parsed, watermark_of)
        changes = tables.merge([*expired, changes])
        # The counts are for the summary, should a command carry on from here.
        added = {name: count - before[name] for name, count in store.outcomes().items()}
        added |= {"out_of_bounds": reader.out_of_bounds} if store.options.bounded else {}
        for name, count in (added | {"read": len(parsed.claims)}).items():
            self._header.counts[name] = self._header.counts.get(name, 0) + count
        return self._keep(changes or tables.no_changes(store.options), parsed.rejects())

    def _expire(self, coming: ClaimBatch) -> list[Tables]:
        """Drop what has long been silent. Returns the changes, if there are any."""
        engine, header = self._estimator, self._header
        header.horizon, since = retention.advance(
            engine.store, coming, self._retain, header.horizon
        )
        if since is None or not engine.has_silent(since):
            return []
        return [{name: rows for name, rows in engine.expire(since).items() if name in KEYS}]

    def _keep(self, changes: Tables, rejects: pa.Table = NO_REJECTS) -> Changes:
        """Put the final rows in the spill store."""
        frontier = self._estimator.store.frontier
        self._spill.keep(0, changes, frontier)
        if frontier is not None and frontier != self._header.frontier:
            self._header.frontier = frontier
            if self._retain and (clock := self._estimator.store.clock) is not None:
                self._spill.horizon = clock - self._retain
            self._spill.maintain(0)
        return Changes(self._targets.apply(changes), rejects)
