"""Parses paths to a record's fields, such as `data[].peopleCount.value`."""

import re
import unicodedata
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import takewhile
from typing import TypeAlias

from qtf_stream.claims.errors import InputError
from qtf_stream.claims.limits import DEEPEST

LENGTH = "$length"


@dataclass(frozen=True)
class Wildcard:
    """A step to every item of an array or, given a pattern with `*`, every matching key."""

    pattern: str | None = None


Step: TypeAlias = str | int | Wildcard
Path: TypeAlias = tuple[Step, ...]

_QUOTED = r'"(?P<{}>(?:[^"\\]|\\.)*)"'
_KEY = re.compile(_QUOTED.format("quoted") + r'|(?P<bare>[^."\[\]|]+)', re.S)
_BRACKETS = re.compile(rf"\[(?:\*?|(?P<index>-?[0-9]{{1,9}})|{_QUOTED.format('quoted')})\]", re.S)


def parse(spelling: str) -> tuple[Path, ...]:
    """Return the alternative paths in a spelling, best first: `a.b|c` has two."""
    paths: list[list[Step]] = [[]]
    at, joiner = 0, "|"
    while True:
        token = _KEY.match(spelling, at) if joiner else None
        if not (token := token or _BRACKETS.match(spelling, at)):
            raise InputError(
                f"{spelling!r} is not a path, at character {at + 1}; write it like a.b[].c, "
                'with "quotes" round a key that has brackets or bars'
            )
        paths[-1].append(_step(token))
        if len(paths[-1]) > DEEPEST:
            raise InputError(f"a path has over {DEEPEST} steps; no record may be that deep")
        if (at := token.end()) == len(spelling):
            # A record that is an array is taken apart as it is read, so its [] may be left out.
            return tuple(tuple(p[1:] if p[0] == Wildcard() and p[1:] else p) for p in paths)
        joiner = spelling[at] if spelling[at] in ".|" else ""
        at += len(joiner)
        if joiner == "|":
            paths.append([])


def _step(token: re.Match[str]) -> Step:
    parts = token.groupdict()
    if parts["quoted"] is not None:
        return re.sub(r"\\(.)", r"\1", parts["quoted"], flags=re.S)
    if bare := parts.get("bare"):
        return Wildcard(bare) if "*" in bare else bare
    return int(parts["index"]) if parts.get("index") else Wildcard()


@lru_cache(1024)
def paths_of(name: str) -> tuple[Path, ...]:
    """Parse a name as `parse` does, but take an invalid path as a plain column name."""
    with suppress(InputError):
        return parse(name)
    return ((name,),)


def expands(path: Path) -> bool:
    return any(isinstance(step, Wildcard) for step in path)


def quote_key(key: str) -> str:
    """Quote a key for use in a path. Dots need no quotes, as keys are joined to find a match."""
    if re.search(r'["\[\]|*]|^\.|\.\.|\.$|^$', key):
        return '"' + re.sub(r'(["\\])', r"\\\1", key) + '"'
    return key


@lru_cache(4096)
def fold(name: str) -> str:
    """Normalise a name's letter case, white space and Unicode form, for comparing."""
    return unicodedata.normalize("NFC", " ".join(name.split())).casefold()


def leading_keys(path: Path) -> list[str]:
    return [str(key) for key in takewhile(lambda step: isinstance(step, str), path)]


def match_wildcard(pattern: str, key: str) -> str | None:
    """Return what the pattern's stars stand for in this key, or None if it does not match."""
    start, *middles, end = fold(pattern).split("*")
    rest, found = fold(key).removeprefix(start), []
    if not (fold(key).startswith(start) and rest.endswith(end)):
        return None
    rest = rest.removesuffix(end)
    for middle in filter(None, middles):
        before, is_there, rest = rest.partition(middle)
        if not is_there:
            return None
        found.append(before)
    return "*".join([*found, rest])


def starts_at(name: str, field: str) -> bool:
    """Tell whether a name is this field, or a path that leads into it."""
    for path in paths_of(name):
        keys = leading_keys(path)
        if any(fold(".".join(keys[: n + 1])) == fold(field) for n in range(len(keys))):
            return True
        step = path[len(keys)] if len(keys) < len(path) else None
        pattern = step.pattern if isinstance(step, Wildcard) else None
        if pattern and match_wildcard(".".join([*keys, pattern]), field) is not None:
            return True
    return fold(name) == fold(field)
