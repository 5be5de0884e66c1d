"""The claims' two writers: a transactional producer, and a log file that is rotated."""

import json
import random
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

from confluent_kafka import KafkaException, Producer

START = datetime(2025, 1, 1, tzinfo=UTC)
TICK_SECONDS = 0.2  # at least; each is a minute of event time
ABORTED_SHARE = 0.15


class Writers:
    """Event time stands still while Kafka is down, so no claim has any excuse to be late."""

    def __init__(self, address, topic, log, seed):
        self.acknowledged, self.aborted = [], 0
        self._topic, self._log, self._rng = topic, log, random.Random(seed)
        self._lock, self._stop, self._rotations = threading.Lock(), threading.Event(), 0
        self._producer = Producer(
            {
                "bootstrap.servers": address,
                "transactional.id": f"writer-{topic}",
                "sticky.partitioning.linger.ms": 0,
                "topic.metadata.refresh.interval.ms": 1000,
                "metadata.max.age.ms": 300_000,
                "reconnect.backoff.max.ms": 500,
                "log_level": 0,
            }
        )
        _until_decided(self._producer.init_transactions)
        self._tick(0)
        self._thread = ThreadPoolExecutor(1)
        self._writing = self._thread.submit(self._write)

    def stop(self):
        self._stop.set()
        self._thread.shutdown()
        self._writing.result()

    def rotate(self, copying, numbered):
        """By renaming, or by copying and truncating. `numbered` files are not among the sources."""
        log, self._rotations = self._log, self._rotations + 1
        with self._lock:
            rotated = log.with_stem(f"{log.stem}-{self._rotations:04}")
            if numbered:
                older = {int(old.suffix[1:]): old for old in log.parent.glob(f"{log.name}.*")}
                for number in sorted(older, reverse=True):
                    older[number].rename(f"{log}.{number + 1}")
                rotated = f"{log}.1"
            shutil.copy(log, rotated) if copying else log.rename(rotated)
            log.write_text("")

    def _write(self):
        minute = 0
        while not self._stop.wait(TICK_SECONDS):
            self._tick(minute := minute + 1)

    def _tick(self, minute):
        producer, claims = self._producer, self._claims(minute, "app", 20)
        try:
            producer.begin_transaction()
            for claim in claims:
                producer.produce(self._topic, json.dumps(claim))
            producer.flush()  # so that an aborted transaction is in the log too
            if is_committed := self._rng.random() > ABORTED_SHARE:
                _until_decided(producer.commit_transaction)
        except KafkaException as error:
            if not error.args[0].txn_requires_abort():
                raise
            is_committed = False
        if not is_committed:
            _until_decided(producer.abort_transaction)
        self.aborted += len(claims) * (not is_committed)
        lines = self._claims(minute, "sensor", 5)
        with self._lock, self._log.open("a") as file:
            file.writelines(json.dumps(claim) + "\n" for claim in lines)
        self.acknowledged += lines + claims * is_committed

    def _claims(self, minute, kind, count):
        rng, time = self._rng, START + timedelta(minutes=minute)
        return [
            {
                "task": f"place-{(place := rng.randrange(12))}",
                "worker": f"{kind}-{rng.randrange(40)}",
                "value": round(50 + 10 * place + minute % 97 + rng.gauss(0, 5), 3),
                "time": (time + timedelta(seconds=rng.randrange(60))).isoformat(),
            }
            for _ in range(count)
        ]


def _until_decided(call):
    while True:
        try:
            return call(30)
        except KafkaException as error:
            if not error.args[0].retriable():
                raise
