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

from benchmarks.timing import QTF, claims, report, timed

HISTORY, FRESH = 5_000_000, 5_000_000  # claims, at 5 a task
CLIENTS, ROUNDS = 20, 7
RUN = ["run", "inbox", "--out", "out", "--target-width", "100"]
ORDERS = ["name", "-truth", "truth", "-recent", "claims", "-width"]  # the dashboard's menus
WORKER_ORDERS = ["-claims", "-precision", "precision", "-bias", "bias", "name"]


def get(connection, path):
    connection.request("GET", path)
    answer = connection.getresponse()
    return answer.status, answer.read()


def page(number, task):
    """Half of the readers have the overview open, each in its own order, and half a task."""
    k = number // 2 % len(ORDERS)
    overview = f"overview?sort={ORDERS[k]}&worker_sort={WORKER_ORDERS[k]}"
    return f"/api/dashboard/{f'task?task={task}' if number % 2 else overview}"


def watch(port, number, path, finished):
    """Ask what a page asks, once a second. Returns each answer's status and delay."""
    answers, due = [], time.monotonic() + number / CLIENTS
    with closing(HTTPConnection("127.0.0.1", port)) as connection:
        while not finished.wait(due - time.monotonic()):
            due += 1
            for one in ("/api/status", path):
                started = time.monotonic()
                answers.append((get(connection, one)[0], time.monotonic() - started))
    return answers


@contextmanager
def service(folder, *arguments):
    """Start a run, and yield a connection to it once it is ready."""
    command = [*QTF, *arguments, "--follow", "--serve", "0"]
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
    shutil.rmtree(folder / "copy", ignore_errors=True)
    shutil.copytree(folder / "state", folder / "copy")
    with (
        service(folder, *RUN, "--state", "copy") as connection,
        ThreadPoolExecutor(CLIENTS) as pool,
    ):
        fresh.hardlink_to(folder / "fresh.parquet")
        started = time_of(connection, HISTORY + 1)
        pages = enumerate(page(*one) for one in enumerate(tasks))
        clients = [pool.submit(watch, connection.port, *one, finished) for one in pages]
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
