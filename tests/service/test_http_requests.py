"""These tests pin how the server reads a request, where web frameworks differ by default."""

import asyncio
import json

from openapi_spec_validator import validate
from starlette.responses import JSONResponse

from qtf_stream.service.http.app import Route, create_app
from qtf_stream.service.http.openapi import describe
from qtf_stream.service.http.parameters import Parameter, integer
from qtf_stream.service.http.routes import ROUTES
from qtf_stream.service.monitoring.monitor import Monitor
from tests.support import frame
from tests.support.serving import DESCRIPTION, drop, serve

TIME_ADVICE = "give a time such as 2025-01-31T09:00:00Z, with any + written as %2B"
LIMIT_ADVICE = "give a whole number from 1 to 10000"


def two_days(folder):
    """Serve one place, with a claim on 13 May 2024 and another on 14 May."""
    claims = [("a", "w", 1.0, f"2024-05-{day}T09:00:00Z") for day in (13, 14)]
    drop(folder, frame(claims, "time"))
    return serve(folder, "--window", "1h").until_read(2)


def fetch(client, target, method="GET"):
    with client.open(target, method=method) as response:
        return response.status, json.load(response)


def test_a_bad_parameter_is_a_400_that_names_the_first_mistake(tmp_path):
    client = serve(tmp_path).until_ready()
    for target, error in {
        "/api/rejects?limit=0": f"limit is '0'; {LIMIT_ADVICE}",
        "/api/rejects?limit=1.0": f"limit is '1.0'; {LIMIT_ADVICE}",
        "/api/rejects?limit=": f"limit is ''; {LIMIT_ADVICE}",
        "/api/rejects?limit=1&limit=1": "limit is given twice; give it once",
        "/api/rejects?size=1&limit=0": "unknown parameter 'size'; use reason, limit, offset",
        "/api/rejects?limit=0&size=1": f"limit is '0'; {LIMIT_ADVICE}",
        "/api/truths?latest=1": "latest is '1'; give true or false",
        "/api/truths?since=1715677200": f"since is '1715677200'; {TIME_ADVICE}",
        "/api/claims": "task is missing; add ?task=NAME or ?worker=NAME",
        "/api/events?a=b": "unknown parameter 'a'; this route takes none",
    }.items():
        assert fetch(client, target) == (400, {"error": error})


def test_probes_and_scrapers_may_add_any_parameter(tmp_path):
    client = serve(tmp_path).until_ready()
    for path in ("/healthz", "/readyz", "/metrics", "/openapi.json"):
        assert client.code(f"{path}?a=1&a=2") == 200


def test_a_compact_date_is_a_date_and_not_a_number_of_seconds(tmp_path):
    client = two_days(tmp_path)
    assert client.column("truths", "window_start", since="20240514") == ["2024-05-14T09:00:00Z"]
    assert client.column("claims", "time", task="a", until="20240514") == ["2024-05-13T09:00:00Z"]


def test_every_route_answers_head_with_the_headers_of_get(tmp_path):
    client = two_days(tmp_path)
    for path in ("/", *DESCRIPTION["paths"]):
        target = f"{path}?task=a" if path.endswith(("claims", "explanation", "task")) else path
        target += "?worker=a" * path.endswith(("next", "worker"))
        with client.open(target) as get, client.open(target, method="HEAD") as head:
            assert (get.status, head.status) == (200, 200)
            assert head.headers.keys() == get.headers.keys()
            assert head.headers["Content-Type"] == get.headers["Content-Type"]


def test_an_unknown_path_or_method_is_explained(tmp_path):
    client = serve(tmp_path)
    advice = "there is nothing at this path; /openapi.json lists the routes"
    for path in ("/api/nothing", "/api/truths/", "/docs", "/redoc"):
        assert fetch(client, path) == (404, {"error": advice})
    advice = "the API is read-only, except for POST /api/claims under --accept-posts; use GET"
    assert fetch(client, "/api/truths", "POST") == (405, {"error": advice})


def test_one_declaration_serves_and_describes_a_second_method_on_a_path():
    async def repeat(app, request, query):
        return JSONResponse([await request.json()] * query["times"])

    parameters = {"times": Parameter(integer(1, 3), "How often.", 1)}
    routes = ROUTES | {"POST /api/claims": Route(repeat, "Repeats.", {"type": "array"}, parameters)}
    validate(document := describe(routes))
    assert list(document["paths"]["/api/claims"]) == ["get", "post"]

    async def receive():
        return {"type": "http.request", "body": b"7"}

    async def send(message):
        sent.append(message)

    app, sent = create_app(Monitor(None, simulated=False), routes), []
    scope = {"type": "http", "method": "POST", "path": "/api/claims", "query_string": b"times=2"}
    asyncio.run(app(scope, receive, send))
    assert (sent[0]["status"], sent[1]["body"]) == (200, b"[7,7]")
