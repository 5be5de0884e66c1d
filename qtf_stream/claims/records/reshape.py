"""Reshapes nested and wide records into rows that hold one claim each."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from qtf_stream.claims import limits
from qtf_stream.claims.batch import TEXT
from qtf_stream.claims.cells import arrays
from qtf_stream.claims.cells.arrays import Mask
from qtf_stream.claims.records.base import Records
from qtf_stream.claims.records.documents import EMPTY, Missing
from qtf_stream.claims.records.expanded import Expanded, LazyColumn
from qtf_stream.claims.records.flatten import PathValues, flatten
from qtf_stream.claims.records.mapping import Condition, Mapping, matching_fields
from qtf_stream.claims.records.paths import Path, expands, paths_of, starts_at
from qtf_stream.claims.records.transform import transformed
from qtf_stream.claims.records.wide import melt

CONDITIONS = ("where", "retract-when")
NAMELESS = Missing(
    "the task or worker is an object with no id; name it, as by its key, in a --transform"
)


def shape(records: Records, mapping: Mapping) -> tuple[Records, Mapping]:
    """Return the rows, and the mapping that reads them. Flat records are their own rows."""
    records = transformed(records, mapping)
    nested = [name for name in dict.fromkeys(mapping.fields()) if is_nested(name, records)]
    rows = _resolve_paths(records, mapping, nested) if nested else records
    return melt(records, rows, mapping) if mapping.wide else (rows, mapping)


def is_nested(name: str, records: Records) -> bool:
    """Tell whether a name is a path. A column that has that very name takes precedence."""
    if paths_of(name) == ((name,),):
        return False
    literal = matching_fields(name, records.names)
    if not literal or records.has_schema:
        return not literal
    return any(starts_at(name, field) for field in records.names if field not in literal)


def column_of(names: tuple[str, ...], rows: Records) -> pa.Array:
    column = rows.lookup(names)
    return pa.nulls(len(rows), TEXT) if column is None else column


def holds(condition: Condition, column: pa.Array) -> Mask:
    cells, value = arrays.text(column)[0], condition.value
    if value.lower() in ("true", "false"):  # which every tool spells its own way
        cells, value = pc.utf8_lower(cells), value.lower()
    return np.asarray(np.asarray(pc.equal(cells, value)) == condition.equal)


def _resolve_paths(records: Records, mapping: Mapping, nested: list[str]) -> Records:
    """Expand records into rows with a column for each mapped field, nested or not."""
    described = {name for flag, names in mapping.used() if flag not in CONDITIONS for name in names}
    before_paths = {
        name: before
        for name in (described.intersection(nested) if mapping.retract_when else ())
        if (before := _before_path(paths_of(name)[0]))
    }
    paths = [*(path for name in nested for path in paths_of(name)), *before_paths.values()]
    roots = [field for field in records.names if any(starts_at(name, field) for name in nested)]
    owners, found, refused = flatten(records.documents(roots), paths)

    faults: dict[int, str] = {}
    fields: dict[str, LazyColumn] = {}
    for name in nested:
        is_name = name in (mapping.task, mapping.worker)
        for path in paths_of(name) if is_name else ():
            if any(inner[: len(path)] == path != inner for inner in paths_of(mapping.value or "")):
                found[path] = _without_nameless(found[path])
        options = [_to_column(found[path], is_name, faults) for path in paths_of(name)]
        for option in filter(None, options):
            fields[name] = _coalesce(fields[name], option) if name in fields else option
    for _, names in mapping.used():
        if names[0] not in nested and (column := records.lookup(names)) is not None:
            fields[names[0]] = LazyColumn(arrays.plain(column), owners)

    deleted = np.zeros(len(owners), bool)
    for condition in mapping.retract_when if before_paths else ():
        if condition.field in fields:
            deleted |= holds(condition, fields[condition.field].column())
    for name, path in before_paths.items() if deleted.any() else ():
        if earlier := _to_column(found[path], name in (mapping.task, mapping.worker), {}):
            blank = LazyColumn(pa.nulls(1, TEXT), np.zeros(len(owners), np.int64))
            fields[name] = _coalesce(fields.get(name, blank), earlier, deleted)

    vacant = None
    if mapping.value in nested and not mapping.wide:
        values = [found[path] for path in paths_of(mapping.value or "")]
        vacant = np.all([np.array([c is EMPTY for c in v.cells], bool)[v.rows] for v in values], 0)
    too_many = dict.fromkeys(refused, limits.TOO_MANY)
    return Expanded(records, owners, fields, faults=faults, refused=too_many, vacant=vacant)


def _before_path(path: Path) -> Path | None:
    """Return the path under `before`, where a change log keeps the fields of a deleted row."""
    if "after" not in path or expands(path):
        return None
    at = path.index("after")
    return (*path[:at], "before", *path[at + 1 :])


def _without_nameless(found: PathValues) -> PathValues:
    """An object that holds the value cannot be named by its text, which changes with the value."""
    cells = [NAMELESS if isinstance(c, dict) and "id" not in c else c for c in found.cells]
    return found._replace(cells=cells)


def _to_column(found: PathValues, is_name: bool, faults: dict[int, str]) -> LazyColumn | None:
    """Build a column, and add to `faults`. Return None if no record has the path."""
    cells: list[Any] = found.cells
    kinds = set(map(type, cells))
    if Missing in kinds:
        faulty = np.array([isinstance(cell, Missing) and bool(cell.fault) for cell in cells])
        for row in np.flatnonzero(faulty[found.rows]).tolist():
            faults.setdefault(row, cells[found.rows[row]].fault)
        if kinds == {Missing}:
            return None
        cells = [None if isinstance(cell, Missing) else cell for cell in cells]
    if is_name and dict in kinds:  # some exports give a user's id, and others the whole user
        cells = [cell.get("id", cell) if isinstance(cell, dict) else cell for cell in cells]
    return LazyColumn(arrays.from_objects(cells), found.rows)


def _coalesce(first: LazyColumn, second: LazyColumn, where: Mask | bool = True) -> LazyColumn:
    """Return the first column, with its blanks filled from the second."""
    blank = arrays.is_blank(first.cells)[first.rows] & where
    rows = np.where(blank, second.rows + len(first.cells), first.rows)
    return LazyColumn(arrays.stack([first.cells, second.cells]), rows)
