"""These functions draw small matplotlib figures that fit a phone, and turn them into SVG."""

import io
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from html import escape
from typing import Any

import matplotlib.style
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator, StrMethodFormatter

MAX_POINTS = 800
MAX_LABEL = 18
MAX_NAMES = 20  # on an axis
LOG_RATIO = 100  # an axis whose values differ by this factor is logarithmic
GREY = "#6b7280"
MARKERS = "osD^vP*X<>"
BAND: dict[str, Any] = {"color": "C0", "alpha": 0.2, "linewidth": 0}
CLAIMS: dict[str, Any] = {"color": GREY, "alpha": 0.5, "marker": ".", "ms": 4, "mew": 0, "ls": ""}
ABOVE: dict[str, Any] = {"loc": "lower left", "bbox_to_anchor": (0, 1), "ncols": 4}
ABOVE |= {"frameon": False, "borderaxespad": 0, "columnspacing": 1, "handlelength": 1.2}
STYLE: dict[str, Any] = {
    "axes.prop_cycle": "cycler(color=['#0072b2', '#d55e00', '#009e73', '#cc79a7', '#e69f00', "
    "'#56b4e9', '#000000', '#882255'])",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e9ebee",
    "font.size": 10,
    "font.sans-serif": ["DejaVu Sans"],
    "legend.frameon": False,
    "legend.fontsize": 9,
    "lines.markersize": 4,
    "svg.fonttype": "none",  # text stays text
    "text.parse_math": False,  # a name may have $ in it
}


@contextmanager
def style() -> Iterator[None]:
    """Draw inside this, so that the user's own settings neither apply nor change."""
    with matplotlib.style.context(["default", STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser has its own fonts
        yield


def curves(
    table: pd.DataFrame, x_label: str, y_label: str, log: str = "", level: float | None = None
) -> Figure:
    """Draw a line for each column against the index. `log` names the logarithmic axes."""
    figure, axes = new_figure(x_label, y_label)
    for number, name in enumerate(table.columns):
        look: dict[str, Any] = {"color": GREY, "linestyle": "--"} if name == "median" else {}
        label = shorten(name, 2 * MAX_LABEL)
        axes.plot(table[name], marker=MARKERS[number % len(MARKERS)], label=label, **look)
    if level is not None:
        axes.axhline(level, color=GREY, linestyle="--")
    if isinstance(table.index, pd.DatetimeIndex):
        _dates(axes, table.index[0])
    for name in log:
        _logarithmic(axes, name)
    if table.index.dtype.kind == "i":
        axes.set_xticks(table.index)
    if "y" not in log:
        axes.update_datalim([(0, 0)], updatex=False)
        axes.autoscale()
        axes.set_ylim(bottom=0)
    if len(table.columns) > 1:
        _legend(figure, table.columns)
    return figure


def dots(table: pd.DataFrame, label: str, level: float | None = None) -> Figure:
    """Draw a line of dots for each row, with the first at the top."""
    figure, axes = new_figure(label, "", height=1.3 + 0.17 * len(table))
    for name in table.columns:
        look: dict[str, Any] = (
            {"color": GREY, "marker": "x"} if name == "median" else {"marker": "o"}
        )
        axes.plot(
            table[name], range(len(table)), linestyle="", label=shorten(name, 2 * MAX_LABEL), **look
        )
    axes.axvline(level or 0, color=GREY, linestyle="--" if level else "")
    axes.set_yticks(range(len(table)), [shorten(name) for name in table.index], fontsize=8)
    axes.set_ylim(len(table) - 0.5, -0.5)
    if len(table.columns) > 1:
        _legend(figure, table.columns)
    return figure


def history(
    axes: Axes,
    rows: pd.DataFrame,
    claims: pd.DataFrame,
    zone: str | None,
    truth: "pd.Series[float] | None" = None,
) -> None:
    """Draw a place's windows, which are in order, with the claims and any truths in their span."""
    start, end = rows.window_start.iloc[0], rows.window_end.iloc[-1]
    # Each window is a step, and the line breaks where there is none.
    follows = rows.window_end == rows.window_start.shift(-1)
    edges = rows[["window_start", "window_end", "window_end"]].to_numpy("M8[us]").ravel()
    estimate, lower, upper = (
        pd.concat([rows[n], rows[n], rows[n].where(follows)], axis=1).to_numpy(float).ravel()
        for n in ("truth", "lower", "upper")
    )
    if rows.lower.notna().any():
        axes.fill_between(edges, lower, upper, label="Interval", **BAND)
    axes.plot(edges, estimate, color="C0", linewidth=1.2, label="Estimate", zorder=3)
    claims = claims[claims.time.between(start, end, inclusive="left")]
    claims = claims.sample(min(len(claims), MAX_POINTS), random_state=0)
    axes.plot(claims.time.to_numpy("M8[us]"), claims["value"], label="Claims", **CLAIMS)
    if truth is not None:
        truth = truth[(truth.index >= start) & (truth.index < end)]
        middles = truth.index + (rows.window_end - rows.window_start).min() / 2
        axes.plot(
            middles.to_numpy("M8[us]"),
            truth.to_numpy(),
            ".",
            color="C1",
            markersize=3,
            label="Truth",
        )
    axes.set_ylabel("Value")
    _dates(axes, start.tz_convert(zone or "UTC"))
    axes.legend(**ABOVE)


def answers(axes: Axes, row: "pd.Series[Any]", claims: pd.DataFrame) -> None:
    """Draw a task's claims in order of size, across its estimate and interval."""
    claims = claims.sort_values("value")
    if pd.notna(row.lower):
        axes.axvspan(row.lower, row.upper, label="Interval", **BAND)
    axes.axvline(row.truth, color="C0", label="Estimate")
    axes.plot(claims["value"].to_numpy(), range(len(claims)), "o", color=GREY, label="Claims")
    axes.set(xlabel="Value", ylabel="Claims, in order of size")
    if len(claims) <= MAX_NAMES:
        names = [shorten(name) for name in claims.worker.fillna("")]
        axes.set_yticks(range(len(claims)), names, parse_math=False)
        axes.set_ylabel("Worker")
    axes.legend(**ABOVE)


def estimates(truth: "pd.Series[float]", estimate: "pd.Series[float]", label: str) -> Figure:
    figure, axes = new_figure(label, "Estimate")
    points = _scatter(axes, truth, estimate)
    low, high = points.to_numpy().min(), points.to_numpy().max()
    axes.plot([low, high], [low, high], color=GREY, linewidth=1)
    if low >= 0 and high > LOG_RATIO * max(float(points.x.quantile(0.1)), 1):
        axes.set(xscale="symlog", yscale="symlog")  # linear near 0, which counts reach
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter(StrMethodFormatter("{x:g}"))
    return figure


def abilities(table: pd.DataFrame) -> Figure:
    unit = " (log scale)" if table["scale"].iloc[0] == "multiplicative" else ""
    figure, axes = new_figure(f"Bias{unit}", "Precision")
    _scatter(axes, table["bias"], table["precision"])
    axes.axvline(0, color=GREY, linewidth=1)
    if table["precision"].max() > LOG_RATIO * table["precision"].min() > 0:
        _logarithmic(axes, "y")
    return figure


def boxes(samples: Mapping[str, "pd.Series[float]"], label: str, neutral: float) -> Figure:
    """Draw a box for each worker (the paper's figure 1). Outliers are hidden, to keep the scale."""
    figure, axes = new_figure(label, "", height=1.0 + 0.17 * len(samples))
    axes.boxplot(
        [sample.to_numpy() for sample in samples.values()],
        orientation="horizontal",
        tick_labels=[shorten(name) for name in samples],
        widths=0.6,
        showfliers=False,
        showcaps=False,
        patch_artist=True,
        boxprops={"facecolor": "#cfe5f3", "edgecolor": "C0"},
        whiskerprops={"color": "C0"},
        medianprops={"color": "C1", "linewidth": 1.5},
    )
    axes.axvline(neutral, color=GREY, linewidth=1)
    axes.tick_params("y", labelsize=8, length=0)
    axes.grid(False, axis="y")
    return figure


def to_svg(figure: Figure, title: str) -> str:
    """Return SVG for use inside HTML, which needs no prologue or namespaces and no repeated id."""
    with matplotlib.rc_context({"svg.hashsalt": title}):  # ids are hashes of this and the shape
        figure.savefig(buffer := io.StringIO(), format="svg")
    svg = buffer.getvalue()
    box = re.findall(r'viewBox="[^"]*"', svg)[0]
    body = svg[svg.index("</metadata>") + len("</metadata>") :]
    body = re.sub(r'<g id="[^"]*"', "<g", body)
    return f'<svg {box} role="img" aria-label="{escape(title)}">' + re.sub(r"\s*\n\s*", " ", body)


def new_figure(x_label: str, y_label: str, height: float = 3.3) -> tuple[Figure, Axes]:
    figure = Figure((4.4, height), layout="constrained")
    return figure, figure.add_subplot(xlabel=x_label, ylabel=y_label)


def _scatter(axes: Axes, x: "pd.Series[float]", y: "pd.Series[float]") -> pd.DataFrame:
    points = pd.DataFrame({"x": x.to_numpy(), "y": y.to_numpy()})
    points = points.sample(min(len(points), MAX_POINTS), random_state=0)
    axes.plot(points.x, points.y, "o", alpha=0.5, markeredgewidth=0)
    return points


def _logarithmic(axes: Axes, name: str) -> None:
    """Make an axis logarithmic with plain labels, as the usual ones are typeset as mathematics."""
    axes.set(**{f"{name}scale": "log"})
    axis = axes.xaxis if name == "x" else axes.yaxis
    axis.set_major_locator(LogLocator(numticks=8))
    axis.set_major_formatter(StrMethodFormatter("{x:g}"))
    axis.set_minor_locator(NullLocator())


def _dates(axes: Axes, first: pd.Timestamp) -> None:
    """The axis is in this time's zone."""
    axes.xaxis.set_major_locator(ticks := AutoDateLocator(first.tz, minticks=3, maxticks=7))
    axes.xaxis.set_major_formatter(ConciseDateFormatter(ticks, first.tz, show_offset=False))
    axes.set_xlabel(f"Time, from {first.date()} ({first.tz})")


def _legend(figure: Figure, names: Iterable[str]) -> None:
    columns = 1 if max(map(len, names)) > MAX_LABEL else 4
    figure.legend(loc="outside upper center", ncols=columns, columnspacing=1.2)


def shorten(name: str, most: int = MAX_LABEL) -> str:
    name, half = "".join(letter if letter.isprintable() else "?" for letter in name), most // 2
    return name if len(name) <= most else f"{name[:half]}…{name[1 - half :]}"
