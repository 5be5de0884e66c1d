"""These helpers start a real Chromium, kept off the network, and a run for it to visit."""

import re
from contextlib import closing, contextmanager

from playwright.sync_api import expect, sync_playwright

from tests.broker import HOST
from tests.support import tool
from tests.support.processes import Run

QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
    f"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE {HOST}",
]
PATIENCE = 60_000  # ms
expect.set_options(timeout=PATIENCE)


@contextmanager
def chromium():
    path = tool("chromium")
    with (
        sync_playwright() as driver,
        closing(driver.chromium.launch(executable_path=path, args=QUIET)) as browser,
    ):
        yield browser


def serve(*arguments, port=0, **options):
    """Start a run that serves, and return it with its address in `url`."""
    run = Run(*arguments, "--serve", f"{HOST}:{port}", **options)
    run.until("Serving at")
    run.url = re.search(r"Serving at (\S+)", run.stderr)[1]
    return run
