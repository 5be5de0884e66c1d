"""What `qtf run` and `qtf replay` share: a streaming engine, with or without saved state."""

from contextlib import ExitStack
from dataclasses import replace

from qtf_stream.claims.errors import InputError
from qtf_stream.cli.engines import open_engine
from qtf_stream.cli.flags import Flags
from qtf_stream.cli.serving import served
from qtf_stream.cli.wiring import STDIO, is_url, run_pipeline, to_manner
from qtf_stream.engine.durations import to_micros
from qtf_stream.engine.options import Options
from qtf_stream.pipeline.feed import Plan
from qtf_stream.pipeline.protocols import Observer


def stream(
    options: Options, flags: Flags, plan: Plan | None = None, observer: Observer | None = None
) -> None:
    if flags["new_epoch"] and not flags["state"]:
        raise InputError("--new-epoch is for a restored state; add --state")
    options, manner = options.for_stream(), to_manner(flags)
    files = not (manner.follow or any(place == STDIO or is_url(place) for place in flags["source"]))
    plan = replace(
        plan or Plan(sort=files and bool(options.window)),
        resumable=bool(flags["state"]),
        finalize=flags["finalize"] or not flags["state"],
        retain=None if flags["retain"] is None else to_micros("retain", flags["retain"]),
    )
    with ExitStack() as stack:
        monitor = stack.enter_context(served(flags))
        if flags["state"] or manner.follow:  # otherwise there is nothing to carry on from
            stack.enter_context(manner.stop.on_signals())
        engine, journal = open_engine(stack, options, flags)
        if monitor:
            monitor.follow(engine, manner)
        run_pipeline(engine, flags, manner, journal, plan, observer, monitor)
