"""The faults, and a run of them in a seeded order."""

import json
import random
import signal
import time
from collections import Counter
from contextlib import ExitStack, closing, suppress
from typing import NamedTuple

from tests.chaos import checker
from tests.chaos.brokers import Brokers
from tests.chaos.service import Service
from tests.chaos.writers import Writers

TOPIC, PREFIX = "claims", "results"
FLAGS = ["--window", "5min", "--grace", "30min", "--repeats", "all", "--batch-size", 200]
CATCH_UP_SECONDS = 30  # with no progress, after the last fault


class Faults:
    """Each public method is one. Their order is seeded, but where each lands is up to chance."""

    def __init__(self, brokers, service, writers, rng):
        self._brokers, self._service, self._writers, self._rng = brokers, service, writers, rng

    def kill_service(self):
        self._service.restart(signal.SIGKILL)

    def stop_service(self):
        self._service.restart(signal.SIGTERM)

    def pause_service(self):
        self._service.send(signal.SIGSTOP)
        time.sleep(self._rng.expovariate(1 / 1.5))
        self._service.send(signal.SIGCONT)

    def fill_disk(self):
        with self._service.full_disk(self._rng.choice([0, 20_000, 200_000])):
            self._service.supervise(self._rng.uniform(1, 3))

    def rename_log(self):
        self._writers.rotate(copying=False, numbered=self._rng.random() < 0.5)

    def truncate_log(self):
        self._writers.rotate(copying=True, numbered=self._rng.random() < 0.5)

    def kill_broker(self):
        self._whole().kill(self._rng.choice(self._brokers.nodes), self._rng.uniform(0, 3))

    def pause_broker(self):
        self._whole().pause(self._rng.choice(self._brokers.nodes), self._rng.uniform(1, 7))

    def change_leader(self):
        topics = [TOPIC, TOPIC, f"{PREFIX}.truths", "__consumer_offsets", "__transaction_state"]
        self._whole().change_leader(self._rng.choice(topics), self._rng.randrange(1000))

    def add_partition(self):
        self._whole().add_partition(TOPIC)

    def rolling_restart(self):
        brokers, service = self._whole(), self._service
        service.supervise(1)
        before = len(service.exits)
        brokers.restart_in_turn()
        service.supervise(2)
        service.problems += [f"a rolling restart ended it: {e}" for e in service.exits[before:]]

    def _whole(self):
        self._service.supervise()
        self._brokers.heal()
        return self._brokers


class Outcome(NamedTuple):
    evidence: checker.Evidence
    problems: list  # with the service's exits; the checker finds the rest
    exits: Counter  # that no fault asked for, by their message
    aborted: int


def run(seed, counts, nodes, folder, is_small_disk=False, loses=False):
    """Inject so many of each fault. The service keeps its state and results in `folder`/disk."""
    rng, names, log = random.Random(seed), list(Counter(counts).elements()), folder / "in/log.jsonl"
    rng.shuffle(names)
    for made in (log.parent, disk := folder / "disk"):
        made.mkdir(exist_ok=True)
    with closing(Brokers(folder, nodes)) as brokers, ExitStack() as stack:
        brokers.start(TOPIC)
        writers, url = Writers(brokers.address, TOPIC, log, seed), f"kafka://{brokers.address}"
        stack.callback(writers.stop)
        command = ["run", f"{url}/{TOPIC}", log.parent, *FLAGS, "--state", "state"]
        command += ["--out", "out", "--out", f"{url}/{PREFIX}"]
        service = Service(command, disk, is_small_disk, loses)
        stack.callback(lambda: service.run.kill())
        service.run.until(lambda: _rows_read(disk), timeout=120)
        faults, started = Faults(brokers, service, writers, rng), time.monotonic()
        for number, name in enumerate(names, 1):
            progress = f"{_rows_read(disk):,} of {len(writers.acknowledged):,} claims read"
            print(f"{time.monotonic() - started:4.0f} s: {number}. {name}; {progress}", flush=True)
            getattr(faults, name)()
            service.supervise(rng.expovariate(1.0))
        brokers.heal()
        writers.stop()
        _catch_up(service, disk, len(writers.acknowledged))
        service.finish()
        evidence = checker.gather(
            writers.acknowledged, brokers.address, TOPIC, PREFIX, disk / "out"
        )
    return Outcome(evidence, service.problems, Counter(service.exits), writers.aborted)


def _catch_up(service, disk, claims):
    read, since = 0, time.monotonic()
    while read < claims:
        service.supervise(0.5)
        if (now := _rows_read(disk)) > read:
            read, since = now, time.monotonic()
        elif time.monotonic() - since > CATCH_UP_SECONDS:
            service.problems.append(f"it stopped at {read:,} of {claims:,} claims")
            return
    service.supervise(3)  # as it may have only just started


def _rows_read(disk):
    with suppress(FileNotFoundError):
        return json.loads((disk / "out/summary.json").read_text())["read"]
    return 0
