"""The Dask workers that the shards live on, and telling when one is lost."""

import asyncio
import math
import os
import pickle
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future, wait
from typing import Any

from qtf_stream.claims.errors import InputError
from qtf_stream.cluster.actor import Actor
from qtf_stream.model.numeric.jit import source_digest
from qtf_stream.pipeline.stopping import GRACE_SECONDS, Stop

POLL_SECONDS = 0.5  # between looks at whether a silent worker is still there
BUSY_SHARE = 0.05  # of a processor; Dask's own background threads use less


class LostError(Exception):
    """A Dask worker has gone or frozen, and its shard with it."""


class Hosts:
    """Keeps one shard on each Dask worker, and sends messages to them."""

    def __init__(self, client: Any, local: int, timeout: float, stop: Stop) -> None:
        self._client, self._local, self._timeout, self._stop = client, local, timeout, stop
        self._actors: list[Any] = []
        self._futures: list[Any] = []
        self._frozen: set[str] = set()  # the scheduler may list these for minutes, or for ever
        self.addresses: list[str] = []

    def start(self, setting: object) -> None:
        """Replace the shards by empty ones, on the workers that are there now."""
        client, self._actors, self._futures = self._client, [], []
        addresses = self._enough_workers()
        self.addresses = addresses
        if self._local and hasattr(os, "setpgid"):  # Ctrl-C is for the coordinator alone
            self._await([self._run_on(at, os.setpgid, 0, 0) for at in addresses])
        self._futures = [
            client.submit(Actor, k, pickle.dumps(setting), actor=True, workers=at, pure=False)
            for k, at in enumerate(addresses)
        ]
        self._actors = [self._wait(k, future.result) for k, future in enumerate(self._futures)]

    def ask(self, messages: Mapping[int, object]) -> list[Any]:
        """Send each of these shards its message, all at once. Returns their replies."""
        envelopes = {shard: [pickle.dumps(message)] for shard, message in messages.items()}
        try:
            calls = {shard: self._actors[shard].answer(one) for shard, one in envelopes.items()}
        except RuntimeError as error:  # Dask has noticed already
            raise LostError from error
        replies = [pickle.loads(self._wait(shard, call.result)) for shard, call in calls.items()]
        for envelope in envelopes.values():  # Dask keeps each until a full garbage collection
            envelope.clear()
        for reply in replies:
            if isinstance(reply, Exception):
                raise reply
        return replies

    def share(self, data: object) -> object:
        """Send data to every worker once. What this returns stands for it in `submit`."""
        self.addresses = self._enough_workers()
        return self._client.scatter([data], self.addresses, broadcast=True, hash=False)[0]

    def submit(self, function: Callable[..., object], *values: object) -> Future[Any]:
        """Run a job that needs no shard, on any of the workers."""
        executor = self._client.get_executor(pure=False, workers=self.addresses)
        future: Future[Any] = executor.submit(function, *values)
        return future

    def _enough_workers(self) -> list[str]:
        deadline = time.monotonic() + self._timeout
        while len(addresses := self._living_workers()) < max(self._local - len(self._frozen), 1):
            if time.monotonic() > deadline or self._stop.requested:
                raise ConnectionError(
                    "the Dask cluster has too few workers that answer; start some, and run again"
                )
            time.sleep(0.1)
        return addresses

    def _wait(self, shard: int, result: Callable[[float], Any]) -> Any:
        """A reply may take any time, so long as its worker is seen to be computing."""

        def seconds_worked() -> float:  # it runs on the event loop, whose own time is no work
            return time.process_time() - time.thread_time()

        address, worked, idle = self.addresses[shard], -math.inf, 0.0
        probe: Future[Any] | None = None
        while True:
            try:
                return result(POLL_SECONDS)
            except TimeoutError as error:
                if set(self.addresses) - self._listed_workers():
                    raise LostError from error
            except Exception as error:  # it has many ways to say that a worker went
                raise LostError(repr(error)) from error
            # Counting polls, not time, keeps a coordinator that was paused from blaming a worker.
            idle += POLL_SECONDS
            if not probe or probe.done():
                found = probe and _answer(probe)
                if isinstance(found, float):
                    idle, worked = idle * (found - worked < BUSY_SHARE * POLL_SECONDS), found
                probe = self._run_on(address, seconds_worked)
            if self._has_run_out(idle):
                self._frozen.add(address)
                raise LostError(f"the one at {address} did nothing for {self._timeout:g} s")

    def _has_run_out(self, waited: float) -> bool:
        if self._stop.requested and waited > GRACE_SECONDS:
            raise ConnectionError(
                "stopped while the Dask cluster was not answering; with --state, run again to "
                "carry on"
            )
        return waited > self._timeout

    def _living_workers(self) -> list[str]:
        """The workers that answer. The scheduler may still list one that has just died."""

        def their_digest() -> str:  # being local, it is sent by value, and runs anywhere
            from qtf_stream.model.numeric import jit

            return jit.source_digest()

        listed, living = sorted(self._listed_workers() - self._frozen), []
        probes = [self._run_on(address, their_digest) for address in listed]
        self._await(probes)
        for address, probe in zip(listed, probes, strict=True):
            if not probe.done():
                self._frozen.add(address)
            elif (digest := _answer(probe)) == source_digest():
                living.append(address)
            elif not isinstance(digest, OSError):
                raise InputError(
                    f"the Dask worker at {address} does not have this version of qtf-stream; "
                    "install it on every worker"
                )
        return living

    def _listed_workers(self) -> set[str]:
        self._await([listing := self._begin(self._client.nthreads)])
        if not listing.done() or listing.exception():
            cause = listing.exception() if listing.done() else "it does not answer"
            raise ConnectionError(
                f"the Dask scheduler has gone ({cause}); with --state, run again to carry on"
            )
        return set(listing.result())

    def _run_on(self, address: str, function: Callable[..., object], *values: int) -> Future[Any]:
        return self._begin(
            self._client.run, function, *values, workers=[address], on_error="return"
        )

    def _begin(self, call: Callable[..., Any], *values: object, **named: object) -> Future[Any]:
        """Start one of the client's calls, which would wait on a frozen process for ever."""
        pending = call(*values, **named, asynchronous=True)
        return asyncio.run_coroutine_threadsafe(pending, self._client.loop.asyncio_loop)

    def _await(self, futures: list[Future[Any]]) -> None:
        waited = 0.0
        while wait(futures, POLL_SECONDS).not_done and not self._has_run_out(waited):
            waited += POLL_SECONDS


def _answer(probe: Future[Any]) -> object:
    """What a function gave on its one worker, or an OSError if that could not be reached."""
    return next(iter({} if probe.exception() else probe.result().values()), OSError())
