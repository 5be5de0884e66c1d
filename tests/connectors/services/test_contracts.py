"""What every source and every sink must do, as seen from the command line."""

import json
import sys
from collections import namedtuple

import pandas as pd
import pyarrow as pa
import pytest
from deltalake import write_deltalake

from tests.support import assert_same, summary_of
from tests.support.processes import Run, qtf_command
from tests.support.reading import write
from tests.support.servers import query
from tests.support.serving import Client
from tests.support.topics import consume, last_per_key, new_topic, produce

NAMES = ["plain", "'); drop table truths; --", 'a,"b"\n\\.\nc', "Zürich 🚗", "\\N", "NULL"]
STATE = ["--state", "state", "--repeats", "all", "--batch-size", 4]

Feed = namedtuple("Feed", "arguments send")  # `send` takes claims, and a client of the run


def claims(first, count):
    return [
        {"task": NAMES[k % len(NAMES)], "worker": f"w{k}", "value": float(k)}
        for k in range(first, first + count)
    ]


@pytest.fixture(params=["folder", "kafka", "url", "mqtt", "delta", "posts"])
def feed(request, tmp_path):
    sent = []
    if request.param == "folder":
        (tmp_path / "in").mkdir()
        return Feed(["in"], lambda new, _: write(tmp_path / f"in/{new[0]['worker']}.jsonl", new))
    if request.param == "kafka":
        topic = new_topic(broker := request.getfixturevalue("broker"), partitions=2)
        return Feed([broker.url(topic)], lambda new, _: produce(broker, topic, new))
    if request.param == "url":
        (pages := (site := request.getfixturevalue("website")).pages)["/"] = 200, "[]"

        def append(new, _):
            sent.extend(new)
            pages["/"] = 200, json.dumps(sent)

        return Feed([site.url, "--poll", "1s"], append)
    if request.param == "mqtt":
        server = request.getfixturevalue("mosquitto")
        return Feed([server.url("a/#")], lambda new, _: server.publish("a/b", map(json.dumps, new)))
    if request.param == "delta":
        folder, schema = tmp_path / "in", pa.Table.from_pylist(claims(0, 1)).schema
        write_deltalake(folder, schema.empty_table())
        return Feed(
            ["in"], lambda new, _: write_deltalake(folder, pa.Table.from_pylist(new), mode="append")
        )
    return Feed(["--accept-posts"], lambda new, client: client.post(new))


def test_a_source_gives_each_claim_once_across_a_restart(feed, tmp_path):
    command = ["run", *feed.arguments, *STATE, "--follow", "--serve", 0, "--out", "out"]
    bad = {"task": "plain", "worker": "w", "value": None}
    for new, read in ((claims(0, 9), 9), ([*claims(9, 6), bad], 16)):
        client = Client(run := Run(*command, cwd=tmp_path)).until_ready()
        if read == 9 and feed.arguments[0].startswith("mqtt"):
            run.until("Subscribed")
        feed.send(new, client)

        def counted(client=client):
            counts = client.get("/api/status")["counts"]
            return counts["read"] - counts["filtered"]

        run.until(lambda read=read: counted() == read)
        run.stop()
    summary = summary_of(tmp_path / "out")
    assert (summary["accepted"], summary["reasons"]) == (15, {"value is missing": 1})
    qtf_command("export", "--state", "state", "--claims", "--out", "saved", cwd=tmp_path)
    saved = pd.read_parquet(tmp_path / "saved/claims.parquet").sort_values("value")
    assert saved[["task", "worker", "value"]].to_dict("records") == claims(0, 15)


@pytest.mark.parametrize("kind", ["folder", "stdout", "kafka", "postgresql"])
def test_a_sink_ends_with_the_rows_that_export_gives(kind, request, tmp_path):
    place = {"folder": "out", "stdout": "-"}.get(kind)
    if kind == "kafka":
        prefix = new_topic(broker := request.getfixturevalue("broker"))
        place = broker.url(prefix)
    if kind == "postgresql":
        place = request.getfixturevalue("postgres").new_database()
    rows = [claim | {"op": "add"} for claim in claims(0, 24)]
    gone = [row | {"op": "drop"} for row in rows if row["task"] == "plain"]
    lines, flags = [], ["--retract-when", "op=drop", "--state", "state", "--out", place]
    for name, records in (("a", rows), ("b", [*gone, rows[1] | {"value": "many"}])):
        write(tmp_path / f"in/{name}.jsonl", records)
        lines += qtf_command("run", "in", *flags, cwd=tmp_path).stdout.split("\n")[:-1]
    qtf_command("export", "--state", "state", "--out", "saved", cwd=tmp_path)

    def table(name, key):
        if kind == "folder":
            return pd.read_parquet(tmp_path / f"out/{name}.parquet")
        if kind == "stdout":
            last = {row[key]: row for row in map(json.loads, lines) if row["table"] == name}
            return pd.DataFrame(row for row in last.values() if not row["deleted"])
        if kind == "kafka":
            return last_per_key(broker, f"{prefix}.{name}")
        return query(place, f"SELECT * FROM {name}")

    for name, columns in (("truths", "task truth lower upper"), ("abilities", "worker bias")):
        columns = [*columns.split(), "claims"]
        saved = pd.read_parquet(tmp_path / f"saved/{name}.parquet")
        assert_same(table(name, columns[0])[columns], saved[columns], rtol=1e-12)
    assert set(table("truths", "task").task) == set(NAMES[1:])
    rejects = {
        "folder": lambda: (tmp_path / "out/rejects.jsonl").read_text().splitlines(),
        "stdout": lambda: [line for line in lines if json.loads(line)["table"] == "rejects"],
        "kafka": lambda: [one.value.decode() for one in consume(broker, f"{prefix}.rejects")],
        "postgresql": lambda: list(query(place, "SELECT reason FROM rejects").reason),
    }[kind]()
    assert len(rejects) == 1 and "value is not a number" in rejects[0]


def without(library):
    for name in [name for name in sys.modules if name.startswith(("qtf_connectors.", library))]:
        if name.rpartition(".")[2] in ("mqtt", "polling", "postgres") or name.startswith(library):
            del sys.modules[name]
    vars(sys.modules["qtf_connectors"]).pop("postgres", None)
    sys.modules[library] = None


@pytest.mark.parametrize(
    ("library", "extra", "arguments"),
    [
        ("paho", "mqtt", "mqtt://127.0.0.1:1/a --out out"),
        ("httpx", "http", "http://127.0.0.1:1/a --out out"),
        (
            "fastavro",
            "avro",
            "kafka://127.0.0.1:1/a --schema-registry http://127.0.0.1:1 --out out",
        ),
        ("psycopg", "postgres", "a.jsonl --out postgresql://127.0.0.1:1/a"),
        ("deltalake", "delta", "table --out out"),
    ],
)
def test_a_missing_library_is_named_with_its_extra(library, extra, arguments, tmp_path):
    write(tmp_path / "a.jsonl", claims(0, 1))
    (tmp_path / "table/_delta_log").mkdir(parents=True)
    run = qtf_command("run", *arguments.split(), cwd=tmp_path, rig=(without, library), code=2)
    assert f"its `{extra}` extra" in run.stderr and library in run.stderr
