"""Flattens JSON documents into a row for each innermost item that the paths reach."""

from collections import defaultdict
from itertools import chain
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from qtf_stream.claims import limits
from qtf_stream.claims.records.base import Rows
from qtf_stream.claims.records.documents import Missing, follow_all, items, members
from qtf_stream.claims.records.expanded import too_large
from qtf_stream.claims.records.paths import Path, Wildcard, expands

UNPAIRED = Missing(
    "its paths expand arrays that are side by side, and whose items do not pair up; use --transform"
)
TWO_PAIRINGS = Missing(
    "its paths expand an array that could pair with an outer array or with the inner ones; "
    "use --transform"
)

Expansion: TypeAlias = tuple[Path, Wildcard]  # a wildcard, and the path that leads to it


class PathValues(NamedTuple):
    cells: list[Any]  # values, or `Missing`
    rows: Rows  # the cell of each row


class Flattened(NamedTuple):
    owners: Rows  # the document of each row
    found: dict[Path, PathValues]
    refused: set[int]  # the documents that expand too far


def flatten(documents: list[Any], paths: list[Path]) -> Flattened:
    """Expand one level of arrays at a time, and repeat outer values in the inner rows."""
    cells, owners = documents, np.arange(len(documents))
    rests, found, refused = {path: path for path in paths}, dict[Path, PathValues](), set[int]()
    beside = np.zeros(len(cells), np.int64)  # the length of an array that each was paired with
    while True:
        expansions: dict[Expansion, dict[Path, Path]] = defaultdict(dict)
        for path, rest in rests.items():
            if expands(rest):
                at, each = next((k, s) for k, s in enumerate(rest) if isinstance(s, Wildcard))
                expansions[rest[:at], each][path] = rest[at + 1 :]
            else:
                found[path] = PathValues(follow_all(cells, rest), np.arange(len(cells)))
        if not expansions:
            return Flattened(owners, found, refused)

        groups = [_items_of(cells, expansion, len(expansions) > 1) for expansion in expansions]
        inner = groups[0] if len(expansions) == 1 else list(map(_pair_up, *groups))
        sizes = np.fromiter(map(len, inner), np.int64, len(inner))
        over = too_large(np.bincount(owners, sizes, len(documents)), limits.MOST_ROWS)
        refused.update(np.flatnonzero(over).tolist())
        for k in np.flatnonzero(over[owners]):
            inner[k], sizes[k] = [None], 1
        for k in np.flatnonzero((sizes == beside) & (sizes > 1)):
            inner[k], sizes[k] = [TWO_PAIRINGS], 1

        parents = np.repeat(np.arange(len(cells)), sizes)
        cells, owners = list(chain.from_iterable(inner)), owners[parents]
        beside = _ending_lengths(groups, list(expansions.values()))[parents]
        found = {path: PathValues(one.cells, one.rows[parents]) for path, one in found.items()}
        # Paired items travel on as one array, in which each path looks at its own.
        rests = {
            path: (k, *rest) if len(expansions) > 1 else rest
            for k, group in enumerate(expansions.values())
            for path, rest in group.items()
        }


def _items_of(cells: list[Any], expansion: Expansion, labelled: bool) -> list[Any]:
    """Return each cell's items as a list or, if they must be paired, by index or by key."""
    path, each = expansion
    if each.pattern:
        named = [members(cell, path, each) for cell in cells]
        return named if labelled else [list(one.values()) for one in named]
    arrays = list(map(items, follow_all(cells, path)))
    return [dict(enumerate(array)) for array in arrays] if labelled else arrays


def _ending_lengths(groups: list[list[Any]], rests: list[dict[Path, Path]]) -> Rows:
    """For each cell, the longest of these paired arrays in which no path expands any further."""
    longest = np.zeros(len(groups[0]), np.int64)
    for group, own in zip(groups, rests, strict=True) if len(groups) > 1 else ():
        if not any(map(expands, own.values())):
            longest = np.maximum(longest, list(map(len, group)))
    return longest


def _pair_up(*groups: dict[Any, Any]) -> list[Any]:
    """Pair the items that have the same label. A lone item pairs with all of them."""
    labels = max(groups, key=len).keys()
    if any(len(group) > 1 and group.keys() != labels for group in groups):
        return [UNPAIRED]
    return [
        [g[label] if len(g) > 1 else next(iter(g.values())) for g in groups] for label in labels
    ]
