"""The web application: a handler for each route, and the dashboard's files."""

from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import ContentStream, Response, StreamingResponse
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import Receive, Scope, Send

from qtf_stream.service.http.auth import error_response
from qtf_stream.service.http.openapi import description
from qtf_stream.service.http.routes import EVENTS, JSON, ROUTES
from qtf_stream.service.http.routing import parse_query
from qtf_stream.service.monitoring.metrics import registry_of
from qtf_stream.service.monitoring.monitor import Monitor
from qtf_stream.service.monitoring.status import readiness, status
from qtf_stream.service.queries import views
from qtf_stream.service.queries.encoding import to_json
from qtf_stream.service.queries.executor import QueryExecutor, View, unavailable
from qtf_stream.service.queries.views import Query

DASHBOARD = Path(__file__).parents[1] / "dashboard"
MAX_EVENT_STREAMS = 100
ADVICE = {
    404: "there is nothing at this path; /openapi.json lists the routes",
    405: "the API is read-only; use GET",
}


def create_app(monitor: Monitor) -> Starlette:
    api = Handlers(monitor)
    handlers: dict[str, Callable[[Request], Awaitable[Response]]] = {
        "/api/truths": partial(api.rows, views.truths),
        "/api/abilities": partial(api.rows, views.abilities),
        "/api/rejects": partial(api.rows, views.rejects),
        "/api/claims": partial(api.claims, views.claims),
        "/api/explanation": partial(api.claims, views.explanation),
        "/api/status": api.status,
        "/api/events": api.events,
        "/healthz": api.health,
        "/readyz": api.readiness,
        "/metrics": api.metrics,
        "/openapi.json": api.description,
    }
    files = Mount("/", StaticFiles(directory=DASHBOARD, html=True, check_dir=False))
    routes = [*(Route(path, handlers[path]) for path in ROUTES), files]
    return Starlette(routes=routes, exception_handlers={HTTPException: _explain})


class EventStream(StreamingResponse):
    """An event stream, which is among the `others` for as long as it is open."""

    def __init__(self, stream: ContentStream, others: set["EventStream"]) -> None:
        super().__init__(stream, media_type=EVENTS, headers={"X-Accel-Buffering": "no"})
        self._others = others

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._others.add(self)
        try:
            await super().__call__(scope, receive, send)
        finally:
            self._others.remove(self)


class Handlers:
    def __init__(self, monitor: Monitor) -> None:
        self._monitor, self._registry = monitor, registry_of(monitor)
        self._streams: set[EventStream] = set()

    async def rows(self, view: View, request: Request) -> Response:
        query = _query(request)
        return Response(await self._executor.query(view, query), media_type=JSON)

    async def claims(self, view: View, request: Request) -> Response:
        query = _query(request)
        return Response(await self._executor.query_with_claims(view, query), media_type=JSON)

    async def status(self, request: Request) -> Response:
        _query(request)
        return _json(status(self._monitor))

    async def events(self, request: Request) -> Response:
        _query(request)
        if len(self._streams) >= MAX_EVENT_STREAMS:
            raise unavailable(f"{MAX_EVENT_STREAMS} clients are listening already")
        stream = self._executor.cache.events.stream(request.headers.get("last-event-id", ""))
        return EventStream(() if request.method == "HEAD" else stream, self._streams)

    async def health(self, _: Request) -> Response:
        return _json({"alive": True})

    async def readiness(self, _: Request) -> Response:
        answer = readiness(self._monitor)
        if answer["ready"]:
            return _json(answer)
        return Response(to_json(answer), 503, {"Retry-After": "1"}, JSON)

    async def metrics(self, _: Request) -> Response:
        return Response(generate_latest(self._registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    async def description(self, _: Request) -> Response:
        return _json(description())

    @property
    def _executor(self) -> QueryExecutor:
        if self._monitor.phase or not self._monitor.executor:
            raise unavailable(f"the run is {self._monitor.phase}")
        return self._monitor.executor


def _query(request: Request) -> Query:
    parameters = ROUTES[request.scope["path"]].parameters
    return parse_query(request.query_params.multi_items(), parameters)


def _json(answer: object) -> Response:
    return Response(to_json(answer), media_type=JSON)


async def _explain(_: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    code, ours = error.status_code, ";" in error.detail
    return error_response(
        code, error.detail if ours else ADVICE.get(code, error.detail), error.headers
    )
