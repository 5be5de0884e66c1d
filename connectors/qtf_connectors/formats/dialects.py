"""What some writers of CSV add: bare words for missing cells, annotations and further tables."""

import csv
import re
from collections.abc import Iterator
from itertools import takewhile

import pyarrow as pa
import pyarrow.compute as pc

from qtf_connectors.formats.header_row import Header
from qtf_stream.claims.records.mapping import Mapping
from qtf_stream.claims.records.paths import fold, starts_at
from qtf_stream.claims.records.wide import UNNAMED

QUOTED = r'"[^"]*"?'
WORDS = b"NA", b"<NA>", b"N/A", b"NaN", b"NULL", b"null", b"\\N"
NULLS = "|".join(re.escape(word.decode()) for word in WORDS)
UNQUOTED_NUMBER = rf"(?i:{NULLS}|[-+\d\s.,:/TZe]*|true|false|-?inf)"
BARE = "\ue000"  # put before such a word, as a parser does not say which cells had quotes
ANNOTATION = re.compile(rb"^#(?:group|datatype|default),.*", re.M)  # InfluxDB's
ROWS_SAMPLED = 100


class Dialect:
    def __init__(self, head: str, delimiter: str, header: Header, mapping: Mapping) -> None:
        self._delimiter, self._mapping, self._first = delimiter, mapping, header
        edge = rf"[^{re.escape(delimiter)}\r\n]"
        self._nulls = re.compile(rf"{QUOTED}|(?<!{edge})({NULLS})(?!{edge})".encode())
        lines = re.sub(QUOTED, "", head).splitlines()[header.row - 1 :][:ROWS_SAMPLED]
        cells = (cell for line in lines for cell in line.split(delimiter))
        self._quotes_text = '"' in head and all(re.fullmatch(UNQUOTED_NUMBER, c) for c in cells)
        self._has_marks = False
        self._is_annotated = bool(ANNOTATION.search(head[:10_000].encode()))
        self._heading = b"".join(f.encode() for f in self._named(header.fields, "value")[:1])

    def prepare(self, text: bytes) -> bytes:
        """Blank the annotations, and mark the bare words, in a text of whole lines."""
        if self._is_annotated:
            text = ANNOTATION.sub(b"", text)
        # One letter is found many times faster than a word, and a word than a pattern.
        if self._quotes_text and any(word[0] in text and word in text for word in WORDS):
            self._has_marks = True
            text = self._nulls.sub(lambda word: BARE.encode() * bool(word[1]) + word[0], text)
        return text

    def finish(self, cells: list[pa.Array], header: Header) -> list[pa.Array]:
        """Where all text is quoted, a bare NA names no task, worker or id."""
        if not self._has_marks:
            return cells
        names = self._named(header.fields, "task", "worker", "id")
        return [
            pc.replace_substring_regex(column, f"^{BARE}{'.*' * (field in names)}", "")
            for field, column in zip(header.fields, cells, strict=True)
        ]

    def next_header(self, text: bytes) -> tuple[int, int, list[str]] | None:
        """The start, the end and the fields of the first line that is another table's header."""
        return next(self._headers(text), None)

    def without_repeats(self, text: bytes, header: Header) -> bytes:
        """Blank each repeat of the header, as in files that were joined, up to any other."""
        pieces: list[bytes] = []
        done, blank = 0, self._delimiter.encode() * (len(header.fields) - 1) + b"\n"
        for start, end, _ in takewhile(
            lambda found: found[2] == header.fields, self._headers(text)
        ):
            pieces += text[done:start], blank
            done = end
        return b"".join([*pieces, text[done:]])

    def _headers(self, text: bytes) -> Iterator[tuple[int, int, list[str]]]:
        at = counted = quotes = 0
        while self._heading and (at := text.find(self._heading, at)) >= 0:
            start = text.rfind(b"\n", 0, at) + 1
            at = text.find(b"\n", at) + 1 or len(text)
            if fields := self._as_header(text[start:at]):
                counted, quotes = start, quotes + text.count(b'"', counted, start)
                if not quotes % 2:
                    yield start, at, fields

    def missing(self, header: Header) -> list[str]:
        """The first table's fields that a later one lacks. They are empty in it."""
        own = set(map(fold, header.fields))
        return [f for f in self._first.fields if fold(f) not in own and not f.startswith(UNNAMED)]

    def _as_header(self, line: bytes) -> list[str] | None:
        cells = [cell.strip(b' "\r\n') for cell in line.split(self._delimiter.encode())]
        if self._heading not in cells or b"\r" in line.rstrip():
            return None
        fields = [
            cell.strip() for cell in next(csv.reader([line.decode()], delimiter=self._delimiter))
        ]
        if not self._named(fields, "task", "worker", "time"):
            return None
        return [field or f"{UNNAMED}{k}" for k, field in enumerate(fields, 1)]

    def _named(self, fields: list[str], *flags: str) -> list[str]:
        names = [name for flag, own in self._mapping.used() if flag in flags for name in own]
        return [field for field in fields if any(starts_at(name, field) for name in names)]
