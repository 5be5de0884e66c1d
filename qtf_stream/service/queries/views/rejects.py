"""The rejects, read from where they were saved."""

from collections import Counter

import pyarrow as pa
import pyarrow.compute as pc

from qtf_stream.claims.batch import NO_TIME
from qtf_stream.claims.limits import MB
from qtf_stream.service.queries.cache import MAX_REJECT_PARTS, ResultCache
from qtf_stream.service.queries.encoding import Body, JsonRows, Query, to_iso, to_rows
from qtf_stream.state.database import Listed
from qtf_stream.state.format import REJECTS

PAGE_TEXT = 10 * MB  # characters, which a page's records share equally
MOST_REASONS = 100


def rejects(cache: ResultCache, query: Query) -> Body:
    """List them from the newest back. Each part's reasons are counted once, and remembered."""
    db, reason, skip = cache.history.db, query["reason"], query["offset"]
    parts = [
        part
        for part in db.listing(REJECTS, most=MAX_REJECT_PARTS)[::-1]
        if part.revision <= cache.revision and (part.time is None or part.time > cache.horizon)
    ]
    known = cache.reject_reasons
    cache.reject_reasons = {part: known.get(part) or _reasons(db.fetch(part)) for part in parts}
    reasons, rows = Counter[str](), JsonRows()
    for part, own in cache.reject_reasons.items():
        reasons.update(own)
        count = part.rows if reason is None else own.get(reason, 0)
        if skip < count and len(rows) < query["limit"]:
            rows += _rows(cache, part, query, skip, query["limit"] - len(rows))
        skip = max(skip - count, 0)
    total = reasons.total() if reason is None else reasons[reason]
    return {"total": total, "rows": rows, "reasons": dict(reasons.most_common(MOST_REASONS))}


def _reasons(rows: pa.Table | None) -> dict[str, int]:
    counts = rows["reason"].value_counts().to_pylist() if rows else []
    return {one["values"]: one["counts"] for one in counts}


def _rows(cache: ResultCache, part: Listed, query: Query, skip: int, count: int) -> JsonRows:
    if (table := cache.history.db.fetch(part)) is None:  # it has just expired
        return []
    if query["reason"] is not None:
        table = table.filter(pc.field("reason") == query["reason"])
    table = table[: len(table) - skip][-count:]
    records = pc.utf8_slice_codeunits(table["record"], 0, PAGE_TEXT // query["limit"])
    (updated,) = to_iso([cache.reject_times.get(part.revision, NO_TIME)])
    rows = to_rows(table.drop_columns("record").append_column("record", records))
    return [row | {"updated": updated} for row in rows[::-1]]
