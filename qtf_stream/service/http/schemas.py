"""JSON Schemas of the answers."""

from collections.abc import Collection, Mapping
from typing import Any, TypeAlias

import pyarrow as pa

from qtf_stream.claims.batch import CHANGES, REJECTS, TEXT, TIME, WINDOW_COLUMNS
from qtf_stream.pipeline.runner import OUTCOMES
from qtf_stream.service.queries.rows import LABELS

Schema: TypeAlias = dict[str, Any]

STRING, NUMBER, INTEGER, BOOLEAN = ({"type": t} for t in ("string", "number", "integer", "boolean"))
TIMESTAMP = STRING | {"format": "date-time"}
TYPES = {
    TEXT: STRING,
    TIME: TIMESTAMP,
    pa.float64(): NUMBER,
    pa.int64(): INTEGER,
    pa.bool_(): BOOLEAN,
}
OPTIONAL_COLUMNS = (*WINDOW_COLUMNS, "done")  # these come with --window and --target-width


def ref(name: str) -> Schema:
    return {"$ref": f"#/components/schemas/{name}"}


def _object(
    properties: Mapping[str, Schema], optional: Collection[str] = OPTIONAL_COLUMNS
) -> Schema:
    return {
        "type": "object",
        "properties": properties,
        "required": [name for name in properties if name not in optional],
        "additionalProperties": False,
    }


def _list(items: Schema) -> Schema:
    return {"type": "array", "items": items}


def _nullable(schema: Schema, description: str = "") -> Schema:
    return _described(schema | {"type": [schema["type"], "null"]}, description)


def _described(schema: Schema, description: str) -> Schema:
    return schema | {"description": description} if description else schema


def _columns(schema: pa.Schema) -> dict[str, Schema]:
    """Its fractions may be null, as they are in a deletion."""
    kinds = {field.name: TYPES[field.type] for field in schema if field.name != "deleted"}
    return {name: _nullable(kind) if kind is NUMBER else kind for name, kind in kinds.items()}


def _page(row: str) -> Schema:
    return _object(_VERSION | {"total": _TOTAL, "rows": _list(ref(row))})


_VERSION = {
    "epoch": _described(INTEGER, "When the state was created, in milliseconds."),
    "revision": _described(INTEGER, "The commit that this answer is as of."),
}
_TOTAL = _described(INTEGER, "How many match, on all pages.")
_COUNTS: Schema = {"type": "object", "additionalProperties": INTEGER}
_UPDATED = {
    "updated": _nullable(TIMESTAMP, "When it was published; null if before this process began.")
}
_DELETED = {"deleted": BOOLEAN}
_TRUTH = _columns(pa.schema([*CHANGES["truths"], *WINDOW_COLUMNS.items()])) | {"done": BOOLEAN}
_ABILITY: Schema = _columns(CHANGES["abilities"]) | {
    "scale": {"enum": list(LABELS["scale"])},
    "flag": {"enum": [*LABELS["flag"], None]},
}
_READINESS = {"ready": BOOLEAN, "why_not_ready": _list(STRING)}

SCHEMAS = {
    "Truth": _object(_TRUTH | _UPDATED),
    "Ability": _object(_ABILITY | _UPDATED),
    "Reject": _object(_columns(REJECTS) | _UPDATED),
    "Claim": _object(
        {
            "task": STRING,
            "window_start": TIMESTAMP,
            "worker": _nullable(STRING, "Null if anonymous."),
            "value": NUMBER,
            "time": _nullable(TIMESTAMP),
            "corrected": _nullable(NUMBER, "The value without its worker's bias."),
            "weight": _nullable(
                NUMBER, "Its share of the estimate. Earlier windows have the rest."
            ),
        }
    ),
    "Truths": _page("Truth"),
    "Abilities": _page("Ability"),
    "Rejects": _page("Reject"),
    "Claims": _page("Claim"),
    "Explanation": _object(
        _VERSION
        | {"row": ref("Truth")}
        | {"total": _described(INTEGER, "The claims still held. An old window may have none.")}
        | {"claims": _list(ref("Claim"))}
    ),
    "Event": _described(
        STRING, "The data of `changes` is a Changes, and that of `refetch` a Refetch."
    ),
    "Changes": _object(
        _VERSION
        | {"truths": _list(_object(_TRUTH | _DELETED))}
        | {"abilities": _list(_object(_ABILITY | _DELETED))}
        | {"rejects": _list(_object(_columns(REJECTS)))}
    ),
    "Refetch": _object(_VERSION),
    "Status": _object(
        {
            **{name: _nullable(schema) for name, schema in _VERSION.items()},
            **_READINESS,
            "simulated": _described(BOOLEAN, "True in the demo."),
            "method": _nullable(STRING, "The one in force."),
            "claims": _nullable(INTEGER, "Those that count."),
            "tasks": _nullable(INTEGER, "Each window counts as one."),
            "workers": _nullable(INTEGER),
            "options": _object(
                {
                    "window": _nullable(STRING, "Such as 5min."),
                    "grace": _nullable(STRING, "Null means one window."),
                    "bounds": _nullable(_list(_nullable(NUMBER)), "An infinite one is null."),
                    "level": _nullable(NUMBER),
                    "target_width": _nullable(NUMBER),
                }
            ),
            "counts": _object(dict.fromkeys(("read", *OUTCOMES), INTEGER)),
            "reasons": _described(_COUNTS, "Rejects, by reason."),
            "flagged": _described(_COUNTS, "Workers, by flag."),
            "claims_per_second": _described(NUMBER, "Over the last 10 seconds."),
            "lag": _nullable(INTEGER, "Kafka messages not yet committed; null for other sources."),
            "watermark": _nullable(TIMESTAMP, "Null without windows."),
            "watermark_age_seconds": _nullable(NUMBER),
            "queued_work": _described(INTEGER, "Workers and tasks waiting for idle time."),
            "seconds_since_last_claim": _nullable(NUMBER, "Null if this process has had none."),
            "now": _described(TIMESTAMP, "The server's clock."),
        }
    ),
    "Health": _object({"alive": BOOLEAN}),
    "Readiness": _object(_READINESS),
    "Error": _object({"error": _described(STRING, "The cause, and what to do.")}),
    "Text": STRING,
    "Description": {"type": "object"},
}
