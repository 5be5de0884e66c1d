"""The flags' history. Intervals of one worker's flag that overlap are shown as one."""

from itertools import groupby
from operator import itemgetter

import numpy as np
import pyarrow.compute as pc

from qtf_stream.claims.batch import END_OF_TIME, NO_TIME
from qtf_stream.service.queries.cache import ResultCache
from qtf_stream.service.queries.encoding import Body, JsonRows, Query, to_iso


def flags(cache: ResultCache, query: Query) -> Body:
    intervals, workers = cache.history.flags.read(), cache.tables["abilities"]
    if query["worker"] is not None:
        intervals = intervals.filter(pc.field("worker") == query["worker"])
    slots = np.flatnonzero(workers["live"] & ~np.isnan(workers["flag"]))
    flagged = set(workers.names.take(slots).to_pylist())
    ordered = intervals.sort_by([(name, "ascending") for name in ("worker", "flag", "raised")])
    found = [
        _merged(run, run[0]["worker"] in flagged)
        for _, own in groupby(ordered.to_pylist(), itemgetter("worker", "flag"))
        for run in _overlapping(list(own))
    ]
    found = [one for one in found if one["cleared"] == NO_TIME or one["cleared"] > cache.horizon]
    if query.get("task") is not None:
        found = [one for one in found if query["task"] in one["tasks"]]
    found.sort(key=itemgetter("raised"), reverse=True)
    page = found[query["offset"] :][: query["limit"]]
    for row in page:
        row["raised"], row["cleared"] = to_iso([row["raised"], row["cleared"]])
    return {"total": len(found), "rows": page}


def _overlapping(intervals: JsonRows) -> list[JsonRows]:
    runs, end = list[JsonRows](), NO_TIME
    for one in intervals:
        if one["raised"] > end:
            runs.append([])
        runs[-1].append(one)
        end = max(end, END_OF_TIME if one["cleared"] is None else one["cleared"])
    return runs


def _merged(run: JsonRows, is_flagged: bool) -> Body:
    """The claims say in which window it ended, where a published row says only in which batch."""
    on_tasks = [one for one in run if one["task"] is not None]
    ends = [one["cleared"] for one in on_tasks if one["cleared"] is not None]
    ends = ends or [one["cleared"] or one["raised"] for one in run]
    is_open = is_flagged and any(one["cleared"] is None for one in run)
    return {
        **{name: run[0][name] for name in ("worker", "flag", "raised")},
        "cleared": NO_TIME if is_open else max(ends),
        "copy_of": next((one["copy_of"] for one in run if one["copy_of"]), None),
        "tasks": list(dict.fromkeys(one["task"] for one in on_tasks)),
    }
