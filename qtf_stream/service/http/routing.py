"""Query parameters: how each is read, and how it is described."""

from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

from starlette.exceptions import HTTPException

from qtf_stream.service.queries.views import Query


class ParameterType(NamedTuple):
    wanted: str  # in an error, after "give"
    schema: dict[str, Any]
    parse: Callable[[str], object]  # raises ValueError or KeyError


class Parameter(NamedTuple):
    kind: ParameterType
    description: str
    default: object = None
    required: bool = False


def integer(low: int, high: int) -> ParameterType:
    def parse(text: str) -> int:
        if not low <= int(text) <= high:
            raise ValueError(text)
        return int(text)

    schema = {"type": "integer", "minimum": low, "maximum": high}
    return ParameterType(f"a whole number from {low} to {high}", schema, parse)


def one_of(*words: str) -> ParameterType:
    schema = {"type": "string", "enum": list(words)}
    return ParameterType(
        f"one of {', '.join(words)}", schema, lambda text: words[words.index(text)]
    )


def _to_micros(text: str) -> int:
    moment = datetime.fromisoformat(text)
    moment = moment if moment.tzinfo else moment.replace(tzinfo=UTC)
    return (moment - datetime.fromtimestamp(0, UTC)) // timedelta(microseconds=1)


STRING = ParameterType("any text", {"type": "string"}, str)
BOOLEAN = ParameterType(
    "true or false", {"type": "boolean"}, {"true": True, "false": False}.__getitem__
)
TIMESTAMP = ParameterType(
    "a time such as 2025-01-31T09:00:00Z, with any + written as %2B",
    {"type": "string", "format": "date-time"},
    _to_micros,
)


def parse_query(given: Sequence[tuple[str, str]], parameters: Mapping[str, Parameter]) -> Query:
    """Every parameter's value, in their own order."""
    found: dict[str, object] = {}
    for name, text in given:
        if name not in parameters:
            fix = f"use {', '.join(parameters)}" if parameters else "this route takes none"
            raise HTTPException(400, f"unknown parameter {name!r}; {fix}")
        if name in found:
            raise HTTPException(400, f"{name} is given twice; give it once")
        kind = parameters[name].kind
        try:
            found[name] = kind.parse(text)
        except (ValueError, KeyError):
            raise HTTPException(400, f"{name} is {text!r}; give {kind.wanted}") from None
    for name, parameter in parameters.items():
        if parameter.required and name not in found:
            raise HTTPException(400, f"{name} is missing; add ?{name}=NAME")
    return {name: found.get(name, parameter.default) for name, parameter in parameters.items()}
