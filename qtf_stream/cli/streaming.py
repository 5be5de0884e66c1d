"""What `qtf run` and `qtf replay` share: a streaming engine, with or without saved state."""

from contextlib import ExitStack
from dataclasses import replace

from qtf_connectors.posts import PostSource
from qtf_stream.claims.errors import InputError, log
from qtf_stream.cli.connectors import is_path
from qtf_stream.cli.engines import open_engine
from qtf_stream.cli.flags import Flags, to_mapping
from qtf_stream.cli.following import Follower
from qtf_stream.cli.serving import served
from qtf_stream.cli.wiring import run_pipeline, to_context
from qtf_stream.engine.durations import to_micros
from qtf_stream.engine.options import Options
from qtf_stream.pipeline.feed import Plan
from qtf_stream.pipeline.protocols import Observer


def stream(
    options: Options, flags: Flags, plan: Plan | None = None, observer: Observer | None = None
) -> None:
    if flags["new_epoch"] and not flags["state"]:
        raise InputError("--new-epoch is for a restored state; add --state")
    if flags.get("accept_posts"):
        is_stamped = "$timestamp" in to_mapping(flags).fields()
        flags = flags | {"follow": True, "posts": PostSource(is_stamped)}
        if not flags["state"]:
            log.warning("Without --state, posted claims last only as long as this run.")
    options, context = options.for_stream(), to_context(flags)
    files = not context.follow and all(map(is_path, flags["source"]))
    plan = replace(
        plan or Plan(sort=files and options.closes),
        live=context.follow or bool(plan and plan.replay),
        resumable=bool(flags["state"]),
        finalize=flags["finalize"] or not flags["state"],
        retain=None if flags["retain"] is None else to_micros("retain", flags["retain"]),
    )
    with ExitStack() as stack:
        monitor = stack.enter_context(served(flags))
        if flags["state"] or context.follow:  # otherwise there is nothing to carry on from
            stack.enter_context(context.stop.on_signals())
        engine, journal = open_engine(stack, options, flags, context.stop)
        if monitor:
            monitor.follow(engine, context)
        revise = Follower(engine, journal, flags).poll if context.follow else None
        run_pipeline(engine, flags, context, journal, plan, observer, monitor, revise)
