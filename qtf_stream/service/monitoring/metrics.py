"""The Prometheus metrics are computed from the monitor each time that they are scraped."""

import math
import shutil
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from prometheus_client import ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from qtf_stream.pipeline.runner import OUTCOMES
from qtf_stream.service.monitoring.monitor import Monitor

MAX_REASONS, MAX_REASON_LENGTH = 30, 80  # further reasons count as "other"


class Metrics(Collector):
    def __init__(self, monitor: Monitor) -> None:
        self._monitor, self._process = monitor, ProcessCollector(registry=None)
        self._reason_labels: set[str] = set()

    def collect(self) -> Iterator[Metric]:
        monitor = self._monitor
        for name, value, meaning in _gauges(monitor):
            if value is not None:
                yield GaugeMetricFamily(f"qtf_{name}", meaning, value)
        if monitor.executor:  # any earlier, the saved counts would arrive as a jump from 0
            outcomes = {name: monitor.counts.get(name, 0) for name in OUTCOMES}
            yield _labelled("flagged_workers", "flag", monitor.flagged, "Workers with each flag.")
            yield _labelled("rows_total", "outcome", outcomes, "Rows read, by what became of them.")
            yield _labelled("rejects_total", "reason", self._rejects(), "Rows rejected.")
            meaning = "Rows published by this process."
            yield _labelled("published_rows_total", "table", monitor.published, meaning)
        yield from monitor.commit_seconds.collect()
        yield from self._process.collect()

    def _rejects(self) -> Counter[str]:
        """Count rejects under a bounded set of labels, since a reason may quote the input."""
        counts = Counter(other=0)
        for reason, count in self._monitor.reasons.items():
            label = reason.partition(";")[0][:MAX_REASON_LENGTH]
            if len(self._reason_labels) < MAX_REASONS:
                self._reason_labels.add(label)
            counts[label if label in self._reason_labels else "other"] += count
        return counts


def _gauges(monitor: Monitor) -> Iterator[tuple[str, float | None, str]]:
    """Yield each plain gauge's name, its value or None where it has none, and its help text."""
    lag, age, summary = monitor.lag, monitor.watermark_age, monitor.summary
    checks = summary.get("intervals", {})
    held = checks["coverage"] if checks.get("checked") else math.nan
    revision = monitor.revision if monitor.executor else None
    idle = time.monotonic() - (monitor.last_claim or monitor.started)
    size, free = _disk_usage(monitor.state) if monitor.state else (None, None)
    yield "ready", not monitor.why_not_ready, "1 if /readyz passes, else 0."
    yield "revision", revision, "The number of the last commit."
    yield "source_lag_messages", lag, "Messages in the source topics that are not yet committed."
    yield "watermark_age_seconds", age, "How far the watermark is behind the clock."
    yield "queued_work", monitor.queued, "Workers and tasks waiting for idle time."
    yield "seconds_since_last_claim", idle, "Since a claim was committed, or the process started."
    yield "tasks", summary.get("tasks"), "Tasks with claims. Each window counts as one."
    yield "workers", summary.get("workers"), "Named workers with claims."
    yield "intervals_checked", checks.get("checked"), "Known answers that intervals were tested on."
    yield "intervals_coverage", held, "The share of those that they held, or NaN."
    yield "state_bytes", size, "The size of the state folder."
    yield "state_free_bytes", free, "The room left on its disk."


def _labelled(name: str, label: str, values: Mapping[str, int], meaning: str) -> Metric:
    """Make a metric with one label. By Prometheus's convention, a counter's name ends in _total."""
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    metric = kind(f"qtf_{name}", meaning, labels=[label])
    for key, value in values.items():
        metric.add_metric([key], value)
    return metric


def _disk_usage(folder: Path) -> tuple[int | None, int | None]:
    """Return the bytes in the folder and the bytes free on its disk."""
    size = 0
    for file in folder.glob("*"):
        with suppress(OSError):  # a snapshot's temporary file may be renamed meanwhile
            size += file.stat().st_size
    try:
        return size, shutil.disk_usage(folder).free
    except OSError:  # the folder does not exist yet
        return None, None
