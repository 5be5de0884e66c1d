"""The dashboard on a large city with a month of history, as a Markdown table.

    python -m benchmarks.dashboard [--minutes 60]

Exits 1 if a target is missed.
"""

import argparse
import sqlite3
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.serving import CLIENTS, ORDERS, get, service, time_of, watch
from benchmarks.timing import report, timed
from qtf_stream.state import format as fmt

PLACES, DAYS, PEOPLE = 10_000, 30, 5000
FRESH_WINDOWS, ROUNDS, SAMPLES = 30, 3, 60
START, MONTH = pd.Timestamp("2025-03-01", tz="UTC"), "span=2592000"
TASKS = pa.array([f"place-{k}" for k in range(PLACES)])
WORKERS = pa.array([*(f"loop-{k}" for k in range(PLACES)), *(f"person-{k}" for k in range(PEOPLE))])
rng = np.random.default_rng(0)


def claims(first, stop, minutes):
    """In each window, each place has its loop's claim and a passer-by's. A few cannot be used."""
    window, place, is_person = np.indices((stop - first, PLACES, 2)).reshape(3, -1)
    age = (first + window) * minutes
    level = 60 + 35 * np.sin(2 * np.pi * (age / 1440 + place / PLACES))
    value = np.clip(level + rng.normal(0, 2 + 6 * is_person), 0, 100).round(1)
    worker = np.where(is_person, PLACES + rng.integers(PEOPLE, size=len(place)), place)
    value[(worker % 100 == 0) & (age % 14_400 < 1440) & (is_person == 0)] = 7  # frozen for a day
    value[rng.random(len(value)) < 1e-4] = 999
    columns = {"task": TASKS.take(place), "worker": WORKERS.take(worker), "value": value}
    return pa.table(columns | {"time": START + pd.to_timedelta(age, "min")})


def views():
    """For each view, a function that gives a request that has not been made before."""

    def any_time():
        return f"at={START + pd.Timedelta(minutes=rng.integers(DAYS * 1440)):%FT%R}"

    def own(path):
        return f"/api/dashboard/{path}"

    pick = rng.integers
    return {
        "The overview": lambda: own(f"overview?sort={rng.choice(ORDERS)}&offset={pick(1000)}"),
        "A place now": lambda: own(f"task?task=place-{pick(PLACES)}"),
        "A place on a past day": lambda: own(
            f"task?task=place-{pick(PLACES)}&span=86400&{any_time()}"
        ),
        "A place's month": lambda: own(f"task?task=place-{pick(PLACES)}&{MONTH}"),
        "A sensor's month": lambda: own(f"worker?worker=loop-{pick(PLACES)}&{MONTH}"),
        "A person's month": lambda: own(f"worker?worker=person-{pick(PEOPLE)}&{MONTH}"),
        "Rejects": lambda: f"/api/rejects?limit=20&offset={pick(1000)}",
    }


def delay(connection, path):
    started = time.monotonic()
    status, body = get(connection, path)
    assert status == 200, body
    return time.monotonic() - started


def ingest(connection, folder, rows, total, pages):
    """Seconds to take these rows while these pages are open, and their requests' delays."""
    pq.write_table(rows, folder / "draft")
    connection.close()  # the server may have done so, while it was idle
    with ThreadPoolExecutor(CLIENTS) as pool:
        finished = threading.Event()
        clients = [pool.submit(watch, connection.port, *one, finished) for one in enumerate(pages)]
        try:
            (folder / "draft").rename(folder / f"inbox/fresh-{total:012}.parquet")
            started = time_of(connection, total + 1)
            seconds = time_of(connection, total + len(rows)) - started
        finally:
            finished.set()
    return seconds, [took for client in clients for _, took in client.result()[1::2]]


def history_bytes(state):
    query = "SELECT total(length(arrow)) FROM parts WHERE name GLOB ?"
    with closing(sqlite3.connect(state / fmt.FILE)) as sql:
        names = fmt.PLACE_ROWS, fmt.FINAL_CLAIMS, fmt.FLAGS
        return sum(sql.execute(query, [f"{name}*"]).fetchone()[0] for name in names)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=int, default=60, help="in a window")
    minutes = parser.parse_args().minutes
    a_day, met = 1440 // minutes, []
    run = ["run", "inbox", "--window", f"{minutes}min", "--task-table", "places.csv"]
    run += ["--fill", "6h", "--horizon", "1h", "--state", "state", "--out", "out"]
    print("| Measure | Result | Target |\n|---|--:|--:|")
    with tempfile.TemporaryDirectory() as scratch:
        (folder := Path(scratch)).joinpath("inbox").mkdir()
        latitude, longitude = rng.random((2, PLACES))
        places = {"task": TASKS, "capacity": 100, "latitude": latitude, "longitude": longitude}
        pd.DataFrame(places).to_csv(folder / "places.csv", index=False)
        for day in range(DAYS):
            rows = claims(day * a_day, (day + 1) * a_day, minutes)
            pq.write_table(rows, folder / f"inbox/{day:02}.parquet")
        timed(*run, cwd=folder)
        window, total = DAYS * a_day, DAYS * len(rows)
        size, whole = history_bytes(folder / "state"), (folder / "state" / fmt.FILE).stat().st_size
        figure = f"{size / total:.0f} bytes a claim ({size / 1e9:.2f} GB of {whole / 1e9:.2f} GB)"
        report(f"The history of {total:,} claims, on disk", figure, "", True)

        with service(folder, *run) as connection:
            for name, request in views().items():
                delay(connection, request())  # which may load a kernel
                p95 = 1e3 * np.quantile(
                    [delay(connection, request()) for _ in range(SAMPLES)], 0.95
                )
                met.append(report(f"{name}: p95", f"{p95:.0f} ms", "under 300 ms", p95 < 300))
            requests = [*views().values()]
            pages = [requests[k // 2 % len(requests) if k % 2 else 0]() for k in range(CLIENTS)]
            times, delays = [], []
            for k in range(2 * ROUNDS):
                rows = claims(window, window := window + FRESH_WINDOWS, minutes)
                seconds, took = ingest(connection, folder, rows, total, pages * (k % 2))
                total, times, delays = total + len(rows), [*times, seconds], delays + took
    alone, polled = np.median(times[::2]), np.median(times[1::2])
    figure = f"{1 - alone / polled:.0%} ({polled:.1f} s against {alone:.1f} s)"
    what = f"Ingestion rate lost to {CLIENTS} open pages"
    met.append(report(what, figure, "at most 15%", alone >= 0.85 * polled))
    report("Their requests meanwhile: p95", f"{1e3 * np.quantile(delays, 0.95):.0f} ms", "", True)
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
