"""These tests cover the server's start-up, access control, OpenAPI document, metrics and events."""

import re
import resource
import socket
from contextlib import ExitStack, suppress

import pandas as pd
import pytest
from openapi_spec_validator import validate

from qtf_stream.service.http.app import create_app
from qtf_stream.service.http.routes import OWN, ROUTES
from qtf_stream.service.monitoring.monitor import Monitor
from tests.support import ROOT, frame, simulated
from tests.support.processes import assign, at_call, qtf_command
from tests.support.sensors import panel, wave
from tests.support.serving import DESCRIPTION, drop, serve

ONE = frame([("a", "w", 1.0)])
OPEN = ["/healthz", "/readyz", "/openapi.json"]


def test_the_description_is_valid_and_has_every_route():
    validate(DESCRIPTION)
    *routes, _ = create_app(Monitor(None, simulated=False), ROUTES).routes
    assert list(dict.fromkeys(route.path for route in routes)) == list(DESCRIPTION["paths"])
    manual = (ROOT / "docs/reference/http.md").read_text()
    for path, item in DESCRIPTION["paths"].items():
        if f"GET {path}".startswith(OWN):
            continue
        for name in (path, *(parameter["name"] for parameter in item["get"]["parameters"])):
            assert f"`{name}`" in manual


def test_it_is_alive_but_not_ready_while_the_state_loads(tmp_path):
    rig = at_call, "qtf_stream.state.journal.Journal.engine", 1, "before", "hang"
    client = serve(tmp_path, "--state", "state", rig=rig)
    client.get("/healthz")
    assert client.get("/readyz", 503)["why_not_ready"] == ["loading the state"]
    assert "loading the state" in client.get("/api/truths", 503)["error"]
    assert client.get("/api/status")["revision"] is None
    assert client.metrics()["qtf_ready"] == 0


def test_a_bounded_run_ends_as_it_would_unserved(tmp_path):
    drop(tmp_path, ONE)
    run = qtf_command("replay", "in", "--out", "out", "--serve", ":0", cwd=tmp_path)
    assert "Serving at http://127.0.0.1:" in run.stderr
    assert (tmp_path / "out/truths.parquet").exists()


@pytest.mark.parametrize("where", ["file", "environment"])
def test_a_token_guards_the_data_alone(tmp_path, where):
    (tmp_path / "token").write_text("s3cret\n")
    drop(tmp_path, ONE)
    flags, env = (
        (["--token-file", "token"], {}) if where == "file" else ([], {"QTF_TOKEN": "s3cret"})
    )
    client = serve(tmp_path, *flags, token="s3cret", env=env).until_read(1)
    assert client.get("/api/truths", headers={"Host": "qtf.example"})["total"] == 1
    client.headers = {}
    for path in DESCRIPTION["paths"]:
        client.get(path, 200 if path in OPEN else 401)
    for wrong in ("Bearer s3cre", "Bearer s3cret2", "Basic s3cret", "Bearer é", "Bearer"):
        client.get("/metrics", 401, {"Authorization": wrong})
    assert "s3cret" not in client.run.stop().stderr


def test_without_a_token_only_loopback_names_are_answered(tmp_path):
    client = serve(tmp_path).until_ready()
    for host in ("localhost", "LOCALHOST:80", "[::1]:8000", "127.0.0.1"):
        assert client.get("/openapi.json", headers={"Host": host}) == DESCRIPTION
    for host in ("qtf.example", "localhost.example:80", "127.0.0.1.example"):
        client.get("/api/truths", 403, {"Host": host})


def test_other_paths_lead_only_to_the_dashboard(tmp_path):
    client = serve(tmp_path)
    assert client.code("/api/truths", method="POST") == 405
    assert client.code("/api/nothing") == client.code("/../server.py") == 404
    with client.open("/") as page:
        assert page.headers.get_content_type() == "text/html"
        assert page.headers["Content-Security-Policy"].startswith("default-src 'self';")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--serve 0.0.0.0:0", "give a bearer token"),
        ("--serve [::]:0", "give a bearer token"),
        ("--serve localhost", "give a port or HOST:PORT"),
        ("--serve 70000", "give a port or HOST:PORT"),
        ("--serve 0 --token-file missing", "cannot be read"),
        ("--serve 0 --token-file empty", "no usable token"),
        ("--serve 0 --token-file token --no-auth", "drop one"),
        ("--no-auth", "add --serve"),
    ],
)
def test_mistakes_are_refused_before_binding(tmp_path, flags, message):
    (tmp_path / "empty").write_text("\n")
    (tmp_path / "token").write_text("s3cret")
    rig = at_call, "socket.create_server", 1, "before", "die"
    run = qtf_command("run", "-", "--out", "-", *flags.split(), cwd=tmp_path, rig=rig, code=2)
    assert message in run.stderr


def test_a_port_in_use_is_refused_before_anything_is_made(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        flags = ["--out", "out", "--state", "state", "--serve", taken.getsockname()[1]]
        run = qtf_command("run", "-", *flags, cwd=tmp_path, code=2)
    assert "already in use" in run.stderr and not any(tmp_path.iterdir())


def test_flags_and_the_intervals_record_reach_the_api_and_the_metrics(tmp_path):
    claims = panel(wave(60), [0, 1, -1]).drop(columns="window_start")
    claims = pd.concat([claims, claims[claims.worker == "s0"].assign(worker="s0-relay")])
    known = claims[:120:12].assign(truth=wave(60)[:40:4])[["task", "time", "truth"]]
    known.to_csv(tmp_path / "known.csv", index=False)
    drop(tmp_path, claims)
    client = serve(tmp_path, "--window", "5min", "--known", "known.csv").until_read(len(claims))
    client.run.until(lambda: client.get("/api/status")["intervals"]["checked"] == 10)
    (row,) = client.get("/api/abilities", flag="copy")["rows"]
    assert (row["worker"], row["copy_of"]) == ("s0-relay", "s0")
    assert row["flagged_since"] == "2025-01-01T01:10:00Z"
    metrics, coverage = client.metrics(), client.get("/api/status")["intervals"]["coverage"]
    assert metrics["qtf_flagged_workers", "copy"] == 1
    assert metrics["qtf_intervals_coverage"] == coverage >= 0.8


def test_metrics_count_what_happened_and_are_all_in_the_manual(tmp_path):
    at = "2025-01-01T00:00:00Z"
    rows = [("a", "w", 1.0, at), ("a", "v", 2.0, at), ("", "w", 1.0, at), ("a", "w", None, at)]
    drop(tmp_path, frame(rows, "time"))
    rig = assign, {"qtf_stream.service.monitoring.metrics.MAX_REASONS": 1}
    client = serve(tmp_path, "--state", "state", "--window", "1h", rig=rig).until_read(4)
    client.run.until(lambda: client.metrics()["qtf_tasks"] == 1)
    metrics = client.metrics()
    expected = {
        ("qtf_rows_total", "accepted"): 2,
        ("qtf_rows_total", "rejected"): 2,
        ("qtf_rejects_total", "no task"): 1,
        ("qtf_rejects_total", "other"): 1,
        ("qtf_published_rows_total", "rejects"): 2,
        ("qtf_flagged_workers", "stuck"): 0,
        "qtf_workers": 2,
        "qtf_ready": 1,
    }
    assert {name: metrics[name] for name in expected} == expected
    for name in ("commit_seconds_count", "state_bytes", "watermark_age_seconds", "revision"):
        assert metrics[f"qtf_{name}"] > 0
    assert metrics["process_resident_memory_bytes"] > 0
    served = set(re.findall(r"^# TYPE (qtf_\w+)", client.get("/metrics"), re.M))
    described = set(re.findall(r"`(qtf_\w+)", (ROOT / "docs/reference/http.md").read_text()))
    assert served - {"qtf_commit_seconds_created"} == described - {"qtf_source_lag_messages"}


def test_events_carry_changes_resume_and_say_when_to_refetch(tmp_path):
    rig = assign, {"qtf_stream.service.queries.events.HEARTBEAT_SECONDS": 0.2}
    client = serve(tmp_path, rig=rig).until_ready()
    with client.events() as events:
        start, kind, _ = next(events)
        assert kind == "refetch"
        drop(tmp_path, ONE)
        first = _, kind, data = next(events)
    assert (kind, data["truths"][0]["task"], data["abilities"][0]["worker"]) == (
        "changes",
        "a",
        "w",
    )
    with client.events(start) as events:
        assert next(events) == first
        drop(tmp_path, simulated(tasks=1500)[0])
        assert "refetch" in (kind for _, kind, _ in events)
    for lost in (start, "1-1", "nonsense", f"{data['epoch']}-999999"):
        with client.events(lost) as events:
            assert next(events)[1] == "refetch"
    with client.open("/api/events") as lines:
        assert b": heartbeat\n" in lines


def test_clients_that_never_read_hold_up_neither_ingestion_nor_the_exit(tmp_path):
    claims = simulated(tasks=12_000, claims_per_task=1)[0]
    claims["task"] += "." * 500  # more than the sockets' buffers can hold, in all
    rig = assign, {"qtf_stream.service.http.routes.MAX_EVENT_STREAMS": 1}
    client = serve(tmp_path, "--batch-size", 150, rig=rig).until_ready()
    with ExitStack() as stack:
        stack.enter_context(client.open("/api/events"))
        client.get("/api/events", 503)
        drop(tmp_path, claims)
        client.until_read(12_000)
    client.run.until(lambda: client.code("/api/events") == 200)
    with client.open("/api/truths?limit=10000"):
        drop(tmp_path, ONE)
        assert client.until_read(12_001).get("/api/truths")["total"] == 12_001
        client.run.stop()


def limit_files(count):
    resource.setrlimit(resource.RLIMIT_NOFILE, (count, count))
    assign({"qtf_stream.service.http.server.REQUEST_SECONDS": 4})


def test_idle_connections_stop_neither_ingestion_nor_health_checks(tmp_path):
    client = serve(tmp_path, rig=(limit_files, 1024)).until_ready()
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 8192), most))
    with ExitStack() as stack:
        address = "127.0.0.1", client.port
        idle = [stack.enter_context(socket.create_connection(address, 30)) for _ in range(2000)]
        drop(tmp_path, ONE)
        assert client.code("/healthz") == 200
        client.until_read(1)
        with suppress(ConnectionResetError):
            assert idle[-1].recv(1) == b""  # it has been given time enough to ask
    client.run.stop()
