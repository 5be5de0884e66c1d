"""`qtf simulate`."""

import time
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from qtf_stream.claims.errors import InputError
from qtf_stream.cli import flags
from qtf_stream.cli.flags import ABOVE_ZERO, POSITIVE, SHARE, WHOLE, flag

if TYPE_CHECKING:
    import pyarrow as pa

    from qtf_stream.evaluation.simulation.simulator import Simulation


@click.command()
@click.argument("scenario", type=click.Choice(["counts", "percent", "city"]))
@flag("--out DEST", "A folder, or kafka://HOST:PORT/TOPIC.", required=True)
@flag("--rate N", "To Kafka: claims a second, dated now.", POSITIVE)
@flag("--tables FOLDER", "city, to Kafka: send its sensors' claims too, and write its tables here.")
@flag("--seed N", None, WHOLE, 0)
@flag("--tasks N", "[default: 1000; city: 20 places]", POSITIVE)
@flag("--workers N", "[default: 100; city: 200]", POSITIVE)
@flag("--claims-per-task N", "[default: 5; city: 1.5 a window, on average]", ABOVE_ZERO)
@flag("--windows N", "city: so many of 5 minutes.", POSITIVE, 288)
@flag("--gross-errors SHARE", "Claims to replace by 0, a tenth or ten times.", SHARE, 0.0)
@flag("--max-truth N", "counts: truths run from 5 to this.", click.IntRange(5, 10**15), 1000)
@flag("--log-uniform", "counts: make small truths commoner.")
@flag("--high-quality SHARE", "counts: workers who are precise and nearly unbiased.", SHARE, 0.0)
@flags.connecting
@flags.config
def simulate(
    scenario: str, max_truth: int, log_uniform: bool, high_quality: float, **given: Any
) -> None:
    """Make up a crowd, and write claims.parquet and truth.csv.

    counts has multiplicative errors, as in the paper's simulation; percent has additive ones.
    city is a day of sparse reports on car parks, some of them late or repeated. It also has
    fixed sensors, in sensors.parquet, which go with places.csv, sources.csv and cars.csv.
    """
    import pyarrow as pa

    from qtf_connectors.files.sink import write_tables
    from qtf_stream.evaluation.simulation import city, simulator

    usual = city.CROWD if scenario == "city" else simulator.Crowd()
    crowd = replace(usual, **{name: given[name] for name in vars(usual) if given[name] is not None})
    if scenario == "city":
        simulation = city.city(crowd, given["windows"])
    elif scenario == "counts":
        simulation = simulator.counts(crowd, max_truth, log_uniform, high_quality)
    else:
        simulation = simulator.percent(crowd)
    to_kafka, tables = "://" in (out := given["out"]), given["tables"]
    if tables and not (to_kafka and scenario == "city"):
        raise InputError("--tables is for a city that is sent to Kafka; drop it")
    equipped = scenario == "city" and (tables or not to_kafka)
    extras = city.equip(simulation, crowd.seed) if equipped else {}
    if to_kafka:
        claims = simulation.claims
        if tables:
            claims = pa.concat_tables([claims, extras.pop("sensors.parquet")]).sort_by("time")
            write_tables(Path(tables).expanduser(), extras)
        _feed(claims, given | {"out": [out]})
    else:
        save(simulation, Path(out).expanduser(), extras)
    sizes = f"{len(simulation.claims):,} simulated claims on {crowd.tasks:,} tasks"
    click.echo(f"Wrote {sizes} to {out}", err=True)


def save(simulation: "Simulation", folder: Path, extras: dict[str, "pa.Table"]) -> None:
    from qtf_connectors.files.sink import write_tables

    tables = {"claims.parquet": simulation.claims, "truth.csv": simulation.truth}
    write_tables(folder, tables | extras)


def _feed(claims: "pa.Table", given: flags.Flags) -> None:
    import pyarrow as pa

    from qtf_stream.claims.batch import TIME
    from qtf_stream.cli.connectors import open_sinks
    from qtf_stream.cli.wiring import to_context

    rate = given["rate"]
    step = max(rate // 10, 1) if rate else len(claims)
    with ExitStack() as stack:
        (sink,) = open_sinks(stack, given, to_context(given), ["claims"], None).values()
        started = time.monotonic()
        for start in range(0, len(claims), step):
            rows = claims.slice(start, step)
            if rate:
                time.sleep(max(started + start / rate - time.monotonic(), 0))
                now = pa.repeat(pa.scalar(time.time_ns() // 1000, TIME), len(rows))
                rows = rows.drop_columns("time").append_column("time", now)
            sink.publish({"claims": rows})
        sink.flush(dict, {}, last=True)
