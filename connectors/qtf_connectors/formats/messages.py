"""Turns messages, from a broker or saved in a file, into records."""

import json
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa

from qtf_stream.claims.cells.arrays import from_objects
from qtf_stream.claims.records.base import Records, Rows, dump_record, readable
from qtf_stream.claims.records.documents import INVALID, Missing, decode
from qtf_stream.claims.records.json_records import NOT_AN_OBJECT, JsonRecords
from qtf_stream.claims.records.mapping import Mapping
from qtf_stream.claims.records.paths import paths_of

HEADER, BARE, LEVEL = "$headers.", "$value", re.compile(r"\$topic\[(-?\d+)]")
PARTS = {"key", "value", "headers", "timestamp", "topic", "partition", "offset"}
FRAME = 5  # bytes of the Confluent framing: a zero, and then a schema's id
NO_REGISTRY = "in the Confluent framing, and not JSON; for Avro, pass --schema-registry"
BARE_VALUE = f"{NOT_AN_OBJECT}; for a bare number, pass --value '{BARE}'"

# From a message in the Confluent framing to its JSON, or to the reason that it has none.
Unframe: TypeAlias = Callable[[bytes], bytes | Missing]


def strip_frame(data: bytes) -> bytes | Missing:
    return Missing(NO_REGISTRY) if decode(data[FRAME:]) is INVALID else data[FRAME:]


class MessageRecords(JsonRecords):
    """Records with the fields of JSON values, and with `$key` and a message's other parts."""

    def __init__(
        self,
        messages: Sequence[Any],
        source: str,
        unit: str,
        positions: Sequence[int],
        mapping: Mapping,
        unframe: Unframe = strip_frame,
    ) -> None:
        self._mapping, self._unframe = mapping, unframe
        values, faults = [message.value for message in messages], {}
        for k in [k for k, value in enumerate(values) if value is None or value[:1] == b"\0"]:
            if values[k] is None:  # a change log's key has the fields that identify its row
                key = self._key(messages[k])
                values[k] = key if key and isinstance(decode(key), dict) else b"{}"
            elif len(values[k]) >= FRAME:
                if isinstance(text := unframe(values[k]), Missing):
                    faults[k] = text.fault or ""
                else:
                    values[k] = text
        super().__init__(values, source, unit, range(len(messages)))
        owners = self.positions
        if len(self) > len(messages):  # some were arrays
            messages, positions = [messages[k] for k in owners], [positions[k] for k in owners]
        self._messages, self.positions = messages, positions
        for row, fault in list(self.faults.items()):
            if owners[row] in faults:
                self.faults[row] = faults[owners[row]]
            elif fault in (NOT_AN_OBJECT, INVALID.fault) and mapping.uses(BARE):
                del self.faults[row]
            elif fault == NOT_AN_OBJECT and isinstance(decode(values[owners[row]]), int | float):
                self.faults[row] = BARE_VALUE
        self.tombstones = {
            row: self._key(one) or b"" for row, one in enumerate(messages) if one.value is None
        }

    @cached_property
    def extras(self) -> list[str]:
        headers = {HEADER + name for message in self._messages for name, _ in message.headers}
        asked = [BARE] * self._mapping.uses(BARE)
        asked += ["$topic"] * bool(self._mapping.transform or "$topic" in self._mapping.fields())
        levels = list(filter(LEVEL.fullmatch, self._mapping.fields()))
        return [*headers, "$key", "$timestamp", *asked, *levels]

    def extra_fields(self) -> list[dict[str, Any]]:
        columns = [map(_as_text, self._part(name) or ()) for name in self.extras]
        rows = zip(*columns, strict=True)
        return [{**self.constants, **dict(zip(self.extras, row, strict=True))} for row in rows]

    @cached_property
    def fields(self) -> list[str]:
        return sorted(set(self.extras).union(*self._objects))

    def column(self, field: str) -> pa.Array:
        if (cells := self._part(field)) is None:
            return super().column(field)
        column = from_objects(cells)
        if field == "$timestamp" and pa.types.is_integer(column.type):
            return column.cast(pa.timestamp("ms", "UTC"))
        return column

    def documents(self, fields: Sequence[str], count: int | None = None) -> list[dict[str, Any]]:
        found = super().documents(fields, count)
        for field in fields:
            if (cells := self._part(field)) is not None:
                found = [one | {field: cell} for one, cell in zip(found, cells, strict=False)]
        return found

    def raw(self, rows: Rows) -> list[str]:
        return [
            dump_record(["$key"], [self._messages[row].key]) if row in self.tombstones else text
            for row, text in zip(rows, super().raw(rows), strict=True)
        ]

    def _part(self, field: str) -> list[Any] | None:
        messages = self._messages
        if field == "$key":
            return list(map(self._key, messages))
        if field == BARE:
            return [None if text is None else _bare(text) for text in self._texts]
        if field == "$timestamp":
            return [None if message.timestamp == -1 else message.timestamp for message in messages]
        if field == "$topic":
            return [message.topic for message in messages]
        if level := LEVEL.fullmatch(field):
            return [_level(message.topic, int(level[1])) for message in messages]
        if field.startswith(HEADER):
            return [dict(message.headers).get(field.removeprefix(HEADER)) for message in messages]
        return None

    def _key(self, message: Any) -> bytes | None:
        """A key that only looks framed, as a number in binary does, stays as it is."""
        key: bytes | None = message.key
        if not key or key[0] or len(key) <= FRAME:
            return key
        if isinstance(text := self._unframe(key), Missing):
            return key
        return name.encode(errors="surrogatepass") if type(name := decode(text)) is str else text


class KafkaRecords(MessageRecords):
    def __init__(
        self, topic: str, messages: Sequence[Any], mapping: Mapping, unframe: Unframe = strip_frame
    ) -> None:
        super().__init__(messages, topic, "offset", range(len(messages)), mapping, unframe)
        self.partitions = np.array([message.partition for message in self._messages], np.int64)
        self.scope = None

    def origins(self, rows: Rows) -> list[str]:
        messages = (self._messages[row] for row in rows)
        return [f"{self.source}, partition {m.partition}, offset {m.offset}" for m in messages]


def _bare(text: bytes) -> Any:
    return text if isinstance(document := decode(text), Missing) else document


def _level(topic: str | None, number: int) -> str | None:
    levels = topic.split("/") if topic else []
    return levels[number] if -len(levels) <= number < len(levels) else None


def _as_text(cell: Any) -> Any:
    with suppress(UnicodeError):
        return cell.decode() if isinstance(cell, bytes) else cell
    return cell


class Message(NamedTuple):
    value: bytes | None
    key: bytes | None = None
    headers: Sequence[tuple[str, Any]] = ()
    timestamp: Any = None
    topic: str | None = None


def is_saved_message(line: bytes, mapping: Mapping) -> bool:
    """Tell whether a line is a Kafka message that the mapping expects to be unwrapped."""
    record = decode(line)
    if not (isinstance(record, dict) and {"key", "value"} <= record.keys() <= PARTS):
        return False
    paths = [path for name in mapping.fields() for path in paths_of(name)]
    reaches_in = any(path[0] in ("value", "headers") and path[1:] for path in paths)
    return not reaches_in and ("headers" in record or any(str(p[0])[:1] == "$" for p in paths))


def saved_messages(
    mapping: Mapping, lines: Sequence[bytes], source: str, unit: str, positions: Sequence[int]
) -> Records:
    return MessageRecords(list(map(_to_message, lines)), source, unit, positions, mapping)


def _to_message(line: bytes) -> Message:
    record = decode(line)
    if not (isinstance(record, dict) and "value" in record):
        return Message(line)  # and is rejected for what it is
    headers, topic = record.get("headers"), record.get("topic")
    pairs = list(headers.items()) if isinstance(headers, dict) else []
    value, key = _to_bytes(record["value"]), _to_bytes(record.get("key"))
    return Message(value, key, pairs, record.get("timestamp"), topic and readable(topic))


def _to_bytes(part: Any) -> bytes | None:
    if part is None:
        return None
    text = part if isinstance(part, str) else json.dumps(part, separators=(",", ":"))
    return text.encode(errors="surrogatepass")
