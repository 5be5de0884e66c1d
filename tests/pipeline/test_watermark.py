"""When windows close in a live feed: partitions, backlogs and silence."""

import json
import os
import time
from itertools import product

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import qtf_stream as qtf
from qtf_stream.claims.batch import TEXT, ClaimBatch
from qtf_stream.engine.options import Options
from qtf_stream.pipeline import watermark
from tests.support import summary_of
from tests.support.feeds import FLAGS, LIVE, at, cycles, reports, tally, tally_of
from tests.support.processes import Run, assign, qtf_command
from tests.support.serving import drop
from tests.support.topics import consume, new_topic, produce


def follow(source, folder, *flags, **options):
    return Run("run", source, *FLAGS, "--follow", "--out", "-", *flags, cwd=folder, **options)


def lines(run, table="truths"):
    rows = map(json.loads, run.stdout.rpartition("\n")[0].splitlines())
    return [row for row in rows if row["table"] == table]


def windows(run):
    """By the time of day that each starts: its claims, and whether it is final."""
    return {row["window_start"][11:16]: (row["claims"], row["final"]) for row in lines(run)}


def expect(run, expected):
    run.until(lambda: windows(run) == expected)


@pytest.mark.parametrize("source", ["kafka", "folder", "pipe"])
def test_the_third_claim_is_late_and_tomorrow_s_is_set_aside(request, tmp_path, source):
    if source == "kafka":
        broker = request.getfixturevalue("broker")
        topic = new_topic(broker, partitions=3)
        flags = ["--bounds", "0,100", "--state", "state", "--out", broker.url(topic)]
        run = follow(broker.url(topic), tmp_path, *flags)
    elif source == "folder":
        run = follow(tmp_path, tmp_path)
    else:
        os.mkfifo(tmp_path / "pipe")
        pipe = os.open(tmp_path / "pipe", os.O_RDWR)
        request.addfinalizer(lambda: os.close(pipe))
        run = follow("-", tmp_path, rig=(read_from, tmp_path / "pipe"))

    def send(claim):
        if source == "kafka":
            produce(broker, topic, [claim], partition=1)
        elif source == "folder":
            (tmp_path / f"{time.time_ns()}.jsonl").write_text(json.dumps(claim) + "\n")
        else:
            os.write(pipe, json.dumps(claim).encode() + b"\n")

    send(at("09:01"))
    expect(run, {"09:00": (1, False)})
    send(at("09:01") | {"time": str(pd.Timestamp.now("UTC") + pd.Timedelta("1D"))})
    send(at("09:03"))
    expect(run, {"09:00": (2, False)})
    send(at("09:07"))
    expect(run, {"09:00": (2, True), "09:05": (1, False)})
    send(at("09:02"))
    run.until(lambda: len(lines(run, "rejects")) == 2)
    early, late = (reject["reason"] for reject in lines(run, "rejects"))
    assert "future" in early and late.startswith("late")
    run.stop()
    assert windows(run) == {"09:00": (2, True), "09:05": (1, False)}
    if source == "kafka":
        key = json.loads(consume(broker, f"{topic}.truths")[0].key)
        assert key == {"task": "lot", "window_start": "2025-01-01T09:00:00Z"}


def read_from(path):
    os.dup2(os.open(path, os.O_RDONLY), 0)


def test_a_slow_partition_is_waited_for_until_it_is_idle(broker, tmp_path):
    topic = new_topic(broker, partitions=2)
    run = follow(broker.url(topic), tmp_path, "--grace", "10s")
    produce(broker, topic, [at("09:01")], partition=0)
    expect(run, {"09:00": (1, False)})
    produce(broker, topic, [at("09:21")], partition=1)
    expect(run, {"09:00": (1, False), "09:20": (1, False)})
    produce(broker, topic, [at("09:02")], partition=0)
    expect(run, {"09:00": (2, True), "09:20": (1, False)})
    run.stop()


def test_a_pause_shorter_than_the_grace_closes_nothing_that_is_to_come(monkeypatch):
    clock, minute = [0.0], 60_000_000
    monkeypatch.setattr(watermark.time, "monotonic", lambda: clock[0])
    marks = watermark.Watermark(Options(window="1min", grace="10min").micros)

    def heard(source, minutes):
        names, times = pa.array(["t"], TEXT), np.array([minutes * minute])
        batch = ClaimBatch(names, names, np.ones(1), times, np.zeros(1, bool))
        return marks.advance(batch, source, (), 180 * minute) / minute

    assert heard(0, 0) == heard(1, 180) == 0
    clock[0] = 9 * 60
    assert heard(1, 189) == 9  # so less the grace, it is still before the lagging source
    clock[0] = 11 * 60
    assert heard(1, 191) == 191


@pytest.mark.parametrize(
    ("how", "ahead", "strays"),
    [*product(["engine", "files"], ["2D", "300D"], [1, 10]), ("cluster", "300D", 1)],
)
def test_misdated_claims_make_nothing_late_and_delete_nothing(
    tmp_path, request, how, ahead, strays
):
    claims = reports(cycles(4, 24), 6, workers=30)
    wrong = claims[200 : 200 + strays].assign(time=claims.time[200] + pd.Timedelta(ahead))
    parts = claims[:200], pd.concat([claims[200:250], wrong]), claims[250:]
    if how == "engine":
        engine = qtf.Engine(**LIVE, retain="2h")
        assert all(engine.update(part).rejects.empty for part in parts)
        engine.finalize()
        truths = engine.truths()
    else:
        flags = ["--state", "state", "--retain", "2h", "--out", "out"]
        flags += request.getfixturevalue("two_shards") if how == "cluster" else []
        for part in parts:
            drop(tmp_path, part.drop(columns="window_start"))
            qtf_command("run", "in", *FLAGS, *flags, cwd=tmp_path)
        truths = pd.read_parquet(tmp_path / "out/truths.parquet")
        assert not summary_of(tmp_path / "out")["rejected"] and truths.final.sum() >= 4 * 22
    assert tally_of(truths[truths.window_start <= claims.window_start.max()]) == tally(claims)


def test_a_long_gap_is_crossed_once_enough_claims_lie_beyond_it():
    claims, engine = reports(cycles(4, 24), 6, workers=30), qtf.Engine(**LIVE)
    engine.update(claims)
    later = claims.assign(time=claims.time + pd.Timedelta("9D"))
    assert not engine.update(later[:5]).truths.final.any()
    assert engine.update(later[5:40]).truths.final.sum() >= 4


def test_a_time_that_was_never_set_is_rejected():
    claims = pd.DataFrame([at("09:00"), at("09:01") | {"time": "0001-01-01T00:00:00Z"}])
    (reason,) = qtf.Engine(window="7d").update(claims).rejects.reason
    assert "before the year 1000" in reason


def test_silence_makes_a_row_final_and_no_backlog_late(broker, tmp_path):
    topic, flags = new_topic(broker), ["--window", "1s", "--grace", "1s", "--state", "state"]
    run = follow(broker.url(topic), tmp_path, *flags)
    produce(broker, topic, [at("09:00")])
    run.until(lambda: [row["final"] for row in lines(run)] == [False, True])
    time.sleep(1.5)
    produce(broker, topic, [at("09:00") | {"time": "2025-01-01T09:00:01Z"}])
    run.until(lambda: len(lines(run)) >= 3)
    run.kill()
    again = follow(broker.url(topic), tmp_path, *flags)  # it hears nothing at all
    again.until(
        lambda: any(r["final"] and ":01Z" in r["window_start"] for r in lines(run) + lines(again))
    )
    assert not lines(run, "rejects")


@pytest.mark.parametrize("how", ["bounded", "followed", "too long to hold"])
def test_catching_up_on_a_backlog_loses_nothing(broker, tmp_path, how):
    claims, topic = reports(cycles(6, 60), 3, workers=15), new_topic(broker, partitions=3)
    sent = claims if how == "too long to hold" else claims.sample(frac=1, random_state=0)
    for partition in range(3):
        produce(broker, topic, sent[partition::3].drop(columns="window_start"), partition=partition)
    flags = [*FLAGS, "--batch-size", 40, "--out", "out"]
    if how == "followed":
        run = follow(broker.url(topic), tmp_path, *flags)
        run.until(lambda: sum(final for _, final in windows(run).values()) >= 58)
        run.stop()
    else:
        held = {"qtf_stream.pipeline.watermark.HELD_ROWS": 50} if how != "bounded" else {}
        qtf_command("run", broker.url(topic), *flags, cwd=tmp_path, rig=(assign, held))
    assert summary_of(tmp_path / "out")["rejected"] == 0
    assert tally_of(pd.read_parquet(tmp_path / "out/truths.parquet")) == tally(claims)
