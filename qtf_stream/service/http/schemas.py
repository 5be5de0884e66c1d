"""JSON Schemas of the answers."""

from collections.abc import Collection, Mapping
from typing import Any, TypeAlias

import pyarrow as pa

from qtf_stream.claims.batch import CHANGES, REJECTS, TEXT, TIME, WINDOW_COLUMNS
from qtf_stream.pipeline.runner import OUTCOMES
from qtf_stream.service.queries.rows import LABELS

Schema: TypeAlias = dict[str, Any]

STRING, NUMBER, INTEGER, BOOLEAN = ({"type": t} for t in ("string", "number", "integer", "boolean"))
MOMENT = STRING | {"format": "date-time"}
TYPES = {TEXT: STRING, TIME: MOMENT, pa.float64(): NUMBER, pa.int64(): INTEGER, pa.bool_(): BOOLEAN}
SOMETIMES = (*WINDOW_COLUMNS, "done")  # these come with --window and --target-width


def ref(name: str) -> Schema:
    return {"$ref": f"#/components/schemas/{name}"}


def _object(properties: Mapping[str, Schema], optional: Collection[str] = SOMETIMES) -> Schema:
    return {
        "type": "object",
        "properties": properties,
        "required": [name for name in properties if name not in optional],
        "additionalProperties": False,
    }


def _list(items: Schema) -> Schema:
    return {"type": "array", "items": items}


def _maybe(schema: Schema, description: str = "") -> Schema:
    return _noted(schema | {"type": [schema["type"], "null"]}, description)


def _noted(schema: Schema, description: str) -> Schema:
    return schema | {"description": description} if description else schema


def _columns(schema: pa.Schema) -> dict[str, Schema]:
    """Its fractions may be null, as they are in a deletion."""
    kinds = {field.name: TYPES[field.type] for field in schema if field.name != "deleted"}
    return {name: _maybe(kind) if kind is NUMBER else kind for name, kind in kinds.items()}


def _page(row: str) -> Schema:
    return _object(_VERSION | {"total": _TOTAL, "rows": _list(ref(row))})


_VERSION = {
    "epoch": _noted(INTEGER, "When the state was created, in milliseconds."),
    "revision": _noted(INTEGER, "The commit that this answer is as of."),
}
_TOTAL = _noted(INTEGER, "How many match, on all pages.")
_COUNTS: Schema = {"type": "object", "additionalProperties": INTEGER}
_UPDATED = {"updated": _maybe(MOMENT, "When it was published; null if before this process began.")}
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
            "window_start": MOMENT,
            "worker": _maybe(STRING, "Null if anonymous."),
            "value": NUMBER,
            "time": _maybe(MOMENT),
            "corrected": _maybe(NUMBER, "The value without its worker's bias."),
            "weight": _maybe(NUMBER, "Its share of the estimate. Earlier windows have the rest."),
        }
    ),
    "Truths": _page("Truth"),
    "Abilities": _page("Ability"),
    "Rejects": _page("Reject"),
    "Claims": _page("Claim"),
    "Explanation": _object(
        _VERSION
        | {"row": ref("Truth")}
        | {"total": _noted(INTEGER, "The claims still held. An old window may have none.")}
        | {"claims": _list(ref("Claim"))}
    ),
    "Event": _noted(STRING, "The data of `changes` is a Changes, and that of `refetch` a Refetch."),
    "Changes": _object(
        _VERSION
        | {"truths": _list(_object(_TRUTH | _DELETED))}
        | {"abilities": _list(_object(_ABILITY | _DELETED))}
        | {"rejects": _list(_object(_columns(REJECTS)))}
    ),
    "Refetch": _object(_VERSION),
    "Status": _object(
        {
            **{name: _maybe(schema) for name, schema in _VERSION.items()},
            **_READINESS,
            "simulated": _noted(BOOLEAN, "True in the demo."),
            "method": _maybe(STRING, "The one in force."),
            "claims": _maybe(INTEGER, "Those that count."),
            "tasks": _maybe(INTEGER, "Each window counts as one."),
            "workers": _maybe(INTEGER),
            "options": _object(
                {
                    "window": _maybe(STRING, "Such as 5min."),
                    "grace": _maybe(STRING, "Null means one window."),
                    "bounds": _maybe(_list(_maybe(NUMBER)), "An infinite one is null."),
                    "level": _maybe(NUMBER),
                    "target_width": _maybe(NUMBER),
                }
            ),
            "counts": _object(dict.fromkeys(("read", *OUTCOMES), INTEGER)),
            "reasons": _noted(_COUNTS, "Rejects, by reason."),
            "flagged": _noted(_COUNTS, "Workers, by flag."),
            "claims_per_second": _noted(NUMBER, "Over the last 10 seconds."),
            "lag": _maybe(INTEGER, "Kafka messages not yet committed; null for other sources."),
            "watermark": _maybe(MOMENT, "Null without windows."),
            "watermark_age_seconds": _maybe(NUMBER),
            "queued_work": _noted(INTEGER, "Workers and tasks waiting for idle time."),
            "seconds_since_last_claim": _maybe(NUMBER, "Null if this process has had none."),
            "now": _noted(MOMENT, "The server's clock."),
        }
    ),
    "Health": _object({"alive": BOOLEAN}),
    "Readiness": _object(_READINESS),
    "Error": _object({"error": _noted(STRING, "The cause, and what to do.")}),
    "Text": STRING,
    "Description": {"type": "object"},
}
