"""Calling every shard at once, and carrying out their allreduces."""

from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from qtf_stream.claims.batch import Tables
from qtf_stream.cluster.actor import Call, Done, Reduced, Reducing
from qtf_stream.cluster.hosts import Hosts
from qtf_stream.cluster.shard import Status
from qtf_stream.cluster.spool import assemble
from qtf_stream.engine.solver.iterate import OnSweep


class Lockstep:
    def __init__(self, hosts: Hosts) -> None:
        self.hosts = hosts
        self.statuses: list[Status] = []  # as of the last call

    def __len__(self) -> int:
        return len(self.hosts.addresses)

    def all(
        self, method: str, *arguments: object, on_sweep: OnSweep = None
    ) -> tuple[list[Any], Tables]:
        return self.each(method, [arguments] * len(self), on_sweep)

    def each(
        self, method: str, arguments: Sequence[tuple[object, ...]], on_sweep: OnSweep = None
    ) -> tuple[list[Any], Tables]:
        """What each shard returned, and the tables that they sent, in order of shard."""
        replies = self.hosts.ask({k: Call(method, own) for k, own in enumerate(arguments)})
        while not all(isinstance(reply, Done) for reply in replies):
            if len({isinstance(reply, Reducing) and reply.combine for reply in replies}) > 1:
                raise RuntimeError(f"the shards have fallen out of step in {method}")
            if on_sweep and replies[0].sweeps:
                on_sweep(replies[0].sweeps)
            whole = Reduced(replies[0].combine([reply.part for reply in replies]))
            replies = self.hosts.ask(dict.fromkeys(range(len(self)), whole))
        self.statuses = [reply.status for reply in replies]
        return [reply.value for reply in replies], assemble(self._pages(replies))

    def one(self, shard: int, method: str, *arguments: object) -> Any:
        """Call one shard alone, with a method that has no allreduce."""
        (reply,) = self.hosts.ask({shard: Call(method, arguments)})
        return reply.value

    def _pages(self, replies: list[Done]) -> Iterator[tuple[str, pa.Buffer]]:
        for shard, reply in enumerate(replies):
            page, more = reply.page
            yield from page
            while more:
                page, more = self.one(shard, "page")
                yield from page
