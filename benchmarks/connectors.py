"""Posts, PostgreSQL and flat files, each against a peer. Prints a Markdown table.

    python -m benchmarks.connectors [posts] [postgres] [formats]

Exits 1 if a target is missed.
"""

import io
import json
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from functools import partial
from http.client import HTTPConnection
from itertools import count
from pathlib import Path

import numpy as np
import psycopg
import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import csv

from benchmarks.timing import FIRST_RELEASE, QTF, ROOT, check_out, claims, python_on, race, report
from qtf_connectors.postgres import PostgresSink
from qtf_stream.claims.batch import TEXT
from qtf_stream.pipeline.protocols import RunContext
from tests.broker import HOST, free_port
from tests.support.servers import Postgres

POSTED, ARRAY, CLIENTS = 200_000, 100, 8
COMMITS, ROWS = 20, 10_000
FLAT_ROWS = 2_000_000
NOISE = 0.05  # between two runs of the same command
COLUMNS = "task, truth, lower, upper, claims, epoch, revision"
MERGE = (
    f"INSERT INTO bare SELECT {COLUMNS} FROM staged ON CONFLICT (task) DO UPDATE SET ({COLUMNS}) = "
    f"({', '.join(f'excluded.{name}' for name in COLUMNS.split(', '))})"
)


def rate(what, ours, theirs, rows, least=None):
    figure = f"{theirs / ours:.2f} ({rows / ours:,.0f} against {rows / theirs:,.0f} rows a second)"
    return report(what, figure, f"at least {least}" if least else "", theirs >= (least or 0) * ours)


@contextmanager
def service(scratch, *source):
    """Yields its port and its folder, and a function that waits until it has read so many rows."""
    folder, port = Path(tempfile.mkdtemp(dir=scratch)), free_port()
    (folder / "in").mkdir()
    flags = ["--follow", "--state", "state", "--out", "out", "--serve", str(port)]

    def until(rows):
        while True:
            with suppress(OSError), closing(HTTPConnection(HOST, port)) as connection:
                connection.request("GET", "/api/status")
                status = json.load(connection.getresponse())
                if status["ready"] and status["counts"]["read"] >= rows:
                    return
            time.sleep(0.02)

    with subprocess.Popen(
        [*QTF, "run", *source, *flags], cwd=folder, stderr=subprocess.DEVNULL
    ) as run:
        try:
            until(0)
            yield port, folder, until
        finally:
            run.kill()


def posts(scratch):
    rows = claims(POSTED).drop_columns("time").to_pylist()
    bodies = [json.dumps(rows[at : at + ARRAY]).encode() for at in range(0, POSTED, ARRAY)]

    def client(port, number):
        with closing(HTTPConnection(HOST, port)) as connection:
            for body in bodies[number::CLIENTS]:
                connection.request(
                    "POST", "/api/claims", body, {"Content-Type": "application/json"}
                )
                assert json.load(connection.getresponse())["accepted"] == ARRAY

    def posted():
        with (
            service(scratch, "--accept-posts") as (port, _, _),
            ThreadPoolExecutor(CLIENTS) as pool,
        ):
            started = time.perf_counter()
            list(pool.map(partial(client, port), range(CLIENTS)))
            return time.perf_counter() - started

    def dropped(arrays):
        with service(scratch, "in") as (_, folder, until):
            (draft := folder / "draft").mkdir()
            for at in range(0, len(bodies), arrays):
                (draft / f"{at:05}.jsonl").write_bytes(b"\n".join(bodies[at : at + arrays]) + b"\n")
            started = time.perf_counter()
            draft.rename(folder / "in/all")
            until(POSTED)
            return time.perf_counter() - started

    ours = np.median([posted() for _ in range(3)])
    met = True
    for arrays, what in ((1, "a file for each array"), (len(bodies), "one file")):
        theirs = np.median([dropped(arrays) for _ in range(3)])
        met &= rate(f"Posts, over a followed folder with {what}", ours, theirs, POSTED, 0.5)
    return met


def postgres(_):
    rng, revisions = np.random.default_rng(0), count(1)

    def commits():
        for _ in range(COMMITS):
            tasks = pa.array(rng.choice(10 * ROWS, ROWS, replace=False)).cast(TEXT)
            numbers = {name: rng.random(ROWS) for name in ("truth", "lower", "upper")}
            counts = {"claims": 5, "epoch": 1, "revision": next(revisions)}
            yield pa.table(
                {"task": tasks} | numbers | {n: np.full(ROWS, k) for n, k in counts.items()}
            )

    def ours():
        for rows in commits():
            sink.publish({"truths": rows.append_column("deleted", [np.zeros(ROWS, bool)])})

    def bare():
        for rows in commits():
            csv.write_csv(rows, text := io.BytesIO())
            with connection.cursor().copy("COPY staged FROM STDIN (FORMAT csv, HEADER)") as copy:
                copy.write(text.getvalue())
            connection.execute(MERGE)
            connection.commit()

    with (
        closing(Postgres()) as server,
        closing(PostgresSink(url := server.new_database(), RunContext())) as sink,
        psycopg.connect(url) as connection,
    ):
        ours()
        connection.execute("CREATE TABLE bare (LIKE truths INCLUDING ALL)")
        connection.execute("CREATE TEMP TABLE staged (LIKE truths) ON COMMIT DELETE ROWS")
        bare()
        took = race(ours=ours, bare=bare)
    return rate("PostgreSQL, over a bare COPY and merge", took.ours, took.bare, COMMITS * ROWS, 0.5)


def formats(scratch):
    check_out(FIRST_RELEASE, scratch)
    table, met = claims(FLAT_ROWS), True
    (folder := scratch / "flat").mkdir()
    csv.write_csv(table, folder / "a.csv")
    pq.write_table(table, folder / "a.parquet")
    table.to_pandas().to_json(folder / "a.jsonl", orient="records", lines=True, date_format="iso")

    def reading(name, root):
        arguments = ["-m", "qtf_stream", "claims", name, "--repeats", "all", "--out", "out"]
        return partial(python_on, root, *arguments, cwd=folder)

    for name in ("a.csv", "a.parquet", "a.jsonl"):
        took = race(ours=reading(name, ROOT), release=reading(name, scratch))
        what = f"`qtf claims` on {name[1:]}, over the first release"
        met &= rate(what, took.ours, took.release, FLAT_ROWS, 1 - NOISE)
    return met


def main():
    parts = {"posts": posts, "postgres": postgres, "formats": formats}
    print("| What | Ratio of rates | Target |\n|---|--:|--:|")
    with tempfile.TemporaryDirectory() as scratch:
        met = [parts[name](Path(scratch)) for name in sys.argv[1:] or parts]
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
