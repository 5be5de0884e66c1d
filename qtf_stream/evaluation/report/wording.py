"""The notes under a ranking: what was scored, and what the figures leave out."""

import numpy as np

from qtf_stream.claims.errors import plural
from qtf_stream.engine.options import ALL_METHODS
from qtf_stream.evaluation.backtest.backtest import Backtest
from qtf_stream.evaluation.comparison import Comparison
from qtf_stream.evaluation.metrics import CONFIDENCE, MIN_LEVELS
from qtf_stream.evaluation.ranking import Ranking
from qtf_stream.evaluation.report.verdict import is_too_narrow

HELD_OUT_CAVEAT = (
    "There are no truths, so each method is scored against claims that were held out: a fifth "
    "of each task's, and at least one. That measures agreement with the crowd, not accuracy. "
    "It cannot see a bias that the whole crowd shares, or workers who copy each other, and it "
    "cannot check intervals. The held-out claims' own noise is in every score, so the methods "
    "look closer than they are. A few known truths are a better test."
)
HELD_OUT_SOURCES = (
    "There are no truths, so {how} held out in turn, and the estimates from the rest are scored "
    "against {whose} claims. That measures agreement between sources, not accuracy. It cannot see "
    "an error that they share, or sources that copy each other, and it cannot check intervals. The "
    "held-out source's own bias and noise are in every score, so the methods look closer than "
    "they are. A few hand counts are a better test."
)


def notes(ranking: Ranking) -> list[str]:
    table = ranking.table
    if isinstance(ranking, Backtest):
        lines, targets = _of_backtest(ranking), ranking.scorer.targets
    else:
        assert isinstance(ranking, Comparison)
        lines, targets = _of_comparison(ranking), ranking.targets
    target = "held-out claim" if ranking.held_out else "truth"
    zeros = f"{table.zero_truths.iloc[0]:,} of {len(targets):,}"
    lines.append(f"MAPE leaves out {target}s that are 0 ({zeros}).")
    for method, picked in table[["method", "picked"]].dropna().drop_duplicates("method").to_numpy():
        lines.append(f"{method} picked {picked.replace(', ', ', and in some draws ')}.")
    if unconverged := ", ".join(table.method[table.unconverged > 0].unique()):
        lines.append(f"Stopped at the limit on sweeps, and scored as they stood: {unconverged}.")
    narrow = table[is_too_narrow(table.coverage, ranking.level)].drop_duplicates("method")
    if listed := ", ".join(f"{row.method} ({row.coverage:.0%})" for row in narrow.itertuples()):
        lines.append(f"Intervals that are too narrow for {100 * ranking.level:g}%: {listed}.")
    return lines


def legend(ranking: Ranking) -> str:
    units = "spans of time and places" if isinstance(ranking, Backtest) else "tasks"
    text = (
        f"/med is relative to the median. Its {CONFIDENCE:.0%} interval is from a paired bootstrap "
        f"over {units}. cover is how often a {100 * ranking.level:g}% interval holds the truth."
    )
    if ranking.table.columns.str.endswith("_last_ratio").any():
        text += " /last is relative to the last value, and /week to the same time last week."
    return text


def _of_comparison(comparison: Comparison) -> list[str]:
    dataset, table, sampling = comparison.dataset, comparison.table, comparison.plan.sampling
    draws = f"Means over {sampling.draws:,} draws, each with" if sampling.draws > 1 else "Fitted"
    lines = [HELD_OUT_CAVEAT] if dataset.truth is None else []
    lines.append(
        f"{draws} {plural(round(comparison.claims_per_draw), 'claim')} on "
        f"{plural(round(comparison.tasks_per_draw), 'task')}; "
        f"{plural(table.tasks.iloc[0], 'task')} scored in all."
        + (" Estimates are rounded." if sampling.round else "")
    )
    lacking = "one claim" if dataset.truth is None else "no truth"
    fate = "fitted but not scored" if sampling.tasks is None else "not drawn"
    if unscored := dataset.claims.task.nunique() - len(dataset.scorable):
        lines.append(f"{plural(unscored, 'task')} with {lacking}: {fate}.")
    if dataset.unclaimed_truths:
        lines.append(f"{plural(dataset.unclaimed_truths, 'truth')} with no claims: not scored.")
    if dataset.filtered_claims:
        lines.append(f"{plural(dataset.filtered_claims, 'claim')} left out by the minimums.")
    return lines


def _of_backtest(backtest: Backtest) -> list[str]:
    plan, targets, scored, lines = backtest.plan, backtest.targets, backtest.scorer.targets, []
    if backtest.held_out:
        groups = f"{targets.fold.nunique()} groups of sources, each spread over the places, are"
        is_single = targets.worker.nunique() == targets.fold.nunique()
        how, whose = ("each source is", "its") if is_single else (groups, "their")
        lines.append(HELD_OUT_SOURCES.format(how=how, whose=whose))
    places = scored.task.nunique()
    lines.append(
        f"Replayed {plural(len(backtest.auto.tables['claims']), 'claim')} in order of time; "
        f"{plural(backtest.table.tasks.iloc[0], 'window')} at {plural(places, 'place')} scored, "
        "each as it was when it became final."
    )
    if backtest.split is not None:
        lines.append(
            "The rows are in order of their error on the earlier part, before "
            f"{np.datetime64(backtest.split, 'us').astype('M8[s]')}Z. Every other figure is from "
            "the later part."
        )
    elif silent := len(targets) - len(scored):
        kind = "held-out claim" if backtest.held_out else "truth"
        lines.append(f"{plural(silent, kind)} in windows with no claims: not in the main scores.")
    lines += [f"{count:,} rejected: {reason}." for reason, count in backtest.rejected.items()]
    if places < MIN_LEVELS:
        lines.append("With so few places, the ratios' intervals hold for these places only.")
    if not (plan.named or plan.is_search or len(backtest.table) == len(ALL_METHODS)):
        lines.append("On a history of this size, the slower methods run only if they are named.")
    if "ewma" in set(backtest.table.method) and any(c.options.half_life for c in plan.combinations):
        lines.append("For ewma, the half-life is that of its moving average.")
    return lines
