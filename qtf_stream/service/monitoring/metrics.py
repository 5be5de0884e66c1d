"""Prometheus metrics. They are worked out when they are scraped."""

import shutil
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from qtf_stream.pipeline.runner import OUTCOMES
from qtf_stream.service.monitoring.monitor import Monitor

MAX_REASONS, MAX_REASON_LENGTH = 30, 80  # further reasons count as "other"

GAUGES = {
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
}
FLAGGED = "qtf_flagged_workers", "Workers with each flag.", "flag"
ROWS = "qtf_rows_total", "Rows read, by what became of them.", "outcome"
REJECTS = "qtf_rejects_total", "Rows rejected.", "reason"
PUBLISHED = "qtf_published_rows_total", "Rows published by this process.", "table"


def registry_of(monitor: Monitor) -> CollectorRegistry:
    registry = CollectorRegistry()
    registry.register(Metrics(monitor))
    registry.register(monitor.commit_seconds)
    ProcessCollector(registry=registry)
    return registry


class Metrics(Collector):
    def __init__(self, monitor: Monitor) -> None:
        self._monitor = monitor
        self._labels: set[str] = set()

    def collect(self) -> Iterator[Metric]:
        monitor = self._monitor
        for name, value in self._gauges().items():
            if value is not None:
                yield GaugeMetricFamily(name, GAUGES[name], value)
        if not monitor.executor:  # or the saved counts would come as a jump from 0
            return
        flagged = monitor.executor.cache.tables["abilities"].count("flag")
        yield _labelled(GaugeMetricFamily, *FLAGGED, flagged)
        outcomes = {name: monitor.counts.get(name, 0) for name in OUTCOMES}
        yield _labelled(CounterMetricFamily, *ROWS, outcomes)
        yield _labelled(CounterMetricFamily, *REJECTS, self._rejects())
        yield _labelled(CounterMetricFamily, *PUBLISHED, monitor.published)

    def _gauges(self) -> dict[str, float | None]:
        monitor = self._monitor
        size, free = _disk(monitor.state) if monitor.state else (None, None)
        last_claim = monitor.last_claim or monitor.started
        return {
            "qtf_ready": not monitor.why_not_ready,
            "qtf_revision": monitor.revision if monitor.executor else None,
            "qtf_source_lag_messages": monitor.lag,
            "qtf_watermark_age_seconds": monitor.watermark_age,
            "qtf_queued_work": monitor.queued,
            "qtf_seconds_since_last_claim": time.monotonic() - last_claim,
            "qtf_tasks": monitor.summary.get("tasks"),
            "qtf_workers": monitor.summary.get("workers"),
            "qtf_state_bytes": size,
            "qtf_state_free_bytes": free,
        }

    def _rejects(self) -> Counter[str]:
        """A reason may quote the input, so there could be any number of them."""
        counts = Counter(other=0)
        for reason, count in self._monitor.reasons.items():
            label = reason.partition(";")[0][:MAX_REASON_LENGTH]
            if len(self._labels) < MAX_REASONS:
                self._labels.add(label)
            counts[label if label in self._labels else "other"] += count
        return counts


def _labelled(
    kind: type[GaugeMetricFamily | CounterMetricFamily],
    name: str,
    meaning: str,
    label: str,
    values: Mapping[str, int],
) -> Metric:
    family = kind(name, meaning, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family


def _disk(folder: Path) -> tuple[int | None, int | None]:
    size = 0
    for file in folder.glob("*"):
        with suppress(OSError):  # a snapshot's draft comes and goes
            size += file.stat().st_size
    try:
        return size, shutil.disk_usage(folder).free
    except OSError:  # it is yet to be made
        return None, None
