"""Claims come in by post or MQTT and results go to PostgreSQL, while everything is interrupted."""

import json
import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.client import HTTPConnection, HTTPException
from itertools import count
from threading import Event

import pandas as pd
import pytest

from tests.broker import HOST, free_port
from tests.support import summary_of
from tests.support.processes import Run, qtf_command
from tests.support.servers import query

FLAGS = ["--id", "id", "--repeats", "all", "--window", "5min", "--grace", "1h", "--state", "state"]
KEYS = {"truths": ["task", "window_start"], "abilities": ["worker"]}


def batch(number):
    return [
        {"id": f"{number}-{k}", "task": f"p{k % 4}", "worker": f"w{k % 7}"}
        | {"value": 50 + (number * k) % 11, "time": 1_735_722_000 + 30 * number}
        for k in range(12)
    ]


@pytest.mark.parametrize("kills", [3, pytest.param(20, marks=pytest.mark.long)])
@pytest.mark.parametrize("way", ["posts", "mqtt"])
def test_nothing_acknowledged_is_lost_or_doubled(way, kills, mosquitto, postgres, tmp_path):
    port, database, enough, acknowledged = free_port(), postgres.new_database(), Event(), []
    source = ["--accept-posts", "--serve", port] if way == "posts" else [mosquitto.url("city/#")]

    def send(claims):
        if way == "mqtt":
            return mosquitto.publish("city/a", map(json.dumps, claims)) is None
        (connection := HTTPConnection(HOST, port, timeout=60)).connect()
        with connection.sock:
            connection.request("POST", "/api/claims", json.dumps(claims), headers)
            with connection.getresponse() as response:
                return response.status == 200

    def write():
        """Each batch is sent again until it is acknowledged."""
        for claims in map(batch, count()):
            if enough.wait(0.01):
                return
            while not _attempt(send, claims):
                time.sleep(0.02)
            acknowledged.extend(claims)

    def start():
        return Run(
            "run", *source, *FLAGS, "--follow", "--out", "out", "--out", database, cwd=tmp_path
        )

    def stored():
        with suppress(Exception):
            return query(database, "SELECT sum(claims) AS n FROM truths").n[0] or 0
        return 0

    headers, rng, run = {"Content-Type": "application/json"}, random.Random(kills), start()
    run.until("Subscribed" if way == "mqtt" else "Serving")
    with ThreadPoolExecutor(1) as pool:
        writing = pool.submit(write)
        try:
            for _ in range(kills):
                before = stored()
                run.until(lambda before=before: stored() > before)
                time.sleep(rng.uniform(0, 0.3))
                run.kill()
                run = start()
            before = stored()
            run.until(lambda: stored() > before)
            postgres.crash()
            try:
                run.until("PostgreSQL at")
            finally:
                postgres.start()
            run.until("is back")
            if way == "mqtt":
                mosquitto.close()
                mosquitto.start()
                before = len(acknowledged)
                run.until(lambda: len(acknowledged) > before)
        finally:
            enough.set()
            start() if not run.alive else None  # or the last batch would be sent for ever
        writing.result()
    run.until(lambda: stored() >= len(acknowledged))
    assert postgres.PASSWORD not in run.stop().stderr
    assert not any(postgres.PASSWORD.encode() in f.read_bytes() for f in tmp_path.glob("state/*"))
    assert stored() == len(acknowledged) == summary_of(tmp_path / "out")["accepted"]
    qtf_command("export", "--state", "state", "--out", "saved", cwd=tmp_path)
    for name, key in KEYS.items():
        saved = pd.read_parquet(tmp_path / f"saved/{name}.parquet").sort_values(key)
        table = query(database, f"SELECT * FROM {name} ORDER BY {', '.join(key)}")[saved.columns]
        assert _rows(table) == _rows(saved)


def _attempt(send, claims):
    with suppress(OSError, HTTPException):
        return send(claims)
    return False


def _rows(table):
    return table.astype(object).where(table.notna(), None).to_numpy().tolist()
