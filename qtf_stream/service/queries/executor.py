"""One thread applies commits to the result cache and runs queries on it, so they never overlap.

Three threads meet here. The pipeline's submits updates, the server's awaits queries, and the
executor's own does both kinds of work. Recent query results are reused.
"""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from functools import partial
from queue import Full, Queue
from typing import NamedTuple

import pyarrow as pa
from starlette.exceptions import HTTPException

from qtf_stream.pipeline.protocols import Explainer
from qtf_stream.service.queries.cache import ResultCache
from qtf_stream.service.queries.encoding import Body, Query, to_json

View = Callable[..., Body]
Read = Callable[[Explainer], pa.Table]

CHEAP_SECONDS = 0.003  # a result that costs more may be reused after the next commit,
TTL_FACTOR, MAX_TTL_SECONDS = 120, 3.0  # for this many times the excess cost, up to a limit
MAX_RESULTS, MAX_RESULT_BYTES = 128, 1 << 19  # how many are kept, and the size of each
MAX_REQUESTS = 64  # that may wait for the pipeline's thread
ENGINE_SHARE = 0.03  # the most of the pipeline's time that goes to them, unless it is idle
TIMEOUT_SECONDS = 5.0
BURST_SECONDS = 1.0  # a budget saves up its unused share for this long
ENGINE_BUSY = "the engine is busy, as when it settles or waits for a broker"
SHUTTING_DOWN = "the run is ending"


def unavailable(why: str) -> HTTPException:
    return HTTPException(503, f"{why}; try again shortly", {"Retry-After": "1"})


class CpuBudget:
    """A budget limits some work to a share of the time, as a token bucket of CPU seconds."""

    def __init__(self, share: float) -> None:
        self._share, self._available_at = share, 0.0

    @property
    def available(self) -> bool:
        return time.monotonic() >= self._available_at

    @contextmanager
    def charge(self) -> Iterator[None]:
        started = time.thread_time()
        yield
        earliest = time.monotonic() - BURST_SECONDS
        cost = time.thread_time() - started
        self._available_at = max(self._available_at, earliest) + cost / self._share


class Result(NamedTuple):
    body: bytes
    version: int  # how many updates had been applied when it was computed
    expires_at: float


class EngineRequest(NamedTuple):
    """A query sends this to the pipeline's thread, which alone may read from the engine."""

    read: Read
    compute: Callable[[pa.Table], Result]
    accepted: Future[Future[Result]]  # is set once the rows are read and the view is queued


class QueryExecutor:
    def __init__(self, cache: ResultCache) -> None:
        self.cache = cache
        self._thread = ThreadPoolExecutor(1, "queries")
        self._query_lock = asyncio.Lock()  # so that commits never queue behind more than one query
        self._results: OrderedDict[Hashable, Result] = OrderedDict()
        self._requests: Queue[EngineRequest] = Queue(MAX_REQUESTS)
        self._budget = CpuBudget(ENGINE_SHARE)
        self._failure: Exception | None = None
        self._stopping = False
        self._submitted = self._applied = 0

    def stop_accepting(self) -> None:
        """Fail the requests that wait for the pipeline, which has ended, and refuse new ones."""
        self._stopping = True
        while not self._requests.empty():
            if (waiting := self._requests.get().accepted).set_running_or_notify_cancel():
                waiting.set_exception(unavailable(SHUTTING_DOWN))

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)

    def update(self, change: Callable[[], None]) -> None:
        """Queue a change to the cache. If an earlier one failed, raise its error to end the run."""
        if self._failure:
            raise self._failure
        self._submitted += 1
        self._thread.submit(self._apply, change)

    def serve_engine_requests(self, engine: Explainer, idle: bool) -> None:
        """Serve the requests that are waiting. The pipeline's thread calls this between commits."""
        for _ in range(self._requests.qsize()):
            if not (idle or self._budget.available):
                return
            read, compute, accepted = self._requests.get()
            if accepted.set_running_or_notify_cancel():
                with nullcontext() if idle else self._budget.charge():
                    rows = read(engine)
                # This is queued right after the last commit, so the cache will match the engine.
                accepted.set_result(self._thread.submit(compute, rows))

    async def query(self, view: View, query: Query) -> bytes:
        """Run a view on the cache, and return its JSON."""
        key = view, *query.values()
        if body := self._cached(key):
            return body
        async with self._query_lock:
            if body := self._cached(key):  # an earlier request has just computed it
                return body
            result = await asyncio.wrap_future(self._thread.submit(self._compute, view, query))
            return self._store(key, result)

    async def query_with_claims(self, view: View, query: Query, needs_engine: bool = True) -> bytes:
        """Run a view that also takes the claims of a worker or a task from the engine.

        Unless it `needs_engine`, it is given None for them if the engine is busy for long.
        """
        key, worker = (view, *query.values()), query.get("worker")
        if body := self._cached(key):
            return body

        def read(engine: Explainer) -> pa.Table:
            return (
                engine.explain(query["task"]) if worker is None else engine.explain_worker(worker)
            )

        try:
            return self._store(key, await self.ask_engine(read, view, query))
        except HTTPException as error:
            if needs_engine or error.status_code != 503:
                raise
        return (
            await asyncio.wrap_future(self._thread.submit(self._compute, view, query, None))
        ).body

    async def ask_engine(self, read: Read, view: View, query: Query) -> Result:
        """Run a view on rows that are read from the engine. Nothing is reused."""
        if self._stopping:
            raise unavailable(SHUTTING_DOWN)
        request = EngineRequest(read, partial(self._compute, view, query), Future())
        try:
            self._requests.put_nowait(request)
            async with asyncio.timeout(TIMEOUT_SECONDS):
                computing = await asyncio.wrap_future(request.accepted)
        except (Full, TimeoutError):
            raise unavailable(ENGINE_BUSY) from None
        return await asyncio.wrap_future(computing)

    def _apply(self, change: Callable[[], None]) -> None:
        try:
            change()
        except Exception as error:
            self._failure = self._failure or error
        self._applied += 1

    def _compute(self, view: View, query: Query, *claims: pa.Table) -> Result:
        cache, started, cpu = self.cache, time.monotonic(), time.thread_time()
        fields = view(cache, query, *claims)
        body = to_json({"epoch": cache.epoch, "revision": cache.revision} | fields)
        ttl = min(TTL_FACTOR * (time.thread_time() - cpu - CHEAP_SECONDS), MAX_TTL_SECONDS)
        return Result(body, self._applied, started + ttl)

    def _cached(self, key: Hashable) -> bytes | None:
        """Return a stored result if nothing has changed since, or if it has not yet expired."""
        result = self._results.get(key)
        if result and (result.version == self._submitted or time.monotonic() < result.expires_at):
            self._results.move_to_end(key)
            return result.body
        return None

    def _store(self, key: Hashable, result: Result) -> bytes:
        if len(result.body) <= MAX_RESULT_BYTES:
            self._results[key] = result
            self._results.move_to_end(key)
        if len(self._results) > MAX_RESULTS:
            self._results.popitem(last=False)
        return result.body
