"""The service, under a supervisor that restarts it whenever it exits."""

import os
import resource
import signal
import time
from contextlib import contextmanager, suppress

from tests.support.processes import Run, assign, patch

# These come often, so that faults land in them too.
HURRY = {
    "qtf_stream.pipeline.runner.FLUSH_SECONDS": 0.5,
    "qtf_stream.state.journal.SNAPSHOT_SECONDS": 3,
    "qtf_stream.state.journal.SLACK": 20_000,
}


class Service:
    def __init__(self, arguments, folder, is_small_disk, loses):
        """One that `loses` drops a message now and then, as a check on the checker."""
        self.exits, self.problems = [], []  # of those that were not asked for
        self._arguments, self._folder = arguments, folder
        self._is_small_disk, self._loses, self._file_limit = is_small_disk, loses, None
        self._start("--follow")

    def supervise(self, seconds=0.0):
        deadline = time.monotonic() + seconds
        while True:
            if not self.run.alive:
                self.exits.append(self._end((1,)))
                self._start("--follow")
            if time.monotonic() >= deadline:
                return
            time.sleep(0.1)

    def restart(self, number):
        """SIGTERM ends it with 1 if Kafka is down, and kills it if it has only just started."""
        self.send(number)
        self._end((0, 1, -number))
        self._start("--follow")

    def send(self, number):
        if self.run.alive:
            with suppress(ProcessLookupError):
                os.kill(self.run.pid, number)

    @contextmanager
    def full_disk(self, room):
        """Leave so many bytes free or, on a disk too large to fill, let no file be any longer."""
        ballast = self._folder / "ballast"
        if self._is_small_disk:
            with suppress(OSError), ballast.open("wb", buffering=0) as file:
                while file.write(bytes(1 << 20)):
                    pass
            os.truncate(ballast, max(ballast.stat().st_size - room, 0))
        else:
            self._limit_files(room + 10_000)  # its log needs some
        yield
        ballast.unlink(missing_ok=True)
        self._limit_files(None)

    def finish(self):
        self.send(signal.SIGTERM)
        self._end((0,))
        self._start("--finalize")
        self._end((0,))

    def _start(self, flag):
        self.run = Run(*self._arguments, flag, cwd=self._folder, rig=(_rig, self._loses))
        self._limit_files(self._file_limit)

    def _end(self, codes):
        """Returns the last line of its log."""
        try:
            self.run.wait(codes)
        except AssertionError:
            self.problems.append(f"it ended with {self.run.code}:\n{self.run.stderr[-3000:]}")
        last = "".join(self.run.stderr.splitlines()[-1:])
        self.run.clean_up()
        return last

    def _limit_files(self, size):
        self._file_limit, unlimited = size, resource.RLIM_INFINITY
        with suppress(ProcessLookupError):
            resource.prlimit(self.run.pid, resource.RLIMIT_FSIZE, (size or unlimited, unlimited))


def _rig(loses):
    def losing(fetch):
        return lambda *arguments: [m for m in fetch(*arguments) if m.offset % 500 != 100]

    assign(HURRY)
    if loses:
        patch("qtf_connectors.kafka.source.KafkaSource._fetch", losing)
