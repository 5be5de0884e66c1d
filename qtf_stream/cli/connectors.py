"""Choosing the connector for each source and destination. Its library is loaded only then."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING

from qtf_connectors.files.listing import is_delta_table
from qtf_connectors.files.sink import Ages, FolderSink
from qtf_connectors.files.source import FileSource
from qtf_connectors.formats.messages import Unframe, strip_frame
from qtf_connectors.stdio import ClaimsCsvSink, StdinSource, StdoutSink
from qtf_stream.claims.errors import InputError
from qtf_stream.claims.records.mapping import Mapping
from qtf_stream.cli.flags import Flags, to_mapping
from qtf_stream.engine.durations import to_micros
from qtf_stream.engine.options import LOOKUPS
from qtf_stream.pipeline.combined_source import Sources
from qtf_stream.pipeline.protocols import RunContext, Sink, Source
from qtf_stream.state.journal import Journal

if TYPE_CHECKING:
    from qtf_connectors.kafka.connection import Connection
    from qtf_connectors.kafka.transport import Transport

STDIO = "-"
GROUP = "qtf-stream"
WEB, MQTT, POSTGRES = ("http", "https"), ("mqtt", "mqtts"), ("postgresql", "postgres")
POLL = "1min"


def scheme_of(place: str) -> str:
    return place.partition("://")[0].lower() if "://" in place else ""


def is_path(place: str) -> bool:
    return place != STDIO and "://" not in place


def folders(places: Sequence[str]) -> list[Path]:
    return [Path(place).expanduser() for place in places if is_path(place)]


@contextmanager
def _extra(name: str, use: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise InputError(
            f"{use} needs {error.name or 'a library'}; install qtf-stream with its `{name}` extra, "
            f"as in pip install '.[{name}]'"
        ) from error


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
        folder, scheme = Path(place).expanduser(), scheme_of(place)
        name = ascii(str(folder.resolve())) if is_path(place) else place
        if scheme in POSTGRES:
            with _extra("postgres", "writing to PostgreSQL"):
                from qtf_connectors import postgres
            name = postgres.name_of(place)
        if name in sinks:
            continue
        if place == STDIO:
            sinks[name] = StdoutSink()
        elif is_path(place):
            rejects = journal.rejects(name) if journal else ()
            sinks[name] = FolderSink(folder, flags["format"], live, rejects)
        elif scheme in POSTGRES and "claims" not in tables:
            sinks[name] = postgres.PostgresSink(place, context)
        elif scheme in (*WEB, *MQTT, *POSTGRES):
            what = "claims" if "claims" in tables else "results"
            raise InputError(f"{what} cannot be sent to {scheme}://; give a folder, - or kafka://")
        else:
            from qtf_connectors.kafka.sink import KafkaSink

            sinks[name] = KafkaSink(_connection(place, flags, context), _transport(flags), tables)
        stack.enter_context(closing(sinks[name]))
    return sinks


def open_source(flags: Flags, context: RunContext) -> Source:
    places, mapping = list(dict.fromkeys(flags["source"])), to_mapping(flags)
    schemes = set(map(scheme_of, places))
    if (flags["poll"] or flags["header"]) and schemes.isdisjoint(WEB):
        raise InputError("--poll and --header are for an http:// or https:// source; drop them")
    if flags["schema_registry"] and schemes.isdisjoint(("kafka", *MQTT)):
        raise InputError("--schema-registry is for a kafka:// or mqtt:// source; drop it")
    _refuse_shared_topics(places)
    others = filter(None, map(flags.get, ("state", "known", "truth", *LOOKUPS)))
    excluded, unframe = folders([*flags["out"], *others]), _unframe(flags, context)
    sources: list[Source] = []
    for local, run in groupby(places, is_path):
        if local:
            sources += open_files(list(run), context, excluded, mapping)
        else:
            sources += [_open_stream(place, flags, context, mapping, unframe) for place in run]
    return Sources(sources + list(filter(None, [flags.get("posts")])), context.follow)


def open_files(
    places: Sequence[str],
    context: RunContext,
    excluded: Sequence[Path],
    mapping: Mapping,
    may_be_utf8: bool = False,
) -> Iterator[Source]:
    for is_delta, run in groupby(places, lambda place: is_delta_table(Path(place).expanduser())):
        if not is_delta:
            yield FileSource(list(run), context, excluded, mapping, may_be_utf8)
        for place in run if is_delta else ():
            with _extra("delta", f"{place} is a Delta Lake table, and reading it"):
                from qtf_connectors.delta import DeltaSource
            yield DeltaSource(Path(place).expanduser(), context, mapping)


def _open_stream(
    place: str, flags: Flags, context: RunContext, mapping: Mapping, unframe: Unframe
) -> Source:
    if place == STDIO:
        return StdinSource(mapping)
    if scheme_of(place) in WEB:
        with _extra("http", "reading a URL"):
            from qtf_connectors.polling import UrlSource, headers_for
        if not (every := to_micros("poll", flags["poll"] or POLL) / 1e6):
            raise InputError("--poll must be longer than 0")
        urls = [one for one in flags["source"] if scheme_of(one) in WEB]
        return UrlSource(place, context, mapping, every, headers_for(place, flags["header"], urls))
    if scheme_of(place) in MQTT:
        with _extra("mqtt", "reading MQTT"):
            from qtf_connectors.mqtt import MqttSource
        return MqttSource(place, context, mapping, bool(flags.get("state")), unframe)
    from qtf_connectors.kafka.source import KafkaSource

    conn = _connection(place, flags, context)
    # A run that only looks at a topic must not move the service's group.
    service = flags.get("state") or context.follow
    group = conn.settings.get("group_id", GROUP if service else None)
    skip_lost = flags.get("skip_lost", False)
    return KafkaSource(conn, _transport(flags), group, skip_lost, mapping, unframe)


def _refuse_shared_topics(places: Sequence[str]) -> None:
    """The state knows a topic by its name alone, as brokers may move."""
    for schemes in (("kafka",), MQTT):
        topics = [place.split("/", 3)[-1] for place in places if scheme_of(place) in schemes]
        for topic in (topic for topic in topics if topics.count(topic) > 1):
            raise InputError(f"two sources are topics called {topic}; give one")


def _unframe(flags: Flags, context: RunContext) -> Unframe:
    if not flags["schema_registry"]:
        return strip_frame
    with _extra("avro", "--schema-registry"):
        from qtf_connectors.avro import Registry
    return Registry(flags["schema_registry"], context).unframe


def _connection(url: str, flags: Flags, context: RunContext) -> "Connection":
    from qtf_connectors.kafka.connection import Connection
    from qtf_connectors.kafka.settings import Address, client_settings

    return Connection(Address.parse(url), client_settings(flags["kafka"]), context)


def _transport(flags: Flags) -> "Transport":
    if flags["kafka_client"] == "confluent":
        with _extra("confluent", "--kafka-client confluent"):
            from qtf_connectors.kafka.confluent import CONFLUENT
        return CONFLUENT
    from qtf_connectors.kafka.transport import KAFKA_PYTHON

    return KAFKA_PYTHON
