"""Bounded input in order of event time: `qtf replay`, and `qtf run` with windows."""

import json
import signal
import time

import numpy as np
import pandas as pd
import pytest

from tests.state.test_crashes import HURRY
from tests.support import summary_of
from tests.support.feeds import (
    FLAGS,
    KEY,
    START,
    at,
    beside,
    cycles,
    reports,
    rmse,
    tally,
    tally_of,
)
from tests.support.processes import Run, assign, at_call, qtf_command
from tests.support.topics import new_topic, produce

# Many runs of many blocks, as for a file larger than memory.
SMALL = {"qtf_stream.pipeline.feed.RUN_ROWS": 150, "qtf_stream.state.spill.BLOCK": 16}
SMALL |= {"qtf_stream.pipeline.ordering.held_runs.MOST_BYTES": 15_000}
EARLY = {"qtf_stream.engine.windows.lifecycle.MATURE_CLAIMS": 200}
OFTEN = {
    f"qtf_stream.pipeline.runner.FLUSH_{name}": n for name, n in (("SECONDS", 0), ("SHARE", 9e9))
}


@pytest.fixture(scope="module")
def claims():
    return reports(cycles(6, 60), 3, workers=15)


@pytest.fixture
def folder(claims, tmp_path):
    shuffled = claims.sample(frac=1, random_state=0)
    (tmp_path / "in").mkdir()
    shuffled[:500].to_csv(tmp_path / "in/a.csv", index=False)
    shuffled[500:].to_parquet(tmp_path / "in/b.parquet")
    return tmp_path


def truths(folder):
    return pd.read_parquet(folder / "truths.parquet")


def published(text):
    lines = [json.loads(line) for line in text.rpartition("\n")[0].splitlines()]
    return [line for line in lines if line["table"] == "truths"]


@pytest.mark.parametrize("command", ["run", "replay", "fit"])
def test_unsorted_files_lose_nothing_to_lateness(claims, folder, command):
    flags = [*FLAGS, "--batch-size", 50, "--out", "out", "--format", "csv"]
    qtf_command(command, "in", *flags, cwd=folder, rig=(assign, SMALL | EARLY))
    found = pd.read_csv(folder / "out/truths.csv", parse_dates=["window_start"])
    assert tally_of(found) == tally(claims) and found.final.all()
    summary = summary_of(folder / "out")
    assert (summary["read"], summary["rejected"], summary["tasks"]) == (len(claims), 0, len(found))


def test_an_unsorted_pipe_loses_nothing_either(claims, tmp_path):
    lines = claims.sample(frac=1, random_state=0).to_json(
        orient="records", lines=True, date_format="iso"
    )
    qtf_command(
        "run",
        "-",
        *FLAGS,
        "--half-life",
        "10min",
        "--batch-size",
        50,
        "--out",
        tmp_path,
        stdin=lines.encode(),
    )
    assert tally_of(truths(tmp_path)) == tally(claims)


def test_a_replay_repeats_exactly_however_it_is_sorted_and_never_sees_ahead(folder):
    def replay(name, *flags, values=EARLY):
        qtf_command("replay", "in", *FLAGS, "--out", name, *flags, cwd=folder, rig=(assign, values))
        return truths(folder / name)

    whole = replay("one")
    pd.testing.assert_frame_equal(whole, replay("two", values=SMALL | EARLY), check_exact=True)
    shorter = replay("three", "--until", "2025-01-01T03:02:00Z")
    assert summary_of(folder / "three")["filtered"] > 300 and shorter.final.all()
    settled = START + pd.Timedelta("3h")
    assert shorter.window_start.max() == settled
    before = [rows[rows.window_end <= settled] for rows in (whole, shorter)]
    pd.testing.assert_frame_equal(*before, check_exact=True)
    updates = pd.read_parquet(folder / "one/updates/truths")
    assert len(updates[updates.final]) == len(whole) < len(updates)


def test_a_replay_with_state_goes_on_from_where_it_was_told_to_stop(claims, folder):
    command = ["replay", "in", *FLAGS, "--state", "state", "--out", "out"]
    qtf_command(*command, "--until", "2025-01-01 02:02", cwd=folder, rig=(assign, SMALL))
    taken = claims[claims.time <= START + pd.Timedelta("122min")]
    assert tally_of(truths(folder / "out")) == tally(taken)
    assert summary_of(folder / "out")["read"] == len(taken)
    qtf_command(*command, "--finalize", cwd=folder)
    assert tally_of(truths(folder / "out")) == tally(claims)
    assert summary_of(folder / "out")["read"] == len(claims)


def test_sorted_rows_are_screened_when_their_turn_comes(tmp_path):
    rows = [
        at("09:01", 10, id="a"),
        at("09:02", 11, id="b"),
        at("09:12", 20, id="c"),
        at("09:21", 50, id="a"),
        {"id": "b", "op": "d"},
    ]
    pd.DataFrame(rows).to_csv(tmp_path / "in.csv", index=False)
    command = ["replay", "in.csv", *FLAGS, "--id", "id", "--retract-when", "op=d", "--out", "out"]
    qtf_command(*command, cwd=tmp_path)
    assert truths(tmp_path / "out").claims.tolist() == [2, 1]
    assert summary_of(tmp_path / "out")["reasons"] == {
        "late: it corrects a claim in a final window": 2
    }
    qtf_command(*command, "--grace", "1h", "--until", "2025-01-01 09:05", cwd=tmp_path)
    assert truths(tmp_path / "out").claims.tolist() == [2]  # the retraction came after 09:21


def test_negative_claims_turn_the_scale_additive_however_late_they_come(tmp_path):
    claims = reports(cycles(10, 30) ** 2, 4, workers=15, counting=True)
    claims.loc[len(claims) - 3 :, "value"] = -5
    claims.to_parquet(tmp_path / "in")
    qtf_command("replay", "in", *FLAGS, "--out", "out", cwd=tmp_path, rig=(assign, EARLY))
    summary = summary_of(tmp_path / "out")
    assert (summary["method"], summary["rejected"]) == ("robust-a", 0)


def test_speed_holds_a_replay_back(tmp_path):
    pd.DataFrame([at("09:00"), at("09:10"), at("23:00")]).to_csv(tmp_path / "in.csv", index=False)
    run = Run("replay", "in.csv", *FLAGS, "--speed", 600, "--out", "-", cwd=tmp_path)
    run.until(lambda: len({row["window_start"] for row in published(run.stdout)}) == 2)
    time.sleep(0.5)  # the last is 83 s off
    assert run.alive and "T23:00" not in run.stdout


def test_the_error_is_that_of_the_final_rows(claims, folder):
    true = claims[[*KEY, "true"]].drop_duplicates().rename(columns={"true": "truth"})
    true.to_csv(folder / "in/truth.csv", index=False)
    run = qtf_command("replay", "in", *FLAGS, "--truth", "in/truth.csv", "--out", "out", cwd=folder)
    rows, error = beside(truths(folder / "out"), claims), summary_of(folder / "out")["error"]
    assert error["scored"] == len(rows)
    assert error["published"]["rmse"] == pytest.approx(rmse(rows))
    assert error["median"]["rmse"] == pytest.approx(rmse(rows, "median"), rel=0.01)
    assert f"{rmse(rows):.4g}" in run.stderr


@pytest.mark.parametrize("name", ["vehicles", "flu-forecasts"])
def test_real_history_replays(data, real, tmp_path, name):
    files = [data / name / "claims.parquet", "--truth", data / name / "truth.csv"]
    qtf_command("replay", *files, "--out", tmp_path)
    summary = summary_of(tmp_path)
    assert (summary["read"], summary["rejected"]) == (len(real(name)), 0)
    assert summary["error"]["published"]["mae"] < 1.1 * summary["error"]["median"]["mae"]
    first = pd.read_parquet(tmp_path / "updates/truths").iloc[0]
    assert first.task in set(real(name).query("time == time.min()").task.astype(str))


def test_scheduled_runs_that_split_a_window_lose_nothing(claims, tmp_path):
    (tmp_path / "in").mkdir()
    command = ["run", "in", *FLAGS, "--state", "state", "--out", "out"]
    cut = claims.time < START + pd.Timedelta("152min")
    claims[cut].to_parquet(tmp_path / "in/1.parquet")
    qtf_command(*command, cwd=tmp_path, rig=(assign, EARLY))
    first = truths(tmp_path / "out")
    assert set(first.window_start[~first.final]) == {START + pd.Timedelta("150min")}
    pd.concat([claims[~cut], claims[:1]]).to_parquet(tmp_path / "in/2.parquet")
    (tmp_path / "state/snapshot.bin").unlink()
    qtf_command(*command, cwd=tmp_path)
    qtf_command(*command, "--finalize", cwd=tmp_path)
    second = truths(tmp_path / "out")
    assert tally_of(second) == tally(claims) and second.final.all()
    pd.testing.assert_frame_equal(second[: first.final.sum()], first[first.final])
    assert summary_of(tmp_path / "out")["reasons"] == {"late: its window is final": 1}
    qtf_command("export", "--state", "state", "--out", "copy", cwd=tmp_path)
    pd.testing.assert_frame_equal(truths(tmp_path / "copy"), second)
    refused = qtf_command(*command, "--window", "1h", cwd=tmp_path, code=2).stderr
    assert "made with --window 5min" in refused


def test_retain_bounds_the_state_and_the_updates(tmp_path):
    sizes = []
    for windows in (20, 80):
        (folder := tmp_path / str(windows)).mkdir()
        claims = reports(cycles(60, windows), 3, workers=15)
        claims.assign(value=claims.value.mask(claims.index % 10 == 0)).to_parquet(folder / "in")
        flags = [*FLAGS, "--retain", "1h", "--state", "state", "--out", "out", "--grace", "0"]
        qtf_command(
            "replay",
            "in",
            *flags,
            cwd=folder,
            rig=(assign, EARLY | OFTEN),
        )
        kept = [folder / "state/state.sqlite", *(folder / "out/updates").glob("*/*")]
        sizes.append(sum(path.stat().st_size for path in kept))
        assert truths(folder / "out").window_start.nunique() == 13
    assert sizes[1] < 2 * sizes[0]  # the log swings between one hour and two


def test_bounds_and_missing_values_on_the_command_line(tmp_path):
    values = [-1, -5, 40, 120]
    pd.DataFrame([at(f"09:0{i}", x) for i, x in enumerate(values)]).to_csv(
        tmp_path / "in.csv", index=False
    )
    flags = ["in.csv", "--bounds", "0,100", "--out-of-bounds", "clip", "--missing", "-1"]
    shown = qtf_command("claims", *flags, cwd=tmp_path).stdout
    assert [line.split(",")[2] for line in shown.splitlines()[1:]] == ["0", "40", "100"]
    qtf_command("run", *flags, "--out", "out", cwd=tmp_path)
    summary = summary_of(tmp_path / "out")
    assert (summary["filtered"], summary["out_of_bounds"], summary["accepted"]) == (1, 2, 3)


STEPS = [
    ("qtf_stream.state.spill.SpillStore.keep", 3, "after"),
    ("qtf_stream.engine.estimator.Estimator.update", 3, "after"),
    ("qtf_stream.engine.windows.lifecycle.Lifecycle.evict", 2, "after"),
    ("qtf_stream.state.journal.Journal.commit", 9, "after"),
    ("qtf_connectors.stdio.StdoutSink.publish", 5, "before"),
    ("qtf_stream.state.database.Database.drop", 1, "after"),
    ("qtf_stream.state.database.Database.shrink", 1, "before"),
    ("qtf_stream.state.snapshot.crc32c", 9, "after"),
    ("qtf_stream.engine.estimator.Estimator.settle", 1, "after"),
]


@pytest.mark.parametrize("source", ["files", "kafka"])
def test_kills_lose_nothing_and_change_no_final_row(request, tmp_path, source):
    claims = reports(cycles(20, 150), 2, workers=15)
    claims = claims.assign(value=claims.value.mask(claims.index % 97 == 0))
    if source == "kafka":
        broker = request.getfixturevalue("broker")
        place = broker.url(topic := new_topic(broker, partitions=3))
        produce(broker, topic, claims.drop(columns="window_start"))
    else:
        claims.sample(frac=1, random_state=0).to_parquet(place := tmp_path / "in.parquet")
    values = HURRY | EARLY | {"qtf_stream.pipeline.feed.RUN_ROWS": 1000}
    values["qtf_stream.pipeline.watermark.HELD_ROWS"] = 100
    flags = [*FLAGS, "--repeats", "all", "--finalize", "--state", "state", "--batch-size", 60]

    def start(*rig):
        return Run("run", place, *flags, "--out", "-", "--out", "out", cwd=tmp_path, rig=rig)

    runs, rng = [], np.random.default_rng(0)
    for number, step in enumerate(STEPS):
        for _ in range(4 * (step is STEPS[-1])):  # at random, once no step needs work to be left
            runs.append(run := start(assign, values))
            while run.alive and not run.stdout:
                time.sleep(0.01)
            time.sleep(rng.uniform(0, 0.1))
            run.kill()
        if source == "files" or number % 2:  # joining a broker takes most of a run's time
            runs.append(start(at_call, *step, "die", values).wait(-signal.SIGKILL))
        if number % 3 == 0:
            (tmp_path / "state/snapshot.bin").unlink(missing_ok=True)
    runs.append(start(assign, values).wait())

    found, valid = truths(tmp_path / "out"), claims.dropna()
    assert tally_of(found) == valid.groupby(KEY).size().to_dict()
    abilities = pd.read_parquet(tmp_path / "out/abilities.parquet").set_index("worker")
    assert abilities.claims.to_dict() == valid.worker.value_counts().to_dict()
    summary = summary_of(tmp_path / "out")
    assert (summary["read"], summary["accepted"]) == (len(claims), len(valid))
    sent = pd.DataFrame([row for run in runs for row in published(run.stdout)])
    assert sent.loc[sent.groupby(KEY).revision.idxmax()].final.all()
    finals = sent[sent.final].drop_duplicates([*KEY, "truth", "lower", "upper", "claims"])
    assert sorted(finals.truth) == sorted(found.truth)
    assert rmse(beside(found, valid)) < 0.6 * rmse(beside(found, valid), "median")
