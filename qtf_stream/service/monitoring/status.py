"""How the run is doing, for people and for the dashboard."""

import time

from qtf_stream.claims.batch import NO_TIME
from qtf_stream.engine.durations import now
from qtf_stream.pipeline.runner import OUTCOMES
from qtf_stream.service.monitoring.monitor import Monitor
from qtf_stream.service.queries.encoding import to_iso
from qtf_stream.service.queries.views import Answer

OPTIONS = ("window", "grace", "bounds", "level", "target_width")


def readiness(monitor: Monitor) -> Answer:
    troubles = monitor.troubles
    return {"ready": not troubles, "why_not_ready": troubles}


def status(monitor: Monitor) -> Answer:
    """It has the same keys from the start. What is not yet known is null."""
    board, options = monitor.desk and monitor.desk.board, monitor.options
    last_claim, (watermark, clock) = (
        monitor.last_claim,
        to_iso([monitor.watermark or NO_TIME, now()]),
    )
    return {
        "epoch": board and board.epoch,
        "revision": board and board.revision,
        **readiness(monitor),
        "simulated": monitor.simulated,
        **{name: monitor.summary.get(name) for name in ("method", "claims", "tasks", "workers")},
        "options": {name: options and options.settings[name] for name in OPTIONS},
        "counts": {name: monitor.counts.get(name, 0) for name in ("read", *OUTCOMES)},
        "reasons": monitor.reasons,
        "flagged": board.tables["abilities"].count("flag") if board else {},
        "claims_per_second": monitor.rate,
        "lag": monitor.lag,
        "watermark": watermark,
        "watermark_age_seconds": monitor.watermark_age,
        "queued_work": monitor.queued,
        "seconds_since_last_claim": last_claim and time.monotonic() - last_claim,
        "now": clock,
    }
