"""`qtf run`."""

from typing import Any

import click

from qtf_stream.cli import flags
from qtf_stream.cli.flags import flag
from qtf_stream.cli.serving import serve_flags


@click.command()
@flags.writing(required=True)
@flags.keeping
@flag("--follow", "Keep reading as claims arrive, until stopped.")
@flag("--skip-lost", "Go on if unread Kafka messages were deleted.")
@serve_flags
@flags.cluster
@flags.options()
@flags.reading
@flags.config
def run(**given: Any) -> None:
    """Stream claims through the engine, and publish what changes.

    SOURCE is a Parquet, CSV, JSON or xlsx file, a folder, a glob, - for stdin, or
    kafka://HOST:PORT/TOPIC.
    """
    from qtf_stream.cli.streaming import stream
    from qtf_stream.cli.wiring import to_options

    stream(to_options(given), given)
