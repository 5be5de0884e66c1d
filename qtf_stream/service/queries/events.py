"""Recent commits are sent as server-sent events. All clients read one log, each at its own pace."""

import asyncio
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass
from functools import cached_property

from qtf_stream.claims.batch import KEYS, Tables
from qtf_stream.service.queries.encoding import to_json

MAX_EVENTS = 128  # are kept for clients that are behind
MAX_ROWS, MAX_BYTES = 1000, 1 << 17  # a larger commit is sent as a refetch
POLL_SECONDS, HEARTBEAT_SECONDS = 0.1, 10.0


@dataclass
class Event:
    epoch: int
    revision: int
    changes: Tables | None = None  # None asks the client to fetch what it shows again

    @cached_property
    def text(self) -> bytes:
        kind, data = "refetch", {"epoch": self.epoch, "revision": self.revision}
        if self.changes is not None:
            tables = {name: self.changes.get(name, []) for name in (*KEYS, "rejects")}
            kind, data = "changes", data | tables
        head = f"id: {self.epoch}-{self.revision}\nevent: {kind}\ndata: "
        return head.encode() + to_json(data) + b"\n\n"


class EventLog:
    def __init__(self, epoch: int, revision: int) -> None:
        # The tuple is replaced whole, so any thread can read it. Its revisions are consecutive.
        self._recent: tuple[Event, ...] = (Event(epoch, revision),)

    def add(self, revision: int, changes: Tables) -> None:
        tables = changes.values()
        small = sum(map(len, tables)) <= MAX_ROWS and sum(t.nbytes for t in tables) <= MAX_BYTES
        event = Event(self._recent[-1].epoch, revision, changes if small else None)
        self._recent = (*self._recent[1 - MAX_EVENTS :], event)

    async def stream(self, last_id: str) -> AsyncIterator[bytes]:
        """Yield the events after the one with this id, without end."""
        epoch, _, revision = last_id.partition("-")
        known = epoch == str(self._recent[-1].epoch) and revision.isdecimal() and len(revision) < 20
        seen, last_sent = int(revision) if known else None, time.monotonic()
        yield b"retry: 1000\n\n"
        while True:
            seen, events = self._after(seen)
            for event in events:
                yield event.text
                last_sent = time.monotonic()
            if time.monotonic() - last_sent >= HEARTBEAT_SECONDS:
                yield b": heartbeat\n\n"
                last_sent = time.monotonic()
            await asyncio.sleep(POLL_SECONDS)

    def _after(self, seen: int | None) -> tuple[int, list[Event]]:
        """Return the newest revision and the events since `seen`, or a refetch if any is lost."""
        recent = self._recent
        newest = recent[-1]
        if seen is not None and recent[0].revision - 1 <= seen <= newest.revision:
            missed = recent[len(recent) - (newest.revision - seen) :]
            if all(event.changes is not None for event in missed):
                return newest.revision, [event for event in missed if event.changes]
        return newest.revision, [Event(newest.epoch, newest.revision)]
