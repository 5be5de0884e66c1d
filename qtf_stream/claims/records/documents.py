"""Decodes JSON and follows paths in it, including into JSON held in strings."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import msgspec

from qtf_stream.claims import limits
from qtf_stream.claims.records import paths
from qtf_stream.claims.records.paths import Path, Wildcard, fold, match_wildcard

SAMPLE = 20  # items of an array, and levels, that an outline looks at


@dataclass(frozen=True, eq=False)
class Missing:
    """A placeholder for the value at a path that leads nowhere."""

    fault: str | None = None  # if that is the record's fault


ABSENT, EMPTY = Missing(), Missing()  # no such key; an array with no items
INVALID = Missing("not valid JSON; each record must be one JSON object")
INVALID_CELL = Missing("a path leads into text that is not valid JSON")


def decode_all(texts: Sequence[bytes]) -> list[Any]:
    """Decode each text as `decode` does, but faster if all are valid and short."""
    if max(map(len, texts), default=0) <= 2 * limits.DEEPEST:
        with suppress(ValueError):
            return list(map(msgspec.json.decode, texts))
    return list(map(decode, texts))


def decode(text: bytes) -> Any:
    """Return the document, or a `Missing` that says why it cannot be decoded."""
    if len(text) > limits.LONGEST_RECORD:
        return Missing(limits.TOO_LONG)
    try:
        try:
            document = msgspec.json.decode(text)
        except ValueError:  # Python's own json module writes NaN and Infinity
            document = json.loads(text)
    except ValueError:
        return INVALID
    except RecursionError:
        return Missing(limits.TOO_DEEP)
    if len(text) > 2 * limits.DEEPEST and text.count(b"{") + text.count(b"[") > limits.DEEPEST:
        return Missing(limits.TOO_DEEP) if _is_too_deep(document) else document
    return document


def _is_too_deep(document: Any) -> bool:
    level = [document] if isinstance(document, dict | list) else []
    for _ in range(limits.DEEPEST):
        inner = (node.values() if type(node) is dict else node for node in level)
        level = [item for items in inner for item in items if type(item) in (dict, list)]
    return bool(level)


def parse_embedded(cell: Any) -> Any:
    """Return the JSON object or array that a string holds, or else the cell as it is."""
    text = cell.encode(errors="surrogatepass") if isinstance(cell, str) else cell
    if not (isinstance(text, bytes) and text.lstrip()[:1] in (b"{", b"[")):
        return cell
    document = decode(text)
    return INVALID_CELL if document is INVALID else document


def follow_all(cells: list[Any], path: Path) -> list[Any]:
    """Return the value that a path without wildcards leads to, in each cell."""
    if all(isinstance(step, str) for step in path):
        with suppress(LookupError, TypeError):
            found = cells
            for key in path:
                found = [cell[key] for cell in found]
            return found
    return [follow(cell, path) for cell in cells]


def follow(cell: Any, path: Path) -> Any:
    if not path or isinstance(cell := parse_embedded(cell), Missing):
        return cell
    step = path[0]
    if isinstance(cell, list):
        if isinstance(step, int) and -len(cell) <= step < len(cell):
            return follow(cell[step], path[1:])
        return len(cell) if path == (paths.LENGTH,) else ABSENT
    if not isinstance(cell, dict):
        return ABSENT
    if step in cell and (found := follow(cell[step], path[1:])) is not ABSENT:
        return found
    # A key may have dots in it, or be in another letter case.
    keys = paths.leading_keys(path)
    for length in range(1, len(keys) + 1):
        name = ".".join(keys[:length])
        key = name if name in cell else next((k for k in cell if fold(str(k)) == fold(name)), None)
        tried = length == 1 and key == step
        if key in cell and not tried and (found := follow(cell[key], path[length:])) is not ABSENT:
            return found
    return ABSENT


def items(cell: Any) -> list[Any]:
    """Return an array's items. A single value counts as an array, as feeds drop the brackets."""
    cell = cell if type(cell) is list else parse_embedded(cell)
    if isinstance(cell, list):
        return cell or [EMPTY]
    return [EMPTY if cell is None else cell]


def members(cell: Any, path: Path, each: Wildcard) -> dict[str, Any]:
    """Return the values under the keys that match a pattern, by what its stars stand for."""
    for length in range(len(path), -1, -1):
        if len(keys := paths.leading_keys(path[length:])) < len(path) - length:
            break
        pattern, parent = ".".join([*keys, each.pattern or "*"]), follow(cell, path[:length])
        if isinstance(parent := parse_embedded(parent), Missing) and parent is not ABSENT:
            return {"": parent}
        if isinstance(parent, dict):
            labels = ((match_wildcard(pattern, str(key)), inner) for key, inner in parent.items())
            if found := {label: inner for label, inner in labels if label is not None}:
                return found
    return {"": ABSENT}


def outline(documents: Iterable[Any]) -> list[str]:
    """List the paths to these documents' values, for a user to choose from."""
    return list(dict.fromkeys(path for one in documents for path in _leaves(one, "", SAMPLE)))


def _leaves(cell: Any, path: str, depth: int) -> Iterator[str]:
    cell = parse_embedded(cell)
    if depth and cell and isinstance(cell, dict):
        for key, inner in cell.items():
            step = f"{path}.{paths.quote_key(str(key))}" if path else str(key)
            yield from _leaves(inner, step, depth - 1)
    elif depth and cell and isinstance(cell, list):
        for inner in cell[:SAMPLE]:
            yield from _leaves(inner, path + "[]", depth - 1)
    elif path:
        yield path
