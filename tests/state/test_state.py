"""Saved state: carrying on from it, refusing to misuse it, and surviving damage to it."""

import json
import os
import resource
import shutil
import signal
import sqlite3
import subprocess
from contextlib import closing

import pandas as pd
import pytest

import qtf_stream as qtf
from qtf_stream.state import journal, snapshot
from tests.support import METHODS, assert_same, frame, simulated, stream, summary_of
from tests.support.processes import Run, assign, qtf_command

RUN = ["run", "in", "--state", "state", "--out", "out"]
CLAIMS = simulated()[0]


@pytest.fixture
def folder(tmp_path):
    """With a state that has read the first of two files."""
    (tmp_path / "in").mkdir()
    CLAIMS[:3000].to_parquet(tmp_path / "in/a.parquet")
    qtf_command(*RUN, cwd=tmp_path)
    CLAIMS[3000:].to_parquet(tmp_path / "in/b.parquet")
    return tmp_path


def check_complete(folder, claims=CLAIMS):
    assert_same(pd.read_parquet(folder / "out/truths.parquet"), qtf.fit(claims).truths)
    assert summary_of(folder / "out")["read"] == len(claims)


def test_a_second_run_reads_only_what_is_new(folder):
    for new in (2000, 0):
        done = qtf_command(*RUN, cwd=folder)
        assert summary_of(folder / "out")["this_run"]["read"] == new
        assert "Rebuilding" not in done.stderr
        check_complete(folder)


def test_a_destination_gets_each_change_once_and_a_new_one_catches_up(folder):
    first = qtf_command(*RUN, "--out", "-", cwd=folder).stdout
    assert '"task":"task-000"' in first and '"task":"task-999"' in first
    assert qtf_command(*RUN, "--out", "-", cwd=folder).stdout == ""


def test_a_restored_backup_outranks_what_was_lost_under_a_new_epoch(folder):
    shutil.copytree(folder / "state", folder / "backup")
    sent = qtf_command(*RUN, "--out", "-", "--batch-size", 100, cwd=folder).stdout
    shutil.rmtree(folder / "state")
    (folder / "backup").rename(folder / "state")
    changed = CLAIMS.assign(value=CLAIMS.value + 50 * (CLAIMS.index >= 3000))
    changed[3000:].to_parquet(folder / "in/b.parquet")
    sent += qtf_command(*RUN, "--out", "-", "--new-epoch", cwd=folder).stdout

    rows = pd.DataFrame(map(json.loads, sent.splitlines())).query("table == 'truths'")
    believed = rows.sort_values(["epoch", "revision"]).groupby("task").truth.last()
    assert believed.tolist() == pytest.approx(qtf.fit(changed).truths.truth.tolist())
    again = qtf_command(*RUN, "--out", "-", cwd=folder)
    assert again.stdout == "" and "Rebuilding" not in again.stderr
    assert "add --state" in qtf_command(*RUN[:2], *RUN[4:], "--new-epoch", code=2).stderr


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--method", "qtf-a"], "made with --method auto, and --method qtf-a would change"),
        (["--repeats", "all"], "--repeats last"),
        (["--offset", "1"], "made with no --offset"),
        (["--task", "worker"], "--task task"),
        (["--id", "time"], "made with no --id"),
    ],
)
def test_an_option_that_changes_its_meaning_is_refused(folder, flags, message):
    done = qtf_command(*RUN, *flags, cwd=folder, code=2)
    assert message in done.stderr and "new --state folder" in done.stderr
    qtf_command(*RUN, "--batch-size", 500, "--format", "parquet", cwd=folder)
    check_complete(folder)


@pytest.mark.parametrize("name", ["a.jsonl", "a.csv"])
def test_a_first_run_with_a_wrong_flag_commits_to_nothing(tmp_path, name):
    (tmp_path / "in").mkdir()
    claims = CLAIMS[:50].drop(columns="time").rename(columns={"worker": "user"})
    text = claims.to_csv() if "csv" in name else claims.to_json(orient="records", lines=True)
    (tmp_path / "in" / name).write_text(text)
    assert "--worker" in qtf_command(*RUN, cwd=tmp_path, code=2).stderr
    qtf_command(*RUN, "--worker", "user", cwd=tmp_path)
    check_complete(tmp_path, CLAIMS[:50])


def test_fault_2_a_second_process_is_refused_even_while_the_first_is_paused(folder):
    first = Run(*RUN, "--follow", cwd=folder)
    first.until(lambda: summary_of(folder / "out")["read"] == 5000)
    os.kill(first.pid, signal.SIGSTOP)
    for command in (RUN, ["export", "--state", "state", "--out", "-"]):
        assert "in use by another process" in qtf_command(*command, cwd=folder, code=2).stderr
    with pytest.raises(qtf.InputError, match="in use"):
        qtf.Engine().save(folder / "state")
    os.kill(first.pid, signal.SIGCONT)
    first.stop()


def flip(path, at):
    data = bytearray(path.read_bytes())
    data[at] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: flip(path, path.stat().st_size // 2),
        lambda path: flip(path, 0),
        lambda path: path.write_bytes(path.read_bytes()[:-1000]),
        lambda path: path.write_bytes(b""),
    ],
    ids=["a bit", "the header", "cut short", "empty"],
)
def test_a_corrupt_snapshot_is_rebuilt_from_the_log(folder, damage):
    damage(folder / "state/snapshot.bin")
    assert "snapshot is damaged" in qtf_command(*RUN, cwd=folder).stderr
    check_complete(folder)


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("PRAGMA user_version = 3", "format version 3, and this qtf-stream reads up to 2; upgrade"),
        ("UPDATE parts SET arrow = zeroblob(99) WHERE name = 'claims'", "fail their checksum"),
        ("UPDATE facts SET json = '{}' WHERE kind = 'positions'", "fails its checksum"),
    ],
)
def test_a_newer_or_damaged_log_is_refused_and_left_alone(folder, statement, message):
    (folder / "state/snapshot.bin").unlink()
    with closing(sqlite3.connect(folder / "state/state.sqlite")) as sql, sql:
        sql.execute(statement)
    before = (folder / "state/state.sqlite").read_bytes()
    assert message in qtf_command(*RUN, cwd=folder, code=2).stderr
    assert (folder / "state/state.sqlite").read_bytes() == before


def test_what_is_not_a_state_is_refused(tmp_path):
    with pytest.raises(qtf.InputError, match="holds no saved state"):
        qtf.Engine.load(tmp_path)
    (tmp_path / "state.sqlite").write_text("not a database " * 100)
    with pytest.raises(qtf.InputError, match="damaged"):
        qtf.Engine.load(tmp_path)


def test_a_full_disk_stops_the_run_and_loses_nothing(tmp_path):
    """On a small file system where one can be mounted, and otherwise under a file size limit."""
    (tmp_path / "in").mkdir()
    (state := tmp_path / "state").mkdir()
    CLAIMS.to_parquet(tmp_path / "in/a.parquet")

    def mount(options):
        command = ["mount", "-t", "tmpfs", "-o", options, "tmpfs", state]
        return subprocess.run(command, capture_output=True).returncode == 0

    mounted = mount("size=1m")
    try:
        rig = None if mounted else (resource.setrlimit, resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
        done = qtf_command(*RUN, "--batch-size", 100, cwd=tmp_path, rig=rig, code=1)
        assert "free space" in done.stderr
        assert not mounted or mount("remount,size=64m")
        qtf_command(*RUN, cwd=tmp_path)
        assert 0 < summary_of(tmp_path / "out")["this_run"]["read"] < 5000
        check_complete(tmp_path)
    finally:
        if mounted:
            subprocess.run(["umount", state], check=True)


def test_the_state_stays_small_under_endless_corrections(tmp_path):
    (tmp_path / "in").mkdir()
    sizes, rig = [], (assign, {"qtf_stream.state.journal.SLACK": 0})
    for turn in range(12):
        claims = CLAIMS.assign(id=CLAIMS.index, value=CLAIMS.value + turn)
        claims.to_parquet(tmp_path / f"in/{turn:02}.parquet")
        qtf_command(*RUN, "--id", "id", cwd=tmp_path, rig=rig)
        sizes.append((tmp_path / "state/state.sqlite").stat().st_size)
    assert max(sizes[6:]) <= 1.3 * max(sizes[:4])
    (tmp_path / "state/snapshot.bin").unlink()
    assert_same(qtf.Engine.load(tmp_path / "state").truths(), qtf.fit(claims).truths)


@pytest.mark.parametrize("method", METHODS)
def test_a_loaded_engine_carries_on_bit_for_bit(tmp_path, method):
    engine = qtf.Engine(method, level=0.8)
    stream(engine, CLAIMS[:4000], 500)
    engine.save(tmp_path)
    loaded = qtf.Engine.load(str(tmp_path))
    assert loaded.truths().equals(engine.truths()) and loaded.method == engine.method
    assert loaded.update(CLAIMS[4000:]).truths.equals(engine.update(CLAIMS[4000:]).truths)


@pytest.mark.parametrize("repeats", ["last", "first", "all"])
def test_another_version_rebuilds_everything_from_the_log(tmp_path, monkeypatch, repeats):
    claims = pd.concat([CLAIMS.assign(value=CLAIMS.value + k) for k in range(3)], ignore_index=True)
    claims = claims.assign(id=claims.index, time=claims.index % 7 % 2)
    claims.loc[::50, "worker"] = None
    engine = qtf.Engine(repeats=repeats)
    engine.update(claims)
    engine.save(tmp_path)
    monkeypatch.setattr(snapshot, "source_digest", lambda: "later")
    loaded = qtf.Engine.load(tmp_path)
    assert_same(loaded.truths(), engine.truths(), rtol=0)
    assert_same(loaded.abilities(), engine.abilities(), rtol=0)
    for each in (engine, loaded):  # which runner-up is revived shows whether the ranks were kept
        each.retract(claims[["id"]][::4])
    engine.settle()
    loaded.settle()
    assert_same(loaded.truths(), engine.truths())


def test_python_and_the_command_share_a_format(folder):
    engine = qtf.Engine.load(folder / "state")
    engine.update(extra := frame([("new", "worker-00", 5)]))
    engine.save(folder / "state")
    qtf_command(*RUN, cwd=folder)
    check_complete(folder, pd.concat([CLAIMS, extra]))

    qtf.Engine().save(folder / "state")
    assert qtf.Engine.load(folder / "state").truths().empty
    with closing(journal.Journal(folder / "state")) as saved:
        assert saved.positions == {}


def test_a_deletion_made_in_python_reaches_the_command_s_destinations(folder):
    qtf_command(*RUN, "--out", "-", cwd=folder)
    engine = qtf.Engine.load(folder / "state")
    engine.retract(CLAIMS[:5])
    engine.save(folder / "state")
    lines = qtf_command(*RUN, "--out", "-", cwd=folder).stdout.splitlines()
    assert [row["task"] for row in map(json.loads, lines) if row["deleted"]] == ["task-000"]


def test_a_snapshot_ahead_of_a_restored_log_is_dropped(folder):
    backup = (folder / "state/state.sqlite").read_bytes()
    qtf_command(*RUN, cwd=folder)
    (folder / "state/state.sqlite").write_bytes(backup)
    assert len(qtf.Engine.load(folder / "state").truths()) == 600
    assert not (folder / "state/snapshot.bin").exists()
