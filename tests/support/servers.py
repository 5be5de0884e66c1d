"""Real servers on loopback: Debian's mosquitto and PostgreSQL, and a web server."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
import time
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pandas as pd
import psycopg
from paho.mqtt import publish

from tests.broker import HOST, free_port
from tests.support import unavailable


def _program(name, *folders):
    path = os.pathsep.join([*map(str, folders), os.environ["PATH"]])
    return shutil.which(name, path=path) or unavailable(f"{name} is not installed")


def _until(attempt, errors):
    deadline = time.monotonic() + 30
    while time.monotonic() < deadline:
        with suppress(errors):
            return attempt().close()
        time.sleep(0.05)
    return attempt().close()


class Mosquitto:
    def __init__(self, folder, *settings):
        self.port, self._file = free_port(), folder / "mosquitto.conf"
        lines = [f"listener {self.port} {HOST}", "user root", "allow_anonymous true"]
        lines += ["persistence true", f"persistence_location {folder}/", "max_queued_messages 0"]
        self._file.write_text("\n".join([*lines, "log_dest none", *settings, ""]))
        self.start()

    def url(self, topics, scheme="mqtt"):
        return f"{scheme}://{HOST}:{self.port}/{topics}"

    def start(self):
        self._process = subprocess.Popen([_program("mosquitto", "/usr/sbin"), "-c", self._file])
        _until(lambda: socket.create_connection((HOST, self.port)), OSError)

    def close(self):
        self._process.terminate()  # on which it saves its sessions
        self._process.wait()

    def publish(self, topic, payloads, retain=False, **login):
        """Returns once the broker has acknowledged them all."""
        messages = [(topic, payload, 1, retain) for payload in payloads]
        publish.multiple(messages, HOST, self.port, **login)


class Postgres:
    PASSWORD = "test-only-secret"

    def __init__(self):
        """It refuses to run as root, and so has a folder that another user can reach."""
        self.port, self._folder = free_port(), Path(tempfile.mkdtemp(prefix="qtf-postgres-"))
        self._as = {"cwd": self._folder, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        (self._folder / "password").write_text(self.PASSWORD)
        if os.getuid() == 0:
            self._as["user"] = "nobody"
            shutil.chown(self._folder, "nobody")
        flags = ["--username=qtf", "--pwfile=password", "--auth=scram-sha-256", "--no-sync"]
        command = [self._tool("initdb"), "data", *flags, "--encoding=UTF8", "--no-locale"]
        subprocess.run(command, check=True, **self._as)
        self._databases = 0
        self.start()

    def start(self):
        command = [self._tool("postgres"), "-D", "data", "-h", HOST, "-p", str(self.port), "-k", ""]
        self._process = subprocess.Popen(command, **self._as)
        _until(lambda: psycopg.connect(self._url("postgres")), psycopg.OperationalError)

    def crash(self):
        self._process.send_signal(signal.SIGQUIT)  # with no checkpoint
        self._process.wait()

    def close(self):
        self.crash()
        shutil.rmtree(self._folder)

    def new_database(self):
        self._databases += 1
        query(self._url("postgres"), f"CREATE DATABASE test{self._databases}")
        return self._url(f"test{self._databases}")

    def _url(self, database):
        return f"postgresql://qtf:{self.PASSWORD}@{HOST}:{self.port}/{database}"

    @staticmethod
    def _tool(name):
        return _program(name, *sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True))


def query(url, statement):
    with closing(psycopg.connect(url, autocommit=True, options="-c timezone=UTC")) as connection:
        cursor = connection.execute(statement)
        names = [column.name for column in cursor.description or ()]
        return pd.DataFrame(cursor.fetchall() if names else [], columns=names)


class Website(ThreadingHTTPServer):
    """`pages` has the status, the body and any headers for each path."""

    def __init__(self, pages=None):
        super().__init__((HOST, 0), _Page)
        self.pages, self.requests = pages or {}, []
        self.url = f"http://{HOST}:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()


class _Page(BaseHTTPRequestHandler):
    def do_GET(self):
        status, body, *more = self.server.pages.get(self.path.partition("?")[0], (404, ""))
        headers = dict(*more)
        if "ETag" in headers and self.headers["If-None-Match"] == headers["ETag"]:
            status, body = 304, ""
        self.server.requests.append((self.path, status, self.headers, time.monotonic()))
        data = body.encode() if isinstance(body, str) else body
        self.send_response(status)
        for name, value in ({"Content-Length": len(data)} | headers).items():
            self.send_header(name, value)
        with suppress(ConnectionError):
            self.end_headers()
            self.wfile.write(data)

    def log_message(self, *_):
        pass
