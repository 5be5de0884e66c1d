"""A backtest's figures: what was published, and where and when it was wrong."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from qtf_stream.evaluation.backtest import runs
from qtf_stream.evaluation.backtest.backtest import Backtest
from qtf_stream.evaluation.backtest.jobs import Entry
from qtf_stream.evaluation.backtest.runs import Found
from qtf_stream.evaluation.backtest.targets import in_micros
from qtf_stream.evaluation.ranking import REFERENCE
from qtf_stream.evaluation.report import cells, plots
from qtf_stream.evaluation.report.figures import BOXES, LEADERS, Captioned
from qtf_stream.evaluation.sampling import Dataset

SHOWN_WINDOWS = 200  # of a place's history


def figures(backtest: Backtest) -> Iterator[Captioned]:
    if backtest.scored.empty or not isinstance(backtest.median.found, Found):
        return
    first = backtest.scored.index[0] if backtest.advised is None else backtest.advised
    names, entry = cells.names(backtest.table), backtest.entries[first]
    distinct = backtest.scored.loc[[first, *backtest.scored.index]].drop_duplicates(
        backtest.rank_by
    )
    shown = {names[k]: backtest.entries[k] for k in distinct.index[:LEADERS]}
    shown.setdefault(REFERENCE, backtest.median)
    targets, name = backtest.scorer.targets, names[first]
    errors = pd.DataFrame(
        {n: (_rows(e, targets).truth - targets.truth).abs() for n, e in shown.items()}
    )
    by_place = errors.groupby(targets.task).mean()
    yield from _places(backtest, entry, name, (by_place[name] / by_place[REFERENCE]).fillna(1))

    starts = pd.to_datetime(targets.window.groupby(backtest.scorer.span).min(), unit="us", utc=True)
    zone, spans = backtest.plan.options.calendar or "UTC", backtest.scorer.span
    times = pd.DatetimeIndex(starts.dt.tz_convert(zone))
    yield Captioned(
        "Error over time",
        "The leading methods and the median. Each point is a span of time, at its start.",
        plots.curves(errors.groupby(spans).mean().set_axis(times), "", "MAE"),
    )
    worst = by_place.nlargest(BOXES, name)[list(dict.fromkeys((name, REFERENCE)))]
    yield Captioned(
        "Error by place",
        "The largest errors come first." + _only(len(by_place)),
        plots.dots(worst, "MAE"),
    )
    rows = _rows(entry, targets)
    if not backtest.held_out and rows.lower.notna().any():
        held = 100.0 * targets.truth.between(rows.lower, rows.upper).to_frame(name)
        level, label = 100 * backtest.level, "Truths in their intervals, %"
        yield Captioned(
            "Coverage over time",
            f"Of {name}. The dashed line is the stated level, and below it they are too narrow.",
            plots.curves(held.groupby(spans).mean().set_axis(times), "", label, level=level),
        )
        lowest = held.groupby(targets.task).mean().nsmallest(BOXES, name)
        yield Captioned(
            "Coverage by place",
            "The lowest come first." + _only(len(by_place)),
            plots.dots(lowest, label, level),
        )


def as_dataset(backtest: Backtest) -> Dataset:
    """The claims that counted, with each window as a task, for the figures about workers."""
    claims = in_micros(backtest.auto.tables["claims"], "window_start").fillna({"worker": ""})
    key, truth = ["task", "time"], None
    windows = claims.groupby(key).ngroup()
    if not backtest.held_out:
        truths = backtest.targets.groupby(["task", "window"]).truth.mean().rename_axis(key)
        truth = claims[key].join(truths, on=key).assign(task=windows)[["task", "truth"]]
        truth = truth.dropna().drop_duplicates()
    return Dataset(
        claims[["worker", "value"]].assign(task=windows), truth, pd.Index(claims.task[:0]), 0, 0
    )


def _only(places: int) -> str:
    return f" These are {BOXES} of the {places:,} places." * (places > BOXES)


def _rows(entry: Entry, targets: pd.DataFrame) -> pd.DataFrame:
    assert isinstance(entry.found, Found)
    return entry.found.rows.loc[targets.index]


def _places(
    backtest: Backtest, entry: Entry, name: str, ratios: "pd.Series[float]"
) -> Iterator[Captioned]:
    """The place where it gains an ordinary amount over the median, and where it gains least."""
    options, ranked = entry.combination.options, ratios.sort_values().index
    auto = (
        backtest.auto if options == backtest.plan.options else runs.attempt(backtest.log, options)
    )
    trial = runs.trial_of(entry.method, backtest.log, auto, options)
    for place, kind in {
        ranked[-1]: "The worst place",
        ranked[len(ranked) // 2]: "A typical place",
    }.items():
        rows, claims = (
            table.filter(pc.equal(table["task"], place)).to_pandas()
            for table in (trial.tables["truths"], auto.tables["claims"])
        )
        truth = backtest.targets[backtest.targets.task == place]
        end = pd.Timestamp(np.datetime64(int(truth.time.max()), "us"), tz="UTC")
        rows = rows[rows.window_start <= end].sort_values("window_start").tail(SHOWN_WINDOWS)
        times = pd.to_datetime(truth.time, unit="us", utc=True)
        figure, axes = plots.new_figure("", "")
        plots.history(
            axes,
            rows,
            claims,
            options.calendar,
            None if backtest.held_out else truth.truth.set_axis(times),
        )
        yield Captioned(
            f"{kind}: {place}",
            f"What {name} published for its last {len(rows):,} windows. Over all those that were "
            f"scored, its MAE there is {ratios[place]:.2f} of the median's.",
            figure,
        )
