"""The Dask cluster that the shards live on."""

import logging
import os
import pickle
import re
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

from qtf_stream.claims.errors import InputError
from qtf_stream.cluster.actor import Actor
from qtf_stream.model.numeric.jit import source_digest

POLL_SECONDS = 0.5  # between looks at whether a silent worker is still there
MOST_LOCAL = 256


class LostError(Exception):
    """A Dask worker has gone, and its shard with it."""


class Hosts:
    """Keeps one shard on each Dask worker, and sends messages to them."""

    def __init__(self, client: Any, local: int, timeout: float) -> None:
        self._client, self._local, self._timeout = client, local, timeout
        self._actors: list[Any] = []
        self._futures: list[Any] = []
        self.addresses: list[str] = []

    def start(self, setting: object) -> None:
        """Replace the shards by empty ones, on the workers that are there now."""
        client, self._actors, self._futures = self._client, [], []
        deadline = time.monotonic() + self._timeout
        while len(addresses := self._living_workers()) < max(self._local, 1):
            if time.monotonic() > deadline:
                raise ConnectionError(
                    f"the Dask cluster has had too few workers for {self._timeout:g} s; "
                    "start some, and run again"
                )
            time.sleep(0.1)
        self.addresses = addresses
        if self._local and hasattr(os, "setpgid"):  # Ctrl-C is for the coordinator alone
            client.run(os.setpgid, 0, 0, workers=addresses, on_error="ignore")
        self._futures = [
            client.submit(Actor, k, pickle.dumps(setting), actor=True, workers=at, pure=False)
            for k, at in enumerate(addresses)
        ]
        self._actors = [self._wait(future.result) for future in self._futures]

    def ask(self, messages: Mapping[int, object]) -> list[Any]:
        """Send each of these shards its message, all at once. Returns their replies."""
        envelopes = {shard: [pickle.dumps(message)] for shard, message in messages.items()}
        try:
            calls = [self._actors[shard].answer(one) for shard, one in envelopes.items()]
        except RuntimeError as error:  # Dask has noticed already
            raise LostError from error
        replies = [pickle.loads(self._wait(call.result)) for call in calls]
        for envelope in envelopes.values():  # Dask keeps each until a full garbage collection
            envelope.clear()
        for reply in replies:
            if isinstance(reply, Exception):
                raise reply
        return replies

    def _wait(self, result: Callable[[float], Any]) -> Any:
        while True:
            try:
                return result(POLL_SECONDS)
            except TimeoutError as error:
                if set(self.addresses) - set(_of_scheduler(self._client.nthreads)):
                    raise LostError from error
            except Exception as error:  # it has many ways to say that a worker went
                raise LostError(repr(error)) from error

    def _living_workers(self) -> list[str]:
        """The workers that answer. The scheduler may still list one that has just died."""

        def their_digest() -> str:  # being local, it is sent by value, and runs anywhere
            from qtf_stream.model.numeric import jit

            return jit.source_digest()

        found = _of_scheduler(lambda: self._client.run(their_digest, on_error="return"))
        living = sorted(at for at, digest in found.items() if not isinstance(digest, OSError))
        for address in living:
            if found[address] != source_digest():
                raise InputError(
                    f"the Dask worker at {address} does not have this version of qtf-stream; "
                    "install it on every worker"
                )
        return living


def _of_scheduler(question: Callable[[], Any]) -> Any:
    try:
        return question()
    except Exception as error:
        raise ConnectionError(
            f"the Dask scheduler has gone ({error}); with --state, run again to carry on"
        ) from error


@contextmanager
def connected(address: str, timeout: float) -> Iterator[Hosts]:
    """Connect to the scheduler at an address or, for local:N, to N new processes here."""
    local = re.fullmatch(r"local:(\d+)", address)
    count = int(local[1]) if local else 0
    if not (0 < count <= MOST_LOCAL if local else re.fullmatch(r"(\w+://)?[^/]+:\d+", address)):
        raise InputError(
            f"--cluster is {address!r}; give local:N for 1 to {MOST_LOCAL} processes here, "
            "or a Dask scheduler's address, such as tcp://scheduler:8786"
        )
    try:
        import distributed
    except ImportError as error:
        raise InputError(
            "--cluster needs Dask; install qtf-stream with its `cluster` extra, as in "
            "pip install '.[cluster]'"
        ) from error
    logging.getLogger("distributed").setLevel(logging.CRITICAL)  # we report what matters
    with ExitStack() as stack:
        if local:
            address = stack.enter_context(local_cluster(count))
        try:
            client = distributed.Client(address, timeout=timeout, direct_to_workers=True)
        except (OSError, ValueError) as error:
            raise ConnectionError(
                f"no Dask scheduler answered at {address} ({error}); check --cluster"
            ) from error
        yield Hosts(stack.enter_context(client), count, timeout)


@contextmanager
def local_cluster(count: int) -> Iterator[str]:
    """Start this many worker processes, all on loopback. Yields the scheduler's address."""
    import dask
    import distributed

    with (
        # Profiling would take the GIL from the shards a hundred times a second.
        dask.config.set({"distributed.worker.profile.enabled": False}),
        tempfile.TemporaryDirectory() as scratch,
        distributed.LocalCluster(
            n_workers=count,
            threads_per_worker=1,
            processes=True,
            memory_limit=0,
            local_directory=scratch,
            silence_logs=logging.CRITICAL,
            host="127.0.0.1",
            protocol="tcp",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        ) as cluster,
    ):
        yield cluster.scheduler_address
