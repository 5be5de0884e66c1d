"""The dashboard's routes answer in every kind of run, whatever a link asks for."""

import json
from itertools import product

import pandas as pd
import pytest

from tests.support.serving import drop, serve

TIMES = [
    "",
    "&at=0001-01-01",
    "&at=9999-12-31T23:59",
    "&at=2025-03-30T01:20Z&span=1",
    "&span=2678400",
]
LINKS = [
    *(
        f"dashboard/overview?sort={sort}"
        for sort in ("-truth", "-share", "-recent", "-width", "bad")
    ),
    *(f"dashboard/overview?show={show}&pin=a&worker_pin=w0" for show in ("full", "silent", "done")),
    "dashboard/overview?search=%25&worker_search=%00&offset=99&worker_offset=99&worker_sort=-bias",
    *(f"dashboard/task?task={task}{time}" for task, time in product(("a", "none", ""), TIMES)),
    *(f"dashboard/worker?worker={who}{time}" for who, time in product(("w0", "none"), TIMES)),
    "dashboard/worker?worker=w0&task=none",
    *(
        f"claims?worker=w0&{edge}={year}-01-01"
        for edge in ("since", "until")
        for year in ("0001", "9999")
    ),
    *(
        f"truths?task=a&{edge}={year}-01-01"
        for edge in ("since", "until")
        for year in ("0001", "9999")
    ),
    *(
        "explanation?task=a&window_start=0001-01-01",
        "claims?worker=",
        "flags?task=a",
        "rejects?reason=no",
    ),
]


@pytest.mark.parametrize(
    "flags",
    [
        "--target-width 10% --close-after 1s",
        "--window 1d --calendar Europe/London --fill 2d --horizon 1d --retain 3d --state state "
        "--grace 1s",
        "--window 5min --method qtf-m --bounds 0,inf --target-width 5 --repeats all --grace 1s",
    ],
)
def test_no_link_is_a_server_error(tmp_path, flags):
    times = pd.date_range("2025-03-26", periods=50, freq="5h", tz="UTC")
    rows = [
        (task, worker, 9 + k % 4, t)
        for k, t in enumerate(times)
        for task in (f"t{k}", "a")
        for worker in ("w0", "")
    ]
    client = serve(tmp_path, *flags.split()).until_ready()
    ask_everything(client)
    drop(tmp_path, pd.DataFrame(rows, columns=["task", "worker", "value", "time"]))
    client.until_read(len(rows)).run.until(lambda: client.get("/api/truths", final="true")["total"])
    ask_everything(client)
    assert client.get("/api/dashboard/worker", worker="w0")["newest"]


def ask_everything(client):
    for link in LINKS:
        with client.open(f"/api/{link}") as answer:
            assert answer.status < 500, (link, client.run.stderr)
            body = json.load(answer)
            assert "dashboard" not in link or "error" not in body or "sort is" in body["error"]
