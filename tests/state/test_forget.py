"""`qtf forget`: the results of never having seen a worker, and no byte that names it."""

import json
import signal
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import qtf_stream as qtf
from qtf_stream.state.forgetting import forget
from qtf_stream.state.journal import Journal
from tests.support import assert_same, frame, stream
from tests.support.feeds import FLAGS, at, cycles, reports
from tests.support.processes import Run, assign, at_call, qtf_command

NAME = "zoë.quixote"
MARK = b"quixote"


def traces(folder):
    """The files that name the worker, and the rows that do once they are decompressed."""
    found = [path.name for path in folder.iterdir() if MARK in path.read_bytes()]
    with closing(sqlite3.connect(folder / "state.sqlite")) as sql:
        assert sql.execute("PRAGMA freelist_count").fetchone() == (0,)
        for name, data in sql.execute("SELECT name, arrow FROM parts"):
            rows = pa.ipc.open_stream(data).read_all().to_pylist()
            found += [(name, row.get("deleted")) for row in rows if MARK.decode() in str(row)]
    return [trace for trace in found if trace != "state.sqlite" or len(found) == 1]


CLAIM = st.tuples(
    st.sampled_from("abcd"),
    st.sampled_from(["u", "v", "w", "gone", "gone", ""]),
    st.sampled_from([0, 1, 7, 8, 50, 1000]),
    st.integers(1_700_000_000, 1_700_000_020),
)


@settings(max_examples=20)
@given(
    st.lists(CLAIM, max_size=30),
    st.sampled_from(["auto", "robust-m", "qtf-a"]),
    st.sampled_from(["last", "first", "all"]),
    st.sampled_from([None, "5s"]),
)
def test_forgetting_or_retracting_is_never_having_seen(rows, method, repeats, half_life):
    claims = frame([*rows, ("a", "gone", 3, 1_700_000_030)], "time").rename_axis("id").reset_index()
    options, theirs = {"repeats": repeats, "half_life": half_life}, claims.worker == "gone"
    engine, expected = qtf.Engine(method, **options), qtf.fit(claims[~theirs], method, **options)
    stream(engine, claims, 7)
    with tempfile.TemporaryDirectory() as folder:
        engine.save(folder)
        with closing(Journal(Path(folder))) as journal:
            forget(journal, "gone")
        forgetful = qtf.Engine.load(folder)
    engine.retract(claims[theirs])
    engine.settle()
    for ours in (forgetful, engine):
        assert_same(ours.truths(), expected.truths, rtol=1e-3)
        assert_same(ours.abilities(), expected.abilities, rtol=1e-3)


@pytest.mark.parametrize("windows", [False, True])
def test_no_byte_names_the_worker_once_its_deletion_is_out(tmp_path, windows):
    claims = reports(cycles(10, 30), 4, workers=8).drop(columns=["window_start", "true"])
    claims["worker"] = claims.worker.replace({"worker-0": NAME, "worker-1": "zoë"})
    claims = claims.assign(id=claims.worker + "/" + claims.index.astype(str))
    claims["value"] = claims.value.mask(claims.index % 20 == 0)
    claims.loc[len(claims)] = ["theirs alone", NAME, 5, claims.time.max(), "last"]
    claims.to_json(tmp_path / "in.jsonl", orient="records", lines=True, date_format="iso")
    flags = ["--id", "id", "--state", "state", "--batch-size", 100, *FLAGS * windows]
    command = ["run", "in.jsonl", *flags, "--out", "-", "--out", "out"]
    early = {"qtf_stream.engine.windows.lifecycle.MATURE_CLAIMS": 200}
    qtf_command(*command, cwd=tmp_path, rig=(assign, early))
    before = pd.read_parquet(tmp_path / "out/truths.parquet")

    said = qtf_command("forget", NAME, "--state", "state", cwd=tmp_path).stderr
    bad = claims.value.isna()
    assert f"and {(bad & (claims.worker == NAME)).sum()} rejects" in said
    assert "Final rows remain" in said and "already delivered" in said
    assert traces(tmp_path / "state") == [("abilities", True)]

    sent = [json.loads(line) for line in qtf_command(*command, cwd=tmp_path).stdout.splitlines()]
    deleted = [row.get("worker") or row["task"] for row in sent if row["deleted"]]
    assert sorted(deleted) == ["theirs alone", NAME]
    assert traces(tmp_path / "state") == []
    rejects = (tmp_path / "out/rejects.jsonl").read_bytes()
    assert MARK not in rejects and rejects.count(b"\n") == (bad & (claims.worker != NAME)).sum()
    after = pd.read_parquet(tmp_path / "out/truths.parquet")
    if windows:
        pd.testing.assert_frame_equal(after[after.final], before[before.final])
        assert after.claims[~after.final].sum() < before.claims[~before.final].sum() - 1
    else:
        assert_same(after, qtf.fit(claims[claims.worker != NAME].dropna()).truths, rtol=1e-3)
    error = qtf_command("forget", NAME, "--state", "state", cwd=tmp_path, code=2).stderr
    assert "no worker called" in error


@pytest.mark.parametrize(
    "step", ["qtf_stream.state.database.Database.drop", "qtf_stream.state.database.Database.vacuum"]
)
def test_a_killed_forget_can_be_run_again_and_clears_a_crash_s_log(tmp_path, step):
    frame([("t", NAME, 1), ("t", "other", 2)]).to_csv(tmp_path / "in.csv", index=False)
    die = at_call, "qtf_stream.state.journal.Journal.maintain", 1, "before", "die"
    Run("run", "in.csv", "--state", "state", "--out", "-", cwd=tmp_path, rig=die).wait(
        -signal.SIGKILL
    )
    assert MARK in (tmp_path / "state/state.sqlite-wal").read_bytes()
    command = ["forget", NAME, "--state", "state"]
    Run(*command, cwd=tmp_path, rig=(at_call, step, 1, "before", "die")).wait(-signal.SIGKILL)
    qtf_command(*command, cwd=tmp_path)
    assert traces(tmp_path / "state") == [("abilities", True)]


def run_on(rows, folder, *flags):
    """One more scheduled run, on one more file. Returns what it published."""
    (folder / "in").mkdir(exist_ok=True)
    name = folder / "in" / f"{len(list((folder / 'in').iterdir()))}.jsonl"
    name.write_text("".join(json.dumps({"op": "c"} | row) + "\n" for row in rows))
    command = ["run", "in", "--id", "id", "--retract-when", "op=d", "--state", "state", *flags]
    shown = qtf_command(*command, "--out", "-", cwd=folder).stdout
    return [json.loads(line) for line in shown.splitlines()]


def test_a_worker_who_withdrew_every_claim_can_be_forgotten(tmp_path):
    run_on([at("09:01", worker=NAME, id=1), at("09:02", id=2)], tmp_path)
    run_on([at("09:01", worker="", id=1, op="d")], tmp_path)
    qtf_command("forget", NAME, "--state", "state", cwd=tmp_path)
    run_on([], tmp_path)
    assert traces(tmp_path / "state") == []


def test_an_old_deletion_is_not_sent_again_over_a_final_row(tmp_path):
    run_on([at("09:01", id=1), at("09:01", task="other", worker=NAME, id=2)], tmp_path, *FLAGS)
    run_on([at("09:01", id=1, op="d")], tmp_path, *FLAGS)
    run_on([at("09:02", id=3), at("09:12", id=4)], tmp_path, *FLAGS)
    qtf_command("forget", NAME, "--state", "state", cwd=tmp_path)
    assert {row["table"] for row in run_on([], tmp_path, *FLAGS) if row["deleted"]} == {"abilities"}


def rejects_after_forgetting(worker, folder, name, text, *flags):
    (folder / name).write_text(text)
    qtf_command("run", name, "--state", "state", "--out", "-", *flags, cwd=folder)
    qtf_command("forget", worker, "--state", "state", cwd=folder)
    qtf_command("export", "--state", "state", "--out", "out", cwd=folder)
    lines = (folder / "out/rejects.jsonl").read_text().splitlines()
    return {
        row["origin"].removeprefix(f"{name}, "): row["record"] for row in map(json.loads, lines)
    }


@pytest.mark.parametrize("worker", ["7", "value", "oops"])
@pytest.mark.parametrize(("heading", "flags"), [("Worker", []), ("who", ["--worker", "who"])])
def test_only_the_worker_s_own_rejects_are_erased(tmp_path, worker, heading, flags):
    rows = [f"a,{worker},1", "a,ann,2", "7,ann,oops", f"b,{worker},oops", "7,,oops", "b,ann 7,oops"]
    text = "\n".join([f"task,{heading},value", *rows, f"c,{worker},1,extra"])
    kept = rejects_after_forgetting(worker, tmp_path, "in.csv", text, *flags)
    assert list(kept) == ["row 4", "row 6", "row 7"]
    assert json.loads(kept["row 4"]) == {"task": "7", heading: "ann", "value": "oops"}


def test_a_name_that_is_only_a_task_s_is_no_worker(tmp_path):
    (tmp_path / "in.csv").write_text("task,worker,value\n7,ann,1\n7,ann,oops\n")
    qtf_command("run", "in.csv", "--state", "state", "--out", "-", cwd=tmp_path)
    for name, message in [("7", "no worker called"), ("", "is empty"), (" ", "is empty")]:
        assert (
            message in qtf_command("forget", name, "--state", "state", cwd=tmp_path, code=2).stderr
        )
    qtf_command("export", "--state", "state", "--out", "out", cwd=tmp_path)
    assert "oops" in (tmp_path / "out/rejects.jsonl").read_text()


def test_a_record_of_several_workers_keeps_only_the_others_rejects(tmp_path):
    answers = [[(7, 1), ("ann", 2)], [("ann", "x"), (7, "y"), ("bo", "z")], [(7, "x"), ("ann", 1)]]
    records = [{"task": 7, "by": [{"who": w, "n": n} for w, n in one]} for one in answers]
    records.append({"task": 7, "by": [{"who": "ann", "n": "x"}]})
    text, flags = "\n".join(map(json.dumps, records)), ["--worker", "by[].who", "--value", "by[].n"]
    kept = rejects_after_forgetting("7", tmp_path, "in.jsonl", text, *flags)
    assert list(kept) == ["line 2, item 1", "line 2, item 3", "line 4"]
    assert kept["line 2, item 1"].startswith("withheld") and "bo" in kept["line 2, item 3"]
    assert json.loads(kept["line 4"]) == records[3]


def test_a_wide_table_s_rejects_lose_the_worker_s_column(tmp_path):
    text = "task,7,ann\na,1,2\n7,3,x\nb,y,z\n"
    kept = rejects_after_forgetting("7", tmp_path, "in.csv", text, "--wide")
    assert list(kept) == ["row 3, column ann", "row 4, column ann"]
    assert json.loads(kept["row 3, column ann"]) == {"task": "7", "ann": "x"}
