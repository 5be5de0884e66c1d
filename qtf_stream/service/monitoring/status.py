"""How the run is doing, for people and for the dashboard."""

import time

from qtf_stream.claims.batch import NO_TIME
from qtf_stream.engine.durations import now
from qtf_stream.pipeline.runner import OUTCOMES
from qtf_stream.service.monitoring.monitor import Monitor
from qtf_stream.service.queries.encoding import to_iso
from qtf_stream.service.queries.views import Body

OPTIONS = ("window", "grace", "bounds", "level", "target_width")


def readiness(monitor: Monitor) -> Body:
    why_not_ready = monitor.why_not_ready
    return {"ready": not why_not_ready, "why_not_ready": why_not_ready}


def status(monitor: Monitor) -> Body:
    """It has the same keys from the start. What is not yet known is null."""
    cache, options = monitor.executor and monitor.executor.cache, monitor.options
    last_claim, (watermark, clock) = (
        monitor.last_claim,
        to_iso([monitor.watermark or NO_TIME, now()]),
    )
    return {
        "epoch": cache and cache.epoch,
        "revision": cache and cache.revision,
        **readiness(monitor),
        "simulated": monitor.simulated,
        **{name: monitor.summary.get(name) for name in ("method", "claims", "tasks", "workers")},
        "options": {name: options and options.settings[name] for name in OPTIONS},
        "counts": {name: monitor.counts.get(name, 0) for name in ("read", *OUTCOMES)},
        "reasons": monitor.reasons,
        "flagged": monitor.flagged,
        "claims_per_second": monitor.rate,
        "lag": monitor.lag,
        "watermark": watermark,
        "watermark_age_seconds": monitor.watermark_age,
        "queued_work": monitor.queued,
        "seconds_since_last_claim": last_claim and time.monotonic() - last_claim,
        "now": clock,
    }
