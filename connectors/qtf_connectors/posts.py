"""Takes the claims that are posted over HTTP, and answers each post once it is committed."""

import time
from concurrent.futures import Future
from contextlib import suppress
from datetime import UTC, datetime
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple

import numpy as np

from qtf_stream.claims.parsed import Parsed
from qtf_stream.claims.records.base import Rows, dump_record
from qtf_stream.claims.records.json_records import ObjectRecords
from qtf_stream.pipeline.protocols import Deliveries, Delivery, Positions, Receipt

IDLE_SECONDS = 0.05


class Post(NamedTuple):
    items: list[Any]
    time: datetime
    receipt: Future[Receipt]


class PostRecords(ObjectRecords):
    def __init__(self, posts: list[Post], is_stamped: bool) -> None:
        self._posts, self._items = posts, [item for post in posts for item in post.items]
        self._starts = np.cumsum([0, *(len(post.items) for post in posts)])
        objects = [item if type(item) is dict else {} for item in self._items]
        if is_stamped:
            times = (post.time for post in posts for _ in post.items)
            objects = [one | {"$timestamp": t} for one, t in zip(objects, times, strict=True)]
        super().__init__(objects, "a post", "item", np.arange(len(objects)))
        others = (row for row, item in enumerate(self._items) if type(item) is not dict)
        self.faults, self.scope = dict.fromkeys(others, "not a JSON object"), None

    def locate(self, items: Rows) -> list[tuple[int, int]]:
        """Return the number of each item's post, and its index in that."""
        posts = self._starts.searchsorted(items, "right") - 1
        return list(zip(posts.tolist(), (items - self._starts[posts]).tolist(), strict=True))

    def origins(self, rows: Rows) -> list[str]:
        places = ((self._posts[number].time, index) for number, index in self.locate(rows))
        return [f"the post at {when:%Y-%m-%dT%H:%M:%S.%fZ}, index {at}" for when, at in places]

    def raw(self, rows: Rows) -> list[str]:
        items = (self._items[row] for row in rows)
        objects = (item if type(item) is dict else {"$value": item} for item in items)
        return [dump_record(list(one), list(one.values())) for one in objects]

    def answer(self, parsed: Parsed) -> None:
        items = np.asarray(parsed.records.positions)
        accepted = np.diff(np.sort(items[parsed.valid]).searchsorted(self._starts)).tolist()
        receipts = [Receipt(count, []) for count in accepted]
        rejects = parsed.rejects().select(["reason", "record"]).to_pylist()
        for (number, index), row in zip(self.locate(items[parsed.rejected]), rejects, strict=True):
            receipts[number].rejects.append({"index": index} | row)
        for post, receipt in zip(self._posts, receipts, strict=True):
            post.receipt.set_result(receipt)


class PostSource:
    """The posts that arrive during one commit all go into the next."""

    def __init__(self, is_stamped: bool) -> None:
        """If `is_stamped`, each record has the time of its post as `$timestamp`."""
        self._waiting: SimpleQueue[Post] = SimpleQueue()
        self._is_stamped = is_stamped

    def submit(self, items: list[Any]) -> Future[Receipt]:
        self._waiting.put(post := Post(items, datetime.now(UTC), Future()))
        return post.receipt

    def deliveries(self, size: int, positions: Positions) -> Deliveries:
        answered, took = 0, 0.0
        while True:
            # Clients that were just answered may be about to post again. Waiting a moment for them
            # keeps them from splitting into groups, each of which would pay for a commit.
            posts = self._take(size, answered + self._waiting.qsize(), min(took / 4, IDLE_SECONDS))
            started = time.monotonic()
            if posts:
                records = PostRecords(posts, self._is_stamped)
                backlog = [] if self._waiting.empty() else [0]
                yield Delivery(records, {}, backlog, on_commit=records.answer)
            else:
                yield Delivery(None, {}, backlog=())
            answered, took = len(posts), time.monotonic() - started

    def progress(self) -> None:
        return None

    def _take(self, size: int, expected: int, patience: float) -> list[Post]:
        """A post is never split, so that it is committed whole or not at all."""
        posts: list[Post] = []
        deadline = time.monotonic() + patience
        with suppress(Empty):
            while size > 0:
                wait = max(deadline - time.monotonic(), 0) * (len(posts) < expected)
                post = self._waiting.get(timeout=wait if posts else IDLE_SECONDS)
                if post.receipt.set_running_or_notify_cancel():
                    posts.append(post)
                    size -= len(post.items)
        return posts
