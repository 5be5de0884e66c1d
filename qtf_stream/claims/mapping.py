"""Which of a record's fields mean what."""

from collections.abc import Sequence
from dataclasses import dataclass

from qtf_stream.claims.errors import InputError

MOST_FIELDS_SHOWN = 40


@dataclass(frozen=True)
class Condition:
    field: str
    value: str
    equal: bool

    @classmethod
    def parse(cls, spelling: str) -> "Condition":
        field, sign, value = spelling.partition("=")
        if not (sign and field.removesuffix("!")):
            raise InputError(f"{spelling!r} is not a condition; write FIELD=VALUE or FIELD!=VALUE")
        return cls(field.removesuffix("!"), value, not field.endswith("!"))


@dataclass(frozen=True)
class Mapping:
    """Field names. None takes the usual name; a `time` of "" says that there is none."""

    task: str | None = None
    worker: str | None = None
    value: str | None = None
    time: str | None = None
    id: tuple[str, ...] = ()
    where: tuple[Condition, ...] = ()
    retract_when: tuple[Condition, ...] = ()
    missing: tuple[str, ...] = ()

    def names(self, role: str) -> tuple[str, ...]:
        """The fields that may hold the task, worker, value or time, best first."""
        given: str | None = getattr(self, role)
        if given is not None:
            return (given,) if given else ()
        return ("value", "label") if role == "value" else (role,)

    def meaning(self) -> dict[str, object]:
        """The flags that say what a claim is, as against which rows to take."""
        roles = {
            role: (self.names(role) or [""])[0] for role in ("task", "worker", "value", "time")
        }
        return roles | {"id": list(self.id)}

    def required(self) -> list[tuple[str, tuple[str, ...]]]:
        """Each flag whose field the input must have, with that field's possible names."""
        roles = ["task", "worker", "value"] + ["time"] * bool(self.time)
        return [
            *((role, self.names(role)) for role in roles if self.names(role)),
            *(("id", (field,)) for field in self.id),
            *(("where", (condition.field,)) for condition in self.where),
            *(("retract-when", (condition.field,)) for condition in self.retract_when),
        ]


def spellings(name: str, fields: Sequence[str]) -> list[str]:
    """The fields that are this name apart from case and padding, exact ones first."""
    found = [field for field in fields if field.strip().casefold() == name.strip().casefold()]
    return sorted(found, key=lambda field: field != name)


def find_field(names: Sequence[str], fields: Sequence[str], source: str) -> str | None:
    """The one field that best matches one of these names."""
    for name in names:
        found = spellings(name, fields)
        if len(found) > 1 and (found[0] == name) == (found[1] == name):
            raise InputError(f"{source} has {len(found)} columns called {name!r}; rename one")
        if found:
            return found[0]
    return None


def listed(fields: Sequence[str]) -> str:
    shown = [field if field.isprintable() else repr(field) for field in fields[:MOST_FIELDS_SHOWN]]
    return ", ".join(shown + ["..."] * (len(fields) > MOST_FIELDS_SHOWN)) or "none"


def missing_field(
    flag: str, name: str, fields: Sequence[str], source: str, cli: bool
) -> InputError:
    fix = f"name the column to use with --{flag}"
    if not cli:
        fix = f"rename the right one to {name!r} (on the command line, pass --{flag})"
    return InputError(f"{source} has no column {name!r} (found: {listed(fields)}); {fix}")
