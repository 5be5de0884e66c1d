"""What `qtf run` and `qtf replay` share: a streaming engine, with or without saved state."""

from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

from qtf_stream.cli.flags import Flags, to_mapping
from qtf_stream.cli.serving import served
from qtf_stream.cli.wiring import STDIO, is_url, run_pipeline, to_manner
from qtf_stream.engine.core import Core
from qtf_stream.engine.durations import to_micros
from qtf_stream.engine.options import Options
from qtf_stream.pipeline.feed import Plan
from qtf_stream.pipeline.protocols import Observer
from qtf_stream.state.journal import Journal


def stream(
    options: Options, flags: Flags, plan: Plan | None = None, observer: Observer | None = None
) -> None:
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
        journal = None
        if flags["state"]:
            journal = stack.enter_context(closing(Journal(Path(flags["state"]).expanduser())))
        core = _restored(journal, options, flags) if journal else Core(options)
        if monitor:
            monitor.follow(core, manner)
        run_pipeline(core, flags, manner, journal, plan, observer, monitor)


def _restored(journal: Journal, options: Options, flags: Flags) -> Core:
    width = journal.header.settings.get("target_width", options.target_width)
    journal.header.insist_on(options.settings | to_mapping(flags).meaning(), journal.folder)
    if flags["known"] is not None:
        journal.know(options.known)
    core = journal.engine()
    if width != options.target_width:  # so that every destination gets each row's new `done`
        journal.supersede()
    return core
