"""`qtf claims`."""

from typing import Any

import click

from qtf_stream.cli import flags
from qtf_stream.engine.options import LOOKUPS


@click.command()
@flags.writing(required=False)
@flags.options("repeats", "window", "calendar", "max_skew", "bounds", "out_of_bounds", *LOOKUPS)
@flags.reading
@flags.config
def claims(**given: Any) -> None:
    """Show the claims as they are understood.

    That is after filters and the repeats rule. Without --out, they go to stdout as CSV.
    SOURCE is as for `qtf run`.
    """
    from qtf_stream.cli.wiring import run_pipeline, to_options
    from qtf_stream.engine.batch import ClaimList

    run_pipeline(ClaimList(to_options(given)), given)
