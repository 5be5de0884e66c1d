"""Each view computes the response to one route from the result cache and the query."""

from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from starlette.exceptions import HTTPException

from qtf_stream.claims.batch import TEXT, TIME
from qtf_stream.claims.lookups import COLUMNS
from qtf_stream.engine.options import Options
from qtf_stream.model.numeric.arrays import Ints
from qtf_stream.service.queries.cache import ResultCache
from qtf_stream.service.queries.encoding import Body, Query, to_rows
from qtf_stream.service.queries.paging import page_of_rows, page_of_table
from qtf_stream.service.queries.rows import LABELS, KeyedTable

# Each of these parameters keeps the rows whose column compares with its value in this way.
FILTERS = {
    "done": ("done", np.equal),
    "final": ("final", np.equal),
    "since": ("window_start", np.greater_equal),
    "until": ("window_start", np.less),
    "window_start": ("window_start", np.equal),
}
NEEDS = {"done": "--target-width", "final": "--window or --close-after"}


def truths(cache: ResultCache, query: Query) -> Body:
    rows = cache.tables["truths"]
    if rows.windowed and query["latest"]:
        slots = _matching(rows, query)
        slots = slots[rows.newest(rows["live"])[slots]]
    else:
        slots = _retained(cache, query)
    slots = _filtered(rows, slots, query)
    return {"total": len(slots), "rows": page_of_rows(rows, slots, query)}


def abilities(cache: ResultCache, query: Query) -> Body:
    rows = cache.tables["abilities"]
    slots = _matching(rows, query)
    if flag := query["flag"]:
        codes = rows["flag"][slots]
        slots = slots[~np.isnan(codes) if flag == "any" else codes == LABELS["flag"].index(flag)]
    return {"total": len(slots), "rows": page_of_rows(rows, slots, query)}


def places(options: Options | None, query: Query) -> Body:
    """List the table of tasks, as it was last edited."""
    listed = options.task_table.rows if options and options.task_table else {}
    page = islice(listed.items(), query["offset"], query["offset"] + query["limit"])
    blank = dict.fromkeys(COLUMNS["task"])
    return {"total": len(listed), "rows": [{"task": task} | blank | row for task, row in page]}


def rejects(cache: ResultCache, query: Query) -> Body:
    if not cache.rejects.chunks:
        return {"total": 0, "rows": []}
    table = pa.concat_tables(cache.rejects.chunks)
    end = max(len(table) - query["offset"], 0)
    return {"total": len(table), "rows": to_rows(table[:end][-query["limit"] :])[::-1]}


def claims(cache: ResultCache, query: Query, held: pa.Table) -> Body:
    """List a task's claims. `held` has those that the engine still holds in memory."""
    rows, slots = cache.tables["truths"], _retained(cache, query)
    if rows.windowed and query["since"] is not None:
        slots = slots[rows["window_end"][slots] > query["since"]]
    table = _claims_on(cache, slots, query["task"], held)
    for name, compare in (("since", pc.greater_equal), ("until", pc.less)):
        if query[name] is not None:
            table = table.filter(compare(table["time"], pa.scalar(query[name], TIME)))
    return {"total": len(table), "rows": page_of_table(table, query)}


def explanation(cache: ResultCache, query: Query, held: pa.Table) -> Body:
    """Return one row of a task, by default its newest, with the claims behind it."""
    rows = cache.tables["truths"]
    if not len(slots := _filtered(rows, _retained(cache, query), query)):
        where = "" if query["window_start"] is None else " in that window"
        raise HTTPException(404, f"{query['task']!r} has no row{where}; see /api/truths")
    if rows.windowed:
        slots = slots[[np.argmax(rows["window_start"][slots])]]
    (row,), table = rows.take(slots), _claims_on(cache, slots, query["task"], held)
    return {"row": row, "total": len(table), "claims": page_of_table(table, query)}


def chosen(cache: ResultCache, query: Query, truths: pa.Table) -> Body:
    """Return the published rows of the truths that the engine chose, in its order."""
    rows = cache.tables["truths"]
    return {"total": len(truths), "rows": rows.take(rows.find(truths))}


def _retained(cache: ResultCache, query: Query) -> Ints:
    """Find the matching truths that have not expired. A place asked for by name keeps its last."""
    rows = cache.tables["truths"]
    slots = _matching(rows, query)
    if not (rows.windowed and len(slots)):
        return slots
    ends = rows["window_end"][slots]
    horizon = cache.horizon if query["task"] is None else min(cache.horizon, ends.max() - 1)
    return slots[ends > horizon]


def _matching(rows: KeyedTable, query: Query) -> Ints:
    """Find the slots of the live rows whose names the query asks for."""
    if (name := query[rows.name]) is None:
        slots = np.flatnonzero(rows["live"])
    else:
        slots = rows.slots_of(name)
        slots = slots[rows["live"][slots]]
    if text := query.get("search"):
        # This is faster than Arrow's own `ignore_case`, which runs a regular expression.
        found = pc.match_substring(pc.utf8_lower(rows.names), pc.utf8_lower(text).as_py())
        slots = slots[rows.with_names(found)[slots]]
    return slots


def _filtered(rows: KeyedTable, slots: Ints, query: Query) -> Ints:
    for name, (column, compare) in FILTERS.items():
        if query.get(name) is None:
            continue
        if column not in rows.types:
            flag = NEEDS.get(column, "--window")
            raise HTTPException(400, f"{name} needs a run with {flag}; leave it out")
        slots = slots[compare(rows[column][slots], query[name])]
    return slots


def _claims_on(cache: ResultCache, slots: Ints, task: str, held: pa.Table) -> pa.Table:
    """Gather the claims behind these rows of one task, from the cache and from the engine."""
    rows, name = cache.tables["truths"], pa.scalar(task, TEXT)
    if not len(slots):
        return held[:0]
    if not rows.windowed:
        chunks = (
            cache.final_claims.chunks if "final" in rows.types and rows["final"][slots[0]] else ()
        )
        finals = (chunk.filter(pc.equal(chunk["task"], name)) for chunk in chunks)
        return next(filter(None, finals), held)
    starts, tables = rows["window_start"][slots], []
    for chunk in cache.final_claims.chunks:
        windows = chunk["window_start"]
        if windows[0].value <= starts.max() and windows[-1].value >= starts.min():
            tables.append(chunk.filter(pc.equal(chunk["task"], name)))
    finals = pa.concat_tables([held[:0], *tables])
    # An engine with few claims still refits final windows, so the cached weights are preferred.
    held = held.filter(pc.invert(pc.is_in(held["window_start"], pc.unique(finals["window_start"]))))
    table = pa.concat_tables([finals, held])
    return table.filter(pc.is_in(table["window_start"], pa.array(starts, TIME)))
