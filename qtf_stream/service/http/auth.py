"""Decides who may make a request, and adds security headers to every response."""

import hmac
import re
from contextlib import suppress
from ipaddress import ip_address

from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from qtf_stream.service.http.app import error_response

POLICY = "default-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
HEADERS = [
    (b"content-security-policy", POLICY.encode()),
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"no-referrer"),
    (b"cache-control", b"no-cache"),
]


def needs_token(path: str) -> bool:
    return path.startswith(("/api/", "/metrics"))


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ip_address(host).is_loopback
    return host.lower() == "localhost"


class AuthMiddleware:
    def __init__(
        self,
        app: ASGIApp,
        token: str | None,
        loopback: bool,
        takes_posts: bool,
        write_token: str | None,
    ) -> None:
        self._app, self._token, self._loopback = app, token, loopback
        self._takes_posts, self._write_token = takes_posts, write_token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *HEADERS]
            await send(message)

        is_post = self._takes_posts and scope["method"] == "POST"
        check = self._post_rejection if is_post else self._rejection
        await (check(scope["path"], Headers(scope=scope)) or self._app)(
            scope, receive, send_with_headers
        )

    def _rejection(self, path: str, headers: Headers) -> Response | None:
        """Return an error if the token is wrong or, where none is set, the Host is not local."""
        if self._token:
            if needs_token(path) and not _bears(headers, self._token):
                return _unauthorised("the token")
        elif self._loopback:
            # This stops DNS rebinding, in which a web page points a name of its own at loopback.
            host = re.sub(r":\d+$", "", headers.get("host", "localhost")).strip("[]")
            if not is_loopback(host):
                why = "the Host header is not localhost; use that, or set a token"
                return error_response(403, why)
        return None

    def _post_rejection(self, path: str, headers: Headers) -> Response | None:
        """Once there is any token, only the one for writing allows a post."""
        origin = headers.get("origin")
        if origin is not None and origin.partition("://")[2] != headers.get("host"):
            return error_response(403, "a web page on another origin may not post")
        if self._token and _bears(headers, self._token):
            return error_response(403, "that token is for reading; send the one in QTF_WRITE_TOKEN")
        if self._token or self._write_token:
            is_allowed = self._write_token and _bears(headers, self._write_token)
            return None if is_allowed else _unauthorised("the token for writing")
        return self._rejection(path, headers)


def _bears(headers: Headers, token: str) -> bool:
    scheme, _, given = headers.get("authorization", "").partition(" ")
    return (
        hmac.compare_digest(given.strip().encode(), token.encode()) and scheme.lower() == "bearer"
    )


def _unauthorised(token: str) -> Response:
    why = f"{token} is missing or wrong; send Authorization: Bearer TOKEN"
    return error_response(401, why, {"WWW-Authenticate": "Bearer"})
