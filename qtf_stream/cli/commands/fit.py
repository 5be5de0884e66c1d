"""`qtf fit`."""

from contextlib import ExitStack
from typing import Any

import click

from qtf_stream.claims.errors import InputError
from qtf_stream.cli import flags
from qtf_stream.engine.options import METHODS


@click.command()
@flags.writing(required=True)
@flags.cluster
@flags.options()
@flags.reading
@flags.config
def fit(**given: Any) -> None:
    """Read all the claims, then fit one method to them.

    SOURCE is as for `qtf run`.
    """
    from qtf_stream.baselines.batch import batch_fit
    from qtf_stream.cli.engines import open_engine
    from qtf_stream.cli.wiring import run_pipeline, to_context, to_options
    from qtf_stream.engine.batch import BatchFit

    processor = batch_fit(options := to_options(given))
    if given["cluster"] is None:
        return run_pipeline(processor, given)
    if options.method not in METHODS:
        raise InputError(
            f"{options.method} cannot be sharded; drop --cluster, or use {', '.join(METHODS)}"
        )
    if not isinstance(processor, BatchFit):
        raise InputError(
            f"{options.method} fits windows with a half-life in order; on a cluster, use `qtf run`"
        )
    with ExitStack() as stack:
        context = to_context(given)
        cluster, journal = open_engine(stack, options, given, context.stop, BatchFit)
        return run_pipeline(cluster, given, context, journal)
