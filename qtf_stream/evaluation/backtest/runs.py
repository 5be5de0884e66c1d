"""One job of a backtest: some methods on one history, and what each said of the targets."""

import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from qtf_stream.claims.batch import FORECAST_COLUMNS, TEXT, ClaimBatch, Tables
from qtf_stream.claims.errors import InputError
from qtf_stream.claims.grid import WEEK
from qtf_stream.engine.options import METHODS, Options
from qtf_stream.engine.screening import NEGATIVE
from qtf_stream.evaluation.backtest.plan import options_for
from qtf_stream.evaluation.backtest.replay import replay
from qtf_stream.evaluation.backtest.targets import find, in_micros
from qtf_stream.evaluation.trial import HAS_NEGATIVES, MethodError, Trial, fit_once, timed
from qtf_stream.model.numeric.arrays import Ints

ESTIMATES = ["truth", "lower", "upper"]


class Job(NamedTuple):
    options: Options
    methods: tuple[str, ...]
    targets: pd.DataFrame  # if they have a `worker`, its claims are held out


class Found(NamedTuple):
    """What a method had published for each target's window."""

    rows: pd.DataFrame  # the ESTIMATES, `claims` and any forecasts of it; NaN where it had none
    trial: Trial  # without its tables


class Outcome(NamedTuple):
    found: dict[str, Found | str]  # by method: or why it failed
    naive: pd.DataFrame | None  # for each target: the `last` value, that `ahead`, and last `week`'s


def run(
    log: pa.Table, job: Job, auto: Trial | None = None, on_method: Callable[[str], object] = str
) -> Outcome:
    """`auto` is that method's trial on this history, if it has been made already."""
    options, targets = job.options, job.targets
    if "worker" in targets:
        log = log.filter(
            pc.invert(pc.is_in(log["worker"], pa.array(targets.worker.unique(), TEXT)))
        )
    auto, found = auto or attempt(log, options), dict[str, Found | str]()
    for method in job.methods:
        on_method(method)
        try:
            trial = trial_of(method, log, auto, options)
            found[method] = Found(_align(trial.tables, targets, options), trial.without_tables())
        except (MethodError, InputError) as error:
            found[method] = str(error)
    return Outcome(found, _naive(auto.tables, targets, options) if options.looks_ahead else None)


def attempt(log: pa.Table, options: Options) -> Trial:
    """Replay the history with one of the methods that stream."""

    def fit() -> tuple[Tables, dict[str, object]]:
        tables, summary, rejected = replay(log, options)
        if rejected[NEGATIVE]:
            raise MethodError(HAS_NEGATIVES)
        return tables, summary | {"rejected": rejected}

    return timed(fit, options, time.thread_time)  # other jobs may be running beside it


def trial_of(method: str, log: pa.Table, auto: Trial, options: Options) -> Trial:
    """A baseline is given the claims that counted under `auto`."""
    options = options_for(method, options)
    if method in METHODS:
        return auto if method == "auto" else attempt(log, options)
    return timed(partial(fit_once, _counted(auto.tables), options, True), options, time.thread_time)


def _counted(published: Tables) -> ClaimBatch:
    if (claims := published.get("claims")) is None:
        return ClaimBatch.empty()
    columns = {"task": claims["task"], "worker": claims["worker"].fill_null("")}
    columns |= {"value": claims["value"], "time": claims["time"].cast(pa.int64())}
    return ClaimBatch.from_columns(
        columns | {"retract": pa.chunked_array([np.zeros(len(claims), bool)])}
    )


def _align(published: Tables, targets: pd.DataFrame, options: Options) -> pd.DataFrame:
    rows = in_micros(published["truths"], "window_start")
    if lost := np.count_nonzero(~np.isfinite(rows.truth)):
        raise MethodError(f"it gave no finite estimate for {lost:,} of {len(rows):,} windows")
    numbers = options.grid.numbers(targets.time.to_numpy())

    def of(columns: list[str], numbers: Ints) -> pd.DataFrame:
        at = find(rows, targets.task, options.grid.starts(numbers))
        return rows[columns].reindex(at).set_axis(targets.index).astype(float)

    found = of([*ESTIMATES, "claims"], numbers)
    if "forecast" in rows:
        found = found.join(of(list(FORECAST_COLUMNS), numbers - _ahead(options)))
    return found


def _naive(published: Tables, targets: pd.DataFrame, options: Options) -> pd.DataFrame:
    """What could be said of a window with no model, from the medians of earlier ones."""
    grid, batch = options.grid, _counted(published)
    claims = pd.DataFrame({"task": batch.task.to_pandas(), "time": grid.floor(batch.time)})
    medians = claims.assign(value=batch.value).groupby(["time", "task"], as_index=False).median()
    numbers = grid.numbers(times := targets.time.to_numpy())

    def last_by(numbers: Ints) -> "pd.Series[float]":
        wanted = targets[["task"]].assign(time=grid.starts(numbers))
        last = pd.merge_asof(wanted, medians.astype(wanted.dtypes.to_dict()), on="time", by="task")
        return last["value"].set_axis(targets.index)

    # On a calendar, the same time last week may be an hour more or less ago.
    shift = grid.clock(numbers) - WEEK - grid.clock(grid.numbers(times - WEEK))
    at = find(medians, targets.task, grid.floor(times - WEEK + shift * bool(grid.calendar)))
    week = medians["value"].reindex(at).set_axis(targets.index)
    ahead = last_by(numbers - _ahead(options))
    return pd.DataFrame({"last": last_by(numbers), "ahead": ahead, "week": week})


def _ahead(options: Options) -> int:
    return options.micros.horizon // options.micros.window
