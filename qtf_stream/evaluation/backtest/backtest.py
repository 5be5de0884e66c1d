"""A whole backtest: what its jobs found is scored against the targets, and ranked."""

from collections import Counter
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import pandas as pd
import pyarrow as pa

from qtf_stream.claims.errors import InputError
from qtf_stream.claims.side_tables import Answers
from qtf_stream.evaluation.backtest import runs, targets
from qtf_stream.evaluation.backtest.jobs import Entry, Submit, run_all
from qtf_stream.evaluation.backtest.plan import BacktestPlan
from qtf_stream.evaluation.backtest.runs import Found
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
    *entries, median = run_all(log, wanted, plan, methods, auto, on_fit, submit)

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
    table = table.assign(**_beyond_claims(entries, later, plan))
    about = plan.rank_by, plan.options.level, truth is None
    return Backtest(table, *about, plan, log, auto, entries, median, scorer, wanted, split)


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
