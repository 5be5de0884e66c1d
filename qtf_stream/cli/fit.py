"""`qtf fit`."""

from typing import Any

import click

from qtf_stream.cli import flags


@click.command()
@flags.writing(required=True)
@flags.model
@flags.reading
@flags.config
def fit(**given: Any) -> None:
    """Read all the claims, then fit one method to them.

    SOURCE is as for `qtf run`.
    """
    from qtf_stream.baselines.batch import batch_fit
    from qtf_stream.cli.wiring import run_pipeline

    run_pipeline(batch_fit(flags.to_options(given)), given)
