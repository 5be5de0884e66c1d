"""The thread that has the board. It takes commits and queries in turn, and remembers answers."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from queue import Empty, Full, Queue
from typing import NamedTuple

import pyarrow as pa

from qtf_stream.service.allowance import Allowance
from qtf_stream.service.board import Board
from qtf_stream.service.encoding import to_json
from qtf_stream.service.errors import busy
from qtf_stream.service.parameters import Query
from qtf_stream.service.views import Answer

View = Callable[..., Answer]

REUSE = 40  # an answer outlives its revision by this many times what it cost,
STALEST_SECONDS = 3.0  # up to this
REMEMBERED, REMEMBERED_BYTES = 128, 1 << 19  # answers, and the size of each
QUESTIONS = 64  # waiting for the engine
ENGINE_SHARE = 0.03  # of the pipeline's time goes to them, at most
PATIENCE_SECONDS = 5.0


class Reply(NamedTuple):
    body: bytes
    version: tuple[int, int]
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
        self._failure: BaseException | None = None

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)

    def post(self, change: Callable[[], None]) -> None:
        """Have the board changed, without waiting. If it missed a change, the run ends."""
        if self._failure:
            raise self._failure
        self._thread.submit(change).add_done_callback(self._note_failure)

    def answer_questions(self, explain: Callable[[str], pa.Table]) -> None:
        """For the pipeline's thread, between commits. It takes only those that were waiting."""
        with suppress(Empty):
            for _ in range(self._questions.qsize()):
                if not self._allowance.available:
                    return
                task, compose, handed_over = self._questions.get_nowait()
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
        question = Question(query["task"], partial(self._compose, view, query), Future())
        try:
            self._questions.put_nowait(question)
            async with asyncio.timeout(PATIENCE_SECONDS):
                composing = await asyncio.wrap_future(question.handed_over)
        except (Full, TimeoutError):
            raise busy("the engine is busy, as when it settles or waits for a broker") from None
        return self._remember(key, await asyncio.wrap_future(composing))

    @property
    def _version(self) -> tuple[int, int]:
        return self.board.revision, self.board.horizon

    def _compose(self, view: View, query: Query, *claims: pa.Table) -> Reply:
        board, started, cpu = self.board, time.monotonic(), time.thread_time()
        answer = view(board, query, *claims)
        body = to_json({"epoch": board.epoch, "revision": board.revision} | answer)
        life = min(REUSE * (time.thread_time() - cpu), STALEST_SECONDS)
        return Reply(body, self._version, started + life)

    def _recall(self, key: Hashable) -> bytes | None:
        reply = self._replies.get(key)
        if reply and (reply.version == self._version or time.monotonic() < reply.stale_at):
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

    def _note_failure(self, change: Future[None]) -> None:
        if not change.cancelled():
            self._failure = self._failure or change.exception()
