"""Every route of the API is declared here. To add one, write a handler and list it in ROUTES."""

from functools import partial

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import ContentStream, Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from qtf_stream.service.http import posts
from qtf_stream.service.http.app import JSON, AppState, Route
from qtf_stream.service.http.openapi import describe
from qtf_stream.service.http.parameters import (
    BOOLEAN,
    NAME,
    STRING,
    TIME,
    Parameter,
    integer,
    one_of,
)
from qtf_stream.service.http.schemas import ref
from qtf_stream.service.queries.encoding import Query, to_json
from qtf_stream.service.queries.executor import View, unavailable
from qtf_stream.service.queries.rows import LABELS
from qtf_stream.service.queries.views import claims, flags, overview, pages, rejects, tables

MAX_ROWS = 10_000
MAX_EVENT_STREAMS = 100
EVENT_STREAM = "text/event-stream"


class EventStream(StreamingResponse):
    """This response stays in the set `streams` while it is open, so that they can be counted."""

    def __init__(self, content: ContentStream, streams: set[Response]) -> None:
        super().__init__(content, media_type=EVENT_STREAM, headers={"X-Accel-Buffering": "no"})
        self._streams = streams

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._streams.add(self)
        try:
            await super().__call__(scope, receive, send)
        finally:
            self._streams.remove(self)


async def _rows(view: View, app: AppState, request: Request, query: Query) -> Response:
    return Response(await app.executor.query(view, query), media_type=JSON)


async def _claims(view: View, app: AppState, request: Request, query: Query) -> Response:
    if query["task"] is None and query.get("worker") is None:
        raise HTTPException(400, "task is missing; add ?task=NAME or ?worker=NAME")
    return Response(await app.executor.query_with_claims(view, query), media_type=JSON)


async def _page(view: View, app: AppState, request: Request, query: Query) -> Response:
    body = await app.executor.query_with_claims(view, query, needs_engine=False)
    return Response(body, media_type=JSON)


async def _places(app: AppState, request: Request, query: Query) -> Response:
    cache = app.executor.cache
    body = tables.places(app.monitor.options, query)
    return Response(
        to_json({"epoch": cache.epoch, "revision": cache.revision} | body), media_type=JSON
    )


async def _next(app: AppState, request: Request, query: Query) -> Response:
    read = partial(app.monitor.next_tasks, query["worker"], query["limit"])
    result = await app.executor.ask_engine(read, tables.chosen, query)
    return Response(result.body, media_type=JSON)


async def _status(app: AppState, request: Request, query: Query) -> Response:
    return Response(to_json(app.monitor.status()), media_type=JSON)


async def _events(app: AppState, request: Request, query: Query) -> Response:
    if len(app.event_streams) >= MAX_EVENT_STREAMS:
        raise unavailable(f"{MAX_EVENT_STREAMS} clients are listening already")
    events = app.executor.cache.events.stream(request.headers.get("last-event-id", ""))
    return EventStream(() if request.method == "HEAD" else events, app.event_streams)


async def _liveness(app: AppState, request: Request, query: Query) -> Response:
    return Response(to_json({"alive": True}), media_type=JSON)


async def _readiness(app: AppState, request: Request, query: Query) -> Response:
    body = app.monitor.readiness()
    code, headers = (200, None) if body["ready"] else (503, {"Retry-After": "1"})
    return Response(to_json(body), code, headers, JSON)


async def _metrics(app: AppState, request: Request, query: Query) -> Response:
    return Response(generate_latest(app.metrics), media_type=CONTENT_TYPE_PLAIN_0_0_4)


async def _openapi(app: AppState, request: Request, query: Query) -> Response:
    return Response(to_json(describe(ROUTES)), media_type=JSON)


def _paging(limit: int, sort: str | None = None) -> dict[str, Parameter]:
    """Return the paging parameters with these defaults. Without `sort`, the order is fixed."""
    order = Parameter(STRING, "A column, with - before it to descend. Nulls come last.", sort)
    return ({"sort": order} if sort else {}) | {
        "limit": Parameter(integer(1, MAX_ROWS), "The most rows to give.", limit),
        "offset": Parameter(integer(0, 10**9), "The rows to skip.", 0),
    }


_SEARCH = Parameter(STRING, "Only names that hold this text, in either case.")
_TASK = Parameter(STRING, "The task or place.", required=True)
_FLAG = Parameter(one_of(*LABELS["flag"], "any"), "Only workers with this flag.")
_RANGE = {
    "at": Parameter(TIME, "The time to show. By default, the newest."),
    "span": Parameter(integer(1, 31 * 86_400), "The seconds to show around it."),
}
OWN = "GET /api/dashboard/"  # these routes are the dashboard's own, and may change with it

ROUTES: dict[str, Route] = {
    "GET /api/truths": Route(
        partial(_rows, tables.truths),
        "The last published row of each task and window.",
        ref("Truths"),
        {
            "task": Parameter(STRING, "Only this task. With windows, that is a place's history."),
            "search": _SEARCH,
            "latest": Parameter(BOOLEAN, "Each place's newest row, before other filters.", False),
            "done": Parameter(BOOLEAN, "Only rows that are done, or not. Needs --target-width."),
            "final": Parameter(
                BOOLEAN, "Only final rows, or open ones. Needs --window or --close-after."
            ),
            "since": Parameter(TIME, "Only windows that start at or after this time."),
            "until": Parameter(TIME, "Only windows that start before this time."),
            **_paging(100, "task"),
        },
    ),
    "GET /api/abilities": Route(
        partial(_rows, tables.abilities),
        "The last published row of each worker.",
        ref("Abilities"),
        {
            "worker": Parameter(STRING, "Only this worker."),
            "search": _SEARCH,
            "flag": _FLAG,
            **_paging(100, "worker"),
        },
    ),
    "GET /api/rejects": Route(
        partial(_rows, rejects.rejects),
        "The rejects, newest first.",
        ref("Rejects"),
        {"reason": Parameter(STRING, "Only those with this very reason."), **_paging(100)},
    ),
    "GET /api/flags": Route(
        partial(_rows, flags.flags),
        "When each flag was raised and cleared, and on which tasks; newest first.",
        ref("Flags"),
        {
            "worker": Parameter(STRING, "Only this worker's."),
            "task": Parameter(STRING, "Only those on this task."),
            **_paging(100),
        },
    ),
    "GET /api/claims": Route(
        partial(_claims, claims.claims),
        "The claims that count on a task or by a worker, in all windows.",
        ref("Claims"),
        {
            "task": Parameter(STRING, "The task or place. Give this, a worker, or both."),
            "worker": Parameter(STRING, "The worker."),
            "since": Parameter(TIME, "Only claims made at or after this time."),
            "until": Parameter(TIME, "Only claims made before this time."),
            **_paging(1000, "-time"),
        },
    ),
    "POST /api/claims": Route(
        posts.accept,
        "Add claims, under --accept-posts. The answer comes once they are committed.",
        ref("Receipt"),
        errors=(400, 405, 408, 413, 415, 429, 503),
        body={"type": ["object", "array"], "items": {"type": "object"}},
    ),
    "GET /api/explanation": Route(
        partial(_claims, claims.explanation),
        "One row, and the claims behind it.",
        ref("Explanation"),
        {
            "task": _TASK,
            "window_start": Parameter(TIME, "Which window. By default, the newest."),
            **_paging(1000, "-weight"),
        },
        errors=(400, 404, 503),
    ),
    "GET /api/next": Route(
        _next,
        "The open tasks on which a worker's answer would help most, best first.",
        ref("Truths"),
        {
            "worker": Parameter(NAME, "Who is to answer. It may be a newcomer.", required=True),
            "limit": Parameter(integer(1, MAX_ROWS), "The most rows to give.", 1),
        },
    ),
    "GET /api/places": Route(
        _places,
        "The table of tasks: names, capacities and positions.",
        ref("Places"),
        _paging(1000),
    ),
    f"{OWN}overview": Route(
        partial(_rows, overview.overview),
        "The dashboard's first page. It may change in any release.",
        ref("Description"),
        {
            "search": _SEARCH,
            "show": Parameter(one_of(*overview.SHOWN), "Only such tasks."),
            "pin": Parameter(STRING, "A task to list in any case."),
            **_paging(10, "name"),
            "worker_search": _SEARCH,
            "worker_flag": _FLAG,
            "worker_pin": Parameter(STRING, "A worker to list in any case."),
            **{f"worker_{name}": _paging(10, "name")[name] for name in ("sort", "offset")},
        },
    ),
    f"{OWN}task": Route(
        partial(_page, pages.task),
        "The dashboard's page for a task. It may change in any release.",
        ref("Description"),
        {"task": _TASK, **_RANGE},
    ),
    f"{OWN}worker": Route(
        partial(_page, pages.worker),
        "The dashboard's page for a worker. It may change in any release.",
        ref("Description"),
        {
            "worker": Parameter(NAME, "The worker.", required=True),
            "task": Parameter(STRING, "Only its claims on this task."),
            **_RANGE,
        },
    ),
    "GET /api/status": Route(_status, "How the run is doing.", ref("Status"), errors=(400,)),
    "GET /api/events": Route(
        _events,
        "Server-sent events: `changes`, with a commit's rows, and `refetch`, when some were not "
        "sent. A stream starts with `refetch` unless Last-Event-ID lets it resume.",
        ref("Event"),
        media_type=EVENT_STREAM,
    ),
    "GET /healthz": Route(
        _liveness, "Passes while the process is alive.", ref("Health"), errors=()
    ),
    "GET /readyz": Route(
        _readiness,
        "Passes once the state is loaded, while every broker answers. Otherwise it is a 503.",
        ref("Readiness"),
        errors=(503,),
    ),
    "GET /metrics": Route(
        _metrics, "Metrics, for Prometheus.", ref("Text"), errors=(), media_type="text/plain"
    ),
    "GET /openapi.json": Route(_openapi, "This description.", ref("Description"), errors=()),
}
