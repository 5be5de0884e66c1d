"""`qtf demo`."""

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from qtf_stream.cli.commands.replay import replay
from qtf_stream.cli.commands.run import run
from qtf_stream.cli.commands.simulate import save
from qtf_stream.cli.flags import WHOLE, flag
from qtf_stream.cli.serving import check_flags, serve_flags

if TYPE_CHECKING:
    import pandas as pd

SHOWN = 6  # places
BARS = " .:-=+*#%@"
FLAGS = ("--window", "5min", "--grace", "1min", "--bounds", "0,100", "--id", "id")
LIVE_FLAGS = (
    *("--follow", "--window", "10s", "--grace", "2s", "--bounds", "0,100", "--method", "robust-a"),
    *("--target-width", "10", "--retain", "1h"),
)


@click.command()
@flag("--out FOLDER", "Keep the claims and results here.", Path)
@flag("--seed N", None, WHOLE, 0)
@serve_flags
@click.pass_context
def demo(context: click.Context, /, out: Path | None, seed: int, **serving: Any) -> None:
    """Replay a simulated city's day through the real pipeline, and score it.

    With --serve, the city is live instead, and runs until Ctrl-C.
    """
    check_flags(serving)
    with tempfile.TemporaryDirectory(prefix="qtf-demo-") as scratch:
        folder = (out or Path(scratch)).expanduser().absolute()
        if serving["serve"] is None:
            _replay_a_day(context, folder, seed, {"scratch": out is None})
        else:
            _run_live(context, folder, seed, serving | {"scratch": out is None})


def _run_live(context: click.Context, folder: Path, seed: int, settings: dict[str, Any]) -> None:
    from qtf_stream.evaluation.simulation.live_city import PLACES, REPORTERS, LiveCity

    click.echo(
        f"Simulated data: {REPORTERS} people keep saying how full {len(PLACES)} car parks are, in "
        "percent.\nEach is biased and noisy in their own way, and a few are stuck, inverted or "
        "wild.\nOpen the address below to watch. Ctrl-C stops it.\n"
    )
    with run.make_context("run", ["city", "--out", str(folder), *LIVE_FLAGS], context) as inner:
        inner.params |= settings | {"feed": LiveCity(seed)}
        run.invoke(inner)


def _replay_a_day(
    context: click.Context, folder: Path, seed: int, settings: dict[str, Any]
) -> None:
    import pandas as pd

    from qtf_stream.evaluation.simulation.city import CROWD, city

    click.echo(
        f"Simulated data: for a day, {CROWD.workers} people say how full {CROWD.tasks} car parks "
        f"are, in percent.\nEach is biased and noisy in their own way, and a car park gets "
        f"{CROWD.claims_per_task} reports in 5 minutes.\n"
    )
    simulation = city(replace(CROWD, seed=seed))
    save(simulation, folder)
    files = [folder / "claims.parquet", "--truth", folder / "truth.csv", "--out", folder]
    with replay.make_context("replay", [*map(str, files), *FLAGS], context) as inner:
        inner.params |= settings
        replay.invoke(inner)
    found = pd.read_parquet(folder / "truths.parquet")
    _show_places(found.merge(simulation.truth.to_pandas(), on=["task", "window_start"]))
    _show_workers(pd.read_parquet(folder / "abilities.parquet"))


def _show_places(rows: "pd.DataFrame") -> None:
    click.echo(f"\n{'place':<13}{'the day, hour by hour':<27}{'now':>4}  {'90% interval':<14}truth")
    for place, day in list(rows.sort_values("window_start").groupby("task"))[:SHOWN]:
        hours = day.groupby(day.window_start.dt.hour).truth_x.mean()
        chart = "".join(BARS[min(int(value) // 10, 9)] for value in hours)
        last = day.iloc[-1]
        interval = f"{last.lower:.0f} to {last.upper:.0f}"
        click.echo(
            f"{place!s:<13}|{chart:<24}| {last.truth_x:>4.0f}  {interval:<14}{last.truth_y:>5.0f}"
        )


def _show_workers(abilities: "pd.DataFrame") -> None:
    click.echo("\nThe most precise reporter, and the least:")
    for _, worker in abilities.sort_values("precision").iloc[[-1, 0]].iterrows():
        side = "high" if worker.bias > 0 else "low"
        click.echo(
            f"  {worker.worker} reads {abs(worker.bias):.0f} {side}, "
            f"give or take {worker.precision**-0.5:.0f}"
        )
