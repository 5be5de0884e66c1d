"""What a backtest is scored against: truths or, without those, the claims of held-out sources.

A target has a `task`, a `time`, a `truth` and a `fold`. Each fold is a run of its own.
"""

import numpy as np
import pandas as pd
import pyarrow as pa

from qtf_stream.claims.batch import Tables
from qtf_stream.claims.errors import InputError
from qtf_stream.claims.grid import Grid
from qtf_stream.claims.side_tables import Answers
from qtf_stream.evaluation.sampling import no_overlap
from qtf_stream.model.numeric.arrays import Ints

MOST_FOLDS = 5


def from_truths(truth: Answers, published: Tables) -> pd.DataFrame:
    """A truth with no time is that of all its place's windows."""
    timed = [(*key, value) for key, value in truth.items() if not isinstance(key, str)]
    lasting = pd.Series({key: value for key, value in truth.items() if isinstance(key, str)})
    rows = in_micros(published["truths"], "window_start")
    rows = rows[["task", "time"]].assign(truth=rows.task.map(lasting).astype(float)).dropna()
    targets = pd.DataFrame(timed, columns=rows.columns).astype(rows.dtypes.to_dict())
    targets = pd.concat([targets, rows]).drop_duplicates(["task", "time"]) if len(rows) else targets
    places = published["truths"]["task"].unique().to_pylist()
    if not targets.task.isin(places).any():
        raise no_overlap(places, [*targets.task.unique(), *lasting.index])
    return targets.assign(fold=0)


def from_sources(published: Tables) -> pd.DataFrame:
    """The targets also have a `worker`. Those at one place are in different folds, if they fit."""
    claims = in_micros(published["claims"], "time").dropna(subset="worker")
    if claims.empty:
        raise InputError("no claim names its worker, so no source can be held out; give truths")
    counts = claims.groupby(["worker", "task"]).size().sort_values(ascending=False, kind="stable")
    homes = counts.reset_index().drop_duplicates("worker").sort_values("task", kind="stable")
    folds = pd.Series(np.arange(len(homes)) % MOST_FOLDS, homes.worker)
    targets = claims[["task", "time", "worker"]].assign(truth=claims["value"])
    return targets.assign(fold=claims.worker.map(folds))


def without_known(targets: pd.DataFrame, published: Tables, grid: Grid) -> pd.DataFrame:
    """Leave out the windows that a known answer or a reference has made exact."""
    rows = published["truths"]
    exact = in_micros(rows.filter(np.equal(rows["lower"], rows["upper"])), "window_start")
    known = find(exact, targets.task, grid.floor(targets.time.to_numpy())) >= 0
    return targets[~known].sort_values("time", kind="stable", ignore_index=True)


def in_micros(table: pa.Table, column: str) -> pd.DataFrame:
    """With this column as `time`, in microseconds."""
    others = table.drop_columns([f.name for f in table.schema if pa.types.is_timestamp(f.type)])
    frame: pd.DataFrame = others.append_column("time", table[column].cast(pa.int64())).to_pandas()
    return frame


def find(rows: pd.DataFrame, tasks: "pd.Series[str]", starts: Ints) -> Ints:
    """The position of each of these windows among the rows, or -1."""
    held = pd.MultiIndex.from_frame(rows[["task", "time"]])
    return np.asarray(held.get_indexer(pd.MultiIndex.from_arrays([tasks, starts])))
