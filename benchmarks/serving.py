"""Measure how much polling clients slow ingestion, with 1M tasks in the state, as a Markdown table.

    python -m benchmarks.serving

Exits 1 if the target is missed.
"""

import json
import re
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from benchmarks.service import timed
from benchmarks.timing import QTF, claims, report

HISTORY, FRESH = 5_000_000, 5_000_000  # claims, at 5 a task
CLIENTS, ROUNDS = 20, 7
RUN = ["run", "inbox", "--out", "out", "--target-width", "100"]
TASK_ORDERS = ["task", "-truth", "truth", "-updated", "claims"]  # the dashboard's menus
WORKER_ORDERS = ["-claims", "-precision", "precision", "-bias", "bias", "worker"]


def get(connection, path):
    connection.request("GET", path)
    answer = connection.getresponse()
    return answer.status, answer.read()


def watch(port, number, task, finished):
    """Ask what the dashboard asks, once a second. Returns each answer's status and delay."""
    paths = [
        "/api/status",
        f"/api/truths?latest=false&sort={TASK_ORDERS[number % len(TASK_ORDERS)]}&limit=10",
        f"/api/abilities?sort={WORKER_ORDERS[number % len(WORKER_ORDERS)]}&limit=6",
        "/api/rejects?limit=5",
        f"/api/truths?task={task}&limit=60",
        f"/api/explanation?task={task}",
    ]
    answers, due = [], time.monotonic() + number / CLIENTS
    with closing(HTTPConnection("127.0.0.1", port)) as connection:
        while not finished.wait(due - time.monotonic()):
            due += 1
            for path in paths:
                started = time.monotonic()
                answers.append((get(connection, path)[0], time.monotonic() - started))
    return answers


@contextmanager
def service(folder):
    """Start a run on a copy of the state, and yield a connection to it once it is ready."""
    shutil.rmtree(folder / "copy", ignore_errors=True)
    shutil.copytree(folder / "state", folder / "copy")
    command = [*QTF, *RUN, "--state", "copy", "--follow", "--serve", "0"]
    with subprocess.Popen(command, cwd=folder, stderr=subprocess.PIPE, text=True) as process:
        try:
            port = int(re.search(r":(\d+)/", process.stderr.readline())[1])
            with closing(HTTPConnection("127.0.0.1", port)) as connection:
                while get(connection, "/readyz")[0] != 200:
                    time.sleep(0.1)
                yield connection
        finally:
            process.kill()


def time_of(connection, rows):
    """Wait until the run has committed this many rows, and return the time."""
    while json.loads(get(connection, "/api/status")[1])["counts"]["read"] < rows:
        time.sleep(0.1)
    return time.monotonic()


def ingest(folder, tasks):
    """Time the fresh claims while a client polls for each task. Return the seconds and answers."""
    finished, fresh = threading.Event(), folder / "inbox/fresh.parquet"
    with service(folder) as connection, ThreadPoolExecutor(CLIENTS) as pool:
        fresh.hardlink_to(folder / "fresh.parquet")
        started = time_of(connection, HISTORY + 1)
        clients = [pool.submit(watch, connection.port, *one, finished) for one in enumerate(tasks)]
        try:
            seconds = time_of(connection, HISTORY + FRESH) - started
        finally:
            finished.set()
    fresh.unlink()
    return seconds, [answer for client in clients for answer in client.result()]


def main():
    with tempfile.TemporaryDirectory() as scratch:
        folder, rows = Path(scratch), claims(HISTORY + FRESH)
        (folder / "inbox").mkdir()
        pq.write_table(rows[:HISTORY], folder / "inbox/history.parquet")
        pq.write_table(rows[HISTORY:], folder / "fresh.parquet")
        tasks = rows["task"][: HISTORY : HISTORY // CLIENTS].to_pylist()
        timed(*RUN, "--state", "state", cwd=folder)
        # The two take turns, so that any drift in the machine's speed affects both alike.
        rounds = [(ingest(folder, []), ingest(folder, tasks)) for _ in range(ROUNDS)]
    alone, polled = np.median([[seconds for seconds, _ in pair] for pair in rounds], axis=0)
    statuses, delays = np.concatenate([answers for _, (_, answers) in rounds]).T
    median, p99 = 1e3 * np.quantile(delays, [0.5, 0.99])
    loss, answered = 1 - alone / polled, statuses == 200
    pace = len(statuses) / sum(seconds for _, (seconds, _) in rounds)
    print("| Measure | Result | Target |\n|---|--:|--:|")
    lines = [
        (
            f"Ingestion rate lost to {CLIENTS} clients",
            f"{loss:.0%} ({polled:.1f} s against {alone:.1f} s)",
            "at most 15%",
            loss <= 0.15,
        ),
        (
            "Requests answered",
            f"{answered.sum():,} of {len(answered):,} ({pace:.0f} a second)",
            "all",
            answered.all(),
        ),
        ("Their latency: p99", f"{p99:.0f} ms (median {median:.0f} ms)", "", True),
    ]
    return int(not all([report(*line) for line in lines]))  # noqa: C419


if __name__ == "__main__":
    sys.exit(main())
