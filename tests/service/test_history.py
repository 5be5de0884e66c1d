"""What the service shows of the past outlasts a restart, within --retain, and can be erased."""

from contextlib import closing

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from qtf_stream.claims.batch import TEXT
from qtf_stream.state.database import Database
from qtf_stream.state.history import buckets
from tests.service.car_parks import FLAGS, FROZEN, car_parks
from tests.support import frame, simulated
from tests.support.feeds import START, WINDOW
from tests.support.processes import assign, qtf_command
from tests.support.serving import drop, serve

# With these, most of the history is in buckets, and has left the result cache.
SMALL = {
    "qtf_stream.state.history.buckets.SEGMENT": 3000,
    "qtf_stream.service.queries.cache.MAX_FINAL_ROWS": 50,
    "qtf_stream.pipeline.runner.FLUSH_SECONDS": 0,
    "qtf_stream.pipeline.runner.FLUSH_SHARE": 1e9,
}


def iso(window):
    return f"{START + window * WINDOW:%Y-%m-%dT%H:%M:%SZ}"


def past(client):
    answers = [
        client.get("/api/explanation", task="place-2", window_start=iso(130)),
        client.get("/api/truths", task="place-2", until=iso(300), limit=1000),
        client.get("/api/claims", worker="roving", since=iso(90), until=iso(170)),
        client.get("/api/flags", worker="roving"),
        client.get("/api/rejects"),
    ]
    for answer in answers:
        del answer["revision"]
        for row in answer.get("rows", [answer.get("row")]):
            row.pop("updated", None)
    return answers


def test_the_past_outlasts_a_kill_and_later_claims_until_it_is_forgotten(tmp_path):
    claims = car_parks(tmp_path)
    claims.loc[10, "value"] = 1000
    drop(tmp_path, early := claims[claims.time < START + 400 * WINDOW])
    qtf_command(
        "run", "in", *FLAGS, "--batch-size", 2000, "--out", "out", cwd=tmp_path, rig=(assign, SMALL)
    )
    client = serve(tmp_path, *FLAGS, rig=(assign, SMALL)).until_read(len(early))
    why, rows, own, flags, rejects = before = past(client)
    saved = (
        pd.read_parquet(tmp_path / "out/truths.parquet").set_index(["task", "window_start"]).truth
    )
    assert [row["truth"] for row in rows["rows"]] == saved["place-2"][:300].tolist()
    assert {c["worker"]: (c["flag"], c["weight"] > 0) for c in why["claims"]} == {
        "roving": ("stuck", False),
        **dict.fromkeys(("loop-2", "sign-2", "camera-2"), (None, True)),
    }
    assert own["total"] == 160 and own["rows"][0]["window_start"] == iso(169)
    assert all(c["truth"] == saved[c["task"], pd.Timestamp(c["window_start"])] for c in own["rows"])
    (flag,) = flags["rows"]  # it came and went between two batches' ends
    assert (flag["flag"], flag["tasks"], flag["cleared"]) == (
        "stuck",
        ["place-2"],
        iso(FROZEN.stop),
    )
    assert iso(FROZEN.start) < flag["raised"] < iso(FROZEN.start + 10) and rejects["total"] == 1

    later = claims[len(early) :]
    drop(tmp_path, later.assign(value=later.value + 10 * (later.worker == "sign-2")))
    client.until_read(len(claims)).run.kill()
    client = serve(tmp_path, *FLAGS, rig=(assign, SMALL)).until_ready()
    assert past(client) == before
    assert client.get("/api/claims", worker="roving", task="place-1")["total"] == 576
    assert client.get("/api/flags", task="place-6")["rows"][0]["cleared"] is None
    client.run.stop()

    qtf_command("forget", "roving", "--state", "state", cwd=tmp_path)
    client = serve(tmp_path, *FLAGS, rig=(assign, SMALL)).until_ready()
    why, rows, own, flags, _ = past(client)
    assert (why["total"], own["total"], flags["total"], rows) == (3, 0, 0, before[1])
    client.run.stop()
    with closing(Database(tmp_path / "state", False)) as db:
        tables = [table for name in db.names_under("") for table in db.by_time(name)]
    assert not any(
        "roving" in t["worker"].to_pylist() for t in tables if "worker" in t.column_names
    )

    client = serve(tmp_path, *FLAGS, "--retain", "12h", rig=(assign, SMALL)).until_ready()
    client.run.until(lambda: client.get("/api/claims", task="place-7")["total"] < 3 * 150)
    client.get("/api/explanation", 404, task="place-2", window_start=iso(130))
    assert min(flag["raised"] for flag in client.get("/api/flags")["rows"]) > iso(399)


def test_a_rebuild_replaces_the_history_that_it_recomputes(tmp_path):
    drop(tmp_path, (claims := car_parks(tmp_path))[:380])
    qtf_command("run", "in", *FLAGS, "--out", "out", cwd=tmp_path)
    qtf_command("rebuild", "--state", "state", "--window", "10min", cwd=tmp_path)
    client = serve(tmp_path, *FLAGS, "--window", "10min").until_ready()
    served = client.frame("claims", task="place-7")
    assert served.groupby("window_start").size().tolist() == [3] * 5 and served.weight.notna().all()
    assert client.get("/api/truths", task="place-7")["total"] == 5 < len(claims)


def test_closed_tasks_and_a_crowd_s_flags_outlast_a_restart(tmp_path):
    claims = simulated("percent", tasks=150, workers=8)[0]
    claims.loc[claims.worker == "worker-5", "value"] = 50
    flags = ["--state", "state", "--close-after", "1min"]
    drop(tmp_path, claims)
    client = serve(tmp_path, *flags).until_read(len(claims))
    client.run.until(lambda: client.get("/api/truths", final="true")["total"] > 100)
    why = client.get("/api/explanation", task="task-003")
    client.run.kill()
    client = serve(tmp_path, *flags).until_ready()
    assert client.get("/api/explanation", task="task-003")["claims"] == why["claims"] != []
    assert client.get("/api/claims", worker="worker-5")["total"] == sum(claims.worker == "worker-5")
    (flag,) = client.get("/api/flags")["rows"]
    assert (flag["worker"], flag["flag"], flag["cleared"], flag["tasks"]) == (
        "worker-5",
        "stuck",
        None,
        [],
    )


def test_rejects_are_paged_across_commits_filtered_and_whole(tmp_path):
    client = serve(tmp_path)
    for batch in range(3):
        drop(
            tmp_path,
            frame([("a", "w", f"{batch}{k}" + "x" * 3000) for k in range(4)] + [("", "w", "1")]),
        )
        client.until_read(5 * batch + 5)
    reason = "value is not a number"
    page = client.get("/api/rejects", reason=reason, offset=3, limit=6)
    assert (page["total"], page["reasons"]) == (12, {reason: 12, "no task": 3})
    expected = ["20", "13", "12", "11", "10", "03"]
    assert all(
        f'"{k}{"x" * 3000}"' in row["record"] for k, row in zip(expected, page["rows"], strict=True)
    )
    assert all(row["updated"] for row in page["rows"])


@pytest.mark.parametrize("seed", range(4))
def test_buckets_give_each_name_its_rows_once(seed, monkeypatch):
    monkeypatch.setattr(buckets, "SEGMENT", 2500)
    monkeypatch.setattr(buckets, "MOST_SMALL", 4)
    rng, db, every = np.random.default_rng(seed), Database(None, True), []
    table, names, horizon = buckets.Buckets(db, "rows", ("a", "b")), [*"xyzé", "", None], -(2**63)
    for time in range(1, 60):
        size = rng.integers(400)
        columns = {key: pa.array(rng.choice(names, size), TEXT) for key in "ab"}
        every.append(pa.table(columns | {"closed_at": np.full(size, time), "n": rng.random(size)}))
        table.add(time, every[-1])
        table.maintain(time, horizon := time - 20 if seed % 2 else horizon, time)
        key, name = rng.choice(["a", "b"]), rng.choice(names[:-1])
        since, until = sorted(rng.integers(max(horizon + 1, 0), time + 2, 2).tolist())
        rows = pa.concat_tables(every).to_pandas()
        wanted = rows[(rows[key] == name) & rows.closed_at.between(since, until)]
        found = [
            n
            for part in list(table.read(key, name, since, until))[::-1]
            for n in part["n"].to_pylist()
        ]
        assert sorted(found) == sorted(wanted.n)
    oldest = min(min(part["closed_at"].to_pylist(), default=99) for part in table.read("a", "x"))
    assert oldest > horizon - 8 if seed % 2 else oldest < 3
    assert "rows/a/147" in db.names_under("rows/")  # the bucket of x, which is part of the format
    db.close()
