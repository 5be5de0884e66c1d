"""The `qtf` command in real processes, which can be signalled and killed."""

import multiprocessing
import os
import pkgutil
import signal
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(["tests.support.warm"])
RUNNING = []
KAFKA_FLAGS = []  # are added to every command that names a topic


class Run:
    """`rig` is a function and its arguments, called in the process before the command."""

    def __init__(self, *arguments, cwd=None, stdin=b"", rig=None, env=None):
        self._folder = tempfile.TemporaryDirectory()
        self._files = [Path(self._folder.name, name) for name in ("in", "out", "err")]
        for file in self._files:
            file.write_bytes(stdin if file.name == "in" else b"")
        words = list(map(str, arguments))
        words += KAFKA_FLAGS * any(word.startswith("kafka://") for word in words)
        setting = words, cwd, self._files, rig, env or {}
        self._process = CONTEXT.Process(target=_command, args=setting)
        self._process.start()
        self.pid = self._process.pid
        RUNNING.append(self)

    stdout = property(lambda self: self._files[1].read_text())
    stderr = property(lambda self: self._files[2].read_text())
    alive = property(lambda self: self._process.is_alive())

    def wait(self, code=0, timeout=90):
        self._process.join(timeout)
        self.code = self._process.exitcode
        assert self.code in (code if isinstance(code, tuple) else (code,)), self.stderr
        assert "Traceback" not in self.stderr, self.stderr
        return self

    def stop(self, number=signal.SIGTERM, code=0):
        os.kill(self.pid, number)
        return self.wait(code, timeout=20)

    def kill(self):
        self._process.kill()
        self._process.join()

    def until(self, condition, timeout=40):
        """Wait for a condition, or for some text in the log."""
        check = (lambda: condition in self.stderr) if isinstance(condition, str) else condition
        deadline = time.monotonic() + timeout
        while not check():
            assert self.alive and time.monotonic() < deadline, self.stderr
            time.sleep(0.05)

    def clean_up(self):
        self.kill()
        self._folder.cleanup()


def qtf_command(*arguments, code=0, **options):
    return Run(*arguments, **options).wait(code)


def _command(arguments, cwd, files, rig, env):
    from qtf_stream.cli.main import main

    for descriptor, file in enumerate(files):
        os.dup2(os.open(file, os.O_APPEND | os.O_RDWR), descriptor)
    sys.stdin, sys.argv = os.fdopen(0), ["qtf", *arguments]
    os.environ.update(env)
    os.chdir(cwd or ".")
    if rig:
        rig[0](*rig[1:])
    main()


def patch(target, change):
    owner, _, name = target.rpartition(".")
    owner = pkgutil.resolve_name(owner)
    setattr(owner, name, change(getattr(owner, name)))


def assign(values):
    for target, value in values.items():
        patch(target, lambda _, value=value: value)


def at_call(target, number, when, action, values=None):
    """Die or hang `before` or `after` a function's nth call."""
    calls = []

    def act():
        if action == "die":
            os.kill(os.getpid(), signal.SIGKILL)
        time.sleep(3600)

    def wrap(function):
        def wrapper(*arguments, **keywords):
            calls.append(None)
            if len(calls) == number and when == "before":
                act()
            result = function(*arguments, **keywords)
            if len(calls) == number:
                act()
            return result

        return wrapper

    assign(values or {})
    patch(target, wrap)


@contextmanager
def compilers_of(cache):
    """Gives a function that lists the processes compiling into this folder. They end with it."""

    def find():
        everyone = psutil.process_iter(["environ", "cmdline"])
        return [
            one
            for one in everyone
            if "qtf_stream.engine.warmup" in (one.info["cmdline"] or ())
            and (one.info["environ"] or {}).get("NUMBA_CACHE_DIR") == str(cache)
        ]

    try:
        yield find
    finally:
        for compiler in find():
            with suppress(psutil.NoSuchProcess):
                compiler.kill()
