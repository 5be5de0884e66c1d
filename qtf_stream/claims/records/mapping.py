"""A mapping says which fields hold a claim's parts, and how their values are written."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from qtf_stream.claims.cells.dates import check_format, to_zone
from qtf_stream.claims.errors import InputError
from qtf_stream.claims.records.paths import (
    LENGTH,
    Wildcard,
    expands,
    fold,
    parse,
    paths_of,
    starts_at,
)

ROLES = ("task", "worker", "value", "time")
HEADING = "$column"  # under --wide, the name of a cell's column
MOST_FIELDS_SHOWN = 100
LONGEST_FIELD_SHOWN = 200

Needed = list[tuple[str, tuple[str, ...]]]  # flags, and the names that each field may have


@dataclass(frozen=True)
class Condition:
    field: str
    value: str
    equal: bool

    @classmethod
    def parse(cls, spelling: str) -> "Condition":
        found = re.fullmatch(r'((?:"[^"]*"|[^=])*+)=(.*)', spelling, re.S)
        if not (found and found[1].removesuffix("!")):
            raise InputError(f"{spelling!r} is not a condition; write FIELD=VALUE or FIELD!=VALUE")
        return cls(found[1].removesuffix("!"), found[2], not found[1].endswith("!"))


@dataclass(frozen=True)
class Mapping:
    """Field names or paths. None takes the usual name; a `time` of "" says that there is none."""

    task: str | None = None
    worker: str | None = None
    value: str | None = None
    time: str | None = None
    id: tuple[str, ...] = ()
    where: tuple[Condition, ...] = ()
    retract_when: tuple[Condition, ...] = ()
    missing: tuple[str, ...] = ()
    wide: bool = False
    timezone: str | None = None
    decimal: str | None = None
    date_order: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    time_format: str | None = None
    value_map: tuple[tuple[str, float], ...] = ()  # words, folded, and their numbers
    transform: str | None = None  # FILE.py:FUNCTION

    def __post_init__(self) -> None:
        to_zone(self.timezone)
        if self.time_format is not None:
            check_format(self.time_format)
        try:
            "".encode(self.encoding or "utf-8")
        except (LookupError, ValueError):
            raise InputError(
                f"there is no encoding {self.encoding!r}; give --encoding like cp1250 or shift_jis"
            ) from None
        if self.wide and self.task and self.worker and HEADING not in (self.task, self.worker):
            raise InputError(
                "under --wide the columns are the workers, so drop --worker; "
                "or, if they are the tasks, drop --task"
            )
        if self.wide and any(expands(p) for n in self.fields() for p in paths_of(n)):
            raise InputError("--wide cannot be used with a path that has [] or *; drop one of them")
        for counted in (p[:-1] for p in paths_of(self.value or "") if p[-1] == LENGTH):
            inside = (p[: len(counted) + 1] for one in self.where for p in paths_of(one.field))
            if (*counted, Wildcard()) in inside:
                raise InputError(
                    f"{LENGTH} counts all of an array's items, and --where cannot choose among "
                    "them; count the ones that you want in a --transform"
                )

    @property
    def across(self) -> str | None:
        """Return the role, task or worker, that a wide table's column names have."""
        are_tasks = self.task == HEADING or self.worker not in (None, "", HEADING)
        return ("task" if are_tasks else "worker") if self.wide else None

    def names(self, role: str) -> tuple[str, ...]:
        """Return the fields that may hold the task, worker, value or time, best first."""
        if self.wide and role in (self.across, "value"):
            return ()
        given: str | None = getattr(self, role)
        if given is not None:
            return (given,) if given else ()
        return ("value", "label") if role == "value" else (role,)

    def meaning(self) -> dict[str, object]:
        """Return the flags that define a claim, without those that only filter or parse rows."""
        roles = {role: (self.names(role) or [""])[0] for role in ROLES}
        return {"wide": self.wide or None, **roles, "id": list(self.id), "timezone": self.timezone}

    def used(self) -> Needed:
        """List each flag that has a field, with that field's possible names."""
        return [
            *((role, self.names(role)) for role in ROLES if self.names(role)),
            *(("id", (field,)) for field in self.id),
            *(("where", (condition.field,)) for condition in self.where),
            *(("retract-when", (condition.field,)) for condition in self.retract_when),
        ]

    def required(self, has_columns: bool) -> Needed:
        """List the fields that the input must have. A wide table's first column can be its task."""
        optional = {"time": not self.time, "task": self.wide and not self.task and has_columns}
        optional["worker"] = self.task == HEADING and not self.worker
        needed = ((flag, names) for flag, names in self.used() if not optional.get(flag))
        return [(flag, names) for flag, names in needed if not (self.wide and HEADING in names)]

    def uses(self, field: str) -> bool:
        """Tell whether a flag names this field, or a transform may ask for it."""
        return bool(self.transform) or any(starts_at(name, field) for name in self.fields())

    def fields(self) -> list[str]:
        return [name for _, names in self.used() for name in names]


def to_value_map(spellings: Sequence[str]) -> tuple[tuple[str, float], ...]:
    numbers: dict[str, float] = {}
    for spelling in spellings:
        word, _, text = spelling.rpartition("=")
        if not (
            word.strip() and re.fullmatch(r"\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\s*", text)
        ):
            raise InputError(f"--value-map is {spelling!r}; write WORD=NUMBER, as in FULL=100")
        if numbers.setdefault(fold(word), float(text)) != float(text):
            raise InputError(f"--value-map gives {word!r} two numbers; drop one")
    return tuple(numbers.items())


def matching_fields(name: str, fields: Sequence[str]) -> list[str]:
    """List the fields that are this name apart from case and padding, exact ones first."""
    folded = fold(name)
    found = [field for field in fields if fold(field) == folded]
    return sorted(found, key=lambda field: field != name)


def find_field(names: Sequence[str], fields: Sequence[str], source: str) -> str | None:
    """Return the one field that best matches one of these names, or None."""
    for name in names:
        found = matching_fields(name, fields)
        if len(found) > 1 and (found[0] == name) == (found[1] == name):
            raise InputError(f"{source} has {len(found)} columns called {name!r}; rename one")
        if found:
            return found[0]
    return None


def listed(fields: Sequence[str]) -> str:
    clipped = (field[:LONGEST_FIELD_SHOWN] for field in fields[:MOST_FIELDS_SHOWN])
    shown = [field if field.isprintable() else repr(field) for field in clipped]
    return ", ".join(shown + ["..."] * (len(fields) > MOST_FIELDS_SHOWN)) or "none"


def missing_field(
    flag: str, name: str, fields: Sequence[str], source: str, cli: bool
) -> InputError:
    fix = f"name the column to use with --{flag}"
    if flag == name == "worker":
        fix += ", or pass --wide if each has a column"
    if not cli:
        fix = f"name the right one with {flag}=, or rename it (on the command line, pass --{flag})"
    try:
        parse(name)
    except InputError as error:
        fix += f". {error}"
    return InputError(f"{source} has no column {name!r} (found: {listed(fields)}); {fix}")
