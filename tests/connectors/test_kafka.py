"""Kafka in and out against a real broker, with faults 2 to 9."""

import json
import os
import signal
import time
from contextlib import closing, suppress

import pandas as pd
import pytest
from kafka import KafkaProducer, TopicPartition
from kafka.errors import BrokerResponseError

import qtf_stream as qtf
from tests.broker import HOST, free_port
from tests.support import assert_same, simulated, summary_of, timeless
from tests.support.processes import Run, assign, at_call, qtf_command
from tests.support.serving import Client
from tests.support.topics import consume, last_per_key, new_topic, produce

pytestmark = pytest.mark.usefixtures("kafka_client")
STATE = ["--state", "state", "--repeats", "all"]
# Methods that are written in C cannot be patched, so these stand for them.
CONFLUENT = {
    "KafkaConsumer.poll": "qtf_connectors.kafka.confluent.ConfluentFetcher.poll",
    "KafkaProducer.send": "qtf_connectors.kafka.confluent.ConfluentSender.send",
}


def claim(task, value=1):
    return {"task": task, "worker": "w", "value": value}


def tasks_in(text):
    return sorted({row["task"] for row in map(json.loads, text.splitlines()) if "task" in row})


def follow(broker, topic, folder, *flags, **options):
    arguments = ["run", broker.url(topic), *STATE, "--follow", "--out", "-", *flags]
    return Run(*arguments, cwd=folder, **options)


def expect(run, tasks):
    run.until(lambda: tasks_in(run.stdout.rpartition("\n")[0]) == sorted(tasks))


@pytest.mark.transport
def test_a_file_to_a_topic_to_topics(broker, tmp_path):
    claims, _ = simulated(tasks=200, workers=20)
    claims.to_parquet(tmp_path / "claims.parquet")
    qtf_command("claims", "claims.parquet", "--out", broker.url("loaded"), cwd=tmp_path)
    qtf_command("run", broker.url("loaded"), "--out", broker.url("found"), "--batch-size", 300)

    expected = qtf.fit(claims)
    assert_same(last_per_key(broker, "found.truths"), expected.truths)
    abilities = last_per_key(broker, "found.abilities").astype({"flag": "str", "copy_of": "str"})
    assert_same(timeless(abilities), timeless(expected.abilities))
    message = consume(broker, "found.truths")[0]
    assert json.loads(message.key) == {"task": "task-000"}
    assert list(json.loads(message.value)) == [*expected.truths, "deleted", "epoch", "revision"]
    shown = qtf_command("claims", broker.url("loaded")).stdout
    assert shown == qtf_command("claims", tmp_path / "claims.parquet").stdout


@pytest.mark.transport
def test_a_message_s_other_parts_are_fields(broker):
    topic = new_topic(broker)
    parts = {"key": b"north", "headers": [("who", b"ann")], "timestamp_ms": 4102444800_000 // 3}
    produce(broker, topic, [{"n": 4}], **parts)
    flags = ["--task", "$key", "--worker", "$headers.who", "--value", "n", "--time", "$timestamp"]
    shown = qtf_command("claims", broker.url(topic), *flags).stdout
    assert shown.splitlines()[1] == "north,ann,4,2013-05-02T08:00:00Z"


def test_offsets_are_mirrored_to_a_group_but_not_taken_from_it(broker, tmp_path):
    topic = new_topic(broker)
    produce(broker, topic, [claim("a"), claim("b")])
    group = {"qtf-stream": [TopicPartition(topic, 0)]}
    with closing(broker.admin()) as admin:

        def mirrored():
            with suppress(BrokerResponseError):
                (offset,) = admin.list_group_offsets(group)["qtf-stream"].values()
                return offset.offset

        for name in ("one", "another"):
            (tmp_path / name).mkdir()
            run = follow(broker, topic, tmp_path / name)
            expect(run, "ab")
            run.until(lambda: mirrored() == 2)
            if name == "one":
                run.stop()
        produce(broker, topic, [claim("c")])
        expect(run, "abc")
        run.stop()
        assert mirrored() == 3


def test_fault_2_a_pause_longer_than_every_timeout_changes_nothing(broker, tmp_path):
    topic = new_topic(broker)
    run = follow(broker, topic, tmp_path, "--timeout", 3, "--out", "out")
    produce(broker, topic, [claim("a")])
    expect(run, "a")
    os.kill(run.pid, signal.SIGSTOP)
    produce(broker, topic, [claim("b")])
    assert "in use" in follow(broker, topic, tmp_path).wait(2).stderr
    time.sleep(7)
    os.kill(run.pid, signal.SIGCONT)
    expect(run, "ab")
    run.stop()
    assert summary_of(tmp_path / "out")["read"] == 2


@pytest.mark.transport
def test_fault_3_bad_messages_are_set_aside_with_their_offsets(broker, tmp_path):
    bad = {
        b'{"task": "a", ': "not valid JSON",
        None: "a tombstone",
        b"": "not valid JSON",
        b'{"task": "a", "worker": "w", "value": NaN}': "value is missing",
        b'{"task": "a", "worker": "w", "value": {"n": 1}}': "value is not a number",
        b'"text"': "not a JSON object",
        b"\xff\xfe\x00": "not valid JSON",
        b"\x01" * 900_000: "not valid JSON",
        json.dumps(claim("a" * 600_000)).encode(): "task or worker is over",
    }
    odd = {"Task": "b", "TASK": "b", "worker": "w", "label": 1}
    topic = new_topic(broker)
    produce(broker, topic, [claim("a"), *bad, odd], key=b"k")
    qtf_command("run", broker.url(topic), "--out", broker.url(topic), "--out", tmp_path)
    assert sorted(last_per_key(broker, f"{topic}.truths").task) == ["a", "b"]
    rejects = [json.loads(message.value) for message in consume(broker, f"{topic}.rejects")]
    for offset, (reject, reason) in enumerate(zip(rejects, bad.values(), strict=True), 1):
        assert reject["origin"] == f"{topic}, partition 0, offset {offset}"
        assert reject["reason"].startswith(reason)
    assert summary_of(tmp_path)["rejected"] == len(bad)


@pytest.mark.transport
def test_fault_3_with_ids_a_tombstone_retracts_and_is_passed_on(broker, tmp_path):
    topic = new_topic(broker)
    command = ["run", broker.url(topic), *STATE, "--id", "$key", "--out", broker.url(topic)]
    for key, value in ((b"1", claim("a")), (b"2", claim("b")), (b"1", None)):
        produce(broker, topic, [value], key=key)
        qtf_command(*command, cwd=tmp_path)
    assert last_per_key(broker, f"{topic}.truths").task.tolist() == ["b"]
    assert (b'{"task":"a"}', None) in [(m.key, m.value) for m in consume(broker, f"{topic}.truths")]


@pytest.mark.parametrize("loss", ["retention", "recreated"])
def test_fault_4_lost_offsets_stop_the_run_until_told_to_go_on(broker, tmp_path, loss):
    topic = new_topic(broker)
    command = ["run", broker.url(topic), *STATE, "--out", "-"]
    produce(broker, topic, [claim("a")])
    qtf_command(*command, cwd=tmp_path)
    with closing(broker.admin()) as admin:
        if loss == "retention":
            produce(broker, topic, [claim("lost"), claim("b"), claim("c")])
            admin.delete_records({TopicPartition(topic, 0): 2})
        else:
            admin.delete_topics([topic])
            new_topic(broker, name=topic)
            produce(broker, topic, [claim("b"), claim("c")])  # so that offset 1 exists again
    for flags in ([], ["--follow"]):
        error = qtf_command(*command, *flags, cwd=tmp_path, code=2).stderr
        assert loss in error and "--skip-lost" in error
    assert tasks_in(qtf_command(*command, "--skip-lost", cwd=tmp_path).stdout)[-2:] == ["b", "c"]
    assert qtf.Engine.load(tmp_path / "state").truths().task.tolist() == ["a", "b", "c"]
    assert qtf_command(*command, cwd=tmp_path).stdout == ""


@pytest.mark.parametrize("skip", [False, True])
def test_fault_4_a_topic_recreated_under_a_running_service(broker, tmp_path, skip):
    topic = new_topic(broker)
    produce(broker, topic, [claim("a")])
    no_refresh = assign, {"qtf_connectors.kafka.source.METADATA_SECONDS": 3600}
    run = follow(broker, topic, tmp_path, *["--skip-lost"] * skip, rig=no_refresh)
    expect(run, "a")
    os.kill(run.pid, signal.SIGSTOP)  # so that its next fetch finds offset 1 in the new topic
    with closing(broker.admin()) as admin:
        admin.delete_topics([topic])
    new_topic(broker, name=topic)
    produce(broker, topic, [claim("b"), claim("c")])
    os.kill(run.pid, signal.SIGCONT)
    if skip:
        expect(run, "abc")
        run.stop()
    assert "recreated" in run.wait(0 if skip else 2).stderr
    held = qtf.Engine.load(tmp_path / "state").truths()
    assert dict(zip(held.task, held.claims, strict=True)) == dict.fromkeys("abc"[: 1 + 2 * skip], 1)


def test_fault_5_new_topics_and_partitions_are_found(broker, tmp_path):
    run = follow(broker, "later", tmp_path)
    run.until("Waiting for the topic later")
    new_topic(broker, name="later")
    produce(broker, "later", [claim("a")])
    expect(run, "a")
    with closing(broker.admin()) as admin:
        admin.create_partitions({"later": 3})
    produce(broker, "later", [claim("b")], partition=2)
    produce(broker, "later", [claim("c")], partition=0)
    expect(run, "abc")
    run.stop()


def test_fault_5_a_dead_broker_is_noticed_and_its_return_is_too(broker, tmp_path):
    topic, inbox = new_topic(broker), tmp_path / "in"
    produce(broker, topic, [claim("a")])
    inbox.mkdir()
    (inbox / "x.jsonl").write_text(json.dumps(claim("x")) + "\n")
    reader = follow(broker, topic, tmp_path, "--timeout", 6, "--out", "out", "--serve", 0)
    stopped = follow(broker, topic, inbox, "--timeout", 6, "--state", tmp_path / "other")
    writer = Run("run", inbox, "--follow", "--out", broker.url(topic), "--timeout", 6)
    idle = Run(
        "run",
        tmp_path / "none*",
        "--follow",
        "--out",
        broker.url(topic),
        "--timeout",
        6,
        "--serve",
        0,
    )
    served = {"source": Client(reader), "destination": Client(idle)}
    for client in served.values():
        client.until_ready()
    expect(reader, "a")
    expect(stopped, "a")
    writer.until(lambda: consume(broker, f"{topic}.truths"))
    broker.kill()
    killed = time.monotonic()
    try:
        (inbox / "y.jsonl").write_text(json.dumps(claim("y")) + "\n")
        for run in (reader, writer, stopped):
            run.until("is unreachable", timeout=8)
        time.sleep(max(killed + 6 - time.monotonic(), 0))  # by the clock, however slow the machine
        for role, client in served.items():
            (why,) = client.get("/readyz", 503)["why_not_ready"]
            assert f"{role}'s Kafka has been unreachable" in why
            assert client.metrics()["qtf_ready"] == 0
            client.get("/healthz")
        assert served["source"].get("/api/truths")["total"] == 1
        stopped.stop()
    finally:
        broker.start()
    for run in (reader, writer):
        run.until("is back")
    for client in served.values():
        client.until_ready()
    idle.stop()
    produce(broker, topic, [claim("b")])
    expect(reader, "ab")
    reader.stop()
    writer.stop()
    assert summary_of(tmp_path / "out")["read"] == 2
    assert sorted(last_per_key(broker, f"{topic}.truths").task) == ["x", "y"]


def test_lag_grows_while_the_run_is_stuck(broker, tmp_path):
    topic = new_topic(broker, partitions=2)
    rig = at_call, "qtf_stream.state.journal.Journal.stage", 2, "before", "hang"
    client = Client(follow(broker, topic, tmp_path, "--serve", 0, "--timeout", 6, rig=rig))
    produce(broker, topic, [claim("a")])
    client.until_read(1)
    client.run.until(lambda: client.metrics().get("qtf_source_lag_messages") == 0)
    produce(broker, topic, [claim(task) for task in "bcdef"])
    client.run.until(lambda: client.get("/api/status")["lag"] == 5)


def test_fault_5_a_broker_that_was_never_there_ends_the_run(tmp_path):
    nowhere = f"kafka://{HOST}:{free_port()}/claims"
    runs = [
        Run("run", nowhere, "--follow", "--out", "-", "--timeout", 3),
        Run("run", "-", "--out", nowhere, "--timeout", 3),
    ]
    for run in runs:
        assert "unreachable for 3 s" in run.wait(1).stderr


@pytest.mark.parametrize(
    "call",
    ["KafkaConsumer.poll", "KafkaProducer.send", "KafkaAdminClient.alter_group_offsets"],
)
def test_fault_6_a_hung_call_becomes_a_failing_exit(broker, tmp_path, kafka_client, call):
    target = CONFLUENT.get(call) if kafka_client == "confluent" else None
    topic = new_topic(broker)
    produce(broker, topic, [claim("a")])
    flags = ["--timeout", 3, "--out", broker.url(topic)]
    run = follow(
        broker,
        topic,
        tmp_path,
        *flags,
        rig=(at_call, target or f"kafka.{call}", 1, "before", "hang"),
    )
    assert "has hung for 6 s" in run.wait(1, timeout=30).stderr
    qtf_command("run", broker.url(topic), *STATE, "--out", broker.url(topic), cwd=tmp_path)
    assert last_per_key(broker, f"{topic}.truths").claims.tolist() == [1]


@pytest.mark.transport
def test_fault_7_aborted_claims_are_unseen_and_a_bounded_run_ends(broker, tmp_path):
    topic = new_topic(broker)
    command = ["run", broker.url(topic), *STATE, "--out", "-"]
    with closing(KafkaProducer(bootstrap_servers=broker.address, transactional_id=topic)) as sender:
        sender.init_transactions()
        for task in ("a", "aborted", "b", "aborted", "open"):
            sender.begin_transaction()
            sender.send(topic, json.dumps(claim(task)).encode()).get(30)
            if task != "open":
                (sender.abort_transaction if task == "aborted" else sender.commit_transaction)()
        assert tasks_in(qtf_command(*command, cwd=tmp_path).stdout) == ["a", "b"]
        sender.commit_transaction()
    time.sleep(0.5)  # the marker is written after the commit is acknowledged
    assert tasks_in(qtf_command(*command, cwd=tmp_path).stdout)[-1] == "open"


@pytest.mark.transport
def test_fault_8_every_codec_is_read_and_a_missing_one_is_named(broker, kafka_client):
    topic, codecs = new_topic(broker), ["gzip", "lz4", "snappy", "zstd"]
    for codec in codecs:
        settings = {"compression_type": codec, "linger_ms": 50}
        produce(broker, topic, [claim(codec) | {"padding": " " * 999}], settings)
    flags = ["--out", "-", "--out", broker.url(topic), "--kafka", "compression.type=zstd"]
    assert tasks_in(qtf_command("run", broker.url(topic), *flags).stdout) == codecs
    assert len(last_per_key(broker, f"{topic}.truths")) == 4
    without, has_own = (assign, {"kafka.codec.snappy": None}), kafka_client == "confluent"
    done = qtf_command("claims", broker.url(topic), rig=without, code=int(not has_own))
    assert "snappy,w,1" in done.stdout if has_own else "pip install python-snappy" in done.stderr


@pytest.mark.transport
def test_fault_9_a_refused_output_fails_the_run_and_is_sent_by_the_next(broker, tmp_path):
    topic = new_topic(broker)
    new_topic(broker, name=f"{topic}.truths", **{"max.message.bytes": "500"})
    produce(broker, topic, [claim("a" * 1000)])
    command = ["run", broker.url(topic), *STATE, "--out", broker.url(topic)]
    assert "max.message.bytes" in qtf_command(*command, cwd=tmp_path, code=1).stderr
    with closing(broker.admin()) as admin:
        admin.delete_topics([f"{topic}.truths"])
    new_topic(broker, name=f"{topic}.truths")
    qtf_command(*command, cwd=tmp_path)
    assert last_per_key(broker, f"{topic}.truths").claims.tolist() == [1]


def test_a_slow_sink_holds_the_source_back(broker, tmp_path):
    topic = new_topic(broker)
    produce(broker, topic, simulated(tasks=400)[0])
    stuck = (at_call, "qtf_connectors.kafka.sink.KafkaSink.publish", 2, "before", "hang")
    run = follow(
        broker, topic, tmp_path, "--out", broker.url(topic), "--batch-size", 100, rig=stuck
    )
    run.until(lambda: run.stdout)
    time.sleep(2)
    run.kill()
    qtf_command("export", "--state", "state", "--out", "out", cwd=tmp_path)
    assert summary_of(tmp_path / "out")["read"] == 200


@pytest.mark.transport
@pytest.mark.parametrize("protocol", ["SSL", "SASL_PLAINTEXT"])
def test_tls_and_sasl(broker, tmp_path, protocol):
    topic, secret = new_topic(broker), tmp_path / "password"
    produce(broker, topic, [claim("a")])
    url = f"kafka://{HOST}:{broker.listeners[protocol]}/{topic}"
    flags = ["run", url, "--out", url, "--timeout", 3, "--kafka", f"security.protocol={protocol}"]
    if protocol == "SSL":
        wrong, right, cause = (
            [],
            ["--kafka", f"ssl_cafile={broker.folder / 'ca.pem'}"],
            "certificate",
        )
    else:
        flags += ["--kafka", "sasl_mechanism=PLAIN", "--kafka", f"sasl_password=file:{secret}"]
        wrong, right, cause = [], [], "refused login"
    env = {"QTF_KAFKA_SASL_PLAIN_USERNAME": "qtf"}
    secret.write_text("guess-2\n")
    refused = qtf_command(*flags, *wrong, env=env, code=1).stderr
    assert cause in refused and "guess-2" not in refused
    secret.write_text("test-only\n")
    qtf_command(*flags, *right, "--timeout", 30, env=env)
    assert last_per_key(broker, f"{topic}.truths").task.tolist() == ["a"]


@pytest.mark.parametrize(
    ("source", "flags", "message"),
    [
        ("{url}", [], "there is no topic nothing"),
        ("{url}", ["--kafka", "colour=red"], "'colour' is not a setting"),
        ("{url}", ["--kafka", "enable.auto.commit=true"], "cannot be changed"),
        ("{url}", ["--kafka", "linger_ms=hush"], "takes a number"),
        ("{url}", ["--kafka", "ssl_password=env:QTF_UNSET"], "cannot be read"),
        ("{url}", ["--kafka", "security_protocol=SSL", "--kafka", "ssl_cafile=no.pem"], "no.pem"),
        ("{url}/more", [], "is not of the form"),
        ("kafka://me:hush@127.0.0.1/claims", [], "is not of the form"),
    ],
)
def test_mistakes(broker, source, flags, message):
    done = qtf_command("claims", source.format(url=broker.url("nothing")), *flags, code=2)
    assert message in done.stderr and "hush" not in done.stderr


def test_a_simulated_feed_keeps_its_pace(broker):
    qtf_command("simulate", "counts", "--tasks", 20, "--rate", 50, "--out", broker.url("paced"))
    times = pd.to_datetime([json.loads(m.value)["time"] for m in consume(broker, "paced")])
    assert len(times) == 100 and (times.max() - times.min()).total_seconds() > 1.8
