"""How results look in a notebook."""

from collections.abc import Callable
from difflib import get_close_matches
from html import escape
from typing import TYPE_CHECKING

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from qtf_stream.api.frames import to_frame, to_name
from qtf_stream.claims.errors import InputError

if TYPE_CHECKING:
    from matplotlib.axes import Axes

ROWS = 5  # of each table, in the HTML form
MOST_SEARCHED = 10_000  # names, for one that is like a mistaken one


def to_html(title: str, facts: list[str], tables: dict[str, pd.DataFrame]) -> str:
    parts = [f"<p><strong>{escape(title)}</strong>: {escape('; '.join(facts))}.</p>"]
    for name, table in tables.items():
        shown, rows = table.head(ROWS).dropna(axis=1, how="all"), len(table)
        parts.append(f"<p><code>{name}</code>: {len(shown)} of {rows:,} rows</p>")
        parts += [shown.to_html(index=False, float_format="{:.4g}".format, na_rep="")] * bool(rows)
    return f"<div>{''.join(parts)}</div>"


def plot(
    task: object,
    truths: pd.DataFrame,
    claims: Callable[[], pa.Table],
    zone: str | None,
    axes: "Axes | None",
) -> "Axes":
    from qtf_stream.evaluation.report import plots

    name = to_name(task, "task")
    if (rows := truths[truths.task == name]).empty:
        names = truths.task.drop_duplicates()[:MOST_SEARCHED].tolist()
        like = ", ".join(map(repr, get_close_matches(name, names) or names[:3]))
        raise InputError(f"there is no task {name!r}; give one such as {like or 'has a claim'}")
    if axes is None:
        from matplotlib import pyplot  # which a notebook shows, and which is slow to import

        _, axes = pyplot.subplots(figsize=(8, 3.5), layout="constrained")
    held = claims()
    own = to_frame(held.filter(pc.equal(held["task"], name)))
    if "window_start" in rows:
        plots.history(axes, rows.sort_values("window_start"), own, zone)
    else:
        plots.answers(axes, rows.iloc[0], own)
    axes.set_title(plots.shorten(name, 60), parse_math=False, loc="left", pad=24)
    return axes
