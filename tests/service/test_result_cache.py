"""These tests check the result cache's pages against a plain sort, and the bounds on its size."""

import asyncio

import numpy as np
import pyarrow as pa
import pytest

from qtf_stream.claims.batch import NO_TIME, TEXT, WINDOW_COLUMNS, schema_of
from qtf_stream.engine.options import Options
from qtf_stream.pipeline.protocols import Earlier
from qtf_stream.service.http.parameters import parse_query
from qtf_stream.service.http.routes import ROUTES
from qtf_stream.service.queries import cache as cache_module
from qtf_stream.service.queries import events, executor, paging
from qtf_stream.service.queries.cache import ResultCache
from qtf_stream.service.queries.natural import natural_keys
from qtf_stream.service.queries.views import tables as views
from qtf_stream.state.database import Database
from qtf_stream.state.history.history import History
from qtf_stream.state.run_metadata import Header

SECOND = 1_000_000


def empty_cache():
    schemas = {name: schema_of(name, WINDOW_COLUMNS) for name in ("truths", "abilities")}
    tables = {name: s.empty_table().drop_columns("deleted") for name, s in schemas.items()}
    return ResultCache(
        Header(1), Earlier(tables, NO_TIME, History(Database(None, True)), ()), Options(window="1s")
    )


def publish(cache, tasks, windows, truth=0.0, final=True, deleted=False, time=1):
    tasks, starts, truth = np.broadcast_arrays(tasks, np.multiply(windows, SECOND), truth)
    numbers = dict.fromkeys(("truth", "lower", "upper"), pa.array(truth, from_pandas=True))
    same = {"claims": 1, "final": final, "deleted": deleted, "least_width": 0.0}
    columns = {"task": tasks.tolist(), "window_start": starts, "window_end": starts + SECOND}
    columns |= numbers | {name: [value] * len(tasks) for name, value in same.items()}
    truths = pa.table(columns, schema=schema_of("truths", WINDOW_COLUMNS))
    cache.apply(cache.revision + 1, None, time, {"truths": truths})


def query(**given):
    route = ROUTES["GET /api/truths"]
    return parse_query([(k, str(v)) for k, v in given.items()], route.parameters)


def rows(cache, **given):
    return views.truths(cache, query(**given))["rows"]


@pytest.mark.parametrize("nulls", [0.1, 0.99])
@pytest.mark.parametrize("column", ["task", "truth", "claims", "updated", "final"])
def test_every_page_is_a_slice_of_the_sorted_rows(monkeypatch, column, nulls):
    monkeypatch.setattr(paging, "SAMPLE_STRIDE", 7)
    rng, cache = np.random.default_rng(0), empty_cache()
    for window in rng.permutation(30):
        truth = np.where(rng.random(20) < nulls, np.nan, rng.integers(-5, 5, 20))
        time = NO_TIME if rng.random() < nulls else int(rng.integers(5)) * SECOND
        publish(cache, rng.choice(list("aAbéz01"), 20) + "x", window, truth, window < 20, time=time)
    everything = cache.tables["truths"].take(np.arange(len(cache.tables["truths"])))
    if column == "task":
        everything.sort(key=lambda row: row["window_start"])

    def known(row):
        return row[column] is not None and row[column] == row[column]

    def keys(found):
        return [(row["task"], row["window_start"]) for row in found]

    for sign in ("", "-"):
        wanted = sorted(filter(known, everything), key=lambda r: r[column], reverse=bool(sign))
        wanted = keys(wanted + [row for row in everything if not known(row)])
        for offset, limit in [(0, 1), (0, 10), (3, 7), (100, 50), (190, 100), (0, 1000)]:
            page = rows(cache, sort=sign + column, offset=offset, limit=limit)
            assert keys(page) == wanted[offset : offset + limit]


def test_history_is_bounded_and_each_place_keeps_its_newest(monkeypatch):
    monkeypatch.setattr(cache_module, "MAX_FINAL_ROWS", 100)
    monkeypatch.setattr(cache_module, "SLACK", 10)
    cache = empty_cache()
    publish(cache, ["withdrawn", "quiet"], 0)
    publish(cache, ["withdrawn"], 0, deleted=True)
    publish(cache, ["quiet"], 1, final=False)
    for window in range(300):
        publish(cache, ["a", "b", "c"], window, truth=float(window))
        assert len(cache.tables["truths"]) < 175
    assert cache.tables["truths"].names.to_pylist() == ["quiet", "a", "b", "c"]
    history = [row["truth"] for row in rows(cache, task="b")]
    assert len(history) > 33 and history == list(range(300 - len(history), 300))
    publish(cache, ["quiet"], 1, deleted=True)
    newest = {row["task"]: row["window_start"][-6:] for row in rows(cache, latest="true")}
    assert newest == {"a": "04:59Z", "b": "04:59Z", "c": "04:59Z", "quiet": "00:00Z"}


def test_names_are_in_natural_order():
    names = ["", "7", "10", "A", "b", "place-1b", "Place-02", "place-9", "place-10", "place-a", "é"]
    names += [f"é{10**k}" for k in (0, 20, 100)]
    keys = natural_keys(pa.array(["unused", *names[::-1]], TEXT)[1:]).to_pylist()
    assert [name for _, name in sorted(zip(keys, names[::-1], strict=True))] == names


def test_a_listener_who_falls_behind_is_told_to_refetch():
    cache = empty_cache()
    for window in range(events.MAX_EVENTS + 1):
        publish(cache, ["a"], window)

    async def first_after(revision):
        stream = cache.events.stream(f"1-{revision}")
        return [await anext(stream), await anext(stream)][1]

    assert asyncio.run(first_after(0)).startswith(b"id: 1-129\nevent: refetch")
    assert asyncio.run(first_after(1)).startswith(b"id: 1-2\nevent: changes")


@pytest.mark.parametrize(("cheap", "revision"), [(1000, 1), (-1000, 0)])
def test_only_a_costly_answer_outlives_its_revision(monkeypatch, cheap, revision):
    monkeypatch.setattr(executor, "CHEAP_SECONDS", cheap)
    monkeypatch.setattr(executor, "MAX_TTL_SECONDS", 1000)
    queries = executor.QueryExecutor(empty_cache())

    async def read_twice():
        await queries.query(views.truths, query())
        queries.update(lambda: publish(queries.cache, ["a"], 0))
        return await queries.query(views.truths, query())

    assert f'"revision":{revision},"total":{revision}'.encode() in asyncio.run(read_twice())
    queries.close()
