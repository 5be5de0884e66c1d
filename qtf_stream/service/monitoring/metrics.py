"""The Prometheus metrics are computed from the monitor each time that they are scraped."""

import shutil
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from prometheus_client import ProcessCollector
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from qtf_stream.pipeline.runner import OUTCOMES
from qtf_stream.service.monitoring.monitor import Monitor

MAX_REASONS, MAX_REASON_LENGTH = 30, 80  # further reasons count as "other"

HELP = {
    "qtf_ready": "1 if /readyz passes, else 0.",
    "qtf_revision": "The number of the last commit.",
    "qtf_source_lag_messages": "Messages in the source topics that are not yet committed.",
    "qtf_watermark_age_seconds": "How far the watermark is behind the clock.",
    "qtf_queued_work": "Workers and tasks waiting for idle time.",
    "qtf_seconds_since_last_claim": "Since a claim was committed, or the process started.",
    "qtf_tasks": "Tasks with claims. Each window counts as one.",
    "qtf_workers": "Named workers with claims.",
    "qtf_state_bytes": "The size of the state folder.",
    "qtf_state_free_bytes": "The room left on its disk.",
    "qtf_flagged_workers": "Workers with each flag.",
    "qtf_rows_total": "Rows read, by what became of them.",
    "qtf_rejects_total": "Rows rejected.",
    "qtf_published_rows_total": "Rows published by this process.",
}


class Metrics(Collector):
    def __init__(self, monitor: Monitor) -> None:
        self._monitor, self._process = monitor, ProcessCollector(registry=None)
        self._reason_labels: set[str] = set()

    def collect(self) -> Iterator[Metric]:
        monitor = self._monitor
        for name, value in _gauges(monitor).items():
            if value is not None:
                yield GaugeMetricFamily(name, HELP[name], value)
        if monitor.executor:  # any earlier, the saved counts would arrive as a jump from 0
            outcomes = {name: monitor.counts.get(name, 0) for name in OUTCOMES}
            yield _labelled("qtf_flagged_workers", "flag", monitor.flagged)
            yield _labelled("qtf_rows_total", "outcome", outcomes)
            yield _labelled("qtf_rejects_total", "reason", self._rejects())
            yield _labelled("qtf_published_rows_total", "table", monitor.published)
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


def _gauges(monitor: Monitor) -> dict[str, float | None]:
    size, free = _disk_usage(monitor.state) if monitor.state else (None, None)
    return {
        "qtf_ready": not monitor.why_not_ready,
        "qtf_revision": monitor.revision if monitor.executor else None,
        "qtf_source_lag_messages": monitor.lag,
        "qtf_watermark_age_seconds": monitor.watermark_age,
        "qtf_queued_work": monitor.queued,
        "qtf_seconds_since_last_claim": time.monotonic() - (monitor.last_claim or monitor.started),
        "qtf_tasks": monitor.summary.get("tasks"),
        "qtf_workers": monitor.summary.get("workers"),
        "qtf_state_bytes": size,
        "qtf_state_free_bytes": free,
    }


def _labelled(name: str, label: str, values: Mapping[str, int]) -> Metric:
    """Make a metric with one label. By Prometheus's convention, a counter's name ends in _total."""
    kind = "counter" if name.endswith("_total") else "gauge"
    metric = Metric(name.removesuffix("_total"), HELP[name], kind)
    for key, value in values.items():
        metric.add_sample(name, {label: key}, value)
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
