"""The routes and their parameters, from which both the server and its description are made."""

from collections.abc import Mapping
from typing import NamedTuple

from qtf_stream.service.http.routing import BOOLEAN, STRING, TIMESTAMP, Parameter, integer, one_of
from qtf_stream.service.queries.rows import LABELS

MAX_ROWS = 10_000
JSON, EVENTS, METRICS = "application/json", "text/event-stream", "text/plain"


class Route(NamedTuple):
    summary: str
    answer: str  # the name of its schema
    parameters: Mapping[str, Parameter] = {}
    errors: tuple[int, ...] = (400, 503)
    media_type: str = JSON


def needs_token(path: str) -> bool:
    return path.startswith(("/api/", "/metrics"))


def _paged(limit: int, sort: str | None = None) -> dict[str, Parameter]:
    order = Parameter(STRING, "A column, with - before it to descend. Nulls come last.", sort)
    return ({"sort": order} if sort else {}) | {
        "limit": Parameter(integer(1, MAX_ROWS), "The most rows to give.", limit),
        "offset": Parameter(integer(0, 10**9), "The rows to skip.", 0),
    }


_SEARCH = Parameter(STRING, "Only names that hold this text, in either case.")
_TASK = Parameter(STRING, "The task or place.", required=True)

ROUTES = {
    "/api/truths": Route(
        "The last published row of each task and window.",
        "Truths",
        {
            "task": Parameter(STRING, "Only this task. With windows, that is a place's history."),
            "search": _SEARCH,
            "latest": Parameter(BOOLEAN, "Each place's newest row, before other filters.", False),
            "done": Parameter(BOOLEAN, "Only rows that are done, or not. Needs --target-width."),
            "final": Parameter(BOOLEAN, "Only final windows, or open ones. Needs --window."),
            "since": Parameter(TIMESTAMP, "Only windows that start at or after this time."),
            "until": Parameter(TIMESTAMP, "Only windows that start before this time."),
            **_paged(100, "task"),
        },
    ),
    "/api/abilities": Route(
        "The last published row of each worker.",
        "Abilities",
        {
            "worker": Parameter(STRING, "Only this worker."),
            "search": _SEARCH,
            "flag": Parameter(one_of(*LABELS["flag"], "any"), "Only workers with this flag."),
            **_paged(100, "worker"),
        },
    ),
    "/api/rejects": Route("This process's recent rejects, newest first.", "Rejects", _paged(100)),
    "/api/claims": Route(
        "The claims that count on a task, in all of its windows.",
        "Claims",
        {
            "task": _TASK,
            "since": Parameter(TIMESTAMP, "Only claims made at or after this time."),
            "until": Parameter(TIMESTAMP, "Only claims made before this time."),
            **_paged(1000, "-time"),
        },
    ),
    "/api/explanation": Route(
        "One row, and the claims behind it.",
        "Explanation",
        {
            "task": _TASK,
            "window_start": Parameter(TIMESTAMP, "Which window. By default, the newest."),
            **_paged(1000, "-weight"),
        },
        errors=(400, 404, 503),
    ),
    "/api/status": Route("How the run is doing.", "Status", errors=(400,)),
    "/api/events": Route(
        "Server-sent events: `changes`, with a commit's rows, and `refetch`, when some were not "
        "sent. A stream starts with `refetch` unless Last-Event-ID lets it resume.",
        "Event",
        media_type=EVENTS,
    ),
    "/healthz": Route("Passes while the process is alive.", "Health", errors=()),
    "/readyz": Route(
        "Passes once the state is loaded, while every broker answers. Otherwise it is a 503.",
        "Readiness",
        errors=(503,),
    ),
    "/metrics": Route("Metrics, for Prometheus.", "Text", errors=(), media_type=METRICS),
    "/openapi.json": Route("This description.", "Description", errors=()),
}
