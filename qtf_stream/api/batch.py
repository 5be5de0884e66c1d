"""`fit`: one method, in batch."""

import warnings
from dataclasses import dataclass, field
from typing import Any

import pandas as pd
import pyarrow as pa

from qtf_stream.api.frames import fit_all, to_frame
from qtf_stream.api.keywords import to_options, with_options
from qtf_stream.baselines.batch import batch_fit
from qtf_stream.claims.batch import KEYS
from qtf_stream.engine.results.targets import Targets


@dataclass(frozen=True, eq=False)
class Result:
    """What `fit` found.

    Attributes:
        truths: task, truth, lower, upper, claims. The bounds are NaN if the method has none.
        abilities: worker, bias, precision, scale, claims, flag, flagged_since, copy_of. Likewise
            bias and precision.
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


@with_options
def fit(claims: pd.DataFrame | pa.Table, method: str = "auto", **options: Any) -> Result:
    """Estimate each task's truth, and each worker's bias and precision.

    Args:
        claims: The columns task, worker and value (or label), and optionally time and id.

    Raises:
        InputError: An option is wrong, a column is missing, or every row is rejected.
    """
    processor = batch_fit(to_options(method=method, **options))
    tables = Targets(processor.store.options).apply(
        fit_all(processor, claims, "; see result.rejects")
    )
    summary: dict[str, Any] = processor.describe()
    if "known" in summary and not summary["known"]["with_claims"]:
        warnings.warn("no known answer's task has claims; are they spelt alike?", stacklevel=2)
    # Nothing was published before, so the changes are the results.
    truths, abilities = (to_frame(tables[name].drop_columns("deleted")) for name in KEYS)
    about = (summary[name] for name in ("method", "why", "converged", "iterations"))
    return Result(truths, abilities, to_frame(tables["rejects"]), *about)
