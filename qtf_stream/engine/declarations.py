"""How an option is declared, and how each kind of value is checked."""

import math
from collections.abc import Callable
from dataclasses import field
from numbers import Integral, Real
from typing import Any, NamedTuple

from qtf_stream.claims.cells.dates import to_zone
from qtf_stream.claims.errors import InputError
from qtf_stream.engine.durations import to_micros, to_text


class Spec(NamedTuple):
    """An option's declaration."""

    default: Any
    help: str
    parse: Callable[[str, Any], Any]  # given its name and value; raises InputError for a bad one
    kind: type | tuple[str, ...] = str  # of its flag's value, or its choices
    metavar: str | None = None  # a FILE is a DataFrame in Python
    adjustable: bool = False  # a saved state may be carried on with another value


def option(*spec: Any, **more: Any) -> Any:
    """A field of `Options`. The arguments are those of `Spec`."""
    return field(default=spec[0], metadata={"spec": Spec(*spec, **more)})


def choice(help: str, *choices: str, metavar: str | None = None) -> Any:
    """An option that is one of these words, and by default the first."""

    def parse(name: str, value: Any) -> Any:
        if value not in choices:
            raise InputError(f"unknown {name} {value!r}; choose from {', '.join(choices)}")
        return value

    return option(choices[0], help, parse, choices, metavar)


def number(default: Any, help: str, valid: Callable[[Any], bool], advice: str, **more: Any) -> Any:
    """An option that is a number, for which `valid` holds. Pass `kind=int` for a whole one."""
    kind = more.pop("kind", float)

    def parse(name: str, value: Any) -> Any:
        if value is default is None:
            return None
        if not (isinstance(value, Integral if kind is int else Real) and valid(value)):
            raise InputError(f"{name.replace('_', ' ')} is {value!r}; give {advice}")
        return kind(value)

    return option(default, help, parse, kind, "NUMBER", **more)


def length(default: str | None, help: str, is_wait: bool = False, adjustable: bool = False) -> Any:
    """An option that is a length of time. A wait may be 0, and is adjustable."""

    def parse(name: str, value: Any) -> str | None:
        return None if value is None else to_text(to_micros(name, value, is_wait))

    return option(default, help, parse, str, "LENGTH", is_wait or adjustable)


def table(help: str) -> Any:
    """An option that is a lookup table, which has been checked as it was read."""
    return option(None, help, lambda _, lookup: lookup, metavar="FILE", adjustable=True)


def parse_bounds(name: str, value: Any) -> tuple[float, float] | None:
    if value is None:
        return None
    try:
        low, high = map(float, value.split(",") if isinstance(value, str) else value)
    except (TypeError, ValueError):
        low = high = math.nan
    if not low < high:
        raise InputError(
            f"{name} is {value!r}; give a lower number and a higher, such as 0,100 or 0,inf"
        )
    return low, high


def parse_width(name: str, value: Any) -> float | str | None:
    if value is None:
        return None
    relative = isinstance(value, str) and value.strip().endswith("%")
    try:
        width = float(value.strip()[:-1] if relative else value)
    except (TypeError, ValueError):
        width = math.nan
    if not 0 < width < math.inf:
        raise InputError(
            f"target width is {value!r}; give a finite number above 0, or a share such as 20%"
        )
    return f"{width!r}".removesuffix(".0") + "%" if relative else width


def parse_zone(name: str, value: Any) -> str | None:
    """A `ZoneInfo` is as good as its name."""
    if value is not None:
        to_zone(str(value), f"--{name}")
    return value and str(value)


def as_flag(name: str, value: Any) -> str:
    """A setting, as it is written on the command line."""
    flag = name.replace("_", "-")
    if isinstance(value, bool):
        return f"--{flag}" if value else f"--no-{flag}"
    if name == "bounds" and value:
        value = ",".join(str(bound).removesuffix(".0") for bound in value)
    values = value if isinstance(value, list) else [] if value is None else [value]
    return " ".join(f"--{flag} {one}" for one in values) or f"no --{flag}"
