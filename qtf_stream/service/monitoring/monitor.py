"""The monitor records what the pipeline does, for the HTTP handlers to read."""

import time
from collections import Counter, deque
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
from prometheus_client import Histogram

from qtf_stream.claims.batch import EXPIRED, NO_TIME, ClaimBatch, Tables
from qtf_stream.engine.durations import now
from qtf_stream.engine.options import Options
from qtf_stream.engine.results.tables import coverage
from qtf_stream.pipeline.assignment import Assigner
from qtf_stream.pipeline.protocols import Earlier, Explainer, RunContext
from qtf_stream.pipeline.runner import OUTCOMES
from qtf_stream.service.monitoring.broker import BrokerMonitor
from qtf_stream.service.queries.cache import ResultCache
from qtf_stream.service.queries.encoding import Body, to_iso
from qtf_stream.service.queries.executor import CpuBudget, QueryExecutor
from qtf_stream.state.run_metadata import Header

RATE_SECONDS = 10  # the ingestion rate is a mean over this long
SUMMARY_SHARE = 0.005  # the most time spent on the engine's summary, which reads every worker
STATUS_OPTIONS = (
    *("window", "grace", "bounds", "level", "target_width", "close_after"),
    *("calendar", "fill", "horizon"),
)
BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)


class Monitor:
    """This is the pipeline's `Watcher`, and only the pipeline's thread writes to it.

    The server's thread reads it without a lock, which is safe because the pipeline never changes a
    value that it has handed over.
    """

    _engine: Explainer  # `follow` sets these two
    _context: RunContext
    _times: tuple[
        int, int
    ]  # `begin` sets the horizon and the present window, as the cache has them

    def __init__(self, state: Path | None, simulated: bool) -> None:
        self._assigner = Assigner()
        self.state, self.simulated, self.started = state, simulated, time.monotonic()
        self.phase = "loading the state" if state else "starting"  # empty once it is running
        self.executor: QueryExecutor | None = None
        self.options: Options | None = None
        self.summary: dict[str, Any] = {}
        self.counts: dict[str, int] = {}
        self.reasons: dict[str, int] = {}
        self.published: Counter[str] = Counter(truths=0, abilities=0, rejects=0)
        self.queued, self.revision = 0, 0
        self.watermark: int | None = None
        self.last_claim: float | None = None
        self.commit_seconds = Histogram(
            "qtf_commit_seconds",
            "From taking a batch until it is committed and every destination has it.",
            buckets=BUCKETS,
            registry=None,
        )
        self._brokers: list[BrokerMonitor] = []
        self._arrivals: deque[tuple[int, int]] = deque(maxlen=RATE_SECONDS + 1)  # second, claims
        self._summary_budget = CpuBudget(SUMMARY_SHARE)
        self._summary_is_stale = self._step_committed = False

    def follow(self, engine: Explainer, context: RunContext) -> None:
        """Attach to the engine once it is loaded. This comes before `begin`."""
        self._engine, self._context, self.options = engine, context, engine.store.options
        self.phase = "connecting, and compiling or loading the kernels"

    def begin(self, header: Header, earlier: Earlier) -> None:
        self.phase = "indexing the results"
        timeout = self._context.timeout
        self._brokers = [BrokerMonitor(probe, timeout) for probe in self._context.probes]
        cache = ResultCache(header, earlier, self._engine.store.options)
        self._read_header(header)
        self.summary, self._times = self._engine.describe(), (earlier.horizon, NO_TIME)
        self.executor = QueryExecutor(cache)
        self.phase = "making up some history" if self.simulated else ""

    def committed(self, header: Header, batch: ClaimBatch, changes: Tables) -> None:
        assert self.executor
        changes = dict(changes)
        if EXPIRED in changes:
            self.executor.update(partial(self.executor.cache.drop, changes.pop(EXPIRED)["task"]))
        commit = header.revision, header.frontier, now(), changes
        self.executor.update(partial(self.executor.cache.apply, *commit))
        self._read_header(header)
        self._summary_is_stale = self._step_committed = True
        self.published.update({name: len(rows) for name, rows in changes.items()})
        if self.phase:  # the demo's history is in, and is no part of the rate
            self.phase = ""
        elif len(batch):
            self.last_claim = time.monotonic()
            second, arrivals = int(self.last_claim), self._arrivals
            if not arrivals or arrivals[-1][0] != second:
                arrivals.append((second, 0))
            arrivals[-1] = second, arrivals[-1][1] + len(batch)

    def after_step(self, seconds: float, watermark: int | None, horizon: int) -> None:
        """Do what needs the engine at rest: refresh its summary and fetch claims for readers."""
        assert self.executor
        committed, self._step_committed = self._step_committed, False
        if committed:
            self.commit_seconds.observe(seconds)
        if self.options and self.options.closes and (watermark or NO_TIME) > NO_TIME // 2:
            self.watermark = watermark
        grid = self._engine.store.options.windows
        present = int(grid.floor(self.watermark)) if grid and self.watermark else NO_TIME
        if (horizon, present) != self._times:
            self._times = horizon, present
            self.executor.update(partial(self.executor.cache.advance, horizon, present))
        self.queued = self._engine.queued
        if self._summary_is_stale and self._summary_budget.available:
            with self._summary_budget.charge():
                self.summary, self._summary_is_stale = self._engine.describe(), False
        self.executor.serve_engine_requests(self._engine, idle=not committed)

    def next_tasks(self, worker: str, count: int, engine: Explainer) -> pa.Table:
        """Choose a worker's next tasks. This runs on the pipeline's thread."""
        return self._assigner.next_tasks(engine, worker, count)

    def close(self) -> None:
        for broker in self._brokers:
            broker.close()
        if self.executor:
            self.executor.close()

    def readiness(self) -> Body:
        reasons = self.why_not_ready
        return {"ready": not reasons, "why_not_ready": reasons}

    def status(self) -> Body:
        """Return the body of `/api/status`, in which whatever is not yet known is null."""
        cache, options = self.executor and self.executor.cache, self.options
        watermark, clock = to_iso([self.watermark or NO_TIME, now()])
        return {
            "epoch": cache and cache.epoch,
            "revision": cache and cache.revision,
            **self.readiness(),
            "simulated": self.simulated,
            **{name: self.summary.get(name) for name in ("method", "claims", "tasks", "workers")},
            "options": {name: options and options.settings[name] for name in STATUS_OPTIONS},
            "counts": {name: self.counts.get(name, 0) for name in ("read", *OUTCOMES)},
            "reasons": self.reasons,
            "flagged": self.flagged,
            "intervals": self.summary.get("intervals") or coverage(0, 0),
            "claims_per_second": self._claims_per_second(),
            "lag": self.lag,
            "watermark": watermark,
            "watermark_age_seconds": self.watermark_age,
            "queued_work": self.queued,
            "seconds_since_last_claim": self.last_claim and time.monotonic() - self.last_claim,
            "now": clock,
        }

    @property
    def why_not_ready(self) -> list[str]:
        """List the reasons why the service is not ready. The list is empty when it is."""
        if why := self.why_not_taking_claims:
            return [why]
        return [outage for broker in self._brokers if (outage := broker.outage)]

    @property
    def why_not_taking_claims(self) -> str:
        return self.phase or ("stopping" if self._context.stop.requested else "")

    @property
    def lag(self) -> int | None:
        lags = [lag for broker in self._brokers if (lag := broker.lag) is not None]
        return sum(lags) if lags else None

    @property
    def flagged(self) -> dict[str, int]:
        """Count the workers with each flag."""
        return self.executor.cache.tables["abilities"].count("flag") if self.executor else {}

    @property
    def watermark_age(self) -> float | None:
        return None if self.watermark is None else (now() - self.watermark) / 1e6

    def _claims_per_second(self) -> float:
        moment = time.monotonic()
        first = int(moment) - RATE_SECONDS
        claims = sum(count for second, count in self._arrivals.copy() if second >= first)
        return claims / (moment - max(first, self.started))

    def _read_header(self, header: Header) -> None:
        self.revision, self.counts, self.reasons = header.revision, header.counts, header.reasons
