"""`qtf simulate`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from qtf_stream.cli import flags

if TYPE_CHECKING:
    from qtf_stream.evaluation.simulator import Simulation

POSITIVE = click.IntRange(min=1)


@click.command()
@click.argument("scenario", type=click.Choice(["counts", "percent"]))
@click.option("--out", required=True, type=Path, metavar="FOLDER", help="Where to write.")
@click.option("--seed", type=click.IntRange(min=0), default=0, metavar="N")
@click.option("--tasks", type=POSITIVE, default=1000, metavar="N")
@click.option("--workers", type=POSITIVE, default=100, metavar="N")
@click.option("--claims-per-task", type=POSITIVE, default=5, metavar="N")
@click.option(
    "--gross-errors",
    type=click.FloatRange(0, 1),
    default=0.0,
    metavar="SHARE",
    help="Claims to replace by 0, a tenth or ten times.",
)
@click.option(
    "--max-truth",
    type=click.IntRange(5, 10**15),
    default=1000,
    metavar="N",
    help="counts: truths run from 5 to this.",
)
@click.option("--log-uniform", is_flag=True, help="counts: make small truths commoner.")
@flags.config
def simulate(scenario: str, out: Path, max_truth: int, log_uniform: bool, **crowd: Any) -> None:
    """Make up a crowd, and write claims.parquet and truth.csv.

    counts has multiplicative errors, as in the paper's simulation; percent has additive ones.
    """
    from qtf_stream.evaluation import simulator

    if scenario == "counts":
        simulation = simulator.counts(simulator.Crowd(**crowd), max_truth, log_uniform)
    else:
        simulation = simulator.percent(simulator.Crowd(**crowd))
    save(simulation, out.expanduser())
    sizes = f"{len(simulation.claims):,} simulated claims on {len(simulation.truth):,} tasks"
    click.echo(f"Wrote {sizes} to {out}", err=True)


def save(simulation: "Simulation", folder: Path) -> None:
    from qtf_connectors.folder import write_tables

    write_tables(folder, {"claims.parquet": simulation.claims, "truth.csv": simulation.truth})
