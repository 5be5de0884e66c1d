"""Turns Kafka messages, from a broker or saved in a file, into records."""

import json
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from qtf_stream.claims.cells.arrays import from_objects
from qtf_stream.claims.records.base import Records, Rows, dump_record
from qtf_stream.claims.records.documents import decode
from qtf_stream.claims.records.json_records import JsonRecords
from qtf_stream.claims.records.mapping import Mapping
from qtf_stream.claims.records.paths import paths_of

HEADER = "$headers."
PARTS = {"key", "value", "headers", "timestamp", "topic", "partition", "offset"}


class MessageRecords(JsonRecords):
    """Records with the fields of JSON values, and `$key`, `$timestamp` and `$headers.NAME`."""

    def __init__(
        self, messages: Sequence[Any], source: str, unit: str, positions: Sequence[int]
    ) -> None:
        values = [_key_fields(m.key) if m.value is None else m.value for m in messages]
        super().__init__(values, source, unit, range(len(messages)))
        if len(self) > len(messages):  # some were arrays
            messages = [messages[k] for k in self.positions]
            positions = [positions[k] for k in self.positions]
        self._messages, self.positions = messages, positions
        self.tombstones = {
            row: message.key or b"" for row, message in enumerate(messages) if message.value is None
        }

    @cached_property
    def fields(self) -> list[str]:
        headers = {HEADER + name for message in self._messages for name, _ in message.headers}
        return sorted({*set[str]().union(*self._objects), *headers, "$key", "$timestamp"})

    def column(self, field: str) -> pa.Array:
        if (cells := self._part(field, self._messages)) is None:
            return super().column(field)
        column = from_objects(cells)
        if field == "$timestamp" and pa.types.is_integer(column.type):
            return column.cast(pa.timestamp("ms", "UTC"))
        return column

    def documents(self, fields: Sequence[str], count: int | None = None) -> list[dict[str, Any]]:
        found = super().documents(fields, count)
        for field in fields:
            if (cells := self._part(field, self._messages[:count])) is not None:
                found = [one | {field: cell} for one, cell in zip(found, cells, strict=True)]
        return found

    def raw(self, rows: Rows) -> list[str]:
        return [
            dump_record(["$key"], [self._messages[row].key]) if row in self.tombstones else text
            for row, text in zip(rows, super().raw(rows), strict=True)
        ]

    @staticmethod
    def _part(field: str, messages: Sequence[Any]) -> list[Any] | None:
        if field == "$key":
            return [message.key for message in messages]
        if field == "$timestamp":
            return [None if message.timestamp == -1 else message.timestamp for message in messages]
        if field.startswith(HEADER):
            return [dict(message.headers).get(field.removeprefix(HEADER)) for message in messages]
        return None


class KafkaRecords(MessageRecords):
    def __init__(self, topic: str, messages: Sequence[Any]) -> None:
        super().__init__(messages, topic, "offset", range(len(messages)))
        self.partitions = np.array([message.partition for message in self._messages], np.int64)
        self.scope = None

    def origins(self, rows: Rows) -> list[str]:
        messages = (self._messages[row] for row in rows)
        return [f"{self.source}, partition {m.partition}, offset {m.offset}" for m in messages]


def _key_fields(key: bytes | None) -> bytes:
    """Return a tombstone's key if it is a JSON object, as a change log's keys are."""
    return key if key and isinstance(decode(key), dict) else b"{}"


class SavedMessage(NamedTuple):
    value: bytes | None
    key: bytes | None = None
    headers: Sequence[tuple[str, Any]] = ()
    timestamp: Any = None


def is_saved_message(line: bytes, mapping: Mapping) -> bool:
    """Tell whether a line is a Kafka message that the mapping expects to be unwrapped."""
    record = decode(line)
    if not (isinstance(record, dict) and {"key", "value"} <= record.keys() <= PARTS):
        return False
    paths = [path for name in mapping.fields() for path in paths_of(name)]
    reaches_in = any(path[0] in ("value", "headers") and path[1:] for path in paths)
    return not reaches_in and ("headers" in record or any(str(p[0])[:1] == "$" for p in paths))


def saved_messages(
    lines: Sequence[bytes], source: str, unit: str, positions: Sequence[int]
) -> Records:
    return MessageRecords(list(map(_to_message, lines)), source, unit, positions)


def _to_message(line: bytes) -> SavedMessage:
    record = decode(line)
    if not (isinstance(record, dict) and "value" in record):
        return SavedMessage(line)  # and is rejected for what it is
    headers = record.get("headers")
    pairs = list(headers.items()) if isinstance(headers, dict) else []
    value, key = _to_bytes(record["value"]), _to_bytes(record.get("key"))
    return SavedMessage(value, key, pairs, record.get("timestamp"))


def _to_bytes(part: Any) -> bytes | None:
    if part is None:
        return None
    text = part if isinstance(part, str) else json.dumps(part, separators=(",", ":"))
    return text.encode(errors="surrogatepass")
