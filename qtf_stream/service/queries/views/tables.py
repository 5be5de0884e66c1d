"""The published tables: truths, abilities and places."""

from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from starlette.exceptions import HTTPException

from qtf_stream.claims.batch import END_OF_TIME, NO_TIME
from qtf_stream.claims.lookups import COLUMNS
from qtf_stream.engine.options import Options
from qtf_stream.model.numeric.arrays import Bools, Ints
from qtf_stream.service.queries.cache import ResultCache
from qtf_stream.service.queries.encoding import Body, Query
from qtf_stream.service.queries.paging import page_of_rows
from qtf_stream.service.queries.rows import LABELS, KeyedTable
from qtf_stream.state.format import CLOSED_AT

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
        slots = np.intersect1d(slots, rows.last_of(cache.recent()), assume_unique=True)
    elif rows.windowed and query["task"] is not None:
        rows = history_of(cache, query["task"], query["since"], query["until"])
        slots = _matching(rows, query)
    else:
        slots = _retained(cache, query)
    slots = _filtered(rows, slots, query)
    return {"total": len(slots), "rows": page_of_rows(rows, slots, query)}


def abilities(cache: ResultCache, query: Query) -> Body:
    slots = workers(rows := cache.tables["abilities"], query)
    return {"total": len(slots), "rows": page_of_rows(rows, slots, query)}


def workers(rows: KeyedTable, query: Query) -> Ints:
    slots = _matching(rows, query)
    if flag := query["flag"]:
        codes = rows["flag"][slots]
        slots = slots[~np.isnan(codes) if flag == "any" else codes == LABELS["flag"].index(flag)]
    return slots


def places(options: Options | None, query: Query) -> Body:
    """List the table of tasks, as it was last edited."""
    listed = options.task_table.rows if options and options.task_table else {}
    page = islice(listed.items(), query["offset"], query["offset"] + query["limit"])
    blank = dict.fromkeys(COLUMNS["task"])
    return {"total": len(listed), "rows": [{"task": task} | blank | row for task, row in page]}


def history_of(cache: ResultCache, task: str, since: int | None, until: int | None) -> KeyedTable:
    """A place's rows that start in a range, from the cache and, before those, from the history."""
    held, grid = cache.tables["truths"], cache.options.grid
    slots, rows = _retained(cache, {"task": task}), KeyedTable(held.schema)
    last = END_OF_TIME if until is None else int(grid.end_of(until))
    parts = cache.history.rows.read("task", task, *cache.closed_between(since, last))
    if older := list(filter(None, parts)):
        table = pa.concat_tables(older[::-1], promote_options="default").drop_columns(CLOSED_AT)
        rows.upsert(cache.targets.of(table), NO_TIME)
    rows.copy_rows(held, slots)
    starts = rows["window_start"]
    rows["live"][:] = (starts >= (NO_TIME if since is None else since)) & (
        starts < (END_OF_TIME if until is None else until)
    )
    return rows


def newest_start(cache: ResultCache, task: str) -> int | None:
    starts = cache.tables["truths"]["window_start"][_retained(cache, {"task": task})]
    return int(starts.max()) if len(starts) else None


def one_row(cache: ResultCache, task: str, start: int | None) -> Body | None:
    """A task's row in one window, which is by default its newest."""
    rows, query = cache.tables["truths"], {"task": task, "window_start": start}
    if (
        rows.windowed
        and (start := newest_start(cache, task) if start is None else start) is not None
    ):
        rows = history_of(cache, task, start, start + 1)
    return next(iter(rows.take(_filtered(rows, _matching(rows, query), query))), None)


def contain(names: pa.LargeStringArray, text: str) -> Bools:
    # This is faster than Arrow's own `ignore_case`, which runs a regular expression.
    return np.asarray(pc.match_substring(pc.utf8_lower(names), pc.utf8_lower(text.strip()).as_py()))


def to_micros(time: str) -> int:
    """Read back a time from a row."""
    return int(np.datetime64(time.removesuffix("Z"), "us").astype(np.int64))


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
    name = query[rows.name]
    slots = np.flatnonzero(rows["live"]) if name is None else rows.slots_of(name)
    if text := query.get("search"):
        slots = slots[rows.with_names(contain(rows.names, text))[slots]]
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
