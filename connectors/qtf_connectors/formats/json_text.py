"""Reads JSON Lines, and JSON documents of any size."""

import codecs
import json
import re
from collections.abc import Iterator
from functools import partial
from typing import TypeAlias

from qtf_connectors.formats.messages import is_saved_message, saved_messages
from qtf_connectors.formats.names import JSON_LINES_SUFFIXES, has_suffix
from qtf_connectors.formats.options import ReadOptions
from qtf_connectors.formats.streams import CHUNK, Stream, prepend
from qtf_stream.claims import limits
from qtf_stream.claims.errors import InputError
from qtf_stream.claims.records.base import Records
from qtf_stream.claims.records.documents import INVALID, decode
from qtf_stream.claims.records.json_records import JsonRecords

Texts: TypeAlias = dict[int, bytes]  # by position

LINE_END = re.compile(rb"[\r\n]")
BETWEEN = re.compile(r"[\s,]*")


def read_json(stream: Stream, rest: Stream | None, options: ReadOptions) -> Iterator[Records]:
    """Read UTF-8 JSON. Lines come from `rest`, if it is given, once `stream` shows the form."""
    head, first, is_document = _detect_layout(stream, options)
    stream = prepend(head, stream)
    unit = "record" if is_document else "line"
    are_messages = not is_document and is_saved_message(first, options.mapping)
    make = partial(saved_messages, options.mapping) if are_messages else JsonRecords
    groups = _Documents(stream, options.name) if is_document else _lines(rest or stream, options)
    for texts in groups:
        positions = [at for at in texts if at > options.after]
        for start in range(0, len(positions), options.size):
            batch = positions[start : start + options.size]
            yield make([texts[at] for at in batch], options.name, unit, batch)


def _detect_layout(stream: Stream, options: ReadOptions) -> tuple[bytes, bytes, bool]:
    """Return the bytes read, the first line, and whether a value may span lines."""
    named_lines = has_suffix(options.name, JSON_LINES_SUFFIXES)
    head = b""
    while True:
        more = stream.read1(CHUNK) if len(head) < CHUNK else stream.read(len(head))
        head += more
        first, *rest = LINE_END.split(head.lstrip(), maxsplit=1)
        second = rest[0].lstrip(b"\r\n")[:1] if rest else b""
        ended = not more or len(head) > limits.LONGEST_RECORD
        if first.startswith(b"[") and (not named_lines or (ended and not rest)):
            return head, first, True
        if rest or ended:
            if not first.startswith((b"{", b"[")) or decode(first) is not INVALID:
                return head, first, False
            # A damaged line of JSON Lines is followed by the start of another record.
            if second or ended:
                opens = first.rstrip().endswith((b"{", b"["))
                return head, first, opens or not (named_lines or second == b"{")


def _lines(stream: Stream, options: ReadOptions) -> Iterator[Texts]:
    """Yield the lines that are not blank, as they arrive, without waiting for a full batch."""
    first, pending, size, after_return = options.rows_before + 1, list[bytes](), 0, False
    while chunk := stream.read1(4 * CHUNK):
        if after_return:  # which was half of this line end
            chunk = chunk.removeprefix(b"\n")
        after_return = chunk.endswith(b"\r")
        end = max(chunk.rfind(b"\n"), chunk.rfind(b"\r")) + 1
        if end:
            text = b"".join([*pending, chunk[:end]])
            lines = text.splitlines()
            if not text.isspace():
                yield {n: line for n, line in enumerate(lines, first) if line.strip()}
            first, pending, size = first + len(lines), [], 0
        if size <= limits.LONGEST_RECORD:  # past which it is refused, and the rest is not kept
            pending.append(chunk[end:])
            size += len(pending[-1])
    if (line := b"".join(pending)).strip():
        yield {first: line}
    options.on_end(first if line else first - 1)


class _Documents:
    """Splits a stream into JSON values. Each item of an outer array counts as one value."""

    def __init__(self, stream: Stream, name: str) -> None:
        self._stream, self._name = stream, name
        self._decoder = codecs.getincrementaldecoder("utf-8")("surrogateescape")
        self._text, self._at, self._lines_dropped = "", 0, 0
        self._count, self._in_array, self._ended = 0, False, False

    def __iter__(self) -> Iterator[Texts]:
        while not self._ended:
            self._read_more()
            texts = {}
            try:
                while (text := self._next()) is not None:
                    self._count += 1
                    texts[self._count] = text.encode(errors="surrogateescape")
            except InputError:
                yield texts
                raise
            yield texts
        if self._in_array:
            raise self._error(len(self._text), "the array is not closed; check that it is whole")

    def _read_more(self) -> None:
        self._lines_dropped += self._text.count("\n", 0, self._at)
        self._text, self._at = self._text[self._at :], 0
        if (size := len(self._text)) > limits.LONGEST_RECORD:
            raise self._error(0, f"a record is {limits.TOO_LONG}")
        # Doubling keeps down the cost of parsing a long value again and again.
        wanted = min(size, limits.LONGEST_RECORD + 1 - size)
        more = self._stream.read1(CHUNK) if size < CHUNK else self._stream.read(wanted)
        self._ended = not more
        self._text += self._decoder.decode(more, self._ended)

    def _next(self) -> str | None:
        """Return the next value's text, or None if more has to be read first."""
        text = self._text
        while True:
            self._at = start = BETWEEN.match(text, self._at).end()  # type: ignore[union-attr]
            if not text.startswith("]" if self._in_array else "[", start):
                break
            self._at, self._in_array = start + 1, not self._in_array
        if start == len(text):
            return None
        try:
            _, end = _SCANNER.raw_decode(text, start)
        except json.JSONDecodeError as error:
            cut_short = error.pos > len(text) - 20 or error.msg.startswith("Unterminated")
            if cut_short and not self._ended:
                return None
            problem = f"not valid JSON ({error.msg}); mend it, or check that it is whole"
            raise self._error(error.pos, problem) from error
        except RecursionError as error:
            raise self._error(start, f"a record is {limits.TOO_DEEP}") from error
        if text[start] not in '{["' and end > len(text) - 3 and not self._ended:
            return None  # a number may go on
        self._at = end
        return text[start:end]

    def _error(self, at: int, problem: str) -> InputError:
        line = self._lines_dropped + self._text.count("\n", 0, at) + 1
        return InputError(f"{self._name}, line {line}: {problem}")


# It only has to find where a value ends, so it keeps no objects and converts no integers.
_SCANNER = json.JSONDecoder(object_pairs_hook=len, parse_int=len, strict=False)
