"""A shard as a Dask actor.

A call runs on a thread of its own, which pauses at each of the engine's allreduces. The actor
then answers with the shard's part, and the next message brings the whole.
"""

import pickle
import threading
import weakref
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any, NamedTuple, cast

from qtf_stream.cluster.shard import Shard, Status
from qtf_stream.engine.estimator import Estimator
from qtf_stream.engine.options import Options
from qtf_stream.engine.other_shards import Part, Peers, Whole
from qtf_stream.engine.warmup import warm_up


class Call(NamedTuple):
    method: str
    arguments: tuple[Any, ...]


class Reducing(NamedTuple):
    part: Any
    combine: Callable[[list[Any]], Any]
    sweeps: int


class Reduced(NamedTuple):
    whole: Any


class Done(NamedTuple):
    value: Any
    status: Status
    page: Any  # the first, to save a round


class AbandonedError(Exception):
    """The coordinator has moved on from this call."""


class Relay(Peers):
    """A shard's peers, which it reaches through the coordinator."""

    alone = False

    def __init__(self, number: int) -> None:
        self.number, self.sweeps = number, 0
        self.up: SimpleQueue[Reducing | Done | Exception] = SimpleQueue()
        self.down: SimpleQueue[Reduced | None] = SimpleQueue()

    def allreduce(self, part: Part, combine: Callable[[list[Part]], Whole]) -> Whole:
        self.up.put(Reducing(part, combine, self.sweeps))
        if (answer := self.down.get()) is None:
            raise AbandonedError
        return cast(Whole, answer.whole)


class Actor:
    """Messages are pickled here, as Dask would take tuples and lists apart."""

    def __init__(self, number: int, setting: bytes) -> None:
        kind, options = cast(tuple[type[Estimator], Options], pickle.loads(setting))
        warm_up(options)
        relay = self._relay = Relay(number)
        self._shard = Shard(kind(options, relay), lambda sweeps: setattr(relay, "sweeps", sweeps))
        self._paused = False
        weakref.finalize(self, relay.down.put, None)  # or a paused call would hold the memory

    def answer(self, envelope: list[bytes]) -> bytes:
        message, relay = pickle.loads(envelope[0]), self._relay
        if isinstance(message, Reduced):
            relay.down.put(message)
        else:
            if self._paused:
                relay.down.put(None)
                relay.up.get()
            relay.sweeps = 0
            threading.Thread(target=_run, args=(self._shard, relay, message), daemon=True).start()
        reply = relay.up.get()
        self._paused = isinstance(reply, Reducing)
        return pickle.dumps(reply)


def _run(shard: Shard, relay: Relay, call: Call) -> None:
    try:
        value = getattr(shard, call.method)(*call.arguments)
        relay.up.put(Done(value, shard.status(), None if call.method == "page" else shard.page()))
    except Exception as error:
        relay.up.put(error)
