"""These helpers start real browsers, kept off the network, and a run for them to visit."""

import json
import os
import re
import subprocess
from contextlib import ExitStack, closing, contextmanager

from playwright.sync_api import expect, sync_playwright
from websockets.sync.client import connect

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


@contextmanager
def firefox(folder):
    """Yields a function that opens an address, and returns what an expression comes to there.

    Playwright needs a patched Firefox, so this speaks WebDriver BiDi to the stock one.
    """
    settings = {"network.dns.disabled": True, "network.captive-portal-service.enabled": False}
    settings |= {"network.connectivity-service.enabled": False, "network.proxy.type": 0}
    lines = (f"user_pref({json.dumps(k)}, {json.dumps(v)});\n" for k, v in settings.items())
    (folder / "user.js").write_text("".join(lines))
    command = [tool("firefox-esr"), "--headless", "--profile", folder, "--remote-debugging-port=0"]
    options = {"stderr": subprocess.PIPE, "text": True, "env": os.environ | {"HOME": str(folder)}}
    with subprocess.Popen(command, **options) as process, ExitStack() as stack:
        stack.callback(process.terminate)
        address = next(line for line in process.stderr if "BiDi listening" in line).split()[-1]
        socket = stack.enter_context(connect(f"{address}/session", proxy=None))

        def call(method, **params):
            socket.send(json.dumps({"id": 1, "method": method, "params": params}))
            return json.loads(socket.recv(PATIENCE / 1000))["result"]

        call("session.new", capabilities={})
        context = call("browsingContext.create", type="tab")["context"]

        def evaluate(url, expression):
            call("browsingContext.navigate", context=context, url=url, wait="complete")
            where = {"target": {"context": context}, "awaitPromise": True}
            return call("script.evaluate", expression=expression, **where)["result"]["value"]

        yield evaluate


def serve(*arguments, port=0, **options):
    """Start a run that serves, and return it with its address in `url`."""
    run = Run(*arguments, "--serve", f"{HOST}:{port}", **options)
    run.until("Serving at")
    run.url = re.search(r"Serving at (\S+)", run.stderr)[1]
    return run
