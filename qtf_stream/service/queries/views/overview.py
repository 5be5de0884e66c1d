"""The dashboard's first page, in one answer, so that its panels are all of one commit."""

import numpy as np
import pyarrow as pa

from qtf_stream.model.numeric.arrays import Bools, Floats, Ints
from qtf_stream.service.queries import paging
from qtf_stream.service.queries.cache import ResultCache
from qtf_stream.service.queries.encoding import Body, Query, to_iso, transpose
from qtf_stream.service.queries.natural import natural_keys
from qtf_stream.service.queries.rows import REVISION, KeyedTable
from qtf_stream.service.queries.views import tables
from qtf_stream.service.queries.views.latest import STALE, STATES, Latest

NEARLY_FULL = 0.9  # of a capacity
URGENT_ROWS, WORKER_ROWS, MAP_ROWS = 4, 10, 1000
ORDERS = ("name", "-truth", "truth", "-share", "-recent", "claims", "-width")
SHOWN = ("full", "silent", "done", "undone")


def overview(cache: ResultCache, query: Query) -> Body:
    latest, workers = Latest(cache), cache.tables["abilities"]
    fullest = np.fmax(latest.share("truth"), latest.share("forecast"))
    kinds = {
        "full": (fullest >= NEARLY_FULL) & (latest.state != STALE),
        "silent": latest.silent > 0,
    }
    if latest.has("done"):
        kinds |= {"done": latest["done"] > 0, "undone": latest["done"] == 0}
    chosen = kinds.get(query["show"], np.ones(len(latest.slots), bool))
    if text := query["search"]:
        chosen = chosen & (tables.contain(latest.tasks, text) | tables.contain(latest.names, text))
    at = _with_pinned(_page(latest, np.flatnonzero(chosen), query), latest.tasks, query["pin"])

    def urgent(kind: str, keys: Floats | Ints) -> Body:
        at = np.flatnonzero(kinds[kind])
        first = np.lexsort((-keys[at].astype(float), latest.state[at] * (kind == "full")))
        return {"total": len(at), "rows": latest.take(at[first[:URGENT_ROWS]])}

    flagged = {"worker": None, "flag": "any", "sort": "-flagged_since", "offset": 0}
    return {
        "present": to_iso([latest.present])[0],
        "has_capacities": latest.has_capacities,
        "has_positions": bool(np.isfinite(latest.table.column("latitude")).any()),
        "full": urgent("full", fullest),
        "silent": urgent("silent", latest.heard),
        "flagged": tables.abilities(cache, flagged | {"limit": URGENT_ROWS}),
        "progress": _progress(latest, kinds["done"]) if "done" in kinds else None,
        "map": _map(latest, chosen),
        "tasks": {"total": int(np.count_nonzero(chosen)), "rows": latest.take(at)},
        "workers": _workers(workers, query),
    }


def _page(latest: Latest, at: Ints, query: Query) -> Ints:
    """Except by name, a fresh value comes before a filled one, and that before a stale one."""
    column, descending = paging.Order.parse(query["sort"], [one.lstrip("-") for one in ORDERS])
    start, end = query["offset"], min(query["offset"] + query["limit"], len(at))
    if start >= end:
        return at[:0]
    if column == "name":
        names = latest.names if len(at) == len(latest.slots) else latest.names.take(at)
        return at[paging.by_name(natural_keys(names), at, start, end)]
    if column == "width":
        cells = latest["upper"] - latest["lower"]
    elif column == "share":
        cells = latest.share("truth")
    elif column == "recent":  # neither depends on when this process happened to start
        cells = latest.heard if latest.is_windowed else latest[REVISION] * 2**24 + latest.slots
    else:
        cells = latest[column]
    keys = paging.ascending(cells[at], descending)
    if latest.is_windowed:
        return at[np.lexsort((keys, latest.state[at]))[start:end]]
    return at[paging.by_number(keys, start, end)]


def _workers(rows: KeyedTable, query: Query) -> Body:
    own = {name: query[f"worker_{name}"] for name in ("search", "flag", "sort", "offset")}
    slots, start = tables.workers(rows, own | {"worker": None}), own["offset"]
    if own["sort"] != "name":
        page = paging.page_of_slots(rows, slots, own | {"limit": WORKER_ROWS})
    elif start < (end := min(start + WORKER_ROWS, len(slots))):
        page = slots[paging.by_name(natural_keys(rows.names.take(slots)), slots, start, end)]
    else:
        page = slots[:0]
    page = _with_pinned(page, rows.names, query["worker_pin"])
    return {"total": len(slots), "rows": rows.take(page[rows["live"][page]])}


def _with_pinned(page: Ints, names: pa.LargeStringArray, pin: str | None) -> Ints:
    """The row that has the keyboard's focus stays on the page, wherever it now belongs."""
    found = -1 if pin is None else names.index(pin).as_py()
    return page if found < 0 or found in page else np.append(page, found)


def _progress(latest: Latest, done: Bools) -> Body:
    """A task that has closed can take no more claims."""
    needed = np.where(latest.has("final") and latest["final"], np.nan, latest["needed"])[~done]
    return {
        "total": len(done),
        "done": int(np.count_nonzero(done)),
        "needed": int(np.nansum(needed)),
        "out_of_reach": int(np.count_nonzero(np.isnan(needed))),
    }


def _map(latest: Latest, chosen: Bools) -> Body:
    """If there are too many places to draw, those that are full or silent come first."""
    latitude, longitude, share = (
        *map(latest.listed, ("latitude", "longitude")),
        latest.share("truth"),
    )
    if not (
        latest.table.rows and len(at := np.flatnonzero(chosen & ~np.isnan(latitude + longitude)))
    ):
        return {"total": 0, "rows": []}
    urgency = np.where(latest.silent[at], NEARLY_FULL, np.nan_to_num(share[at]))
    total, at = len(at), np.take(at, np.argsort(urgency, kind="stable")[-MAP_ROWS:])
    columns = {name: getattr(latest, f"{name}s").take(at).to_pylist() for name in ("task", "name")}
    columns |= {"latitude": latitude[at].tolist(), "longitude": longitude[at].tolist()}
    columns |= {
        "share": share[at].round(2).tolist(),
        "state": np.take(STATES, latest.state[at]).tolist(),
    }
    return {"total": total, "rows": transpose(columns)}
