"""Which method to use and why, in the same words for the terminal, Python and the report."""

import math
import shlex
from collections.abc import Sequence
from typing import Any

from qtf_stream.engine.declarations import as_flag
from qtf_stream.engine.options import LOOKUPS, METHODS, Options
from qtf_stream.evaluation.backtest.backtest import Backtest
from qtf_stream.evaluation.metrics import MIN_TASKS
from qtf_stream.evaluation.ranking import REFERENCE, Ranking

SLACK = 0.05  # by which coverage may miss its level without remark
AGAINST_MEDIAN = {
    "better": "It is clearly better than the median.",
    "tied": "It cannot be told apart from the median here.",
    "worse": "The median is clearly better here.",
}


def verdict(ranking: Ranking) -> list[str]:
    """The first sentence is the advice."""
    scored, metric = ranking.scored, ranking.rank_by.upper()
    if scored.empty:
        return [f"No method could be scored by {metric}."]
    best, advised = scored.iloc[0], ranking.advised
    row: Any = best if advised is None else scored.loc[advised]
    lines = [_advice(ranking, row, best)]
    if "settings" in row:
        lines.append(f"On the later part, its {_metric(ranking)} is {_size(ranking, row)}.")
    if not math.isnan(row[f"{ranking.rank_by}_ratio_low"]):
        lines += [AGAINST_MEDIAN[row.vs_median]] * (row.method != REFERENCE)
        lines += _rivals(ranking, row, best)
    elif isinstance(ranking, Backtest):
        lines.append("There are too few places and windows to tell any methods apart.")
    else:
        lines.append(f"With fewer than {MIN_TASKS} tasks, no methods can be told apart.")
    return lines + _intervals(ranking, row)


def failures(ranking: Ranking) -> list[str]:
    return [
        f"{', '.join(methods.unique())} failed: {str(error).rstrip('.')}."
        for error, methods in ranking.table.groupby("error", sort=False)["method"]
    ]


def is_too_narrow(coverage: Any, level: float) -> Any:
    return coverage < level - SLACK


def command(backtest: Backtest, reading: Sequence[str] = ()) -> str | None:
    """The run to use. `reading` has the sources, and the flags that name files or map fields."""
    if backtest.advised is None:
        return None
    options, usual = backtest.entries[backtest.advised].options, Options().settings
    changed = {name: value for name, value in options.settings.items() if value != usual[name]}
    files = [name for name in ("known", *LOOKUPS) if getattr(options, name)]
    given = shlex.join(reading) or " ".join(["SOURCE", *(as_flag(name, "FILE") for name in files)])
    flags = (as_flag(name, value) for name, value in changed.items())
    return " ".join(["qtf run", given, *flags, "--out results"])


def name_of(row: Any) -> str:
    settings = row.get("settings", "").removeprefix(f"method={row.method}").strip(", ")
    return f"{row.method} with {settings}" if settings else str(row.method)


def _metric(ranking: Ranking) -> str:
    return ranking.rank_by.upper() + " against held-out claims" * ranking.held_out


def _size(ranking: Ranking, row: Any) -> str:
    ratio = row[f"{ranking.rank_by}_ratio"]
    return f"{ratio:.2f} of the median's" if math.isfinite(ratio) else "above the median's 0"


def _advice(ranking: Ranking, row: Any, best: Any) -> str:
    metric, size = _metric(ranking), _size(ranking, row)
    if row.method not in METHODS:
        size = f", {size}" * (row.method != REFERENCE)
        return (
            f"Of those listed, {name_of(row)} has the lowest {metric}{size}, but `qtf run` cannot "
            "use it."
        )
    if "settings" in row:
        among = "of those that stream, " * (row.name != best.name)
        return f"Use {name_of(row)}: {among}it did best on the earlier part of the history."
    if row[ranking.rank_by] == best[ranking.rank_by]:
        return f"Use {row.method}: it has the lowest {metric}, {size}."
    if row.vs_best == "tied":
        return f"Use {row.method}: its {metric} is {size}, and no method is clearly better."
    return (
        f"Use {row.method} for a stream: of those that stream, it has the lowest {metric}, {size}."
    )


def _rivals(ranking: Ranking, row: Any, best: Any) -> list[str]:
    """Only what would change the choice."""
    others, metric = ranking.scored.drop(row.name), ranking.rank_by
    if "settings" in row and row.name == best.name and len(others):
        if len(better := others[others.vs_best == "better"]):
            return [f"But there, {name_of(better.iloc[0])} did clearly better."]
        tied = int((others.vs_best == "tied").sum())
        close = f"Of the other rows, {tied} may be as good."
        return [close if tied else "Every other row is clearly worse."]
    if row.vs_best != "worse" or best.method == REFERENCE:
        return []
    return [
        f"For a finished file, `qtf fit --method {best.method}` is clearly better, at "
        f"{best[f'{metric}_ratio']:.2f} of the median's. `qtf run` cannot use it."
    ]


def _intervals(ranking: Ranking, row: Any) -> list[str]:
    held = f"{100 * ranking.level:g}% intervals held {row.coverage:.0%} of the truths"
    adjusts = row.method in METHODS and Options(row.method).has_safeguards
    if is_too_narrow(row.coverage, ranking.level):
        fix = " A few known answers (--known), or a larger --shared-error, widen them." * adjusts
        return [f"Warning: its {held}, so they are too narrow.{fix}"]
    if adjusts and row.coverage_low > ranking.level + SLACK:
        return [f"Its {held}. Known answers, or a smaller --shared-error, would narrow them."]
    return []
