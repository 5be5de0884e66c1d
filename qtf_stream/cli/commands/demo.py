"""`qtf demo`."""

import tempfile
from dataclasses import replace
from math import expm1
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
SENSORS = (
    "Each car park has a loop that counts cars, a sign that counts free spaces, and a camera.\n"
    "Every source is biased and noisy in its own way. Some fail, and some places fall silent."
)
BARS = " .:-=+*#%@"
FLAGS = (
    *("--window", "5min", "--grace", "1min", "--calendar", "Europe/London", "--id", "id"),
    *("--fill", "6h", "--horizon", "30min", "--shared-error", "0"),
)
LIVE_FLAGS = (
    *("--follow", "--window", "10s", "--grace", "2s", "--fill", "10min", "--horizon", "1min"),
    *("--shared-error", "0", "--target-width", "20%", "--retain", "1h"),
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
    from qtf_connectors.files.sink import write_tables
    from qtf_stream.evaluation.simulation.live_city import PLACES, REPORTERS, LiveCity

    click.echo(
        f"Simulated data: {REPORTERS} people keep saying how full {len(PLACES)} car parks are, in "
        f"percent.\n{SENSORS}\nOpen the address below to watch. Ctrl-C stops it.\n"
    )
    city = LiveCity(seed)
    write_tables(folder, city.tables())
    with run.make_context("run", ["city", *_folder_flags(folder), *LIVE_FLAGS], context) as inner:
        inner.params |= settings | {"feed": city}
        run.invoke(inner)


def _replay_a_day(
    context: click.Context, folder: Path, seed: int, settings: dict[str, Any]
) -> None:
    import pandas as pd

    from qtf_stream.evaluation.simulation.city import CROWD, city, equip

    click.echo(
        f"Simulated data: for a day, {CROWD.workers} people say how full {CROWD.tasks} car parks "
        f"are, in percent.\n{SENSORS}\n"
    )
    simulation = city(replace(CROWD, seed=seed))
    save(simulation, folder, extras := equip(simulation, seed))
    files = [folder / "claims.parquet", folder / "sensors.parquet", "--truth", folder / "cars.csv"]
    arguments = [*map(str, files), *_folder_flags(folder), *FLAGS]
    with replay.make_context("replay", arguments, context) as inner:
        inner.params |= settings
        replay.invoke(inner)
    found = pd.read_parquet(folder / "truths.parquet").merge(extras["places.csv"].to_pandas())
    cars = extras["cars.csv"].to_pandas().rename(columns={"truth": "cars"})
    _show_places(found.merge(cars, on=["task", "window_start"]))
    _show_workers(pd.read_parquet(folder / "abilities.parquet"))


def _folder_flags(folder: Path) -> list[str]:
    tables = ("--task-table", folder / "places.csv", "--worker-table", folder / "sources.csv")
    return [*map(str, tables), "--out", str(folder)]


def _show_places(rows: "pd.DataFrame") -> None:
    click.echo(
        f"\n{'place':<13}{'the day, hour by hour':<27}{'spaces':>6}{'cars':>6}  "
        f"{'90% interval':<14}{'truth':>5}{'in 30min':>10}  name"
    )
    for _, day in list(rows.sort_values("window_start").groupby("task"))[:SHOWN]:
        hours = day.groupby(day.window_start.dt.hour).percent.mean()
        chart = "".join(BARS[min(int(value) // 10, 9)] for value in hours)
        last = day.iloc[-1]
        interval = f"{last.lower:.0f} to {last.upper:.0f}"
        click.echo(
            f"{last.task:<13}|{chart:<24}| {last.capacity:>6.0f}{last.truth:>6.0f}  "
            f"{interval:<14}{last.cars:>5.0f}{last.forecast:>10.0f}  {last['name']}"
        )
    silent = int((rows.claims == 0).sum())
    click.echo(f"\n{silent:,} of the {len(rows):,} rows are for windows with no claim at all.")


def _show_workers(abilities: "pd.DataFrame") -> None:
    click.echo("\nThe most precise source, and the least:")
    for _, worker in abilities.sort_values("precision").iloc[[-1, 0]].iterrows():
        bias, noise = worker.bias, worker.precision**-0.5
        sizes = (f"{abs(bias):.0f} cars", f"{noise:.0f}")
        if worker.scale == "multiplicative":
            sizes = (f"{abs(expm1(bias)):.0%}", f"{noise:.0%}")
        side = "high" if bias > 0 else "low"
        click.echo(f"  {worker.worker} reads {sizes[0]} {side}, give or take {sizes[1]}")
    for _, worker in abilities.dropna(subset="flag").head(SHOWN).iterrows():
        click.echo(f"{worker.worker} is flagged as {worker.flag}.")
