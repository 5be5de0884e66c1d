"""`qtf run`."""

from typing import Any

import click

from qtf_stream.cli import flags


@click.command()
@flags.writing(required=True)
@flags.model
@flags.reading
@flags.config
def run(**given: Any) -> None:
    """Stream claims through the engine, and publish what changes.

    SOURCE is a Parquet, CSV or JSON Lines file, a folder, a glob, or - for stdin.
    """
    from qtf_stream.cli.wiring import run_pipeline
    from qtf_stream.engine.core import Core

    run_pipeline(Core(flags.to_options(given)), given)
