"""Decodes the decimals, dates and times of Kafka Connect and Debezium, as their schemas say."""

import base64
from collections.abc import Callable
from datetime import datetime, timedelta
from decimal import Decimal
from functools import partial
from typing import Any, TypeAlias

Decode: TypeAlias = Callable[[Any, dict[str, Any]], object]  # a value, and its type's parameters

EPOCH = datetime(1970, 1, 1)


def _decimal(cell: Any, parameters: dict[str, Any]) -> object:
    if not isinstance(cell, str | bytes):  # a converter may be set to write a plain number
        return cell
    data = base64.b64decode(cell, validate=True) if isinstance(cell, str) else cell
    return Decimal(f"{int.from_bytes(data, signed=True)}e{-int(parameters['scale'])}")


def _time(micros: int, per: int, zone: str, cell: int, _: object) -> str:
    """A database's own dates and timestamps have no zone, and so --timezone applies to them."""
    return (EPOCH + timedelta(microseconds=int(cell) * micros // per)).isoformat() + zone


_DATE = partial(_time, 86_400_000_000, 1, "")
DECODERS: dict[str, Decode] = {
    "org.apache.kafka.connect.data.Decimal": _decimal,
    "io.debezium.data.VariableScaleDecimal": lambda cell, _: _decimal(cell["value"], cell),
    "org.apache.kafka.connect.data.Date": _DATE,
    "io.debezium.time.Date": _DATE,
    "org.apache.kafka.connect.data.Timestamp": partial(_time, 1000, 1, "Z"),
    "io.debezium.time.Timestamp": partial(_time, 1000, 1, ""),
    "io.debezium.time.MicroTimestamp": partial(_time, 1, 1, ""),
    "io.debezium.time.NanoTimestamp": partial(_time, 1, 1000, ""),
}


def decode_as(name: str, cell: Any, parameters: dict[str, Any]) -> object:
    """What cannot be decoded becomes text that is neither a number nor a time."""
    try:
        return DECODERS[name](cell, parameters)
    except (ArithmeticError, LookupError, TypeError, ValueError):
        return f"{cell} as {name}"


def with_logical_types(record: dict[str, Any]) -> dict[str, Any]:
    """A record whose `payload` is described by its `schema`, as the JSON converter writes them."""
    if "payload" not in record:
        return record
    return record | {"payload": _decode(record["payload"], record.get("schema"))}


def _decode(cell: Any, schema: Any) -> Any:
    if cell is None or not isinstance(schema, dict):
        return cell
    if (name := str(schema.get("name"))) in DECODERS:
        return decode_as(name, cell, schema.get("parameters", {}))
    if isinstance(cell, list):
        return [_decode(item, schema.get("items")) for item in cell]
    if not isinstance(cell, dict):
        return cell
    fields = schema["fields"] if isinstance(schema.get("fields"), list) else []
    inner = {str(field.get("field")): field for field in fields if isinstance(field, dict)}
    return {key: _decode(part, inner.get(key, schema.get("values"))) for key, part in cell.items()}
