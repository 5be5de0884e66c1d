"""A shard as a Dask actor.

A call runs on a thread of its own, which pauses whenever the engine pools something. The actor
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
from qtf_stream.engine.peers import Part, Peers, Whole
from qtf_stream.engine.warmup import warm_up


class Call(NamedTuple):
    method: str
    arguments: tuple[Any, ...]


class Pooling(NamedTuple):
    part: Any
    combine: Callable[[list[Any]], Any]
    sweeps: int


class Pooled(NamedTuple):
    whole: Any


class Done(NamedTuple):
    value: Any
    status: Status
    page: Any  # the first, to save a round


class AbandonedError(Exception):
    """The coordinator has moved on from this call."""


class Relay(Peers):
    alone = False

    def __init__(self, number: int) -> None:
        self.number, self.sweeps = number, 0
        self.up: SimpleQueue[Pooling | Done | Exception] = SimpleQueue()
        self.down: SimpleQueue[Pooled | None] = SimpleQueue()

    def pool(self, part: Part, combine: Callable[[list[Part]], Whole]) -> Whole:
        self.up.put(Pooling(part, combine, self.sweeps))
        if (answer := self.down.get()) is None:
            raise AbandonedError
        return cast(Whole, answer.whole)


class Actor:
    """Messages are pickled here, as Dask would take tuples and lists apart."""

    def __init__(self, number: int, setting: bytes) -> None:
        kind, options = cast(tuple[type[Estimator], Options], pickle.loads(setting))
        warm_up(options)
        relay = self._relay = Relay(number)
        self._shard, self._paused = Shard(kind, options, relay), False
        self._shard.on_sweep = lambda sweeps: setattr(relay, "sweeps", sweeps)
        weakref.finalize(self, relay.down.put, None)  # or a paused call would hold the memory

    def answer(self, envelope: list[bytes]) -> bytes:
        message, relay = pickle.loads(envelope[0]), self._relay
        if isinstance(message, Pooled):
            relay.down.put(message)
        else:
            if self._paused:
                relay.down.put(None)
                relay.up.get()
            relay.sweeps = 0
            threading.Thread(target=_run, args=(self._shard, relay, message), daemon=True).start()
        reply = relay.up.get()
        self._paused = isinstance(reply, Pooling)
        return pickle.dumps(reply)


def _run(shard: Shard, relay: Relay, call: Call) -> None:
    try:
        value = getattr(shard, call.method)(*call.arguments)
        relay.up.put(Done(value, shard.status(), None if call.method == "page" else shard.page()))
    except Exception as error:
        relay.up.put(error)
