"""What is particular to `--kafka-client confluent`, and the JSON that both clients send."""

import json
import sys
from datetime import UTC, datetime, timedelta

import pyarrow as pa
import pytest

from qtf_connectors.formats.writers import encode_lines
from qtf_connectors.kafka.confluent import NAMES, UNSUPPORTED
from qtf_connectors.kafka.settings import DEFAULTS
from tests.connectors.test_kafka import claim, tasks_in
from tests.support.processes import qtf_command
from tests.support.topics import consume, new_topic, produce

CONFLUENT = "--kafka-client", "confluent"


def test_settings_keep_their_names(broker):
    assert {*NAMES, *UNSUPPORTED} <= DEFAULTS.keys()
    produce(broker, topic := new_topic(broker), [claim("a")])
    given = {name: DEFAULTS[name] for name in NAMES if type(DEFAULTS[name]) in (int, bool)}
    given |= {"compression_type": "gzip", "client_rack": "r", "send_buffer_bytes": 1 << 16}
    flags = [word for pair in given.items() for word in ("--kafka", "{}={}".format(*pair))]
    url = broker.url(topic)
    shown = qtf_command("run", url, *CONFLUENT, *flags, "--out", url, "--out", "-").stdout
    assert tasks_in(shown) == ["a"] and consume(broker, f"{topic}.truths")


def test_a_setting_that_it_would_refuse_is_explained(broker):
    url = broker.url(new_topic(broker))
    flags = ["--kafka", "sasl_kerberos_domain_name=a", "--out", url]
    assert "has no sasl_kerberos" in qtf_command("run", url, *CONFLUENT, *flags, code=2).stderr


def uninstall():
    del sys.modules["qtf_connectors.kafka.confluent"]
    sys.modules["confluent_kafka"] = None


def test_without_the_extra_it_is_named():
    done = qtf_command("claims", "kafka://127.0.0.1:1/a", *CONFLUENT, rig=(uninstall,), code=2)
    assert "`confluent` extra" in done.stderr


@pytest.mark.parametrize("copies", [1, 100])
def test_rows_are_encoded_alike_in_small_and_large_batches(copies):
    noon = datetime(2025, 1, 1, 12, tzinfo=UTC)
    columns = {
        "task": ['a\n"b"', "é\r", None, ""],
        "truth": [40.0, 1e-7, None, float("nan")],
        "claims": [1, 2**53 + 1, 0, -1],
        "time": [noon, noon + timedelta(microseconds=1500), None, datetime(1, 1, 1, tzinfo=UTC)],
    }
    rows = pa.record_batch({name: cells * copies for name, cells in columns.items()})
    found = list(map(json.loads, encode_lines(rows, table="t").splitlines()))
    times = ["2025-01-01T12:00:00Z", "2025-01-01T12:00:00.001500Z", None, "0001-01-01T00:00:00Z"]
    columns |= {"truth": [40.0, 1e-7, None, None], "time": times}
    wanted = [{"table": "t"} | {name: columns[name][k] for name in columns} for k in range(4)]
    assert found == wanted * copies and list(found[0]) == list(wanted[0])
