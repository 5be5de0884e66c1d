"""Says what a route is, and builds the Starlette application from a table of them."""

from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeAlias

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.staticfiles import StaticFiles

from qtf_stream.pipeline.protocols import Inbox
from qtf_stream.service.http.parameters import Parameter, parse_query
from qtf_stream.service.http.schemas import Schema
from qtf_stream.service.monitoring.metrics import Metrics
from qtf_stream.service.monitoring.monitor import Monitor
from qtf_stream.service.queries.encoding import Query, to_json
from qtf_stream.service.queries.executor import QueryExecutor, unavailable

DASHBOARD = Path(__file__).parents[1] / "dashboard"
JSON = "application/json"
READ_ONLY = "the API is read-only, except for POST /api/claims under --accept-posts; use GET"
ADVICE = {  # replaces Starlette's own messages, which do not say what to do
    "Not Found": "there is nothing at this path; /openapi.json lists the routes",
    "Method Not Allowed": READ_ONLY,
}


class AppState:
    """The handlers of one server share this object."""

    def __init__(self, monitor: Monitor, inbox: Inbox | None) -> None:
        self.monitor, self.metrics, self.inbox = monitor, Metrics(monitor), inbox
        self.posted_bytes = 0  # in the posts that have not been answered
        self.event_streams: set[Response] = set()

    @property
    def executor(self) -> QueryExecutor:
        """Return the query executor, or answer 503 while the run is still starting."""
        if self.monitor.phase or not self.monitor.executor:
            raise unavailable(f"the run is {self.monitor.phase}")
        return self.monitor.executor


Handler: TypeAlias = Callable[[AppState, Request, Query], Awaitable[Response]]


class Route(NamedTuple):
    """A route holds all that is needed both to serve a path and to describe it in OpenAPI."""

    handler: Handler
    summary: str
    response: Schema
    parameters: Mapping[str, Parameter] = {}
    errors: tuple[int, ...] = (400, 503)  # a route that has no 400 ignores its query string
    media_type: str = JSON
    body: Schema | None = None


def create_app(
    monitor: Monitor, routes: Mapping[str, Route], inbox: Inbox | None = None
) -> Starlette:
    """Serve the routes, whose keys are like "GET /path", and the dashboard at every other path."""
    app, state = (
        Starlette(exception_handlers={HTTPException: _handle_error}),
        AppState(monitor, inbox),
    )
    for key, route in routes.items():
        method, path = key.split()
        app.add_route(path, partial(_handle, state, route), [method])  # GET brings HEAD with it
    app.mount("/", StaticFiles(directory=DASHBOARD, html=True, check_dir=False))
    return app


def error_response(code: int, why: str, headers: Mapping[str, str] | None = None) -> Response:
    return Response(to_json({"error": why}), code, headers, JSON)


async def _handle(state: AppState, route: Route, request: Request) -> Response:
    given = request.query_params.multi_items() if 400 in route.errors else []
    return await route.handler(state, request, parse_query(given, route.parameters))


async def _handle_error(_: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    return error_response(error.status_code, ADVICE.get(error.detail, error.detail), error.headers)
