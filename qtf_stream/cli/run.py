"""`qtf run`."""

from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import click

from qtf_stream.cli import flags


@click.command()
@flags.writing(required=True)
@click.option("--state", metavar="FOLDER", help="Keep the state here, and carry on from it.")
@click.option("--follow", is_flag=True, help="Keep reading as claims arrive, until stopped.")
@click.option("--skip-lost", is_flag=True, help="Go on if unread Kafka messages were deleted.")
@flags.model
@flags.reading
@flags.config
def run(**given: Any) -> None:
    """Stream claims through the engine, and publish what changes.

    SOURCE is a Parquet, CSV or JSON Lines file, a folder, a glob, - for stdin, or
    kafka://HOST:PORT/TOPIC.
    """
    from qtf_stream.cli.wiring import run_pipeline, to_manner
    from qtf_stream.engine.core import Core
    from qtf_stream.state.journal import Journal

    options, manner = flags.to_options(given).for_stream(), to_manner(given)
    with ExitStack() as stack:
        if given["state"] or given["follow"]:  # otherwise there is nothing to carry on from
            stack.enter_context(manner.stop.on_signals())
        if not given["state"]:
            return run_pipeline(Core(options), given, manner)
        journal = stack.enter_context(closing(Journal(Path(given["state"]).expanduser())))
        journal.insist_on(options.settings | flags.to_mapping(given).meaning())
        if given["known"] is not None:
            journal.know(options.known)
        return run_pipeline(journal.engine(), given, manner, journal)
