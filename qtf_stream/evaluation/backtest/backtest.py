"""A whole backtest: its jobs are run side by side, and their outcomes are ranked."""

import os
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd
import pyarrow as pa

from qtf_stream.claims.errors import InputError
from qtf_stream.claims.side_tables import Answers
from qtf_stream.engine.options import Options
from qtf_stream.evaluation.backtest import runs, targets
from qtf_stream.evaluation.backtest.plan import BacktestPlan, Combination, options_for
from qtf_stream.evaluation.backtest.runs import Found, Job, Outcome
from qtf_stream.evaluation.backtest.scores import Scorer, beyond_claims
from qtf_stream.evaluation.ranking import (
    REFERENCE,
    TEXT,
    OnFit,
    Ranking,
    best_first,
    to_table,
    with_counts,
)
from qtf_stream.evaluation.trial import Trial

EARLIER = 2 / 3  # of the scored windows are those on which settings are chosen

Submit = Callable[[Job], "Future[Outcome]"]  # starts `runs.run` on the history, somewhere


class Entry(NamedTuple):
    """A row of the table."""

    method: str
    combination: Combination
    found: Found | str
    naive: pd.DataFrame | None

    @property
    def options(self) -> Options:
        return options_for(self.method, self.combination.options)


@dataclass(frozen=True, eq=False)
class Backtest(Ranking):
    plan: BacktestPlan
    log: pa.Table
    auto: Trial  # on all the claims, under the first combination
    entries: list[Entry]  # in the table's order
    median: Entry
    scorer: Scorer  # of the targets that the table reports on
    targets: pd.DataFrame  # all, even those that were not scored
    split: int | None  # the start of the later part, if settings were chosen on the earlier

    @property
    def rejected(self) -> Counter[str]:
        return cast(Counter[str], self.auto.summary["rejected"])


def backtest(
    log: pa.Table,
    truth: Answers | None,
    plan: BacktestPlan,
    on_fit: OnFit = lambda *_: None,
    submit: Submit | None = None,
) -> Backtest:
    """`log` is what a `ClaimLog` published. Without `submit`, the jobs run on threads."""
    on_fit("auto", 0)
    auto, grid = runs.attempt(log, plan.options), plan.options.grid
    if "claims" not in auto.tables:
        reasons = "; ".join(cast(Counter[str], auto.summary["rejected"])) or "there are none"
        raise InputError(f"no claim is in a window ({reasons}); give claims that have times")
    wanted = (
        targets.from_sources(auto.tables)
        if truth is None
        else targets.from_truths(truth, auto.tables)
    )
    wanted = targets.without_known(wanted, auto.tables, grid)
    wanted["window"] = grid.floor(wanted.time.to_numpy())
    windows = len(auto.tables["claims"]["window_start"].unique())
    folds = wanted.fold.nunique()
    methods = plan.methods(folds * windows, folds * len(auto.tables["claims"]))
    *entries, median = _run(log, wanted, plan, methods, auto, on_fit, submit)

    later, split = wanted, None
    scorable = wanted[_has_claims([*entries, median], len(wanted))]
    if scorable.empty:
        raise InputError(_why_unscorable(truth is None))
    scorer = chooser = _scorer(scorable, plan)
    if plan.is_search:
        starts = scorable.window.unique()
        if len(starts) < 2:
            raise InputError("settings need one window to be chosen on and another to be scored")
        split = int(starts[max(int(EARLIER * len(starts)), 1)])
        later, is_later = wanted[wanted.window >= split], scorable.window >= split
        scorer, chooser = (_scorer(scorable[part], plan) for part in (is_later, ~is_later))
    errors = [_error(chooser, entry, plan.rank_by) for entry in entries]
    order = best_first([entry.method for entry in entries], errors)
    entries = [entries[k] for k in order]

    results = [scorer.results(entry.method, entry.found) for entry in entries]
    reference = scorer.results(REFERENCE, median.found)
    table = to_table(results, reference, scorer.bootstrap, plan.rank_by)
    table = with_counts(
        table, len(scorer.targets[["task", "window"]].drop_duplicates()), scorer.targets.truth
    )
    if plan.is_search:
        table["settings"] = pd.array([entry.combination.settings for entry in entries], TEXT)
        table[f"earlier_{plan.rank_by}"] = np.take(errors, order)
    table = table.join(_beyond_claims(entries, later, plan))
    about = plan.rank_by, plan.options.level, truth is None
    return Backtest(table, *about, plan, log, auto, entries, median, scorer, wanted, split)


def _run(
    log: pa.Table,
    wanted: pd.DataFrame,
    plan: BacktestPlan,
    methods: tuple[str, ...],
    auto: Trial,
    on_fit: OnFit,
    submit: Submit | None,
) -> list[Entry]:
    """An entry for each method under each combination, and last the reference's."""
    folds = [fold for _, fold in wanted.groupby("fold")] or [wanted]
    listed = [(one.method,) if one.method else methods for one in plan.combinations]
    fitted = [tuple(dict.fromkeys((*listed[0], REFERENCE))), *listed[1:]]
    jobs = [
        Job(one.options, own, fold)
        for one, own in zip(plan.combinations, fitted, strict=True)
        for fold in folds
    ]
    first = None if "worker" in wanted else auto
    if len(jobs) == 1:
        share = {method: k / len(fitted[0]) for k, method in enumerate(fitted[0])}
        outcomes = [runs.run(log, jobs[0], first, lambda method: on_fit(method, share[method]))]
    else:
        with _threads(log) as on_a_thread:
            futures = list(map(submit or on_a_thread, jobs))
            on_fit(f"{len(jobs):,} runs", 0)
            for done, future in enumerate(as_completed(futures), 1):
                future.result()  # so that a failure ends the rest
                on_fit(f"{len(jobs):,} runs", done / len(jobs))
        outcomes = [future.result() for future in futures]

    def entry(method: str, k: int) -> Entry:
        own = outcomes[k * len(folds) : (k + 1) * len(folds)]
        naive = None if own[0].naive is None else pd.concat([one.naive for one in own])
        return Entry(
            method, plan.combinations[k], _joined([one.found[method] for one in own]), naive
        )

    return [*(entry(m, k) for k, own in enumerate(listed) for m in own), entry(REFERENCE, 0)]


@contextmanager
def _threads(log: pa.Table) -> Iterator[Submit]:
    """The engine's kernels, NumPy and Arrow all release the GIL."""
    affinity: Any = getattr(os, "sched_getaffinity", None)
    pool = ThreadPoolExecutor(len(affinity(0)) if affinity else os.cpu_count())
    try:
        yield lambda job: pool.submit(runs.run, log, job)
    finally:
        pool.shutdown(cancel_futures=True)


def _joined(folds: list[Found | str]) -> Found | str:
    """A method that fails in one fold fails in all, or the scores would not be paired."""
    if errors := [one for one in folds if isinstance(one, str)]:
        return errors[0]
    found = cast(list[Found], folds)
    return Found(pd.concat(one.rows for one in found).sort_index(), found[0].trial)


def _has_claims(entries: list[Entry], count: int) -> Any:
    """Which targets every method that worked had claims for."""
    counts = [entry.found.rows.claims for entry in entries if isinstance(entry.found, Found)]
    return (np.reshape(counts, (len(counts), count)) > 0).all(axis=0)


def _scorer(some: pd.DataFrame, plan: BacktestPlan) -> Scorer:
    return Scorer(some, plan.sampling.seed, plan.sampling.round)


def _error(scorer: Scorer, entry: Entry, metric: str) -> float:
    return scorer.scores(entry.found.rows)[metric][0] if isinstance(entry.found, Found) else np.nan


def _beyond_claims(entries: list[Entry], wanted: pd.DataFrame, plan: BacktestPlan) -> pd.DataFrame:
    ahead = {
        row: (entry.found.rows, entry.naive)
        for row, entry in enumerate(entries)
        if isinstance(entry.found, Found) and entry.naive is not None and entry.options.looks_ahead
    }
    if not ahead:
        return pd.DataFrame()
    scorer = _scorer(wanted, plan)
    table = pd.DataFrame([beyond_claims(scorer, *one) for one in ahead.values()], list(ahead))
    fills = any(one.options.fill for one in plan.combinations)
    return table if fills else table.loc[:, ~table.columns.str.startswith("fill_")]


def _why_unscorable(held_out: bool) -> str:
    if held_out:
        return "no window has claims by two sources, so none can be held out; give truths"
    return (
        "no window has both claims and a truth that is not a known answer; check that the truths' "
        "window_start is in the claims' period and time zone"
    )
