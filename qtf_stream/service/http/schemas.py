"""These JSON Schemas describe the responses in the OpenAPI document."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import pyarrow as pa

from qtf_stream.claims.batch import (
    ADDED_COLUMNS,
    CHANGES,
    LEAST_WIDTH,
    REJECTS,
    TEXT,
    TIME,
    WINDOW_COLUMNS,
)
from qtf_stream.pipeline.runner import OUTCOMES
from qtf_stream.service.queries.rows import LABELS

Schema: TypeAlias = dict[str, Any]

STRING, NUMBER, INTEGER, BOOLEAN = ({"type": t} for t in ("string", "number", "integer", "boolean"))
DATE_TIME = STRING | {"format": "date-time"}
TYPES = {TEXT: STRING, TIME: DATE_TIME, pa.int64(): INTEGER, pa.bool_(): BOOLEAN}
OPTIONAL_COLUMNS = (*WINDOW_COLUMNS, *ADDED_COLUMNS, "done", "needed")  # with some options


def ref(name: str) -> Schema:
    return {"$ref": f"#/components/schemas/{name}"}


def _object(properties: Mapping[str, Schema]) -> Schema:
    return {
        "type": "object",
        "properties": properties,
        "required": [name for name in properties if name not in OPTIONAL_COLUMNS],
        "additionalProperties": False,
    }


def _array(items: Schema) -> Schema:
    return {"type": "array", "items": items}


def _or_null(schema: Schema, description: str = "") -> Schema:
    return _doc(schema | {"type": [schema["type"], "null"]}, description)


def _doc(schema: Schema, description: str) -> Schema:
    return schema | {"description": description} if description else schema


def _columns(schema: pa.Schema) -> dict[str, Schema]:
    """Describe a table's columns. A float may be null, as it is in a deleted row."""
    types = TYPES | {pa.float64(): _or_null(NUMBER)}
    return {
        field.name: types[field.type]
        for field in schema
        if field.name not in ("deleted", LEAST_WIDTH)
    }


def _page(row: str, **more: Schema) -> Schema:
    total = _doc(INTEGER, "How many match, on all pages.")
    return _object(_VERSION | {"total": total, "rows": _array(ref(row))} | more)


_VERSION = {
    "epoch": _doc(INTEGER, "When the state was created, in milliseconds."),
    "revision": _doc(INTEGER, "The commit that this answer is as of."),
}
_COUNTS: Schema = {"type": "object", "additionalProperties": INTEGER}
_UPDATED = _or_null(DATE_TIME, "When it was published; null if before this process began.")
_TRUTH = _columns(pa.schema([*CHANGES["truths"], *(WINDOW_COLUMNS | ADDED_COLUMNS).items()])) | {
    "done": BOOLEAN,
    "needed": _or_null(INTEGER, "About how many more claims; null if no number would do."),
}
_ABILITY: Schema = _columns(CHANGES["abilities"]) | {
    "scale": {"enum": list(LABELS["scale"])},
    "flag": {"enum": [*LABELS["flag"], None]},
    "flagged_since": _or_null(DATE_TIME, "The event time at which the flag was raised."),
    "copy_of": _or_null(STRING, "With the flag `copy`, a worker that it moves with."),
}
_READINESS = {"ready": BOOLEAN, "why_not_ready": _array(STRING)}

SCHEMAS = {
    "Truth": _object(_TRUTH | {"updated": _UPDATED}),
    "Ability": _object(_ABILITY | {"updated": _UPDATED}),
    "Reject": _object(_columns(REJECTS) | {"updated": _UPDATED}),
    "Claim": _object(
        {
            "task": STRING,
            "window_start": DATE_TIME,
            "worker": _or_null(STRING, "Null if anonymous."),
            "value": NUMBER,
            "time": _or_null(DATE_TIME),
            "corrected": _or_null(NUMBER, "The value without its worker's bias."),
            "weight": _or_null(NUMBER, "Its share of the estimate. Earlier windows have the rest."),
            "flag": _doc(_ABILITY["flag"], "Its worker's, when it was weighed."),
            "truth": _doc(NUMBER, "Its task's, in that window."),
        }
    ),
    "Place": _object(
        {"task": STRING, "name": _or_null(STRING)}
        | dict.fromkeys(("capacity", "latitude", "longitude"), _or_null(NUMBER))
    ),
    "Places": _page("Place"),
    "Truths": _page("Truth"),
    "Abilities": _page("Ability"),
    "Rejects": _page("Reject", reasons=_doc(_COUNTS, "The commonest, whatever the filter.")),
    "Flag": _object(
        {
            "worker": STRING,
            "flag": {"enum": list(LABELS["flag"])},
            "raised": _doc(DATE_TIME, "In event time or, if claims have none, by the clock."),
            "cleared": _or_null(DATE_TIME, "Null while the worker has it."),
            "copy_of": _ABILITY["copy_of"],
            "tasks": _doc(_array(STRING), "With windows, the places whose final claims bore it."),
        }
    ),
    "Flags": _page("Flag"),
    "Receipt": _object(
        {
            "accepted": _doc(INTEGER, "The valid claims, whether or not they were sent before."),
            "rejects": _array(_object({"index": INTEGER, "reason": STRING, "record": STRING})),
        }
    ),
    "Claims": _page("Claim"),
    "Explanation": _object(
        _VERSION
        | {"row": ref("Truth")}
        | {"total": _doc(INTEGER, "The claims that are kept. An old row may have none.")}
        | {"claims": _array(ref("Claim"))}
    ),
    "Event": _doc(STRING, "The data of `changes` is a Changes, and that of `refetch` a Refetch."),
    "Changes": _object(
        _VERSION
        | {"truths": _array(_object(_TRUTH | {"deleted": BOOLEAN}))}
        | {"abilities": _array(_object(_ABILITY | {"deleted": BOOLEAN}))}
        | {"rejects": _array(_object(_columns(REJECTS)))}
    ),
    "Refetch": _object(_VERSION),
    "Status": _object(
        {
            **{name: _or_null(schema) for name, schema in _VERSION.items()},
            **_READINESS,
            "simulated": _doc(BOOLEAN, "True in the demo."),
            "method": _or_null(STRING, "The one in force."),
            "claims": _or_null(INTEGER, "Those that count."),
            "tasks": _or_null(INTEGER, "Each window counts as one."),
            "workers": _or_null(INTEGER),
            "options": _object(
                {
                    "window": _or_null(STRING, "Such as 5min."),
                    "grace": _or_null(STRING, "Null means one window."),
                    "bounds": _or_null(_array(_or_null(NUMBER)), "An infinite one is null."),
                    "level": _or_null(NUMBER),
                    "target_width": _doc(
                        {"type": ["number", "string", "null"]}, "Such as 5 or 20%."
                    ),
                    **dict.fromkeys(
                        ("close_after", "calendar", "fill", "horizon"), _or_null(STRING)
                    ),
                }
            ),
            "counts": _object(dict.fromkeys(("read", *OUTCOMES), INTEGER)),
            "reasons": _doc(_COUNTS, "Rejects, by reason."),
            "flagged": _doc(_COUNTS, "Workers, by flag."),
            "intervals": _object(
                {
                    "checked": _doc(INTEGER, "The known answers that they were tested on."),
                    "coverage": _or_null(NUMBER, "The share of those that they held."),
                }
            ),
            "claims_per_second": _doc(NUMBER, "Over the last 10 seconds."),
            "lag": _or_null(INTEGER, "Kafka messages not yet committed; null for other sources."),
            "watermark": _or_null(DATE_TIME, "Null unless windows or tasks close."),
            "watermark_age_seconds": _or_null(NUMBER),
            "queued_work": _doc(INTEGER, "Workers and tasks waiting for idle time."),
            "seconds_since_last_claim": _or_null(NUMBER, "Null if this process has had none."),
            "now": _doc(DATE_TIME, "The server's clock."),
        }
    ),
    "Health": _object({"alive": BOOLEAN}),
    "Readiness": _object(_READINESS),
    "Error": _object({"error": _doc(STRING, "The cause, and what to do.")}),
    "Text": STRING,
    "Description": {"type": "object"},
}
