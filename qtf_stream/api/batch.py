"""`fit`: one method, in batch."""

import warnings
from dataclasses import dataclass, field
from typing import Any

import pandas as pd
import pyarrow as pa

from qtf_stream.api.frames import load, to_frame, to_options
from qtf_stream.baselines.batch import batch_fit
from qtf_stream.engine.options import Duration
from qtf_stream.engine.results.decisions import decide


@dataclass(frozen=True, eq=False)
class Result:
    """What `fit` found.

    Attributes:
        truths: task, truth, lower, upper, claims. The bounds are NaN if the method has none.
        abilities: worker, bias, precision, scale, claims, flag. Likewise bias and precision.
        rejects: origin, reason, record; a row for each row that could not be used.
        method: The method that ran: under `auto`, the one that it picked.
        why: Why `auto` picked it. None under other methods.
        converged: Whether the iteration met its tolerance before its limit.
        iterations: Sweeps over the claims.
    """

    truths: pd.DataFrame = field(repr=False)
    abilities: pd.DataFrame = field(repr=False)
    rejects: pd.DataFrame = field(repr=False)
    method: str
    why: str | None
    converged: bool
    iterations: int


def fit(
    claims: pd.DataFrame | pa.Table,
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
) -> Result:
    """Estimate each task's truth, and each worker's bias and precision.

    Args:
        claims: The columns task, worker and value (or label), and optionally time and id.
        method: auto, robust-a, robust-m, qtf-a or qtf-m; or a baseline: mv, avglog, invest,
            truthfinder, lca, median, gtm, tbp, mean, crh, catd, kdem or sureal.
        repeats: Which of a worker's answers to a task counts: last, first or all.
        level: The coverage that intervals aim for.
        offset: The c in robust-m's ln(x + c). By default it is chosen from the claims.
        known: The columns task and truth. Those tasks are pinned and, except under a baseline,
            correct the others for a bias or slope that the crowd shares.
        bounds: The lowest and highest that a truth can be.
        out_of_bounds: What becomes of a claim outside them: reject, clip or allow.
        window: A length of time, such as "5min". A task then has a truth for each window.
        grace: How long after its end a window stays open, in an `Engine`. By default, one window.
        max_skew: How far past the clock a claim may be dated.
        smooth: Whether a task's last window is the prior for its next. By default it is.
        half_life: The event time in which a worker's old evidence fades by half.
        target_width: Gives the truths a column `done`: whether the interval is no wider than this.

    Raises:
        InputError: An option is wrong, a column is missing, or every row is rejected.
    """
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
    processor = batch_fit(options)
    rejects = load(processor, claims, "; see result.rejects")
    # Nothing was published before, so the changes are the results.
    changes = decide(processor.settle(), options)
    tables = {name: table.drop_columns("deleted") for name, table in changes.items()}
    summary: dict[str, Any] = processor.describe()
    if "known" in summary and not summary["known"]["with_claims"]:
        warnings.warn("no known answer's task has claims; are they spelt alike?", stacklevel=2)
    return Result(
        to_frame(tables["truths"]),
        to_frame(tables["abilities"]),
        to_frame(rejects),
        summary["method"],
        summary["why"],
        summary["converged"],
        summary["iterations"],
    )
