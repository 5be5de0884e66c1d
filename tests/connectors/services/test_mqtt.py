"""MQTT, against mosquitto."""

import json
import subprocess
from contextlib import closing

import pytest
import trustme

from tests.broker import HOST
from tests.support import summary_of, tool
from tests.support.processes import Run, assign, at_call, qtf_command
from tests.support.servers import Mosquitto

QUICK = {"qtf_connectors.mqtt.QUIET_SECONDS": 0.5}
BARE = ["--task", "$topic[1]", "--worker", "$topic[2]", "--value", "$value"]
SAVED = [*BARE, "--repeats", "all", "--state", "state", "--out", "out"]


def once(*arguments, **options):
    return qtf_command(*arguments, rig=(assign, QUICK), **options)


def test_topics_name_the_place_and_the_sensor(mosquitto):
    for topic, payload in (("city/hall/cam", "4"), ("city/yard/loop", "0"), ("town/x/y", "9")):
        mosquitto.publish(topic, [payload], retain=True)
    rows = once("claims", mosquitto.url("city/+/#"), *BARE).stdout.replace('"', "").splitlines()
    assert sorted(row.split(",")[:3] for row in rows[1:]) == [
        ["hall", "cam", "4"],
        ["yard", "loop", "0"],
    ]


@pytest.mark.parametrize("version", ["5", "3.1.1"])
def test_a_session_keeps_messages_and_a_retained_one_counts_once(version, mosquitto, tmp_path):
    command, env = ["run", mosquitto.url("city/#"), *SAVED], {"QTF_MQTT_VERSION": version}
    mosquitto.publish("city/hall/cam", ["4"], retain=True)
    once(*command, cwd=tmp_path, env=env)
    mosquitto.publish("city/hall/loop", map(str, range(50)))
    mosquitto.publish("city/hall/door", ["6"], retain=True)
    mosquitto.publish("city/hall/door", [""], retain=True)  # which only clears it
    for _ in range(2):
        once(*command, cwd=tmp_path, env=env)
        summary = summary_of(tmp_path / "out")
        assert summary["read"] == summary["accepted"] == 52


def test_a_message_that_was_not_committed_comes_again(mosquitto, tmp_path):
    command = ["run", mosquitto.url("city/#"), *SAVED]
    rig = at_call, "qtf_stream.state.journal.Journal.stage", 1, "after", "die"
    (run := Run(*command, "--follow", cwd=tmp_path, rig=rig)).until("Subscribed")
    mosquitto.publish("city/hall/cam", ["4"])
    run.wait(-9)
    once(*command, cwd=tmp_path)
    assert summary_of(tmp_path / "out")["accepted"] == 1


def test_a_broker_that_forgot_the_session_is_reported(mosquitto, tmp_path):
    mosquitto.publish("city/hall/cam", ["4"], retain=True)
    once("run", mosquitto.url("city/#"), *SAVED, cwd=tmp_path)
    with closing(Mosquitto(tmp_path)) as other:
        assert "lost the session" in once("run", other.url("city/#"), *SAVED, cwd=tmp_path).stderr


def test_tls_and_passwords(tmp_path):
    authority, passwords = trustme.CA(), tmp_path / "passwords"
    authority.cert_pem.write_to_path(trusted := tmp_path / "ca.pem")
    authority.issue_cert(HOST).private_key_and_cert_chain_pem.write_to_path(pem := tmp_path / "pem")
    subprocess.run(
        [tool("mosquitto_passwd"), "-c", "-b", passwords, "qtf", "test-only"], check=True
    )
    settings = [f"certfile {pem}", f"keyfile {pem}", f"password_file {passwords}"]
    with closing(Mosquitto(tmp_path, *settings)) as server:
        login = {"auth": {"username": "qtf", "password": "test-only"}}
        claim = json.dumps({"task": "hall", "worker": "cam", "value": 4})
        server.publish("a", [claim], True, tls={"ca_certs": str(trusted)}, **login)
        url = server.url("a", "mqtts")
        env = {"QTF_MQTT_USERNAME": "qtf", "QTF_MQTT_PASSWORD": "test-only"}
        assert "QTF_MQTT_CAFILE" in once("claims", url, env=env, code=2).stderr
        env["QTF_MQTT_CAFILE"] = str(trusted)
        assert "hall" in once("claims", url, env=env).stdout
        refused = once("claims", url.replace("//", "//qtf:mistaken@"), env=env, code=2).stderr
        assert "QTF_MQTT_PASSWORD" in refused and "mistaken" not in refused


@pytest.mark.parametrize(
    ("url", "code", "message"),
    [
        ("mqtt://127.0.0.1:1", 2, "mqtt://HOST:PORT/FILTER"),
        ("mqtt://127.0.0.1:1/a/#/b", 2, "not a topic filter"),
        ("mqtt://127.0.0.1:1/a", 1, "unreachable for 3 s"),
    ],
)
def test_a_wrong_address_is_explained(url, code, message):
    assert message in qtf_command("claims", url, "--timeout", 3, code=code).stderr
