"""`qtf demo`."""

import math
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

import click

from qtf_stream.cli.run import run
from qtf_stream.cli.simulate import save

if TYPE_CHECKING:
    from qtf_stream.evaluation.simulator import Simulation


@click.command()
@click.option("--out", type=Path, metavar="FOLDER", help="Keep the claims and results here.")
@click.option("--seed", type=click.IntRange(min=0), default=0, metavar="N")
@click.pass_context
def demo(context: click.Context, out: Path | None, seed: int) -> None:
    """Run a simulated crowd through the real pipeline, and score it."""
    from qtf_stream.cli.wiring import run_pipeline
    from qtf_stream.engine.core import Core
    from qtf_stream.engine.options import Options
    from qtf_stream.evaluation.simulator import Crowd, counts

    crowd = Crowd(tasks=10_000, workers=200, gross_errors=0.02, seed=seed)
    click.echo(
        f"Simulated data: {crowd.workers} people count objects in {crowd.tasks:,} pictures, "
        f"{crowd.claims_per_task} to a picture.\nEach is biased and noisy in their own way, "
        f"and {crowd.gross_errors:.0%} of the claims are wild.\n"
    )
    simulation = counts(crowd)
    with tempfile.TemporaryDirectory(prefix="qtf-demo-") as scratch:
        folder = (out or Path(scratch)).expanduser().absolute()
        save(simulation, folder)
        arguments = [str(folder / "claims.parquet"), "--out", str(folder), "--batch-size", "1000"]
        with run.make_context("run", arguments, context) as inner:
            run_pipeline(Core(Options()), inner.params, name_folders=out is not None)
        _score(simulation, folder)


def _score(simulation: "Simulation", folder: Path) -> None:
    import pandas as pd

    claims = simulation.claims.to_pandas().groupby("task")["value"]
    truth = simulation.truth.to_pandas().set_index("task")["truth"]
    found = pd.read_parquet(folder / "truths.parquet").set_index("task").loc[truth.index]
    click.echo(
        f"\n{'picture':<12}{'claims':<30}{'median':>7}{'qtf':>7}  {'90% interval':<14}{'truth':>6}"
    )
    for task in found.index[:5]:
        values, row = claims.get_group(task), found.loc[task]
        click.echo(
            f"{task:<12}{' '.join(f'{value:.0f}' for value in values):<30}{values.median():>7.0f}"
            f"{row.truth:>7.0f}  {f'{row.lower:.0f} to {row.upper:.0f}':<14}{truth[task]:>6.0f}"
        )

    click.echo("\nThe most precise worker, and the least:")
    abilities = pd.read_parquet(folder / "abilities.parquet").sort_values("precision")
    for _, worker in abilities.iloc[[-1, 0]].iterrows():
        bias = math.expm1(worker.bias)
        click.echo(
            f"  {worker.worker} counts {abs(bias):.0%} {'high' if bias > 0 else 'low'}, "
            f"give or take {worker.precision**-0.5:.0%}"
        )

    ours, medians = ((guess / truth - 1).abs().mean() for guess in (found.truth, claims.median()))
    covered = truth.between(found.lower, found.upper).mean()
    click.echo(f"\nMean error: {ours:.1%}, against {medians:.1%} for the median of the claims.")
    click.echo(f"The interval holds the truth for {covered:.0%} of the pictures.")
