"""The dashboard's pages for one task and for one worker, each in one answer."""

from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from qtf_stream.claims.batch import NO_TIME, TEXT
from qtf_stream.claims.grid import DAY, SECOND
from qtf_stream.model.numeric.arrays import Floats
from qtf_stream.service.queries.cache import ResultCache
from qtf_stream.service.queries.encoding import Body, JsonRows, Query, to_iso, to_rows
from qtf_stream.service.queries.views import claims, flags, tables
from qtf_stream.service.queries.views.latest import Latest, shown_names

SPANS = (DAY // 24, DAY // 4, DAY, 7 * DAY, 30 * DAY)
USUAL_WINDOWS = 60  # are in the span that is shown at first, at least
MOST_ROWS, MOST_DOTS = 800, 1000  # in a chart
MOST_READ = 20_000  # claims, for a chart's dots
HEAVIEST, MOST_MARKED = 10, 20  # claims, in an explanation
MOST_PLACES, MOST_FLAGS, NEWEST_CLAIMS = 50, 20, 10  # on a worker's page


def task(cache: ResultCache, query: Query, held: pa.Table | None) -> Body:
    """`held` is None if the engine was too busy to ask."""
    latest = Latest(cache, name := query["task"])
    now = next(iter(latest.take(np.arange(len(latest.slots)))), None)
    body: Body = {"name": _names(cache, [name])[name], "now": now, "row": now}
    body["capacity"] = latest.table.rows.get(name, {}).get("capacity")
    if cache.options.window:
        body |= _over_time(cache, query, held, now)
    if (row := body["row"]) is not None:
        body["why"] = _explanation(cache, row, claims.behind(cache, row, held), held is None)
    return body


def worker(cache: ResultCache, query: Query, held: pa.Table | None) -> Body:
    name, workers = query["worker"], cache.tables["abilities"]
    slots, since, until, body = workers.slots_of(name), None, None, Body()
    if cache.options.window and cache.present != NO_TIME:
        since, until, body = _range(cache, query, cache.present, least=DAY)
    own = claims.gather(cache, "worker", name, held, since, until, MOST_READ)
    own = own.append_column("gap", pc.subtract(own["value"], own["truth"]))
    places = own.group_by("task", use_threads=False).aggregate(
        [("value", "count"), ("flag", "count"), ("gap", "mean")]
    )
    order = [("flag_count", "descending"), ("value_count", "descending")]
    busiest = to_rows(places.sort_by(order)[:MOST_PLACES])
    if query["task"] is not None:
        own = own.filter(pc.field("task") == query["task"])
    own = own.sort_by("time")
    history = flags.flags(cache, {"worker": name, "offset": 0, "limit": MOST_FLAGS})
    newest = to_rows(own[-NEWEST_CLAIMS:])[::-1]
    named = [row["task"] for row in busiest + newest] + [query["task"] or ""]
    named += [task for row in history["rows"] for task in row["tasks"][:MOST_PLACES]]
    return body | {
        "row": next(iter(workers.take(slots)), None),
        "flags": history,
        "places": {"total": len(places), "rows": busiest},
        "dots": _dots(own, "truth", "flag"),
        "newest": newest,
        "names": _names(cache, named),
        "is_busy": held is None,
    }


def _range(cache: ResultCache, query: Query, newest: int, least: int = 0) -> tuple[int, int, Body]:
    """It ends with the newest window, or has the chosen time in its middle."""
    grid = cache.options.grid
    wanted = max(USUAL_WINDOWS * grid.length, least)
    span = SECOND * (query["span"] or 0) or next((s for s in SPANS if s >= wanted), SPANS[-1])
    until = int(grid.end_of(newest))
    if query["at"] is not None and query["at"] < until:
        until = min(int(grid.end_of(query["at"] + span // 2)), until)
    since = int(grid.floor(until - span))
    edges = dict(zip(("since", "until"), to_iso([since, until]), strict=True))
    return since, until, edges | {"span": span // SECOND}


def _over_time(cache: ResultCache, query: Query, held: pa.Table | None, now: Body | None) -> Body:
    name, chosen, micros = query["task"], query["at"], cache.options.micros
    newest = tables.newest_start(cache, name)
    if newest is None and chosen is None:
        return {}
    since, until, body = _range(cache, query, chosen if newest is None else newest)
    rows = tables.history_of(cache, name, since, until)
    order = np.flatnonzero(rows["live"])
    order = order[np.argsort(rows["window_start"][order])]
    if not len(order):
        return body | {"row": now if chosen is None else None}
    starts = rows["window_start"][order]
    if chosen is None and now is not None:
        chosen = tables.to_micros(now["window_start"])
    # The row at that time or, failing that, the last before it.
    k = max(int(starts.searchsorted(until if chosen is None else chosen, "right")) - 1, 0)
    earlier, later = to_iso(
        [starts[k - 1] if k else NO_TIME, starts[k + 1] if k + 1 < len(starts) else NO_TIME]
    )
    own = claims.gather(cache, "task", name, held, since, until, MOST_READ)
    return body | {
        "row": rows.take(order[k : k + 1])[0],
        "rows": {"total": len(order), "rows": rows.take(order[_thinned(rows["truth"][order])])},
        "dots": _dots(own.sort_by("time"), "flag"),
        "earlier": earlier,
        "later": later,
        "horizon": micros.horizon / SECOND,
    }


def _thinned(values: Floats) -> list[int]:
    """The positions of the lowest and the highest in each stretch, so that no peak is lost."""
    if len(values) <= MOST_ROWS:
        return list(range(len(values)))
    cuts = pairwise(np.linspace(0, len(values), MOST_ROWS // 2, dtype=int))
    extremes = (a + int(find(values[a:b])) for a, b in cuts for find in (np.argmin, np.argmax))
    return sorted({0, len(values) - 1, *extremes})


def _dots(own: pa.Table, *more: str) -> Body:
    """An even sample of claims that are in order of time."""
    sample = np.unique(np.linspace(0, len(own) - 1, min(len(own), MOST_DOTS), dtype=int))
    return {"total": len(own), "rows": own.select(["time", "value", *more]).take(sample)}


def _explanation(cache: ResultCache, row: Body, own: pa.Table, is_busy: bool) -> Body:
    """The heaviest claims, and then any others that are flagged or were left out."""
    own = own.sort_by([("weight", "descending")])
    weights = np.asarray(own["weight"])
    marked = np.asarray(own["flag"].is_valid()) | ((weights == 0) & (np.nansum(weights) > 0))
    rest = HEAVIEST + np.flatnonzero(marked[HEAVIEST:])[:MOST_MARKED]
    shown: JsonRows = to_rows(own.take([*range(min(len(own), HEAVIEST)), *rest])) if own else []
    workers = cache.tables["abilities"]
    for claim in shown:
        found = workers.take(workers.slots_of(claim["worker"] or ""))
        claim["flag_now"] = found[0]["flag"] if found else None
    weight = float(weights.sum())  # NaN where it is not known
    return {
        "total": len(own),
        "claims": shown,
        "weight": weight,
        "is_busy": is_busy and not row.get("final"),
    }


def _names(cache: ResultCache, tasks: list[str]) -> dict[str, str]:
    names = shown_names(cache.options.task_table, pa.array(tasks, TEXT))
    return dict(zip(tasks, names.to_pylist(), strict=True))
