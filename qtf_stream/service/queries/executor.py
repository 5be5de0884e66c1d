"""The thread that has the board. It takes commits and queries in turn, and remembers answers."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from queue import Full, Queue
from typing import NamedTuple

import pyarrow as pa
from starlette.exceptions import HTTPException

from qtf_stream.service.queries.cache import Board
from qtf_stream.service.queries.encoding import to_json
from qtf_stream.service.queries.views import Answer, Query

View = Callable[..., Answer]

CHEAP_SECONDS = 0.003  # an answer that costs more than this outlives its revision,
REUSE, STALEST_SECONDS = 120, 3.0  # by this many times the excess, up to this long
REMEMBERED, REMEMBERED_BYTES = 128, 1 << 19  # answers, and the size of each
QUESTIONS = 64  # waiting for the engine
ENGINE_SHARE = 0.03  # of the pipeline's time goes to them, at most
PATIENCE_SECONDS = 5.0
SAVINGS_SECONDS = 1.0  # what was not spent in this long may be spent at once
ENDING = "the run is ending"


def busy(why: str) -> HTTPException:
    return HTTPException(503, f"{why}; try again shortly", {"Retry-After": "1"})


class Allowance:
    def __init__(self, share: float) -> None:
        self._share, self._repaid_at = share, 0.0

    @property
    def available(self) -> bool:
        return time.monotonic() >= self._repaid_at

    @contextmanager
    def spending(self) -> Iterator[None]:
        started = time.thread_time()
        yield
        earliest = time.monotonic() - SAVINGS_SECONDS
        cost = time.thread_time() - started
        self._repaid_at = max(self._repaid_at, earliest) + cost / self._share


class Reply(NamedTuple):
    body: bytes
    version: int  # the changes that the board had taken
    stale_at: float


class Question(NamedTuple):
    task: str
    compose: Callable[[pa.Table], Reply]
    handed_over: Future[Future[Reply]]


class Desk:
    def __init__(self, board: Board) -> None:
        self.board = board
        self._thread = ThreadPoolExecutor(1, "desk")
        self._turn = asyncio.Lock()  # so that commits never queue behind more than one query
        self._replies: OrderedDict[Hashable, Reply] = OrderedDict()
        self._questions: Queue[Question] = Queue(QUESTIONS)
        self._allowance = Allowance(ENGINE_SHARE)
        self._failure: Exception | None = None
        self._dismissed = False
        self._posted = self._applied = 0

    def dismiss(self) -> None:
        """The pipeline has ended, so nobody is to wait for it."""
        self._dismissed = True
        while not self._questions.empty():
            if (waiting := self._questions.get().handed_over).set_running_or_notify_cancel():
                waiting.set_exception(busy(ENDING))

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)

    def post(self, change: Callable[[], None]) -> None:
        """Have the board changed, without waiting. If it missed a change, the run ends."""
        if self._failure:
            raise self._failure
        self._posted += 1
        self._thread.submit(self._apply, change)

    def answer_questions(self, explain: Callable[[str], pa.Table]) -> None:
        """For the pipeline's thread, between commits. It takes only those that were waiting."""
        for _ in range(self._questions.qsize()):
            if not self._allowance.available:
                return
            task, compose, handed_over = self._questions.get()
            if handed_over.set_running_or_notify_cancel():
                with self._allowance.spending():
                    claims = explain(task)
                # Next in line after the last commit, so the board will match the engine.
                handed_over.set_result(self._thread.submit(compose, claims))

    async def read(self, view: View, query: Query) -> bytes:
        key = view, *query.values()
        if body := self._recall(key):
            return body
        async with self._turn:
            if body := self._recall(key):  # someone ahead in the queue wanted the same
                return body
            reply = await asyncio.wrap_future(self._thread.submit(self._compose, view, query))
            return self._remember(key, reply)

    async def ask(self, view: View, query: Query) -> bytes:
        """For a view that needs a task's claims from the engine too."""
        key = view, *query.values()
        if body := self._recall(key):
            return body
        if self._dismissed:
            raise busy(ENDING)
        question = Question(query["task"], partial(self._compose, view, query), Future())
        try:
            self._questions.put_nowait(question)
            async with asyncio.timeout(PATIENCE_SECONDS):
                composing = await asyncio.wrap_future(question.handed_over)
        except (Full, TimeoutError):
            raise busy("the engine is busy, as when it settles or waits for a broker") from None
        return self._remember(key, await asyncio.wrap_future(composing))

    def _apply(self, change: Callable[[], None]) -> None:
        try:
            change()
        except Exception as error:
            self._failure = self._failure or error
        self._applied += 1

    def _compose(self, view: View, query: Query, *claims: pa.Table) -> Reply:
        board, started, cpu = self.board, time.monotonic(), time.thread_time()
        answer = view(board, query, *claims)
        body = to_json({"epoch": board.epoch, "revision": board.revision} | answer)
        life = min(REUSE * (time.thread_time() - cpu - CHEAP_SECONDS), STALEST_SECONDS)
        return Reply(body, self._applied, started + life)

    def _recall(self, key: Hashable) -> bytes | None:
        reply = self._replies.get(key)
        if reply and (reply.version == self._posted or time.monotonic() < reply.stale_at):
            self._replies.move_to_end(key)
            return reply.body
        return None

    def _remember(self, key: Hashable, reply: Reply) -> bytes:
        if len(reply.body) <= REMEMBERED_BYTES:
            self._replies[key] = reply
            self._replies.move_to_end(key)
        if len(self._replies) > REMEMBERED:
            self._replies.popitem(last=False)
        return reply.body
