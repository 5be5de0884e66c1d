"""A comparison is put into the same words and rounded figures for the terminal and the report."""

import math
from collections.abc import Iterable

from qtf_stream.claims.errors import plural
from qtf_stream.evaluation.comparison import REFERENCE, Comparison
from qtf_stream.evaluation.metrics import CONFIDENCE, ERRORS, MIN_TASKS

NONE = "-"
_list = ", ".join
HELD_OUT_CAVEAT = (
    "There are no truths, so each method is scored against claims that were held out: a fifth "
    "of each task's, and at least one. That measures agreement with the crowd, not accuracy. "
    "It cannot see a bias that the whole crowd shares, or workers who copy each other, and it "
    "cannot check intervals. The held-out claims' own noise is in every score, so the methods "
    "look closer than they are. A few known truths are a better test."
)


def verdict(comparison: Comparison) -> list[str]:
    """Say which method leads, and which differences are more than noise."""
    scored, metric = comparison.scored, comparison.plan.rank_by
    name = metric.upper()
    if scored.empty:
        return [f"No method could be scored by {name}."]
    best = scored.iloc[0]
    lead = f"{best.method} has the lowest {name}"
    if REFERENCE not in comparison.plan.methods:
        lead = f"Of those listed, {lead}"
    if comparison.dataset.truth is None:
        lead += " against held-out claims"
    if best.method != REFERENCE and math.isfinite(ratio := best[f"{metric}_ratio"]):
        lead += f", {ratio:.2f} of the median's"
    if best.tasks < MIN_TASKS:
        return [f"{lead}.", f"With fewer than {MIN_TASKS} tasks, no methods can be told apart."]

    lines = [f"{lead}."]
    if len(rivals := scored.iloc[1:]):
        tied = _list(rivals.method[rivals.vs_best != "worse"])
        clear = "It is clearly ahead of every other method here."
        lines.append(f"Cannot be told apart from it: {tied}." if tied else clear)
    others = scored[scored.method != REFERENCE]
    for outcome, label in (
        ("better", "Better than the median"),
        ("tied", "Cannot be told apart from the median"),
        ("worse", "Worse than the median"),
    ):
        methods = _list(others.method[others.vs_median == outcome])
        if methods or (outcome == "better" and len(others)):
            lines.append(f"{label}: {methods or 'none'}.")
    return lines


def failures(comparison: Comparison) -> list[str]:
    table = comparison.table
    return [
        f"{_list(methods)} failed: {str(error).rstrip('.')}."
        for error, methods in table.groupby("error", sort=False)["method"]
    ]


def notes(comparison: Comparison) -> list[str]:
    """Say what was scored, and what the figures leave out."""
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
    target = "held-out claim" if dataset.truth is None else "truth"
    zeros = f"{table.zero_truths.iloc[0]:,} of {len(comparison.targets):,}"
    lines.append(f"MAPE leaves out {target}s that are 0 ({zeros}).")
    for method, picked in zip(table.method, table.picked.fillna(""), strict=True):
        if picked:
            lines.append(f"{method} picked {picked.replace(', ', ', and in some draws ')}.")
    if unconverged := _list(table.method[table.unconverged > 0]):
        lines.append(f"Stopped at the limit on sweeps, and scored as they stood: {unconverged}.")
    return lines


def legend(comparison: Comparison) -> str:
    level = comparison.plan.options.level
    return (
        f"/med is relative to the median. Its {CONFIDENCE:.0%} interval is from a paired "
        f"bootstrap over tasks. cover is how often a {100 * level:g}% interval holds the truth."
    )


def cells(comparison: Comparison, intervals: Iterable[str]) -> list[list[str]]:
    """Return the table's heading and rows. The errors named in `intervals` get their interval."""
    table = comparison.table
    columns = [["method", *table.method]]
    for metric in dict.fromkeys((comparison.plan.rank_by, *ERRORS)):  # a phone shows the first
        shown = map(_percent if metric == "mape" else _error, table[metric])
        columns += [[metric.upper(), *shown], ["/med", *map(_ratio, table[f"{metric}_ratio"])]]
        if metric in intervals:
            ends = zip(table[f"{metric}_ratio_low"], table[f"{metric}_ratio_high"], strict=True)
            spans = [NONE if math.isnan(a) else f"{_ratio(a)}-{_ratio(b)}" for a, b in ends]
            columns.append([f"{CONFIDENCE:.0%}", *spans])
    columns += [
        ["cover", *(_format(share, ".0%") for share in table.coverage)],
        ["CPU s", *(_format(time, ".3f" if time < 9 else ".1f") for time in table.cpu_seconds)],
        ["/med", *(_format(ratio, ".1f" if ratio < 99 else ".0f") for ratio in table.cpu_ratio)],
    ]
    return [list(row) for row in zip(*columns, strict=True)]


def _format(number: float, spec: str) -> str:
    return NONE if math.isnan(number) else format(number, spec).replace("e+0", "e").replace("+", "")


def _error(number: float) -> str:
    if number and not 1e-3 <= number < 1e6:
        return _format(number, ".1e")
    return _format(number, ".0f" if number >= 999 else ".4f" if number < 1 else "#.4g")


def _ratio(ratio: float) -> str:
    return _format(ratio, ".2f" if ratio < 9.99 else ".0f" if ratio < 9999 else ".0e")


def _percent(share: float) -> str:
    return _format(share, ".1%" if share < 0.999 else ".0%" if share < 999 else ".0e")
