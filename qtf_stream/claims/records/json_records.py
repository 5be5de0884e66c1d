"""Decodes JSON texts into records."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import pyarrow as pa

from qtf_stream.claims import limits
from qtf_stream.claims.cells.arrays import from_objects
from qtf_stream.claims.records.base import Records, Rows, dump_record, readable
from qtf_stream.claims.records.documents import Missing, decode_all
from qtf_stream.claims.records.logical_types import with_logical_types
from qtf_stream.claims.records.mapping import matching_fields

NOT_AN_OBJECT = "not a JSON object, or an array of them"
START_SHOWN = 1000  # bytes of a record that is too long to keep


class ObjectRecords(Records):
    """Records that are Python dictionaries, each with fields of its own."""

    has_schema = False

    def __init__(
        self, objects: list[dict[str, Any]], source: str, unit: str, positions: Sequence[int] | Rows
    ) -> None:
        super().__init__(source, unit, positions)
        self._objects = objects

    @cached_property
    def fields(self) -> list[str]:
        return sorted(set[str]().union(*self._objects))

    def column(self, field: str) -> pa.Array:
        return from_objects([record.get(field) for record in self._objects])

    def documents(self, fields: Sequence[str], count: int | None = None) -> list[dict[str, Any]]:
        objects = self._objects[:count]
        return [{**self.constants, **one} for one in objects] if self.constants else objects

    def lookup(self, names: Sequence[str]) -> pa.Array | None:
        """Match the names in each record separately, as each may spell a field its own way."""
        fields = [field for name in names for field in matching_fields(name, self.fields)]
        if len(fields) < 2:
            return self.column(fields[0]) if fields else super().lookup(names)
        records = self.documents(fields)
        return from_objects([next((r[f] for f in fields if f in r), None) for r in records])


class JsonRecords(ObjectRecords):
    """JSON objects, each decoded alone so that a bad one costs only itself.

    A text that is an array of objects gives a record for each, all at its position.
    """

    def __init__(
        self, texts: Sequence[bytes], source: str, unit: str, positions: Sequence[int]
    ) -> None:
        super().__init__(decode_all(texts), source, unit, positions)
        self._texts: Sequence[bytes | None] = texts
        self._is_typed = False
        if set(map(type, self._objects)) != {dict}:
            self._split_arrays()

    def documents(self, fields: Sequence[str], count: int | None = None) -> list[dict[str, Any]]:
        if not self._is_typed and {"schema", "payload"} <= set(self.fields):
            self._objects, self._is_typed = list(map(with_logical_types, self._objects)), True
        return super().documents(fields, count)

    def raw(self, rows: Rows) -> list[str]:
        return [self._raw(self._texts[row], self._objects[row]) for row in rows]

    @staticmethod
    def _raw(text: bytes | None, record: dict[str, Any]) -> str:
        if text is None:
            return dump_record(list(record), list(record.values()))
        return readable(text[:START_SHOWN] + b"..." if len(text) > limits.LONGEST_RECORD else text)

    def _split_arrays(self) -> None:
        """Make a record of each object in an array, and note a fault for any other non-object."""
        rows: list[tuple[int, bytes | None, dict[str, Any]]] = []
        document: Any
        for at, text, document in zip(self.positions, self._texts, self._objects, strict=True):
            if isinstance(document, list) and len(document) > limits.MOST_ROWS:
                document = Missing(limits.TOO_MANY)
            if isinstance(document, dict):
                rows.append((at, text, document))
            elif isinstance(document, list) and set(map(type, document)) == {dict}:
                rows += ((at, None, item) for item in document)
            else:
                fault = document.fault if isinstance(document, Missing) else None
                self.faults[len(rows)] = fault or NOT_AN_OBJECT
                rows.append((at, text, {}))
        self.positions = [at for at, _, _ in rows]
        self._texts = [text for _, text, _ in rows]
        self._objects = [document for _, _, document in rows]
