"""Runs the operator's own function on each record, for shapes that no path can read."""

import runpy
import sys
from collections.abc import Callable, Iterable
from collections.abc import Mapping as AnyDict
from contextlib import redirect_stdout
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from qtf_stream.claims import limits
from qtf_stream.claims.errors import InputError
from qtf_stream.claims.records.base import Records, Rows, dump_record
from qtf_stream.claims.records.json_records import ObjectRecords
from qtf_stream.claims.records.mapping import Mapping
from qtf_stream.claims.records.paths import starts_at

Transform: TypeAlias = Callable[[dict[str, Any]], Iterable[AnyDict[str, Any]] | None]

FAILED, ORIGINAL = "the transform failed", "$record"
LONGEST_ERROR = 300  # characters


@cache
def load(spelling: str) -> Transform:
    path, _, name = spelling.rpartition(":")
    if not (name.isidentifier() and (file := Path(path).expanduser()).is_file()):
        raise InputError(
            f"--transform is {spelling!r}; give a file that exists and a function in it, as in "
            "shapes.py:claims"
        )
    try:
        with redirect_stdout(sys.stderr):
            function: Transform | None = runpy.run_path(str(file), run_name=file.stem).get(name)
    except Exception as error:
        raise InputError(f"{path} cannot be loaded: {_describe(error)}; mend it") from error
    if not callable(function):
        raise InputError(f"{path} has no function {name}; define one, or change --transform")
    return function


def transformed(records: Records, mapping: Mapping) -> Records:
    is_raw = mapping.transform and not isinstance(records, Transformed)
    return Transformed(records, mapping) if is_raw else records


class Record(dict[str, Any]):
    """Fields such as `$file` can be looked up in it, but are not among its keys."""

    def __init__(self, fields: dict[str, Any], extras: dict[str, Any]) -> None:
        super().__init__((key, cell) for key, cell in fields.items() if key not in extras)
        self._extras = extras

    def __missing__(self, key: str) -> Any:
        return self._extras[key]

    def get(self, key: str, default: Any = None) -> Any:
        return super().get(key, self._extras.get(key, default))


class Transformed(ObjectRecords):
    """What a transform gives. A record that gives nothing, or that it fails on, has one row."""

    def __init__(self, records: Records, mapping: Mapping) -> None:
        function, extras = load(mapping.transform or ""), records.extras
        wanted = [f for f in extras if any(starts_at(name, f) for name in mapping.fields())]
        own = records.documents(list(dict.fromkeys(f for f in records.fields if f not in extras)))
        objects, owners, faults, vacant = [], [], dict(records.faults), []
        with redirect_stdout(sys.stderr):  # which may be carrying the results
            for k, (fields, more) in enumerate(zip(own, records.extra_fields(), strict=True)):
                claims = [{}] if k in faults else [fields] if k in records.tombstones else None
                try:
                    claims = claims or _as_claims(function(Record(fields, more)))
                except Exception as error:
                    claims, faults[k] = [{}], f"{FAILED}: {_describe(error)}"
                objects += [{f: more[f] for f in wanted} | claim for claim in claims or [{}]]
                owners += [k] * max(len(claims), 1)
                vacant += [False] * len(claims) or [True]
        self._records, self._owners = records, np.array(owners, np.int64)
        super().__init__(
            objects, records.source, records.unit, np.take(records.positions, self._owners)
        )
        self.faults = {self._first_row(k): fault for k, fault in faults.items()}
        self.tombstones = {self._first_row(k): key for k, key in records.tombstones.items()}
        self.vacant, self.scope, self.are_deleted = (
            np.array(vacant, bool),
            records.scope,
            records.are_deleted,
        )
        self.partitions = None if records.partitions is None else records.partitions[self._owners]
        self.has_semicolons = records.has_semicolons

    def raw(self, rows: Rows) -> list[str]:
        """A claim that it gave has its record beside it, if it is the first of them here."""
        owners, firsts = np.unique(self._owners[rows], return_index=True)
        originals = dict(zip(rows[firsts].tolist(), self._records.raw(owners), strict=True))
        texts = []
        for row in rows.tolist():
            fields = self._objects[row] | ({ORIGINAL: originals[row]} if row in originals else {})
            texts.append(
                originals[row]
                if row in self.faults
                else dump_record(list(fields), list(fields.values()))
            )
        return texts

    def origins(self, rows: Rows) -> list[str]:
        return self._records.origins(self._owners[rows])

    def _first_row(self, record: int) -> int:
        return int(self._owners.searchsorted(record))


def _as_claims(result: Any) -> list[dict[str, Any]]:
    given = [result] if isinstance(result, AnyDict) else () if result is None else result
    claims = list(islice(given, limits.MOST_ROWS + 1))
    if len(claims) > limits.MOST_ROWS:
        raise ValueError(f"the record {limits.TOO_MANY}")
    for claim in claims:
        if not isinstance(claim, AnyDict):
            raise TypeError(f"it gave a {type(claim).__name__}, where each claim must be a dict")
    return [{str(key): cell for key, cell in claim.items()} for claim in claims]


def _describe(error: Exception) -> str:
    text = f"{type(error).__name__}: {error}"[:LONGEST_ERROR]
    return text.encode(errors="backslashreplace").decode()
