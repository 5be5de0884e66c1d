"""The claims behind rows: from the history if they are final, and otherwise from the engine."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from starlette.exceptions import HTTPException

from qtf_stream.claims.batch import END_OF_TIME, NO_TIME, TIME, explained_schema
from qtf_stream.service.queries.cache import ResultCache
from qtf_stream.service.queries.encoding import Body, Query
from qtf_stream.service.queries.paging import page_of_table
from qtf_stream.service.queries.views import tables

MOST_CLAIMS = 100_000  # about so many of the newest are read for one answer


def claims(cache: ResultCache, query: Query, held: pa.Table) -> Body:
    """List a task's claims, or a worker's. `held` has those that the engine holds in memory."""
    key = "task" if query["worker"] is None else "worker"
    table = gather(cache, key, query[key], held, query["since"], query["until"])
    if query["task"] is not None:
        table = table.filter(pc.field("task") == query["task"])
    return {"total": len(table), "rows": page_of_table(table, query)}


def explanation(cache: ResultCache, query: Query, held: pa.Table) -> Body:
    """Return one row of a task, by default its newest, with the claims behind it."""
    if (row := tables.one_row(cache, query["task"], query["window_start"])) is None:
        where = "" if query["window_start"] is None else " in that window"
        raise HTTPException(404, f"{query['task']!r} has no row{where}; see /api/truths")
    table = behind(cache, row, held)
    return {"row": row, "total": len(table), "claims": page_of_table(table, query)}


def behind(cache: ResultCache, row: Body, held: pa.Table | None) -> pa.Table:
    edges = (tables.to_micros(row[edge]) for edge in ("window_start", "window_end") if edge in row)
    return gather(cache, "task", row["task"], held, *edges)


def gather(
    cache: ResultCache,
    key: str,
    name: str,
    held: pa.Table | None,
    since: int | None = None,
    until: int | None = None,
    most: int = MOST_CLAIMS,
) -> pa.Table:
    """The claims of a task or a worker that were made from one time and before another."""
    grid, schema = cache.options.windows, explained_schema(bool(cache.options.window))
    last = END_OF_TIME if grid is None or until is None else int(grid.end_of(until))
    finals, count = [schema.empty_table()], 0
    for rows in cache.history.claims.read(
        key, name, *cache.closed_between(since if grid else None, last)
    ):
        finals.append(rows.select(schema.names))
        if (count := count + len(rows)) >= most:
            break
    table = pa.concat_tables([finals[0], *finals[:0:-1]])
    if held:
        table = pa.concat_tables([table, _not_in_history(cache, held, table)])
    for time, compare in ((since, pc.greater_equal), (until, pc.less)):
        if time is not None:
            table = table.filter(compare(table["time"], pa.scalar(time, TIME)))
    return table


def _not_in_history(cache: ResultCache, held: pa.Table, finals: pa.Table) -> pa.Table:
    """A young engine still holds final claims, but weighs them by what it has learnt since."""
    if not cache.options.window:
        return held.filter(pc.invert(pc.is_in(held["task"], finals["task"].unique())))
    starts = np.asarray(held["window_start"].cast(pa.int64()))
    is_open = starts >= (NO_TIME if cache.frontier is None else cache.frontier)
    for name in ("corrected", "weight", "flag"):
        held = held.set_column(
            held.column_names.index(name), name, pc.if_else(is_open, held[name], None)
        )
    is_kept = np.asarray(pc.is_in(held["window_start"], finals["window_start"].unique()))
    return held.filter(is_open | (~is_kept & (starts >= cache.horizon)))
