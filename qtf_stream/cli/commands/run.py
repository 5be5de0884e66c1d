"""`qtf run`."""

from typing import Any

import click

from qtf_stream.cli import flags
from qtf_stream.cli.flags import flag
from qtf_stream.cli.serving import WRITE_TOKEN, serve_flags


@click.command()
@flags.writing(required=True)
@flags.keeping
@flag("--follow", "Keep reading as claims arrive, until stopped.")
@flag("--skip-lost", "Go on if unread Kafka messages were deleted.")
@serve_flags
@flag("--accept-posts", "With --serve, take claims at POST /api/claims. SOURCE is then optional.")
@flag("--write-token-file FILE", f"The bearer token for posting.  [default: ${WRITE_TOKEN}]")
@flags.cluster
@flags.options()
@click.argument("source", nargs=-1)
@flags.parsing
@flags.fetching
@flags.config
def run(**given: Any) -> None:
    """Stream claims through the engine, and publish what changes.

    SOURCE is a Parquet, CSV, JSON or xlsx file, a folder, a glob, a Delta Lake table, - for stdin,
    an http(s) URL, kafka://HOST:PORT/TOPIC or mqtt://HOST:PORT/FILTER.
    """
    if not (given["source"] or given["accept_posts"]):
        raise click.UsageError("Missing argument 'SOURCE...'.")
    from qtf_stream.cli.streaming import stream
    from qtf_stream.cli.wiring import to_options

    stream(to_options(given), given)
