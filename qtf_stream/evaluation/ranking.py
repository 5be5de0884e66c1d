"""The table that sets methods' scores beside the median's, with or without windows."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from qtf_stream.claims.errors import InputError
from qtf_stream.engine.options import METHODS
from qtf_stream.evaluation.metrics import ERRORS, Bootstrap, relative
from qtf_stream.model.numeric.arrays import Floats

REFERENCE = "median"
TEXT = pd.StringDtype(na_value=np.nan)
TEXT_COLUMNS = ("method", "vs_median", "vs_best", "picked", "error")

OnFit = Callable[[str, float], None]  # what is being fitted, and the share that is done


@dataclass(frozen=True, eq=False)
class Ranking:
    table: pd.DataFrame  # a row for each method, best first
    rank_by: str
    level: float
    held_out: bool  # claims stand in for the truths

    @property
    def scored(self) -> pd.DataFrame:
        """The rows of the methods that can be ranked."""
        return self.table[self.table[self.rank_by].notna()]

    @property
    def advised(self) -> int | None:
        """The row of the best method that streams. That is `auto` unless it is clearly worse."""
        rows = self.scored[self.scored.method.isin(METHODS)]
        if "settings" not in rows:  # which were chosen on other claims than they are compared on
            rows = pd.concat([rows[(rows.method == "auto") & (rows.vs_best == "tied")], rows])
        return int(rows.index[0]) if len(rows) else None


@dataclass
class Results:
    """One method's results, draw by draw."""

    method: str
    losses: list[Floats] = field(default_factory=list)
    seconds: list[float] = field(default_factory=list)
    picks: Counter[str] = field(default_factory=Counter)
    unconverged: int = 0
    error: str | None = None

    @property
    def cpu_seconds(self) -> float:
        return float(np.mean(self.seconds)) if self.seconds else math.nan


def check_metric(rank_by: str) -> None:
    if rank_by not in ERRORS:
        raise InputError(f"cannot rank by {rank_by!r}; choose from {', '.join(ERRORS)}")


def best_first(methods: Sequence[str], errors: Sequence[float]) -> list[int]:
    """The order of the rows. The median wins exact ties."""
    return list(np.lexsort((np.array(methods) != REFERENCE, np.nan_to_num(errors, nan=np.inf))))


def to_table(
    results: Sequence[Results], median: Results, bootstrap: Bootstrap, rank_by: str
) -> pd.DataFrame:
    """A row for each of the results, of which the first is the best."""
    theirs, scores = bootstrap.scores(median.losses), [bootstrap.scores(r.losses) for r in results]
    rows = []
    for record, ours in zip(results, scores, strict=True):
        row: dict[str, object] = {"method": record.method}
        row |= {metric: score[0] for metric, score in ours.items()}
        row["cpu_seconds"] = record.cpu_seconds
        for metric in ERRORS:
            row |= ratio_columns(f"{metric}_ratio", ours[metric], theirs[metric], bootstrap)
        row["cpu_ratio"] = record.cpu_seconds / (median.cpu_seconds or math.nan)
        row["coverage_low"], row["coverage_high"] = bootstrap.interval(ours["coverage"])
        row["vs_median"] = bootstrap.compare(ours[rank_by], theirs[rank_by])
        row["vs_best"] = bootstrap.compare(ours[rank_by], scores[0][rank_by])
        picks = [pick for pick, _ in record.picks.most_common() if pick != record.method]
        row["picked"] = ", ".join(picks) or None
        rows.append(row | {"unconverged": record.unconverged, "error": record.error})
    return pd.DataFrame(rows).astype(dict.fromkeys(TEXT_COLUMNS, TEXT))


def ratio_columns(
    name: str, ours: Floats, theirs: Floats, bootstrap: Bootstrap
) -> dict[str, float]:
    low, high = bootstrap.interval(ratio := relative(ours, theirs))
    return {name: ratio[0], f"{name}_low": low, f"{name}_high": high}


def with_counts(table: pd.DataFrame, tasks: int, truths: "pd.Series[float]") -> pd.DataFrame:
    table = table.assign(tasks=tasks, zero_truths=(truths == 0).sum())
    table["error"] = table.pop("error")
    return table
