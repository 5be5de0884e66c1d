"""Query parameters are parsed and described for OpenAPI from one declaration.

The parsing is stricter than a web framework's: an unknown or repeated parameter is an error, a
boolean is true or false, and 20240514 is a date and never a number of seconds.
"""

from collections.abc import Callable, Iterable, Mapping
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from starlette.exceptions import HTTPException

from qtf_stream.service.http import schemas
from qtf_stream.service.http.schemas import Schema
from qtf_stream.service.queries.encoding import Query


class ValueType(NamedTuple):
    expected: str  # follows "give" in an error message
    schema: Schema
    parse: Callable[[str], object]  # raises ValueError or KeyError


class Parameter(NamedTuple):
    type: ValueType
    description: str
    default: object = None
    required: bool = False

    def describe(self, name: str) -> Schema:
        """Return its OpenAPI parameter object."""
        default = {} if self.default is None else {"default": self.default}
        return {
            "name": name,
            "in": "query",
            "description": self.description,
            "required": self.required,
            "schema": self.type.schema | default,
        }


def integer(low: int, high: int) -> ValueType:
    def parse(text: str) -> int:
        if not low <= int(text) <= high:
            raise ValueError(text)
        return int(text)

    schema = {"type": "integer", "minimum": low, "maximum": high}
    return ValueType(f"a whole number from {low} to {high}", schema, parse)


def one_of(*words: str) -> ValueType:
    schema = {"type": "string", "enum": list(words)}
    return ValueType(f"one of {', '.join(words)}", schema, lambda text: words[words.index(text)])


def _to_name(text: str) -> str:
    if not text:
        raise ValueError(text)
    return text


def _to_micros(text: str) -> int:
    time = datetime.fromisoformat(text)
    time = time if time.tzinfo else time.replace(tzinfo=UTC)
    return (time - datetime.fromtimestamp(0, UTC)) // timedelta(microseconds=1)


STRING = ValueType("any text", schemas.STRING, str)
NAME = ValueType("a name", schemas.STRING, _to_name)
BOOLEAN = ValueType("true or false", schemas.BOOLEAN, {"true": True, "false": False}.__getitem__)
TIME = ValueType(
    "a time such as 2025-01-31T09:00:00Z, with any + written as %2B", schemas.DATE_TIME, _to_micros
)


def parse_query(given: Iterable[tuple[str, str]], parameters: Mapping[str, Parameter]) -> Query:
    """Return every parameter's value in the declared order, or answer 400 at the first mistake."""
    found: dict[str, object] = {}
    for name, text in given:
        if name not in parameters:
            fix = f"use {', '.join(parameters)}" if parameters else "this route takes none"
            raise HTTPException(400, f"unknown parameter {name!r}; {fix}")
        if name in found:
            raise HTTPException(400, f"{name} is given twice; give it once")
        expected, _, parse = parameters[name].type
        try:
            found[name] = parse(text)
        except (ValueError, KeyError):
            raise HTTPException(400, f"{name} is {text!r}; give {expected}") from None
    for name, parameter in parameters.items():
        if parameter.required and name not in found:
            raise HTTPException(400, f"{name} is missing; add ?{name}=NAME")
    return {name: found.get(name, parameter.default) for name, parameter in parameters.items()}
