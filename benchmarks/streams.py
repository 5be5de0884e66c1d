"""From Kafka to Kafka with either client: the rate against Quix Streams, and the latency.

    python -m benchmarks.streams [throughput] [latency]

Prints a Markdown table. Exits 1 if a target is missed. It needs Java and Maven, and for the first
part the environment that `make .venv/quix` makes.
"""

import json
import multiprocessing
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import closing
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from confluent_kafka import Consumer, Producer, TopicPartition

from benchmarks.timing import QTF, ROOT, claims, cost_of, race, report
from qtf_stream.evaluation.simulation.city import city
from qtf_stream.evaluation.simulation.simulator import Crowd
from tests.broker import Broker
from tests.support.topics import new_topic

QUIX = ROOT / ".venv/quix/bin/python", ROOT / "benchmarks/quix_mean.py"
PLACES, WINDOWS, PARTITIONS = 1000, 400, 4
TARGETS = {"kafka-python": 1, "confluent": 3}
RATE, LATENCY_SECONDS = 1000, 60


def reader(address, topic):
    """The benchmark's own clients are confluent-kafka's, which leave the two cores to the run."""
    consumer = Consumer({"bootstrap.servers": address, "group.id": topic, "log_level": 0})
    consumer.assign([TopicPartition(topic, 0, 0)])
    return closing(consumer)


def throughput(broker, folder):
    """The claims are keyed by place, as Quix Streams needs. Each run has a new state and topics."""
    source, rows = new_topic(broker, PARTITIONS), city(Crowd(PLACES, 200, 1.5), WINDOWS).claims
    pq.write_table(rows.drop_columns("id"), folder / "city.parquet")
    load = "claims", "city.parquet", "--repeats", "all", "--out", broker.url(source)
    cost_of(*QTF, *load, "--kafka-client", "confluent", cwd=folder)
    sent = {}

    def contender(client):
        def run():
            prefix = f"out-{time.time_ns()}"
            output = new_topic(broker, name=f"{prefix}.truths")
            command = *QUIX, broker.address, source, output, str(len(rows))
            if client:
                command = *QTF, "run", broker.url(source), "--window", "5min", "--state", "state"
                command += "--out", broker.url(prefix), "--kafka-client", client
            with tempfile.TemporaryDirectory(dir=folder) as scratch:
                cost_of(*command, cwd=scratch)
            with reader(broker.address, output) as consumer:
                _, sent[client] = consumer.get_watermark_offsets(TopicPartition(output, 0))

        return run

    took = vars(race(3, quix=contender(None), **{client: contender(client) for client in TARGETS}))
    for client, target in TARGETS.items():
        ratio, sizes = took["quix"] / took[client], f"{sent[client]:,} rows against {sent[None]:,}"
        figure = f"{ratio:.1f} ({took[client]:.1f} s against {took['quix']:.1f} s; {sizes})"
        what = f"Rate over Quix Streams' on {len(rows):,} claims, with `{client}`"
        yield report(what, figure, f"at least {target}", ratio >= target)


def feed(address, topic, sent, windowed):
    """With windows, the claims go round the places, and are dated as they are sent."""
    rows = claims(RATE * LATENCY_SECONDS).drop_columns("time").to_pylist()
    times, producer = defaultdict(list), Producer({"bootstrap.servers": address, "log_level": 0})
    producer.list_topics(topic)
    started = time.time()
    for k, row in enumerate(rows):
        time.sleep(max(started + k / RATE - time.time(), 0))
        if windowed:
            row |= {"task": f"place-{k % PLACES}", "time": time.time()}
        times[row["task"]].append(time.time())
        producer.produce(topic, json.dumps(row), row["task"])
    producer.flush()
    sent.put(dict(times))


def delays(broker, folder, client, windowed):
    """From each claim's send to another client's receipt of a truth that counts it."""
    topic, context = new_topic(broker, PARTITIONS), multiprocessing.get_context("spawn")
    command = [*QTF, "run", broker.url(topic), "--state", topic, "--follow", "--repeats", "all"]
    command += ["--out", broker.url(topic), "--kafka-client", client]
    sent, seen, counts, total = context.Queue(), defaultdict(list), defaultdict(int), 0
    with (
        reader(broker.address, new_topic(broker, name=f"{topic}.truths")) as consumer,
        subprocess.Popen(
            command + ["--window", "1min", "--grace", "5s"] * windowed,
            cwd=folder,
            stderr=subprocess.DEVNULL,
        ) as service,
    ):
        try:
            time.sleep(6)  # for the service to start
            context.Process(target=feed, args=(broker.address, topic, sent, windowed)).start()
            deadline = time.time() + 3 * LATENCY_SECONDS
            while total < RATE * LATENCY_SECONDS and time.time() < deadline:
                if message := consumer.poll(0.1):
                    key, row = message.key(), json.loads(message.value())
                    new, counts[key] = row["claims"] - counts[key], row["claims"]
                    seen[row["task"]] += [time.time()] * new
                    total += new
        finally:
            service.terminate()
    return np.concatenate([np.subtract(seen[task], at) for task, at in sent.get().items()])


def latency(broker, folder):
    for windowed in (False, True):
        for client in TARGETS:
            median, p99 = 1e3 * np.quantile(delays(broker, folder, client, windowed), [0.5, 0.99])
            what = f"Latency {'with' if windowed else 'without'} windows, with `{client}`: p99"
            yield report(what, f"{p99:.0f} ms (median {median:.0f} ms)", "under 100 ms", p99 < 100)


def main(names):
    print("| Measure | Result | Target |\n|---|--:|--:|")
    parts = [part for part in (throughput, latency) if part.__name__ in names or not names]
    with tempfile.TemporaryDirectory() as scratch:
        broker = Broker(Path(scratch))
        broker.start()
        try:
            met = [met for part in parts for met in part(broker, Path(scratch))]
        finally:
            broker.kill()
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
