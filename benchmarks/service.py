"""Kafka throughput and latency, and the costs of durability. Prints a Markdown table.

    python -m benchmarks.service [throughput] [latency] [durability]

Exits 1 if a target is missed. The first two need Java and Maven.
"""

import json
import multiprocessing
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from kafka import KafkaConsumer, KafkaProducer, TopicPartition

from benchmarks.timing import QTF, ROUNDS, claims, race, report
from tests.broker import Broker
from tests.support.topics import consume, new_topic

THROUGHPUT_CLAIMS = 1_000_000
RATE, LATENCY_SECONDS = 1000, 60
HISTORY = 10_000_000


def timed(*arguments, cwd):
    started = time.perf_counter()
    subprocess.run([*QTF, *arguments], cwd=cwd, check=True, stderr=subprocess.DEVNULL)
    return time.perf_counter() - started


def reader(address, topic, partitions, **settings):
    consumer = KafkaConsumer(bootstrap_servers=address, metrics_enabled=False, **settings)
    consumer.assign([TopicPartition(topic, p) for p in range(partitions)])
    consumer.seek_to_beginning()
    return closing(consumer)


def throughput(broker, folder):
    """The bare loop has the same client settings, and sends the very messages that we did."""
    topic = new_topic(broker, partitions=4)
    pq.write_table(claims(THROUGHPUT_CLAIMS), folder / "claims.parquet")
    timed("claims", "claims.parquet", "--out", broker.url(topic), cwd=folder)
    ours = timed("run", broker.url(topic), "--state", "a", "--out", broker.url("a"), cwd=folder)
    outputs = [(m.key, m.value) for t in ("a.truths", "a.abilities") for m in consume(broker, t)]
    bare_topic = new_topic(broker)

    started, read, sent = time.perf_counter(), 0, 0
    settings = {"linger_ms": 50, "batch_size": 1 << 17, "metrics_enabled": False}
    with (
        reader(broker.address, topic, 4) as consumer,
        closing(KafkaProducer(bootstrap_servers=broker.address, **settings)) as producer,
    ):
        while read < THROUGHPUT_CLAIMS:
            read += sum(map(len, consumer.poll(100, 65_536).values()))
            due = len(outputs) * read // THROUGHPUT_CLAIMS
            for key, value in outputs[sent:due]:
                producer.send(bare_topic, value, key)
            sent = due
        producer.flush()
    bare = time.perf_counter() - started
    return report(
        f"Kafka to Kafka, {THROUGHPUT_CLAIMS:,} in and {sent:,} out: rate against a bare loop",
        f"{bare / ours:.0%} ({ours:.1f} s against {bare:.1f} s)",
        "at least 70%",
        bare / ours >= 0.7,
    )


def feed(address, topic, sent):
    rows = claims(RATE * LATENCY_SECONDS).drop_columns("time").to_pylist()
    times = defaultdict(list)
    with closing(KafkaProducer(bootstrap_servers=address, metrics_enabled=False)) as producer:
        producer.partitions_for(topic)
        started = time.time()
        for k, row in enumerate(rows):
            time.sleep(max(started + k / RATE - time.time(), 0))
            times[row["task"]].append(time.time())
            producer.send(topic, json.dumps(row).encode(), row["task"].encode())
    sent.put(dict(times))


def latency(broker, folder):
    """From each claim's send to another client's receipt of a truth that counts it."""
    topic, context = new_topic(broker, partitions=4), multiprocessing.get_context("spawn")
    new_topic(broker, name="b.truths")
    command = [*QTF, "run", broker.url(topic), "--state", "b", "--follow", "--out", broker.url("b")]
    sent, seen, counted = context.Queue(), defaultdict(list), 0
    with (
        subprocess.Popen(command, cwd=folder, stderr=subprocess.DEVNULL) as service,
        reader(broker.address, "b.truths", 1) as consumer,
    ):
        try:
            time.sleep(8)  # for the service to start
            context.Process(target=feed, args=(broker.address, topic, sent)).start()
            deadline = time.time() + 3 * LATENCY_SECONDS
            while counted < RATE * LATENCY_SECONDS and time.time() < deadline:
                for batch in consumer.poll(100, 10_000).values():
                    for row in (json.loads(message.value) for message in batch):
                        new = max(row["claims"] - len(seen[row["task"]]), 0)
                        seen[row["task"]] += [time.time()] * new
                        counted += new
        finally:
            service.terminate()
    delays = np.concatenate([np.subtract(seen[task], at) for task, at in sent.get().items()])
    median, p99 = 1e3 * np.quantile(delays, [0.5, 0.99])
    return report(
        f"Latency from produce to published truth, at {RATE:,} claims a second: p99",
        f"{p99:.0f} ms (median {median:.0f} ms)",
        "under 250 ms",
        p99 < 250,
    )


def durability(folder):
    pq.write_table(claims(HISTORY), folder / "history.parquet")
    run = partial(timed, "run", "history.parquet", "--out", "out", cwd=folder)
    states = [f"state-{k}" for k in range(ROUNDS)]
    fresh, again = iter(states), iter(states)
    took = race(
        plain=run,
        durable=lambda: run("--state", next(fresh)),
        restart=lambda: run("--state", next(again)),
    )
    plain, durable, restart, state = took.plain, took.durable, took.restart, folder / states[0]
    size = sum(file.stat().st_size for file in state.iterdir()) / HISTORY
    (state / "snapshot.bin").unlink()
    rebuild = run("--state", state)
    rows = [
        (
            f"Slowing by `--state`, on {HISTORY:,} claims from Parquet",
            f"{durable / plain - 1:.0%} ({durable:.1f} s against {plain:.1f} s)",
            "at most 30%",
            durable / plain <= 1.3,
        ),
        (
            "Restarting on them, against ingesting them",
            f"{restart / durable:.0%} ({restart:.1f} s)",
            "at most 25%",
            restart / durable <= 0.25,
        ),
        ("The same with no snapshot", f"{rebuild / durable:.0%} ({rebuild:.1f} s)", "", True),
        ("The state folder's size", f"{size:.0f} bytes a claim", "", True),
    ]
    return all([report(*row) for row in rows])  # noqa: C419


def main(parts):
    print("| Measure | Result | Target |\n|---|--:|--:|")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        subprocess.run([*QTF, "demo"], check=True, capture_output=True)  # fills the kernel cache
        met = [durability(folder)] if "durability" in parts else []
        if on_kafka := [part for part in (throughput, latency) if part.__name__ in parts]:
            broker = Broker(folder)
            broker.start()
            try:
                met += [part(broker, folder) for part in on_kafka]
            finally:
                broker.kill()
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or ["throughput", "latency", "durability"]))
