"""Choosing a worker's next tasks, so that workers who ask at once are spread over them.

A task that was offered to one worker counts for less to the others, until it gets a claim, the
worker asks again, or the offer lapses. Offers are not saved, as they soon lapse anyway.
"""

import time
from collections import defaultdict
from itertools import islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from qtf_stream.engine.results.candidates import GAIN
from qtf_stream.pipeline.protocols import Explainer

LAPSE_SECONDS = 300.0
MOST_WORKERS, MOST_TASKS = 1000, 10  # whose offers are remembered, and how many of each one's
PENALTY = 3.0  # a task at the head of one other list has 1 / (1 + this) of its gain

Key = tuple[object, ...]  # a task, any window, and its number of claims


class Offer(NamedTuple):
    lapses: float
    tasks: list[Key]


class Assigner:
    def __init__(self) -> None:
        self._offers: dict[str, Offer] = {}  # by worker, the oldest first

    def next_tasks(self, engine: Explainer, worker: str, count: int) -> pa.Table:
        """Rows of truths, the best first."""
        now = time.monotonic()
        recent = islice(self._offers.items(), max(len(self._offers) - MOST_WORKERS, 0), None)
        self._offers = {w: offer for w, offer in recent if offer.lapses > now and w != worker}
        held: defaultdict[Key, float] = defaultdict(float)
        for offer in self._offers.values():
            for rank, key in enumerate(offer.tasks, 1):
                held[key] += 1 / rank  # the worker may never get far down its list
        rows = engine.candidates(worker, count + len(held))
        columns = (
            rows[name] for name in ("task", "window_start", "claims") if name in rows.column_names
        )
        keys = list(zip(*(column.to_pylist() for column in columns), strict=True))
        holds = np.array([held.get(key, 0.0) for key in keys])
        best = np.lexsort((holds, -np.asarray(rows[GAIN]) / (1 + PENALTY * holds)))[:count]
        self._offers[worker] = Offer(now + LAPSE_SECONDS, [keys[k] for k in best[:MOST_TASKS]])
        return rows.take(best).drop_columns(GAIN)
