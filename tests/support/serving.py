"""This client of a running `--serve` checks every response against the OpenAPI document."""

import json
import re
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from urllib.parse import urlencode

import pandas as pd
from jsonschema import Draft202012Validator
from prometheus_client.parser import text_string_to_metric_families

from qtf_stream.service.http.openapi import describe
from qtf_stream.service.http.routes import ROUTES
from tests.support.processes import Run, assign

DESCRIPTION = describe(ROUTES)


def check(answer, schema):
    Draft202012Validator(schema | {"components": DESCRIPTION["components"]}).validate(answer)


class Client:
    def __init__(self, run, token=None):
        run.until("Serving at")
        self.run = run
        self.port = int(re.search(r"Serving at http://127.0.0.1:(\d+)/", run.stderr)[1])
        self.headers = {"Authorization": f"Bearer {token}"} if token else {}

    @contextmanager
    def open(self, target, headers=None, method="GET"):
        with closing(HTTPConnection("127.0.0.1", self.port, timeout=40)) as connection:
            connection.request(method, target, headers=self.headers | (headers or {}))
            with connection.getresponse() as response:
                yield response

    def code(self, target, headers=None, method="GET"):
        with self.open(target, headers, method) as response:
            return response.status

    def get(self, path, code=200, headers=None, **query):
        with self.open(f"{path}?{urlencode(query, doseq=True)}", headers) as response:
            body, media = response.read().decode(), response.headers.get_content_type()
        assert response.status == code, body
        assert code != 503 or response.headers["Retry-After"]
        answer = json.loads(body) if media == "application/json" else body
        described = DESCRIPTION["paths"][path]["get"]["responses"][str(code)]
        check(answer, described["content"][media]["schema"])
        return answer

    def post(self, body, code=200, headers=None):
        headers = {"Content-Type": "application/json"} | self.headers | (headers or {})
        with closing(HTTPConnection("127.0.0.1", self.port, timeout=40)) as connection:
            data = json.dumps(body) if isinstance(body, dict | list) else body
            connection.request("POST", "/api/claims", data, headers)
            response = connection.getresponse()
            answer = json.loads(response.read())
        assert response.status in (code if isinstance(code, tuple) else (code,)), answer
        assert response.status not in (429, 503) or response.headers["Retry-After"]
        described = DESCRIPTION["paths"]["/api/claims"]["post"]["responses"][str(response.status)]
        check(answer, described["content"]["application/json"]["schema"])
        return answer

    def column(self, table, name, **query):
        return [row[name] for row in self.get(f"/api/{table}", **query)["rows"]]

    def frame(self, table, **query):
        rows = pd.DataFrame(self.get(f"/api/{table}", limit=10_000, **query)["rows"])
        times = rows.columns.intersection(["window_start", "window_end", "time", "updated"])
        return rows.assign(
            **{t: pd.to_datetime(rows[t], format="ISO8601", utc=True) for t in times}
        )

    def metrics(self):
        """Return the metrics by name or, where there is a label, by name and label."""
        families = text_string_to_metric_families(self.get("/metrics"))
        samples = (sample for family in families for sample in family.samples)
        return {(s.name, *s.labels.values()) if s.labels else s.name: s.value for s in samples}

    @contextmanager
    def events(self, last_id=None):
        """Open the event stream, and yield an iterator of each event's id, kind and data."""
        with self.open("/api/events", last_id and {"Last-Event-ID": last_id}) as response:
            assert response.headers.get_content_type() == "text/event-stream"
            yield _events(response)

    def until_ready(self):
        self.run.until(lambda: self.code("/readyz") == 200)
        return self

    def until_read(self, rows):
        self.until_ready().run.until(lambda: self.get("/api/status")["counts"]["read"] == rows)
        return self


def _events(lines):
    fields = {}
    for line in lines:
        name, _, text = line.decode().rstrip("\n").partition(": ")
        fields[name] = text
        if name == "data":
            check(
                data := json.loads(text),
                {"$ref": f"#/components/schemas/{fields['event'].title()}"},
            )
            yield fields["id"], fields["event"], data


def serve(folder, *flags, token=None, rig=(assign, {}), **options):
    """Follow the files that `drop` puts in a folder."""
    (folder / "in").mkdir(exist_ok=True)
    arguments = ["run", "in", "--follow", "--out", "out", "--serve", 0, *flags]
    return Client(Run(*arguments, cwd=folder, rig=(_fresh, *rig), **options), token)


def _fresh(rig, *arguments):
    """Turn off the reuse of stale results, which any query on a slow machine might trigger."""
    assign({"qtf_stream.service.queries.executor.TTL_FACTOR": 0})
    rig(*arguments)


def drop(folder, claims):
    (inbox := folder / "in").mkdir(exist_ok=True)
    claims.to_parquet(folder / "draft")
    (folder / "draft").rename(inbox / f"{len(list(inbox.iterdir())):03}.parquet")
