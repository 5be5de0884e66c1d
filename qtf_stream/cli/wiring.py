"""Choosing connectors from the flags, and running the pipeline between them."""

import gc
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa

from qtf_connectors.files.sink import Ages, FolderSink
from qtf_connectors.files.source import FileSource
from qtf_connectors.stdio import ClaimsCsvSink, StdinSource, StdoutSink
from qtf_stream.claims.errors import InputError
from qtf_stream.claims.grid import Grid
from qtf_stream.claims.lookups import Lookup, for_lookup, to_lookup
from qtf_stream.claims.reader import Reader
from qtf_stream.claims.records.base import Records
from qtf_stream.claims.records.mapping import Mapping
from qtf_stream.claims.side_tables import Answers, for_answers, to_answers
from qtf_stream.cli.console import progress_bar, say, summarise
from qtf_stream.cli.flags import BATCH_SIZE, Flags, to_mapping
from qtf_stream.engine.batch import ClaimList
from qtf_stream.engine.estimator import Estimator
from qtf_stream.engine.options import LOOKUPS, Options
from qtf_stream.engine.warmup import warm_up
from qtf_stream.pipeline.combined_source import Sources
from qtf_stream.pipeline.feed import Plan
from qtf_stream.pipeline.protocols import Observer, Processor, RunContext, Sink, Source, Watcher
from qtf_stream.pipeline.runner import Pipeline, Revise
from qtf_stream.state.journal import Journal

if TYPE_CHECKING:
    from qtf_connectors.kafka.connection import Connection

STDIO = "-"
RESULTS = ("truths", "abilities", "rejects")
GROUP = "qtf-stream"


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
    context, plan, store = context or to_context(flags), plan or Plan(), processor.store
    reader = Reader(to_mapping(flags), service=context.follow)
    source = flags.get("feed") or open_source(flags, context)  # the demo brings its own
    tables = ["claims"] if type(processor) is ClaimList else RESULTS
    live = (lambda: (store.clock, plan.horizon(store.clock))) if plan.live else None
    try:
        with ExitStack() as stack:
            sinks = open_sinks(stack, flags, context, tables, journal, live)
            progress = stack.enter_context(progress_bar(STDIO in sinks and sys.stdout.isatty()))
            if isinstance(processor, Estimator):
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
    for folder in _folders(flags["out"]) if not flags.get("scratch") else ():
        say(f"Results are in {folder}")


def open_sinks(
    stack: ExitStack,
    flags: Flags,
    context: RunContext,
    tables: Sequence[str],
    journal: Journal | None,
    live: Ages | None = None,
) -> dict[str, Sink]:
    """With no `--out`, which only `qtf claims` allows, the claims go to stdout as CSV."""
    sinks: dict[str, Sink] = {} if flags["out"] else {STDIO: ClaimsCsvSink()}
    for place in flags["out"]:
        folder = Path(place).expanduser()
        name = ascii(str(folder.resolve())) if is_path(place) else place
        if name in sinks:
            continue
        if place == STDIO:
            sinks[name] = StdoutSink()
        elif is_url(place):
            from qtf_connectors.kafka.sink import KafkaSink

            sinks[name] = KafkaSink(_connection(place, flags, context), tables)
        else:
            rejects = journal.rejects(name) if journal else ()
            sinks[name] = FolderSink(folder, flags["format"], live, rejects)
        stack.enter_context(closing(sinks[name]))
    return sinks


def read_claims(flags: Flags) -> pa.Table:
    """The claims that count, in memory."""
    reader, listing = Reader(to_mapping(flags)), ClaimList(Options(repeats=flags["repeats"]))
    context = to_context(flags)
    source = open_source(flags | {"out": ()}, context)
    pipeline = Pipeline(reader, listing, {}, None, Plan(), flags["batch_size"])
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
    source = FileSource([path], RunContext(), (), mapping, may_be_utf8=True)
    return (delivery.records for delivery in source.deliveries(BATCH_SIZE, {}) if delivery.records)


def is_url(place: str) -> bool:
    return "://" in place


def is_path(place: str) -> bool:
    return place != STDIO and not is_url(place)


def _folders(places: Sequence[str]) -> list[Path]:
    return [Path(place).expanduser() for place in places if is_path(place)]


def open_source(flags: Flags, context: RunContext) -> Source:
    places = list(dict.fromkeys(flags["source"]))
    others = filter(None, map(flags.get, ("state", "known", "truth", *LOOKUPS)))
    excluded = _folders([*flags["out"], *others])
    sources: list[Source] = []
    topics: list[str] = []
    for local, run in groupby(places, is_path):
        if local:
            sources.append(FileSource(list(run), context, excluded, to_mapping(flags)))
        for place in () if local else run:
            if place == STDIO:
                sources.append(StdinSource(to_mapping(flags)))
                continue
            from qtf_connectors.kafka.source import KafkaSource

            conn = _connection(place, flags, context)
            if conn.address.topic in topics:
                raise InputError(f"two sources are topics called {conn.address.topic}; give one")
            topics.append(conn.address.topic)
            # A run that only looks at a topic must not move the service's group.
            service = flags.get("state") or context.follow
            group = conn.settings.get("group_id", GROUP if service else None)
            sources.append(KafkaSource(conn, group, flags.get("skip_lost", False)))
    return Sources(sources, context.follow)


def _connection(url: str, flags: Flags, context: RunContext) -> "Connection":
    from qtf_connectors.kafka.connection import Connection
    from qtf_connectors.kafka.settings import Address, client_settings

    return Connection(Address.parse(url), client_settings(flags["kafka"]), context)
