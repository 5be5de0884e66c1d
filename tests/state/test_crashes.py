"""Fault 1: SIGKILL at each step of a commit, and at random, loses nothing and doubles nothing."""

import json
import random
import signal
import time

import numpy as np
import pandas as pd
import pytest

from tests.support import assert_same, simulated, summary_of
from tests.support.processes import Run, assign, at_call, qtf_command
from tests.support.topics import consume, last_per_key, new_topic, produce

# Flushes, snapshots and compactions come at every batch, so that kills land in them too.
HURRY = {
    "qtf_stream.pipeline.runner.FLUSH_SECONDS": 0,
    "qtf_stream.pipeline.runner.FLUSH_SHARE": 1e9,
    "qtf_stream.state.journal.SNAPSHOT_SECONDS": 0.1,
    "qtf_stream.state.journal.SNAPSHOT_SHARE": 1e9,
    "qtf_stream.state.journal.SLACK": 0,
}
FLAGS = ["--repeats", "all", "--retract-when", "op=d", "--batch-size", 100]  # a double would show

STEPS = {
    "engine updated": ("qtf_stream.engine.estimator.Estimator.update", 4, "after"),
    "inside the transaction": ("qtf_stream.state.database.Database.append", 11, "after"),
    "committed": ("qtf_stream.state.journal.Journal.commit", 7, "after"),
    "published to one sink": ("qtf_connectors.files.sink.FolderSink.publish", 4, "after"),
    "half sent": ("kafka.KafkaProducer.send", 400, "after"),
    "published": ("qtf_connectors.kafka.sink.KafkaSink.publish", 4, "after"),
    "marked delivered": ("qtf_stream.state.journal.Journal.maintain", 4, "before"),
    "snapshot half written": ("qtf_stream.state.snapshot.crc32c", 9, "after"),
    "inside a compaction": ("qtf_stream.state.database.Database.drop", 1, "after"),
    "compacted": ("qtf_stream.state.database.Database.shrink", 1, "before"),
    "settled": ("qtf_stream.engine.estimator.Estimator.settle", 1, "after"),
    "results half written": ("qtf_connectors.files.sink.AtomicWriter.write_table", 1, "after"),
}


def messy_claims():
    claims = simulated(tasks=400, workers=25)[0].sample(frac=1, random_state=0).assign(op="c")
    claims = claims.astype({"value": object}).reset_index(drop=True)
    claims.loc[::97, "value"] = "junk"
    return pd.concat([claims, claims[claims.task < "task-020"].assign(op="d")])


@pytest.fixture(
    scope="module", params=["files", "kafka", pytest.param("confluent", marks=pytest.mark.long)]
)
def job(request, tmp_path_factory):
    """The source, the broker if any, and an undisturbed run's folder and duration."""
    folder, claims, broker = tmp_path_factory.mktemp("job"), messy_claims(), None
    if request.param != "files":
        broker = request.getfixturevalue("broker")
        topic = new_topic(broker, partitions=3)
        produce(broker, topic, claims)
        source = [broker.url(topic), *["--kafka-client", "confluent"] * (request.param != "kafka")]
    else:
        (source := folder / "in").mkdir()
        claims[:700].to_csv(source / "a.csv", index=False)
        claims[700:1400].astype({"value": str}).to_parquet(source / "b.parquet")
        claims[1400:].to_json(source / "c.jsonl", orient="records", lines=True, date_format="iso")
        source = [source]
    qtf_command("--version")  # starts the fork server, which is not part of a run's duration
    started = time.monotonic()
    start(source, broker, folder, (assign, HURRY)).wait()
    duration = time.monotonic() - started
    assert summary_of(folder / "out")["read"] == len(claims)
    return source, broker, folder, duration


def prefix(folder):
    return f"out-{abs(hash(folder))}"


def start(source, broker, folder, rig):
    outputs = ["--out", "out", *(["--out", broker.url(prefix(folder))] if broker else [])]
    return Run("run", *source, "--state", "state", *outputs, *FLAGS, cwd=folder, rig=rig)


def stored_claims(folder):
    shown = qtf_command("export", "--state", "state", "--claims", "--out", "-", cwd=folder)
    return sorted(shown.stdout.splitlines())


def check_recovery(job, folder):
    source, broker, undisturbed, _ = job
    start(source, broker, folder, (assign, HURRY)).wait()
    assert stored_claims(folder) == stored_claims(undisturbed)
    ours, theirs = (list(summary_of(f / "out").values())[:6] for f in (folder, undisturbed))
    assert ours == theirs
    ours, theirs = (
        (f / "out/rejects.jsonl").read_text().splitlines() for f in (folder, undisturbed)
    )
    assert sorted(ours) == sorted(theirs)

    qtf_command("export", "--state", "state", "--out", "export", cwd=folder)
    for name in ("truths", "abilities"):
        exported = pd.read_parquet(folder / f"export/{name}.parquet")
        assert_same(exported, pd.read_parquet(undisturbed / f"out/{name}.parquet"))
        assert_same(exported, pd.read_parquet(folder / f"out/{name}.parquet"), rtol=0)
        if broker:
            sent = last_per_key(broker, f"{prefix(folder)}.{name}")
            assert_same(sent.astype(exported.dtypes), exported, rtol=0)
    if broker:
        sent = {message.value for message in consume(broker, f"{prefix(folder)}.rejects")}
        assert sorted(map(json.loads, sent), key=str) == sorted(map(json.loads, ours), key=str)


@pytest.mark.parametrize("step", STEPS)
def test_killed_at_each_step(job, tmp_path, step):
    source, broker, _, _ = job
    target, number, when = STEPS[step]
    if "kafka" in target and not broker:  # the folder is the only sink, so use its last step
        target, number = "qtf_connectors.files.sink.AtomicWriter.commit", 1
        when = "before" if step == "half sent" else "after"
    elif step == "half sent" and "confluent" in source:  # its methods in C cannot be patched
        target, number = "qtf_connectors.kafka.confluent.ConfluentSender.send", 4
    rig = (at_call, target, number, when, "die", HURRY)
    start(source, broker, tmp_path, rig).wait(-signal.SIGKILL)
    check_recovery(job, tmp_path)


@pytest.mark.long
def test_killed_at_30_random_moments(job, tmp_path):
    """Three kills in a row on one state, so that recovery is itself interrupted."""
    source, broker, _, duration = job
    rng, kills = random.Random(0), 0
    for attempt in range(60):
        (folder := tmp_path / str(attempt)).mkdir()
        for share in np.diff([0, *sorted(rng.random() for _ in range(3))]):
            run = start(source, broker, folder, (assign, HURRY))
            time.sleep((0.1 + 0.8 * share) * duration)
            run.kill()
            kills += run.wait((0, -signal.SIGKILL)).code != 0
        check_recovery(job, folder)
        if kills >= 30:
            break
    assert kills >= 30
