"""What is particular to PostgreSQL as a destination."""

import json
from contextlib import closing

import pyarrow as pa
import pytest

from qtf_connectors.postgres import PostgresSink
from qtf_stream.claims.batch import REJECTS, TEXT
from qtf_stream.pipeline.protocols import RunContext
from tests.support import ROOT
from tests.support.processes import qtf_command
from tests.support.reading import write
from tests.support.servers import query

CLAIM = {"task": "hall", "worker": "cam", "value": 4, "time": "2024-05-14 09:00"}


def change(epoch, revision, truth, task="hall", **more):
    row = {
        "truth": [truth or 0.0],
        "deleted": [truth is None],
        "epoch": [epoch],
        "revision": [revision],
    }
    return {"truths": pa.table({"task": pa.array([task], TEXT), **row, **more})}


@pytest.fixture
def sink(postgres):
    url = postgres.new_database()
    with closing(PostgresSink(url, RunContext())) as opened:
        yield opened, lambda statement: query(url, statement).to_numpy().tolist()


def test_an_older_revision_never_replaces_or_deletes_a_newer(sink):
    sink, rows = sink
    steps = [
        (1, 5, 50.0, 50),
        (1, 4, 40.0, 50),
        (1, 4, None, 50),
        (2, 1, 10.0, 10),
        (1, 9, 90.0, 10),
    ]
    for *step, expected in steps:
        sink.publish(change(*step))
        assert rows("SELECT truth FROM truths") == [[expected]]
    sink.publish(change(2, 2, None))
    assert rows("SELECT truth FROM truths") == []


def test_new_columns_are_added_and_a_resent_reject_is_kept_once(sink):
    sink, rows = sink
    rejects = {"rejects": pa.table([["a.csv, row 2"], ["no task"], ["\0"]], schema=REJECTS)}
    sink.publish(change(1, 1, 1.0) | rejects)
    sink.publish(change(1, 2, 2.0, percent=[20.0]) | rejects)
    assert rows("SELECT truth, percent FROM truths") == [[2, 20]]
    assert rows("SELECT reason, record FROM rejects") == [["no task", "\u2400"]]


def test_names_that_it_cannot_hold_stay_apart(sink):
    sink, rows = sink
    long = "".join(map(chr, range(0x4E00, 0x4E00 + 3000)))
    for name in (f"{long}a", f"{long}b", "a\0b", "ab"):
        sink.publish(change(1, 1, 1.0, name))
    assert rows("SELECT count(*) FROM truths") == [[4]]


def test_mistakes_are_explained_without_the_password(postgres, tmp_path):
    url, file = postgres.new_database(), write(tmp_path / "a.jsonl", [CLAIM])
    qtf_command("fit", file, "--out", url)
    for place, flags, message in (
        (url, ["--window", "5min"], "another key"),
        (url.replace(postgres.PASSWORD, "test-only-wrong"), [], "authentication failed"),
        (f"{url}x", [], "does not exist"),
        (f"{url}?test-only", [], "not of the form"),
    ):
        log = qtf_command("run", file, "--out", place, *flags, code=2).stderr
        assert message in log and "test-only" not in log


def test_every_query_of_the_grafana_dashboard_gives_rows(postgres, tmp_path):
    url = postgres.new_database()
    qtf_command("simulate", "city", "--tasks", 3, "--windows", 12, "--out", "city", cwd=tmp_path)
    write(tmp_path / "bad.jsonl", [CLAIM | {"value": "x"}])
    sources = ["city/claims.parquet", "bad.jsonl"]
    qtf_command("run", *sources, "--window", "5min", "--out", url, cwd=tmp_path)
    query(url, (ROOT / "deploy/grafana/reader.sql").read_text())
    url += "?options=-crole%3Dgrafana"
    dashboard = json.loads((ROOT / "deploy/grafana/dashboard.json").read_text())
    (variable,) = dashboard["templating"]["list"]
    place = query(url, variable["query"]).iloc[0, 0]
    queries = [target["rawSql"] for panel in dashboard["panels"] for target in panel["targets"]]
    assert len(queries) >= 4
    for text in queries:  # with its macros expanded, as Grafana does
        text = text.replace(
            "$__timeFilter(window_start)", "window_start BETWEEN '2000-01-01' AND now()"
        )
        assert len(query(url, text.replace("${place:sqlstring}", f"'{place}'"))), text
