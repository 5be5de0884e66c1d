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
    def __init__(self, app: ASGIApp, token: str | None, loopback: bool) -> None:
        self._app, self._token, self._loopback = app, token, loopback

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *HEADERS]
            await send(message)

        app = self._rejection(scope["path"], Headers(scope=scope)) or self._app
        await app(scope, receive, send_with_headers)

    def _rejection(self, path: str, headers: Headers) -> Response | None:
        """Return an error if the token is wrong or, where none is set, the Host is not local."""
        if self._token:
            scheme, _, given = headers.get("authorization", "").partition(" ")
            matches = hmac.compare_digest(given.strip().encode(), self._token.encode())
            if needs_token(path) and not (matches and scheme.lower() == "bearer"):
                why = "the token is missing or wrong; send Authorization: Bearer TOKEN"
                return error_response(401, why, {"WWW-Authenticate": "Bearer"})
        elif self._loopback:
            # This stops DNS rebinding, in which a web page points a name of its own at loopback.
            host = re.sub(r":\d+$", "", headers.get("host", "localhost")).strip("[]")
            if not is_loopback(host):
                why = "the Host header is not localhost; use that, or set a token"
                return error_response(403, why)
        return None
