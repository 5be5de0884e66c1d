"""Defines `--serve` and its token flags, and starts the server that they ask for."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from qtf_stream.claims.errors import InputError, log
from qtf_stream.cli.flags import Flags, flag, together

if TYPE_CHECKING:
    from qtf_stream.service.monitoring.monitor import Monitor

TOKEN, WRITE_TOKEN = "QTF_TOKEN", "QTF_WRITE_TOKEN"


serve_flags = together(
    flag("--serve HOST:PORT", "Serve the dashboard, API and metrics. A port alone is on loopback."),
    flag("--token-file FILE", f"The API's bearer token.  [default: ${TOKEN}]"),
    flag("--no-auth", "Serve other machines without asking for a token."),
)


def check_flags(flags: Flags) -> None:
    if flags["serve"] is None and (flags["token_file"] or flags["no_auth"]):
        raise InputError("--token-file and --no-auth are for the server; add --serve")
    if flags["serve"] is None and flags.get("accept_posts"):
        raise InputError("--accept-posts needs a server; add --serve")
    if flags.get("write_token_file") and not flags["accept_posts"]:
        raise InputError("--write-token-file is for posting; add --accept-posts")


@contextmanager
def served(flags: Flags) -> Iterator["Monitor | None"]:
    """Start the server, if one is asked for, so that it answers while the rest is loading."""
    check_flags(flags)
    if flags["serve"] is None:
        yield None
        return
    token, posts = _token(flags, "token_file", TOKEN), flags.get("posts")
    write_token = posts and _token(flags, "write_token_file", WRITE_TOKEN)
    if token and flags["no_auth"]:
        where = flags["token_file"] or TOKEN
        raise InputError(f"{where} gives a token, and --no-auth says to ask for none; drop one")
    if token and token == write_token:
        raise InputError(f"the token for reading would allow posting; change {WRITE_TOKEN}")
    if posts and token and not write_token:
        log.warning("Posts are refused until %s or --write-token-file gives a token.", WRITE_TOKEN)
    from qtf_stream.service.http.server import serving
    from qtf_stream.service.monitoring.monitor import Monitor

    state = Path(flags["state"]).expanduser() if flags["state"] else None
    monitor = Monitor(state, simulated="feed" in flags)
    with serving(monitor, flags["serve"], token, flags["no_auth"], posts, write_token):
        yield monitor


def _token(flags: Flags, name: str, variable: str) -> str | None:
    """Read a token from its file or the environment. No error message may repeat it."""
    if where := flags[name]:
        try:
            token = Path(where).expanduser().read_text("utf-8-sig", "replace").strip()
        except OSError as error:
            shown = f"--{name.replace('_', '-')} {where}"
            raise InputError(f"{shown} cannot be read: {error.strerror}") from error
    elif not (token := os.environ.get(where := variable, "").strip()):
        return None
    if not (token and token.isascii() and token.isprintable()):
        raise InputError(f"{where} holds no usable token; give one line of printable ASCII")
    return token
