"""Answers to queries, from the board."""

from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from starlette.exceptions import HTTPException

from qtf_stream.claims.batch import TEXT, TIME
from qtf_stream.model.arrays import Ints
from qtf_stream.service.board import Board
from qtf_stream.service.encoding import to_objects
from qtf_stream.service.errors import bad_request
from qtf_stream.service.paging import page_of_rows, page_of_table
from qtf_stream.service.parameters import Query
from qtf_stream.service.rows import LABELS, Rows

Answer: TypeAlias = dict[str, Any]

# The parameters that filter on a column: that column, and how it compares with the value.
FILTERS = {
    "done": ("done", np.equal),
    "final": ("final", np.equal),
    "since": ("window_start", np.greater_equal),
    "until": ("window_start", np.less),
    "window_start": ("window_start", np.equal),
}


def truths(board: Board, query: Query) -> Answer:
    rows = board.tables["truths"]
    slots = _matching(rows, query)
    if rows.windowed and query["latest"]:
        slots = slots[rows.newest(rows["live"])[slots]]
    elif rows.windowed:
        slots = slots[rows["window_end"][slots] > board.horizon]
    return _page(rows, _filtered(rows, slots, query), query)


def abilities(board: Board, query: Query) -> Answer:
    rows = board.tables["abilities"]
    slots = _matching(rows, query)
    if flag := query["flag"]:
        codes = rows["flag"][slots]
        slots = slots[~np.isnan(codes) if flag == "any" else codes == LABELS["flag"].index(flag)]
    return _page(rows, slots, query)


def rejects(board: Board, query: Query) -> Answer:
    if not (table := board.rejects.table()):
        return {"total": 0, "rows": []}
    end = max(len(table) - query["offset"], 0)
    return {"total": len(table), "rows": to_objects(table[:end][-query["limit"] :])[::-1]}


def claims(board: Board, query: Query, held: pa.Table) -> Answer:
    """`held` has the task's claims that the engine holds."""
    table = _with_finals(board, query["task"], held)
    if "window_start" in table.column_names:
        rows = board.tables["truths"]
        slots = _matching(rows, query)
        starts = rows["window_start"][slots[rows["window_end"][slots] > board.horizon]]
        table = table.filter(pc.is_in(table["window_start"], pa.array(starts, TIME)))
    for name, compare in (("since", pc.greater_equal), ("until", pc.less)):
        if query[name] is not None:
            table = table.filter(compare(table["time"], pa.scalar(query[name], TIME)))
    return {"total": len(table), "rows": _claims_page(table, query)}


def explanation(board: Board, query: Query, held: pa.Table) -> Answer:
    rows, table = board.tables["truths"], _with_finals(board, query["task"], held)
    slots = _filtered(rows, _matching(rows, query), query)
    if not len(slots):
        where = "" if query["window_start"] is None else " in that window"
        raise HTTPException(404, f"{query['task']!r} has no row{where}; see /api/truths")
    if rows.windowed:
        slots = slots[[np.argmax(rows["window_start"][slots])]]
        start = pa.scalar(int(rows["window_start"][slots[0]]), TIME)
        table = table.filter(pc.equal(table["window_start"], start))
    (row,) = to_objects(rows.take(slots))
    return {"row": row, "total": len(table), "claims": _claims_page(table, query)}


def _matching(rows: Rows, query: Query) -> Ints:
    """The slots of the rows with the names that are asked for."""
    if (name := query[rows.name]) is None:
        slots = np.flatnonzero(rows["live"])
    else:
        slots = rows.named(name)
        slots = slots[rows["live"][slots]]
    if text := query.get("search"):
        slots = slots[np.asarray(pc.match_substring(rows.names_of(slots), text, ignore_case=True))]
    return slots


def _filtered(rows: Rows, slots: Ints, query: Query) -> Ints:
    for name, (column, compare) in FILTERS.items():
        if query.get(name) is None:
            continue
        if column not in rows.schema.names:
            flag = "--target-width" if column == "done" else "--window"
            raise bad_request(f"{name} needs a run with {flag}; leave it out")
        slots = slots[compare(rows[column][slots], query[name])]
    return slots


def _page(rows: Rows, slots: Ints, query: Query) -> Answer:
    page = page_of_rows(rows, slots, query["sort"], query["offset"], query["limit"])
    return {"total": len(slots), "rows": page}


def _claims_page(table: pa.Table, query: Query) -> pa.Table:
    return page_of_table(table, query["sort"], query["offset"], query["limit"])


def _with_finals(board: Board, task: str, held: pa.Table) -> pa.Table:
    """A young engine holds final windows too, but its fit leaves their rows behind."""
    if not (finals := board.final_claims.table()):
        return held
    finals = finals.filter(pc.equal(finals["task"], pa.scalar(task, TEXT)))
    held = held.filter(pc.invert(pc.is_in(held["window_start"], pc.unique(finals["window_start"]))))
    return pa.concat_tables([finals, held])
