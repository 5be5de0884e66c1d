"""Checks that the input has the fields that a mapping names."""

from collections.abc import Sequence

from qtf_stream.claims.errors import log
from qtf_stream.claims.records.base import Records
from qtf_stream.claims.records.mapping import Mapping, Needed, missing_field
from qtf_stream.claims.records.paths import fold, starts_at

GRACE_ROWS = 200  # rows with no schema in which a field may be absent before it is called missing
MOST_PATHS_KEPT = 1000
ESSENTIAL = ("task", "worker", "value")


class Presence:
    """Finds missing fields: at once in a table, and over many records in JSON."""

    def __init__(self, mapping: Mapping, cli: bool) -> None:
        self._mapping, self._cli = mapping, cli
        self._unseen: Needed | None = None  # None until a row has been looked at
        self._outline: dict[str, None] = {}
        self._rows = 0
        self._elsewhere: set[tuple[str, ...]] = set()

    @property
    def complete(self) -> bool:
        return self._unseen == []

    def require(self, needed: Needed, records: Records) -> None:
        """Raise an error unless the table has a column for each of the needed fields."""
        for flag, names in needed:
            if not (_has_field(names, records) or self._may_lack(flag, names, records)):
                raise missing_field(flag, names[0], records.outline(), records.source, self._cli)

    def note(self, records: Records, rows: Records, unfiltered: int) -> None:
        """Record which fields these rows had, and check them once enough rows have been seen."""
        if self._unseen is None:
            self._unseen = self._mapping.required(records.has_schema)
        present = {fold(name) for name in rows.names}
        self._unseen = [
            (flag, names)
            for flag, names in self._unseen
            if present.isdisjoint(map(fold, names)) and names not in self._elsewhere
        ]
        if self._unseen and len(self._outline) < MOST_PATHS_KEPT:
            self._outline |= dict.fromkeys(records.outline())
        self._rows += unfiltered
        if self._rows >= GRACE_ROWS:
            self.check()

    def check(self) -> None:
        """Fail if no row so far has had some field that is needed."""
        for flag, names in self._unseen or ():
            raise missing_field(flag, names[0], list(self._outline), "the input", self._cli)

    def _may_lack(self, flag: str, names: tuple[str, ...], records: Records) -> bool:
        """Allow a file to lack an optional column that others have, as data sets gain columns."""
        if flag in ESSENTIAL or records.scope is None:
            return False
        if names not in self._elsewhere:
            if not any(_has_field(names, other) for other in records.scope.neighbours()):
                return False
            self._elsewhere.add(names)
            lacking = f"Some files, such as {records.source}, have no column {names[0]!r}"
            log.warning("%s. It is taken as empty in them.", lacking)
        return True


def _has_field(names: Sequence[str], records: Records) -> bool:
    fields = records.names
    return any(name in fields for name in names) or any(
        starts_at(name, field) for name in names for field in fields
    )
