"""A ranking's tables as rounded figures, for the terminal and the report. Each has a heading."""

import math
from collections.abc import Iterable

import pandas as pd

from qtf_stream.evaluation.metrics import CONFIDENCE, ERRORS
from qtf_stream.evaluation.ranking import Ranking

NONE = "-"
BEYOND_CLAIMS = {"fill": "silent", "forecast": "forecast"}  # the prefixes of columns, in words

Cells = list[list[str]]


def scores(ranking: Ranking, intervals: Iterable[str]) -> Cells:
    """The errors named in `intervals` get their interval."""
    table = ranking.table
    columns = [["method", *table.method]]
    for metric in dict.fromkeys((ranking.rank_by, *ERRORS)):  # a phone shows the first
        shown = _errors(metric, table[metric])
        columns += [[metric.upper(), *shown], ["/med", *map(_ratio, table[f"{metric}_ratio"])]]
        columns += [_spans(table, f"{metric}_ratio")] * (metric in intervals)
    columns += [
        _cover(table.coverage),
        ["CPU s", *(_format(time, ".3f" if time < 9 else ".1f") for time in table.cpu_seconds)],
        ["/med", *(_format(ratio, ".1f" if ratio < 99 else ".0f") for ratio in table.cpu_ratio)],
    ]
    return _rows(columns)


def search(ranking: Ranking) -> Cells:
    """The settings that were tried, on the earlier part of the history and then on the later."""
    table, metric = ranking.table, ranking.rank_by
    columns = [["method", *names(table)], ["earlier", *_errors(metric, table[f"earlier_{metric}"])]]
    columns += [[metric.upper(), *_errors(metric, table[metric])]]
    columns += [["/med", *map(_ratio, table[f"{metric}_ratio"])], _spans(table, f"{metric}_ratio")]
    return _rows([*columns, _cover(table.coverage)])


def beyond_claims(ranking: Ranking) -> dict[str, Cells]:
    """A table for silent windows and one for forecasts, if there are any."""
    tables = {}
    for kind, title in BEYOND_CLAIMS.items():
        if f"{kind}_scored" in ranking.table:
            table = ranking.table[ranking.table[f"{kind}_scored"].notna()]
            columns = [[title, *names(table)], ["MAE", *map(_error, table[f"{kind}_mae"])]]
            for naive in ("last", "week"):
                ratio = f"{kind}_{naive}_ratio"
                columns += [[f"/{naive}", *map(_ratio, table[ratio])], _spans(table, ratio)]
            tables[kind] = _rows([*columns, _cover(table[f"{kind}_coverage"])])
    return tables


def names(table: pd.DataFrame) -> list[str]:
    if "settings" not in table:
        return list(table.method)
    pairs = zip(table.method, table.settings, strict=True)
    return [text if "method=" in text else f"{method} {text}" for method, text in pairs]


def _rows(columns: Cells) -> Cells:
    return [list(row) for row in zip(*columns, strict=True)]


def _spans(table: pd.DataFrame, ratio: str) -> list[str]:
    ends = zip(table[f"{ratio}_low"], table[f"{ratio}_high"], strict=True)
    spans = (NONE if math.isnan(a) else f"{_ratio(a)}-{_ratio(b)}" for a, b in ends)
    return [f"{CONFIDENCE:.0%}", *spans]


def _errors(metric: str, numbers: Iterable[float]) -> Iterable[str]:
    return map(_percent if metric == "mape" else _error, numbers)


def _cover(shares: Iterable[float]) -> list[str]:
    return ["cover", *(_format(share, ".0%") for share in shares)]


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
