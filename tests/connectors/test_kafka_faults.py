"""Ways in which a real Kafka differs from a simple log."""

import json
import re
import sys
import time
from contextlib import closing

import pytest
from confluent_kafka import Producer
from kafka import KafkaProducer, errors
from kafka.partitioner.default import murmur2

from tests.broker import Broker
from tests.connectors.test_kafka import STATE, claim, expect, follow
from tests.support import summary_of
from tests.support.feeds import FLAGS, at
from tests.support.processes import patch, qtf_command
from tests.support.states import edit_fact
from tests.support.topics import consume, new_topic, produce

pytestmark = pytest.mark.usefixtures("kafka_client")


def test_a_log_that_was_truncated_and_written_again_is_not_skipped(broker, tmp_path):
    """The broker loses the end of its log in a crash, and hands out those offsets again."""
    (folder := tmp_path / "broker").mkdir()
    own, command = Broker(folder), [*STATE, "--out", "out"]
    own.start()
    try:
        topic = new_topic(own)
        produce(own, topic, [claim(f"a{k}") for k in range(6)])
        (segment,) = folder.glob(f"data/{topic}-0/*.log")
        length = segment.stat().st_size
        produce(own, topic, [claim(f"b{k}") for k in range(4)])
        qtf_command("run", own.url(topic), *command, cwd=tmp_path)
        own.kill()
        with segment.open("r+b") as file:
            file.truncate(length)
        own.start()
        produce(own, topic, [claim(f"c{k}") for k in range(6)])
        refused = qtf_command("run", own.url(topic), *command, cwd=tmp_path, code=2)
        assert "up to offset 10, but has since been truncated to 6" in refused.stderr
        qtf_command("run", own.url(topic), *command, "--skip-lost", cwd=tmp_path)
        assert summary_of(tmp_path / "out")["tasks"] == 16
    finally:
        own.kill()


@pytest.mark.long
def test_a_marker_from_a_later_leader_is_no_truncation(broker, tmp_path):
    (folder := tmp_path / "broker").mkdir()
    own, command = Broker(folder), [*STATE, "--out", "out"]
    own.start()
    try:
        topic = new_topic(own)
        writer = Producer(
            {"bootstrap.servers": own.address, "transactional.id": topic, "log_level": 0}
        )
        writer.init_transactions(60)
        writer.begin_transaction()
        writer.produce(topic, json.dumps(claim("a")))
        writer.flush()
        own.kill()
        own.start()
        writer.commit_transaction(60)
        qtf_command("run", own.url(topic), *command, cwd=tmp_path)
        produce(own, topic, [claim("b")])
        qtf_command("run", own.url(topic), *command, cwd=tmp_path)
        assert summary_of(tmp_path / "out")["read"] == 2
    finally:
        own.kill()


def test_a_marker_that_ends_a_quiet_partition_keeps_no_window_open(broker, tmp_path, kafka_client):
    topic = new_topic(broker, partitions=2)
    settings = {"bootstrap_servers": broker.address, "transactional_id": topic}
    with closing(KafkaProducer(**settings)) as producer:
        producer.init_transactions()
        producer.begin_transaction()
        producer.send(
            topic, b'{"task": "q", "worker": "w", "value": 1, "time": 1735722060}', partition=0
        )
        producer.commit_transaction()
    produce(
        broker, topic, [at("09:00"), *[at("09:20", task=f"t{k}") for k in range(3000)]], partition=1
    )
    run = follow(broker, topic, tmp_path, *FLAGS, "--batch-size", 5, rig=(note_backlogs,))
    # librdkafka may queue all of the other partition before the marker.
    run.until("backlog ()" if kafka_client == "confluent" else "backlog (1,)")


def note_backlogs():
    def noting(measure):
        def wrapper(backlog, *arguments):
            measure(backlog, *arguments)
            print("backlog", backlog.partitions, file=sys.stderr, flush=True)

        return wrapper

    patch("qtf_connectors.kafka.backlog.Backlog.measure", noting)


def fail_once(target, error):
    def failing(function):
        errors_left = [error]

        def wrapper(*arguments, **keywords):
            if errors_left:
                raise errors_left.pop()()
            return function(*arguments, **keywords)

        return wrapper

    patch(target, failing)


def test_a_leader_that_has_just_gone_is_waited_for(broker, tmp_path):
    topic = new_topic(broker)
    produce(broker, topic, [at("09:00")])
    rig = fail_once, "kafka.KafkaAdminClient.list_partition_offsets", errors.UnknownBrokerIdError
    expect(run := follow(broker, topic, tmp_path, *FLAGS, rig=rig), ["lot"])
    assert "is back" in run.stop().stderr


def test_a_topic_that_gains_an_id_is_the_same_topic(broker, tmp_path):
    topic = new_topic(broker)
    command = ["run", broker.url(topic), *STATE, "--out", "out"]
    produce(broker, topic, [claim("a")])
    qtf_command(*command, cwd=tmp_path)
    edit_fact(
        tmp_path / "state",
        f"kafka:{topic}",
        lambda text: re.sub('"id": "[^"]*"', '"id": "None"', text),
    )
    produce(broker, topic, [claim("b")])
    qtf_command(*command, cwd=tmp_path)
    assert summary_of(tmp_path / "out")["read"] == 2


@pytest.mark.parametrize("refused", [False, True])
def test_results_that_would_expire_get_a_warning(broker, tmp_path, refused):
    (tmp_path / "a.csv").write_text("task,worker,value\na,w,1\n")
    prefix = f"expiring-{time.time_ns()}"
    rig = fail_once, "kafka.KafkaAdminClient.create_topics", errors.PolicyViolationError
    if not refused:
        new_topic(broker, name=f"{prefix}.truths")
    done = qtf_command(
        "run", "a.csv", "--out", broker.url(prefix), cwd=tmp_path, rig=refused and rig
    )
    assert f"{prefix}.truths" in done.stderr and done.stderr.count("will expire") == 1


@pytest.mark.transport
def test_a_key_goes_to_the_partition_that_java_would_choose(broker, tmp_path):
    """Or, after a change of client, compaction would keep a stale row beside the new one."""
    (tmp_path / "a.csv").write_text(
        "task,worker,value\n" + "".join(f"t{k},w,1\n" for k in range(50))
    )
    topic = new_topic(broker, partitions=7)
    qtf_command("claims", "a.csv", "--out", broker.url(topic), cwd=tmp_path)
    messages = consume(broker, topic)
    assert len(messages) == 50
    assert all(one.partition == (murmur2(one.key) & 0x7FFFFFFF) % 7 for one in messages)
