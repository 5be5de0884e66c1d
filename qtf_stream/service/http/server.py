"""The server listens on a background thread for as long as the pipeline runs."""

import asyncio
import os
import re
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

import uvicorn
from uvicorn.protocols.http.h11_impl import H11Protocol

from qtf_stream.claims.errors import InputError, log
from qtf_stream.pipeline.protocols import Inbox
from qtf_stream.service.http.app import create_app
from qtf_stream.service.http.auth import AuthMiddleware, is_loopback
from qtf_stream.service.http.routes import ROUTES
from qtf_stream.service.monitoring.monitor import Monitor

ADDRESS = re.compile(r"(?:(?:\[([0-9a-fA-F:.]+)\]|([\w.-]*)):)?(\d{1,5})", re.ASCII)
LOOPBACK = "127.0.0.1"
SHUTDOWN_SECONDS = 5.0
MOST_CONNECTIONS = 512  # or a quarter of the files that the process may open
ACCEPTED_AT_ONCE, MOST_WAITING = 16, 2048
REQUEST_SECONDS = 10.0  # for a new connection to send its first


class _Connection(H11Protocol):
    """Connections must not use up the files that ingestion needs, nor keep a newcomer out.

    It builds on h11, as the faster parser sets no limit on the size of headers.
    """

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.opened, self.dropped = self.loop.time(), False
        self._deadline = self.loop.call_later(REQUEST_SECONDS, self._drop_if_silent)
        others: list[Any] = [one for one in self.connections if one is not self]
        others = [one for one in others if not one.dropped]
        if len(others) >= _most_connections():
            min(others, key=lambda one: (one.is_answering, one.opened)).drop()

    def connection_lost(self, exc: Exception | None) -> None:
        self._deadline.cancel()
        super().connection_lost(exc)

    @property
    def is_answering(self) -> bool:
        return bool(self.cycle and not self.cycle.response_complete)

    def drop(self) -> None:
        self.dropped = True
        self.transport.abort()

    def _drop_if_silent(self) -> None:
        if not self.cycle:
            self.drop()


def _most_connections() -> int:
    if sys.platform == "win32":  # where sockets are not files
        return MOST_CONNECTIONS
    import resource

    files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return MOST_CONNECTIONS if files < 0 else min(MOST_CONNECTIONS, files // 4)


class _Server(uvicorn.Server):
    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        """asyncio has one number for how many it accepts at once and how many may wait."""
        await super().startup(sockets)
        for listener in sockets or ():
            listener.listen(MOST_WAITING)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Drop every connection at once, since an event stream never ends by itself."""
        for connection in list(self.server_state.connections):
            connection.transport.abort()
        await super().shutdown(sockets)


@contextmanager
def serving(
    monitor: Monitor,
    address: str,
    token: str | None,
    no_auth: bool,
    inbox: Inbox | None = None,
    write_token: str | None = None,
) -> Iterator[None]:
    """Serve inside the `with` block. Any address but loopback needs a token or `no_auth`."""
    host, port = _parse(address)
    if not (is_loopback(host) or token or no_auth):
        raise InputError(
            f"--serve {address} would show the results to other machines; give a bearer token in "
            "QTF_TOKEN or --token-file, or pass --no-auth"
        )
    app = create_app(monitor, ROUTES, inbox)
    config = uvicorn.Config(
        AuthMiddleware(app, token, is_loopback(host), bool(inbox), write_token),
        loop="asyncio",
        http=_Connection,
        backlog=ACCEPTED_AT_ONCE,
        ws="none",
        lifespan="off",
        log_config=None,
        log_level="error",
        access_log=False,
        proxy_headers=False,
        server_header=False,
    )
    with closing(monitor), _listen(host, port) as listener:
        server = _Server(config)
        thread = threading.Thread(target=server.run, args=([listener],), name="http", daemon=True)
        shown = f"[{host}]" if ":" in host else host
        url = f"http://{shown}:{listener.getsockname()[1]}/"
        thread.start()
        try:
            log.info("Serving at %s", url)
            yield
        finally:
            if monitor.executor:
                monitor.executor.stop_accepting()
            server.should_exit = True
            thread.join(SHUTDOWN_SECONDS)


def _parse(address: str) -> tuple[str, int]:
    if not (match := ADDRESS.fullmatch(address)) or int(match[3]) > 65535:
        raise InputError(f"--serve is {address!r}; give a port or HOST:PORT, as in {LOOPBACK}:8000")
    return match[1] or match[2] or LOOPBACK, int(match[3])


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except (OSError, TypeError) as error:  # a host name that cannot be encoded is a TypeError
        number = getattr(error, "errno", None) or 0
        cause = os.strerror(number) if number > 0 else "no such host"
        raise InputError(f"cannot serve at {host}:{port} ({cause}); change --serve") from error
    # Connections inherit it. Without it, a body waits 40 ms for its headers to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
