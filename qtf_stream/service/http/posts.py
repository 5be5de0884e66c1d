"""Receives posted claims within limits on size and backlog, and waits for their commit."""

import asyncio
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from qtf_stream.claims.limits import MB
from qtf_stream.claims.records.documents import Missing, decode
from qtf_stream.pipeline.protocols import Inbox, Receipt
from qtf_stream.service.http.app import JSON, READ_ONLY, AppState
from qtf_stream.service.queries.encoding import Query, to_json
from qtf_stream.service.queries.executor import unavailable

LARGEST_POST, MOST_ITEMS = 8 * MB, 100_000
LARGEST_BACKLOG = 64 * MB  # of the posts that are arriving or waiting
WAIT_SECONDS = 30.0  # for a body to arrive, and then for the run to take it
TOO_LARGE = f"a post may have {LARGEST_POST // MB} MB and {MOST_ITEMS:,} items; split it up"


async def accept(app: AppState, request: Request, query: Query) -> Response:
    if app.inbox is None:
        raise HTTPException(405, READ_ONLY, {"Allow": "GET, HEAD"})
    # A web page cannot send this type to another origin without a consent that is never given.
    if request.headers.get("content-type", "").partition(";")[0].strip().lower() != JSON:
        raise HTTPException(415, f"the body must be JSON; send Content-Type: {JSON}")
    if request.headers.get("content-encoding", "identity") != "identity":
        raise HTTPException(415, "the body must not be compressed; drop Content-Encoding")
    if int(request.headers.get("content-length", 0)) > LARGEST_POST:
        raise HTTPException(413, TOO_LARGE)
    body = bytearray()
    try:
        await _receive(app, request, body)
        if why := app.monitor.why_not_taking_claims:
            raise unavailable(f"the run is {why}")
        items = _items(bytes(body))
        receipt = await _commit(app.inbox, items) if items else Receipt(0, [])
    finally:
        app.posted_bytes -= len(body)
    return Response(to_json(receipt._asdict()), media_type=JSON)


async def _receive(app: AppState, request: Request, body: bytearray) -> None:
    try:
        async with asyncio.timeout(WAIT_SECONDS):
            async for chunk in request.stream():
                body += chunk
                app.posted_bytes += len(chunk)
                if len(body) > LARGEST_POST:
                    raise HTTPException(413, TOO_LARGE)
                if app.posted_bytes > LARGEST_BACKLOG:
                    why = "too many posts are waiting; try again shortly"
                    raise HTTPException(429, why, {"Retry-After": "1"})
    except (TimeoutError, ClientDisconnect):
        raise HTTPException(408, "the body did not arrive in time; send it again") from None


def _items(body: bytes) -> list[Any]:
    document = decode(body)
    if not isinstance(document, dict | list):
        fault = document.fault if isinstance(document, Missing) else "a bare value"
        cause = (fault or "").partition(";")[0]
        raise HTTPException(400, f"the body is {cause}; send a JSON object, or an array of them")
    if len(document) > MOST_ITEMS:
        raise HTTPException(413, TOO_LARGE)
    return document if isinstance(document, list) else [document]


async def _commit(inbox: Inbox, items: list[Any]) -> Receipt:
    """A post is given up only while the run has not taken it, so that a 503 means it is not in."""
    submitted = inbox.submit(items)
    await asyncio.wait([receipt := asyncio.wrap_future(submitted)], timeout=WAIT_SECONDS)
    if submitted.cancel():
        raise unavailable("the run is held up, as by a destination that is down")
    return await receipt
