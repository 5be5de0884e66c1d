"""These tests check that the API agrees with the output files, and shows only committed rows."""

import signal
import sys
import time

import numpy as np
import pandas as pd
import pytest

from qtf_stream.evaluation.simulation.city import city
from qtf_stream.evaluation.simulation.simulator import Crowd
from tests.support import frame, simulated
from tests.support.processes import Run, assign
from tests.support.serving import Client, drop, serve

STATE = ["--state", "state"]
ODD = "a/b?c=d&e #<é>"


def agree(client, folder):
    """Wait until what is served is what the files hold, bit for bit."""

    def same(table):
        if not (file := folder / f"out/{table}.parquet").exists():
            return False
        saved, served = pd.read_parquet(file), client.frame(table).drop(columns="updated")
        key = list(saved.columns.intersection(["task", "worker", "window_start"]))
        return _plain(served) == _plain(saved.sort_values(key))

    client.run.until(lambda: same("truths") and same("abilities"))


def _plain(rows):
    return rows.astype(object).where(rows.notna(), None).to_dict("records")


def test_it_agrees_with_the_files_through_a_retraction_and_a_restart(tmp_path):
    claims = simulated(tasks=40, workers=8)[0].assign(op="add")
    flags = [*STATE, "--retract-when", "op=undo", "--target-width", 200]
    drop(tmp_path, claims)
    client = serve(tmp_path, *flags).until_read(200)
    agree(client, tmp_path)
    gone = claims[(claims.task == "task-07") | (claims.worker == "worker-3")]
    drop(tmp_path, gone.assign(op="undo"))
    agree(client.until_read(200 + len(gone)), tmp_path)
    assert client.get("/api/truths", task="task-07")["total"] == 0
    assert client.get("/api/abilities")["total"] == 7
    client.get("/api/explanation", 404, task="task-07")
    before = client.get("/api/truths")
    assert all(row["updated"] for row in before["rows"])
    client.run.kill()

    client = serve(tmp_path, *flags).until_ready()
    agree(client, tmp_path)
    after = client.get("/api/truths")
    assert (after["epoch"], after["total"]) == (before["epoch"], 39)
    assert client.get("/api/explanation", task="task-08")["total"] >= 4


def test_windows_their_history_and_their_claims(tmp_path):
    claims = city(Crowd(4, 30, 4), windows=12).claims.to_pandas().sort_values("time")
    flags = [*STATE, "--window", "5min", "--grace", "5min", "--no-smooth", "--method", "robust-a"]
    drop(tmp_path, claims)
    client = serve(tmp_path, *flags).until_read(len(claims))
    agree(client, tmp_path)
    rows = client.frame("truths")
    latest = client.frame("truths", latest="true")
    assert latest.window_start.tolist() == rows.groupby("task").window_start.max().tolist()
    assert set(client.column("truths", "final", final="true")) == {True}
    assert set(client.column("truths", "final", final="false")) == {False}
    place, span = "car-park-2", {"since": "2025-01-01T01:10+01:00", "until": "2025-01-01T00:20"}
    starts = client.column("truths", "window_start", task=place, **span)
    assert starts == ["2025-01-01T00:10:00Z", "2025-01-01T00:15:00Z"]

    counted = client.frame("claims", task=place).groupby("window_start").size()
    assert counted.tolist() == rows[rows.task == place].claims.tolist()
    times = client.frame("claims", task=place, since="2025-01-01T00:12:00Z").time
    assert times.is_monotonic_decreasing
    assert (
        times.min() == claims[claims.task == place].time[lambda t: t >= "2025-01-01 00:12Z"].min()
    )
    for window in ({}, {"window_start": starts[0]}):
        why = client.get("/api/explanation", task=place, **window)
        row, parts = why["row"], pd.DataFrame(why["claims"])
        assert (row["final"], row["claims"]) == (bool(window), why["total"])
        assert parts.weight.sum() == pytest.approx(1)
        width = row["upper"] - row["lower"]
        assert parts.weight @ parts.corrected == pytest.approx(row["truth"], abs=0.1 * width)
    client.run.stop()

    client = serve(tmp_path, *flags, "--retain", "20min").until_ready()
    client.run.until(lambda: client.get("/api/truths")["total"] < len(rows))
    assert set(client.column("truths", "updated", final="true")) == {None}
    drop(tmp_path, claims[-1:].assign(time=pd.Timestamp("2025-01-01 09:00Z"), task="new"))
    client.run.until(lambda: client.column("truths", "task") == ["new"])
    agree(client, tmp_path)
    assert client.column("truths", "task", latest="true") == [*latest.task, "new"]
    assert client.get("/api/truths", task=place)["total"] == 1


def test_filters_orders_and_mistakes(tmp_path):
    claims = simulated("percent", tasks=150, workers=8)[0].drop(columns="time")
    claims.loc[claims.worker == "worker-5", "value"] = 50
    extra = frame([(ODD, "", 3.0), ("no value", "w", None), ("", "w", 1.0)])
    drop(tmp_path, pd.concat([claims, extra]))
    client = serve(tmp_path, "--target-width", 25, "--shared-error", 0).until_read(753)
    client.run.until(lambda: client.get("/api/status")["queued_work"] == 0)
    agree(client, tmp_path)
    rows = client.frame("truths")

    highest = rows.truth.sort_values(ascending=False).tolist()
    assert client.column("truths", "truth", sort="-truth", offset=20, limit=7) == highest[20:27]
    assert client.get("/api/truths", offset=151)["rows"] == []
    assert client.get("/api/truths", done="true")["total"] == rows.done.sum() > 0
    assert client.get("/api/truths", done="false")["total"] == (~rows.done).sum() > 0
    assert client.column("truths", "task", search="SK-14") == [f"task-14{k}" for k in range(10)]
    assert client.column("truths", "task", search="<É") == [ODD]
    assert client.column("truths", "task", task=ODD, latest="true") == [ODD]
    (claim,) = client.get("/api/explanation", task=ODD)["claims"]
    assert (claim["worker"], claim["value"], claim["time"]) == (None, 3, None)
    assert client.get("/api/claims", task="")["total"] == 0
    for flag, workers in {"any": ["worker-5"], "stuck": ["worker-5"], "inverted": []}.items():
        assert client.column("abilities", "worker", flag=flag) == workers
    assert client.column("abilities", "flag", sort="-flag", limit=2) == ["stuck", None]
    assert client.column("abilities", "worker", worker="worker-1") == ["worker-1"]
    assert client.column("rejects", "reason") == ["no task", "value is missing"]
    assert client.column("rejects", "reason", offset=1, limit=1) == ["value is missing"]

    for path, query, advice in [
        ("truths", {"tsak": "a"}, "unknown parameter 'tsak'; use task, search"),
        ("truths", {"limit": 0}, "limit is '0'; give a whole number from 1 to 10000"),
        ("truths", {"limit": [1, 2]}, "give it once"),
        ("truths", {"sort": "-bias"}, "give one of task, truth, lower"),
        ("truths", {"latest": "maybe"}, "give true or false"),
        ("truths", {"final": "true"}, "needs a run with --window"),
        ("abilities", {"flag": "lazy"}, "give one of copy, drifting, inverted, noisy, stuck, any"),
        ("claims", {"task": "a", "since": "yesterday"}, "give a time such as"),
        ("explanation", {}, "task is missing"),
        ("status", {"a": "b"}, "takes none"),
    ]:
        assert advice in client.get(f"/api/{path}", 400, **query)["error"]


def test_work_that_is_not_committed_is_not_shown(tmp_path):
    drop(tmp_path, frame([("a", "w", 1.0)]))
    serve(tmp_path, *STATE).until_read(1).run.stop()
    drop(tmp_path, frame([("a", "v", 9.0), ("b", "w", 2.0)]))
    rigged = {"qtf_stream.state.journal.Journal.commit": _hang}
    rigged["qtf_stream.service.queries.executor.TIMEOUT_SECONDS"] = 0.5
    client = serve(tmp_path, *STATE, rig=(assign, rigged))
    client.run.until("hanging")
    assert client.column("truths", "claims") == [1]
    assert client.get("/api/status")["counts"]["read"] == 1
    assert "engine is busy" in client.get("/api/claims", 503, task="b")["error"]
    client.get("/healthz")


def _hang(*_):
    print("hanging", file=sys.stderr, flush=True)
    time.sleep(3600)


def test_the_demo_is_a_live_city():
    client = Client(Run("demo", "--serve", "127.0.0.1:0")).until_ready()
    assert client.get("/api/truths", task="Zoo")["total"] > 100
    status = client.get("/api/status")
    assert status["simulated"] and status["options"]["target_width"]
    assert status["counts"]["rejected"] and "Simulated data" in client.run.stdout
    assert set(client.column("abilities", "flag", flag="any")) >= {"stuck", "inverted", "noisy"}
    assert 0 in client.column("truths", "claims", task="Airport", sort="claims")
    first = client.column("truths", "window_start", latest="true")
    client.run.until(
        lambda: np.all(np.not_equal(first, client.column("truths", "window_start", latest="true")))
    )
    with client.events() as events:
        next(events)
        client.run.stop(signal.SIGINT)
