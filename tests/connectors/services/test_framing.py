"""Messages that are not plain JSON objects. The Avro is encoded here by hand."""

import json
import struct

import pytest

from tests.support import summary_of
from tests.support.processes import Run, qtf_command
from tests.support.topics import new_topic, produce


def long(number):
    number, data = (number << 1) ^ (number >> 63), b""
    while number > 127:
        number, data = number >> 7, data + bytes([number & 127 | 128])
    return data + bytes([number])


def text(data):
    return long(len(data)) + data


def framed(schema, *parts):
    return b"\0" + schema.to_bytes(4) + b"".join(parts)


def record(name, **fields):
    return {
        "type": "record",
        "name": name,
        "fields": [{"name": n, "type": t} for n, t in fields.items()],
    }


def page(schema, **more):
    return 200, json.dumps({"schema": json.dumps(schema), **more})


CLAIM = record("Claim", task="string", worker="string", value="double")
NORTH = framed(7, text(b"north"), text(b"cam"), struct.pack("<d", 41))


@pytest.fixture
def claims(broker):
    def run(values, *flags, code=0, **message):
        produce(broker, topic := new_topic(broker), values, **message)
        done = qtf_command("claims", broker.url(topic), "--repeats", "all", *flags, code=code)
        rows = done.stdout.replace('"', "").splitlines()[1:]
        return [row.rstrip(",") for row in rows], done.stderr

    return run


def test_avro_is_read_with_each_schema_fetched_once(claims, website):
    website.pages |= {
        "/schemas/ids/7": page(CLAIM),
        "/schemas/ids/9": page("", schemaType="PROTOBUF"),
    }
    values = [NORTH, NORTH[:-1], NORTH + b"x", framed(8, b"x"), framed(8, b"y"), framed(9), NORTH]
    rows, log = claims(values, "--schema-registry", website.url)
    assert rows == ["north,cam,41"] * 2 and len(website.requests) == 3
    for reason in ("2 rejected: not valid Avro", "2 rejected: the registry has no", "neither Avro"):
        assert reason in log
    assert (
        "Confluent framing, and not JSON; for Avro, pass --schema-registry"
        in claims([NORTH], code=2)[1]
    )
    assert (
        "check the address" in claims([NORTH], "--schema-registry", f"{website.url}/x", code=2)[1]
    )


def test_debeziums_types_and_references_and_keys_are_decoded(claims, website):
    share = {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 3}
    loose = record("Loose", scale="int", value="bytes")
    row = record(
        "Row",
        share=share,
        loose=loose | {"connect.name": "io.debezium.data.VariableScaleDecimal"},
        day={"type": "int", "connect.name": "io.debezium.time.Date"},
    )
    reference = {"name": "Row", "subject": "row", "version": 1}
    website.pages["/subjects/row/versions/1"] = page(row)
    website.pages["/schemas/ids/1"] = page(
        record("Change", after=["null", "Row"]), references=[reference]
    )
    website.pages["/schemas/ids/2"] = page("string")
    value = framed(1, long(1), text((1234).to_bytes(2)), long(1), text(b"\x19"), long(19857))
    flags = [
        "--task",
        "$key",
        "--worker",
        "after.loose",
        "--value",
        "after.share",
        "--time",
        "after.day",
    ]
    rows, _ = claims([value], *flags, "--schema-registry", website.url, key=framed(2, text(b"lot")))
    assert len(rows) == 1 and rows[0].startswith("lot,2.5,1.234,2024-05-14")


def test_a_registry_that_is_down_is_waited_for(broker, website, tmp_path):
    website.pages["/schemas/ids/7"] = 503, ""
    produce(broker, topic := new_topic(broker), [NORTH])
    run = Run(
        "run", broker.url(topic), "--schema-registry", website.url, "--out", "out", cwd=tmp_path
    )
    run.until("is unreachable")
    website.pages["/schemas/ids/7"] = page(CLAIM)
    run.wait()
    summary = summary_of(tmp_path / "out")
    assert summary["read"] == summary["accepted"] == 1


def test_framed_json_needs_no_registry(claims):
    values = [framed(3, json.dumps({"worker": "cam", "value": 41}).encode())]
    assert claims(values, "--task", "$key.id", key=framed(4, b'{"id": 5}'))[0] == ["5,cam,41"]


def test_a_bare_value_is_a_field(claims):
    flags = ["--task", "$key", "--worker", ""]
    values = [b"4", b"0", b'"2.5"', b" 7\n", b"FULL", b"nothing"]
    rows, log = claims(values, *flags, "--value", "$value", "--value-map", "full=100", key=b"hall")
    assert rows == [f"hall,,{value}" for value in (4, 0, 2.5, 7, 100)] and "1 rejected" in log
    assert "--value '$value'" in claims([b"4"], *flags, key=b"hall", code=2)[1]


def test_a_transform_sees_a_messages_parts(claims, tmp_path):
    (file := tmp_path / "t.py").write_text(
        "def claims(record):\n"
        "    worker, value = record['$value'].split('=')\n"
        "    yield {'task': record['$key'], 'worker': worker, 'value': value}\n"
    )
    assert claims([b"cam=4"], "--transform", f"{file}:claims", key=b"hall")[0] == ["hall,cam,4"]
