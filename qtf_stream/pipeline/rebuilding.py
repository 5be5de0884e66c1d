"""Giving a saved state other model options, by running the claims in its log again.

The log has the claims of the open rows, and of those that became final since it was compacted.
Earlier final rows stay as they are. What was learnt from them stays too, if the model can use it.
"""

from collections import Counter
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from qtf_stream.claims.batch import END_OF_TIME, NO_TIME, TEXT, Tables, with_added
from qtf_stream.claims.errors import InputError
from qtf_stream.claims.parsed import Parsed
from qtf_stream.engine import screening
from qtf_stream.engine.durations import now
from qtf_stream.engine.estimator import Estimator
from qtf_stream.engine.options import Options
from qtf_stream.engine.results.tables import merge, no_changes
from qtf_stream.engine.store.claim_store import ClaimStore
from qtf_stream.model.numeric.arrays import Bools, Ints
from qtf_stream.pipeline.step import process, screen
from qtf_stream.state import format as fmt
from qtf_stream.state import tracked
from qtf_stream.state.changes import as_changes, deletions
from qtf_stream.state.database import pack
from qtf_stream.state.history.history import History
from qtf_stream.state.journal import Journal
from qtf_stream.state.restore import RestorableEstimator

MISFIT = (
    "some final rows cannot be recomputed, as their claims have left the state, and would not fit "
    "a table with these options. Nothing was changed; read the sources into a new --state folder"
)


@dataclass
class Report:
    finals: int = 0  # the rows that were recomputed,
    still_open: int = 0
    kept: int = 0  # and the final rows that could not be,
    kept_from: int = END_OF_TIME  # whose windows are between these times
    kept_to: int = NO_TIME
    partial: int | None = None  # the start of a window that lacks its earliest claims
    forgot: bool = False  # what was learnt from the claims that have left the state
    rejected: Counter[str] = field(default_factory=Counter)  # by the new options, for each reason


class Rebuild:
    def __init__(self, journal: Journal, options: Options) -> None:
        self._journal, self._old, self._new = journal, journal.options(), options.for_stream()
        self._estimator, self._report = Estimator(options), Report()
        self._estimator.evicts = False  # so that the log keeps these claims for another rebuild
        self._estimator.explains_finals = True
        self._start = self._first_start()
        self._logged = pa.array([], TEXT)  # the tasks that the log has claims on
        self._replaced: list[pa.Table] = []  # the final rows that have been recomputed

    def run(self) -> Report:
        """Nothing is written until the one transaction at the end."""
        journal, report, claims = self._journal, self._report, self._logged_claims()
        self._logged = claims.claims.task.unique()
        report.forgot = journal.header.logged_since is not None and not self._carry_evidence()
        rejects, changes = self._replay(claims)
        report.rejected = Counter(rejects["reason"].to_pylist())
        if rejects and len(rejects) == len(claims.claims):
            raise InputError(
                f"these options would reject every claim ({rejects['reason'][0]}); choose others"
            )
        truths, results = changes["truths"], as_changes(self._estimator.results())
        finals = truths.filter(truths["final"]) if self._new.closes else truths[:0]
        report.finals, report.still_open = len(finals), len(results["truths"])
        results["truths"] = pa.concat_tables([finals, results["truths"]])
        with journal.db.transaction():
            (history := History(journal.db)).drop_finals(self._are_stale)
            self._save(finals, results, rejects)
            history.keep_finals(journal.header.revision, changes, self._estimator.store)
        journal.db.shrink()
        return report

    def _first_start(self) -> int | None:
        """The start of the first new window, where the log does not go back to the beginning."""
        header, grid = self._journal.header, self._new.grid
        if header.logged_since is None or not (self._old.window and self._new.window):
            return None
        whole = int(grid.end_of(header.logged_since - 1))
        if whole <= (header.frontier or whole):
            return whole
        self._report.partial = int(grid.floor(header.logged_since))  # it is still open
        return self._report.partial

    def _logged_claims(self) -> Parsed:
        """Those that have not been corrected or retracted, in order of time."""
        store = ClaimStore(self._old)
        for rows in self._journal.db.merged_parts(fmt.CLAIMS, 0):
            store.apply(fmt.claims_from_table(rows))
        claims = store.history()
        claims = claims.take(np.argsort(claims.time, kind="stable"))
        return Parsed.of(claims, "the saved claims in order of time", np.arange(len(claims)) + 1)

    def _carry_evidence(self) -> bool:
        """Returns whether the new model can use what the old one learnt from evicted claims."""
        old, new, facts = self._old, self._new, self._journal.db.facts(fmt.EVICTED)
        models = [
            one.tracking or (one.method, one.offset, one.closes, bool(one.window))
            for one in (old, new)
        ]
        if not facts or models[0] != models[1]:
            return False
        RestorableEstimator(self._estimator).restore_evicted(facts, self._journal.evicted_tables())
        if new.tracking:
            tracked.change_grid(self._estimator.store, old.grid)
        return True

    def _replay(self, parsed: Parsed) -> tuple[pa.Table, Tables]:
        """Returns the rejects, and every row as a change."""
        estimator, start = self._estimator, self._start
        # The log has counts, whatever their workers' units, and capacities have been applied.
        untabled = replace(self._new, task_table=None, worker_table=None)
        claims, refused, *_ = screening.against_options(untabled, parsed.claims)
        parsed = replace(parsed, claims=claims).without(refused)
        parsed = parsed.without(screen(estimator, parsed.claims, in_turn=False))
        newest = int(parsed.claims.time.max(initial=NO_TIME))
        if start is not None:  # the earlier claims teach the model, but have their rows already
            estimator.load(parsed.claims.filter(parsed.claims.time < start))
            RestorableEstimator(estimator).close_before(start)
            parsed = parsed.filtered(parsed.claims.time >= start)
        wanted = self._watermark(newest)
        if self._journal.header.frontier is not None:
            estimator.store.reached = wanted  # as it was trusted before
        parsed, changes, watermark = process(estimator, parsed, lambda _: wanted)
        parts = [no_changes(self._new), changes]
        if estimator.store.counters.claims:
            parts.append(estimator.settle(None, watermark))
        if self._was_finalized(newest):
            parts.append(estimator.settle(None, END_OF_TIME))
        return parsed.rejects(), merge(parts)

    def _watermark(self, newest: int) -> int:
        """One that makes final as much as was so before."""
        frontier, old, new = self._journal.header.frontier, self._old.micros, self._new.micros
        if frontier is None or bool(old.window) != bool(new.window):
            return min(newest, now())
        if not new.window:
            return frontier + new.close_after - 1
        return frontier - 1 if self._was_finalized(newest) else frontier + new.grace

    def _was_finalized(self, newest: int) -> bool:
        """Whether no window was open, and no new one would take in a later claim."""
        frontier = self._journal.header.frontier
        if frontier is None or newest == NO_TIME or not (self._old.window and self._new.window):
            return False
        return newest < frontier == self._new.grid.floor(frontier) and not len(
            self._journal.results()["truths"]
        )

    def _save(self, finals: pa.Table, results: Tables, rejects: pa.Table) -> None:
        journal, header, store = self._journal, self._journal.header, self._estimator.store
        before = journal.last_rows()
        journal.db.rewrite(fmt.FINALS, self._keep)
        before["truths"] = pa.concat_tables([*self._replaced, before["truths"]])
        if not self._new.close_after:
            journal.db.drop_names()
        header.revision += 1
        if self._start is not None:
            header.logged_since = max(self._start, header.logged_since or self._start)
        for name, change in (("rejected", len(rejects)), ("accepted", -len(rejects))):
            header.counts[name] = max(header.counts.get(name, 0) + change, 0)
        header.reasons = dict(Counter(header.reasons) + self._report.rejected)
        journal.adopt(self._estimator)
        journal.rewrite(deletions(before, results))
        journal.spill.keep(header.revision, {"truths": finals}, store.frontier)
        journal.db.append(fmt.REJECTS, header.revision, pack(rejects), store.clock)

    def _are_stale(self, finals: pa.Table) -> Bools:
        """Which of these final rows, or their claims, have been recomputed."""
        if (logged_since := self._journal.header.logged_since) is None:
            return np.ones(len(finals), bool)
        if not self._old.window:
            return np.asarray(pc.is_in(finals["task"], self._logged))
        # A partial window replaces only the row that has its key, and those that it can see.
        starts, start = (
            _times(finals, "window_start"),
            END_OF_TIME if self._start is None else self._start,
        )
        return np.asarray((starts == start) | (starts >= max(start, logged_since)))

    def _keep(self, finals: pa.Table) -> pa.Table:
        """Those of these final rows that have not been recomputed."""
        old, new, report, stale = self._old, self._new, self._report, self._are_stale(finals)
        columns = [name for name in finals.column_names if name != fmt.CLOSED_AT]
        self._replaced.append(with_added(finals.filter(stale).select(columns), old.columns))
        kept = finals.filter(~stale)
        if kept and (bool(old.window), old.closes) != (bool(new.window), new.closes):
            raise InputError(MISFIT)
        report.kept += len(kept)
        if kept and old.window:
            report.kept_from = min(report.kept_from, int(_times(kept, "window_start").min()))
            report.kept_to = max(report.kept_to, int(_times(kept, "window_end").max()))
        return kept


def _times(rows: pa.Table, column: str) -> Ints:
    return np.asarray(rows[column].cast(pa.int64()))
