"""Kafka messages as records."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from qtf_stream.claims.columns import from_objects
from qtf_stream.claims.records import JsonRecords, Rows, dump_record

HEADER = "$headers."


class KafkaRecords(JsonRecords):
    """The JSON values' fields, with `$key`, `$timestamp` and `$headers.NAME`."""

    def __init__(self, topic: str, messages: Sequence[Any]) -> None:
        values = [b"{}" if message.value is None else message.value for message in messages]
        super().__init__(values, topic, "offset", range(len(messages)))
        self._messages = messages
        self.partitions = np.array([message.partition for message in messages], np.int64)
        self.tombstones = {
            row: message.key or b"" for row, message in enumerate(messages) if message.value is None
        }

    @cached_property
    def fields(self) -> list[str]:
        headers = {HEADER + name for message in self._messages for name, _ in message.headers}
        return sorted({*set[str]().union(*self._objects), *headers, "$key", "$timestamp"})

    def column(self, field: str) -> pa.Array:
        if field == "$key":
            return from_objects([message.key for message in self._messages])
        if field == "$timestamp":
            return pa.array([message.timestamp for message in self._messages], pa.timestamp("ms"))
        if field.startswith(HEADER):
            name = field.removeprefix(HEADER)
            return from_objects([dict(message.headers).get(name) for message in self._messages])
        return super().column(field)

    def raw(self, rows: Rows) -> list[str]:
        return [
            dump_record(["$key"], [self._messages[row].key]) if row in self.tombstones else text
            for row, text in zip(rows, super().raw(rows), strict=True)
        ]

    def origins(self, rows: Rows) -> list[str]:
        messages = (self._messages[row] for row in rows)
        return [f"{self.source}, partition {m.partition}, offset {m.offset}" for m in messages]
