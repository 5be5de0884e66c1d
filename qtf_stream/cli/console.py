"""Progress and summaries, on stderr."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import click
from numba.core import event
from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from qtf_stream.claims.errors import plural, printable
from qtf_stream.model.numeric.interpreting import is_interpreting
from qtf_stream.pipeline.runner import OUTCOMES

COMPILING = "Compiling kernels, which are then kept. All of them together take a minute or two."
INTERPRETED = "Kernels are being compiled in the background. In a few minutes, runs will be faster."


def say(*lines: str) -> None:
    click.echo("\n".join(map(printable, lines)), err=True)


class ProgressBar(event.Listener):  # type: ignore[misc]
    """A bar on a terminal. Anywhere, it explains the wait for Numba."""

    _explained = False  # once, however many bars a command shows

    def __init__(self, bar: Progress) -> None:
        self._bar, self._task = bar, bar.add_task("Reading", total=None)

    def reading(self, rows: int, share: float | None) -> None:
        text = f"Reading: {plural(rows, 'row')}"
        total = None if share is None else 1.001  # short of done, as settling follows
        self._bar.update(self._task, description=text, completed=share or 0, total=total)

    def settling(self, sweeps: int) -> None:
        self._bar.update(self._task, description=f"Settling: sweep {sweeps:,}")

    def fitting(self, what: str, share: float) -> None:
        self._bar.update(self._task, description=f"Fitting {what:<11}", completed=share, total=1)

    def on_start(self, _: event.Event) -> None:
        if not self._explained:
            ProgressBar._explained = True
            self._bar.console.print(COMPILING, highlight=False, soft_wrap=True)

    def on_end(self, _: event.Event) -> None:
        """There is nothing to say."""


@contextmanager
def progress_bar(beside_stdout: bool) -> Iterator[ProgressBar]:
    """Pass `beside_stdout` if data is going to the same terminal, which the bar would garble."""
    console = Console(stderr=True)
    columns = SpinnerColumn(), TextColumn("{task.description}"), BarColumn(), TimeElapsedColumn()
    hidden = beside_stdout or not console.is_terminal
    with Progress(
        *columns, console=console, transient=True, redirect_stdout=False, disable=hidden
    ) as bar:
        listener = ProgressBar(bar)
        with event.install_listener("numba:compile", listener):
            yield listener


def summarise(summary: Mapping[str, Any], rejects: list[str]) -> None:
    counts = summary["this_run"]
    shown = [name for name in OUTCOMES if counts[name] or name == "rejected"]
    outcomes = ", ".join(f"{counts[name]:,} {name}" for name in shown)
    rows = plural(counts["read"], "row")
    say(f"Read {rows} in {summary['seconds']:.1f} s: {outcomes}.")
    for line in rejects:
        say(f"  {line}")
    if outside := counts.get("out_of_bounds"):
        say(f"  {outside:,} outside the bounds.")
    unit = "window" if "final_before" in summary else "task"
    held = f"{plural(summary['claims'], 'claim')} on {plural(summary['tasks'], unit)}"
    anonymous = summary["anonymous_claims"]
    note = f"; {anonymous:,} with no worker named" if anonymous else ""
    say(f"{held} from {plural(summary['workers'], 'worker')}{note}.")
    if summary.get("settled") is False:
        say(f"{summary['method']} was stopped before settling.")
    elif "method" in summary:
        sweeps = plural(summary["iterations"], "sweep")
        ending = "converged in" if summary["converged"] else "did NOT converge, and stopped after"
        say(f"{summary['method']} {ending} {sweeps}.")
        if summary["why"]:
            say(f"  auto chose it because {summary['why']}.")
    if known := summary.get("known"):
        say(_what_is_known(known, "final_before" in summary))
    if (checks := summary.get("intervals")) and summary["claims"]:
        say(_how_checked(checks))
    if error := summary.get("error"):
        say(*_how_wrong(error, unit))
    if is_interpreting():
        say(INTERPRETED)


def _how_wrong(error: Mapping[str, Any], unit: str) -> list[str]:
    if not error["scored"]:
        return [f"No {unit} has both claims and a truth; check that the names and times are alike."]
    lines = [
        f"{'On ' + plural(error['scored'], unit) + ' with a truth':<34}{'RMSE':>10}{'MAE':>10}"
    ]
    for name, title in (("published", "What was published at the time"), ("median", "The median")):
        lines.append(f"  {title:<32}{error[name]['rmse']:>10.4g}{error[name]['mae']:>10.4g}")
    return [*lines, f"  The intervals held {error['coverage']:.0%} of the truths."]


def _how_checked(checks: Mapping[str, Any]) -> str:
    if not checks["checked"]:
        return "The intervals have not been checked against known answers; see --known."
    answers = plural(checks["checked"], "known answer")
    return f"The intervals held {checks['coverage']:.0%} of {answers}, each unseen when tested."


def _what_is_known(known: Mapping[str, Any], windowed: bool) -> str:
    answers, matches = plural(known["answers"], "known answer"), known["with_claims"]
    if not matches:
        return f"0 of {answers} matched a task with claims; check that the names are spelt alike."
    matched = f"{matches:,} of {answers} matched a task"
    if windowed:  # one answer may be for all of a place's windows
        matched = f"{answers} matched {plural(matches, 'window')} in all"
    if not (bias := known.get("bias")):
        return f"{matched}."
    size = f"{abs(bias):.3g}"
    if known["scale"] == "multiplicative":
        size = f"{abs(math.expm1(min(bias, 100))):.1%}"
    side = "high" if bias > 0 else "low"
    return f"{matched}. Results are corrected for a crowd that runs {size} {side}."
