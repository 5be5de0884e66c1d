"""Building a run from the flags, and running its pipeline."""

import gc
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace

import pyarrow as pa

from qtf_stream.claims.errors import InputError
from qtf_stream.claims.grid import Grid
from qtf_stream.claims.limits import BATCH_SIZE
from qtf_stream.claims.lookups import Lookup, for_lookup, to_lookup
from qtf_stream.claims.reader import Reader
from qtf_stream.claims.records.base import Records
from qtf_stream.claims.records.mapping import Mapping
from qtf_stream.claims.side_tables import Answers, for_answers, to_answers
from qtf_stream.cli.connectors import STDIO, folders, open_files, open_sinks, open_source
from qtf_stream.cli.console import progress_bar, say, summarise
from qtf_stream.cli.flags import Flags, to_mapping
from qtf_stream.engine.batch import ClaimList
from qtf_stream.engine.estimator import Estimator
from qtf_stream.engine.options import LOOKUPS, Options
from qtf_stream.engine.warmup import warm_up
from qtf_stream.pipeline.feed import Plan
from qtf_stream.pipeline.protocols import Observer, Processor, RunContext, Watcher
from qtf_stream.pipeline.runner import Pipeline, Revise
from qtf_stream.state.journal import Journal

RESULTS = ("truths", "abilities", "rejects")


def to_context(flags: Flags) -> RunContext:
    closes = bool(flags.get("window") or flags.get("close_after"))
    return RunContext(
        flags.get("follow", False), closes, flags["timeout"], bool(flags.get("retain"))
    )


def to_options(flags: Flags) -> Options:
    given = {name: flags[name] for name in Options().settings if name in flags}
    given |= read_lookups(flags)
    options = Options(**given)
    if not flags.get("known"):
        return options
    return replace(options, known=read_answers(flags["known"], options.windows, flags))


def run_pipeline(
    processor: Processor,
    flags: Flags,
    context: RunContext | None = None,
    journal: Journal | None = None,
    plan: Plan | None = None,
    observer: Observer | None = None,
    watcher: Watcher | None = None,
    revise: Revise | None = None,
) -> None:
    context, plan, store = context or to_context(flags), plan or Plan(batch=True), processor.store
    reader = Reader(to_mapping(flags), service=context.follow)
    reader.proven = "posts" in flags  # as no stranger's post may end the run for lack of a field
    source = flags.get("feed") or open_source(flags, context)  # the demo brings its own
    tables = ["claims"] if type(processor) is ClaimList else RESULTS
    live = (lambda: (store.clock, plan.horizon(store.clock))) if plan.live else None
    try:
        with ExitStack() as stack:
            sinks = open_sinks(stack, flags, context, tables, journal, live)
            progress = stack.enter_context(progress_bar(STDIO in sinks and sys.stdout.isatty()))
            if isinstance(processor, Estimator) and (context.follow or watcher or plan.speed):
                warm_up(store.options)
            # A batch is many small objects, and each collection would scan every library too.
            gc.freeze()
            gc.set_threshold(200_000)
            pipeline = Pipeline(
                reader, processor, sinks, journal, plan, flags["batch_size"], observer, watcher
            )
            summary = pipeline.run(source, context.stop, progress, revise)
    except InputError:
        if journal and journal.is_new and not reader.proven:
            journal.discard()  # or it would hold the user to the mistaken flags
        raise
    summarise(summary, reader.explain_rejects())
    for folder in folders(flags["out"]) if not flags.get("scratch") else ():
        say(f"Results are in {folder}")


def read_claims(flags: Flags, listing: ClaimList) -> pa.Table:
    """The claims that it lists, in memory."""
    reader, context = Reader(to_mapping(flags)), to_context(flags)
    source = open_source(flags | {"out": ()}, context)
    pipeline = Pipeline(reader, listing, {}, None, Plan(batch=True), flags["batch_size"])
    with progress_bar(beside_stdout=False) as progress:
        summary = pipeline.run(source, context.stop, progress)
    summarise(summary, reader.explain_rejects())
    return listing.results()["claims"]


def read_answers(path: str, grid: Grid | None = None, flags: Flags | None = None) -> Answers:
    """A file of tasks and truths, in any format that claims may have."""
    mapping = for_answers(flags or {}, timed=bool(grid))
    answers = to_answers(_side_records(path, mapping), grid, mapping)
    if not (answers or (flags or {}).get("follow")):  # a followed file may be filled later
        raise InputError(f"{path} has no answers; give it rows with a task and a truth")
    return answers


def read_lookups(flags: Flags) -> dict[str, Lookup]:
    """The tables of tasks and workers that the flags name, in any format that claims may have."""
    lookups = {}
    for name, key in LOOKUPS.items():
        if flags.get(name):
            mapping = for_lookup(key, flags)
            lookups[name] = to_lookup(key, _side_records(flags[name], mapping), mapping)
            if not lookups[name].rows:
                raise InputError(f"{flags[name]} lists no {key}; give it a row for at least one")
    return lookups


def _side_records(path: str, mapping: Mapping) -> Iterator[Records]:
    (source,) = open_files([path], RunContext(), (), mapping, may_be_utf8=True)
    return (delivery.records for delivery in source.deliveries(BATCH_SIZE, {}) if delivery.records)
