"""A backtest's jobs, one for each combination and fold, are run side by side."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from typing import Any, NamedTuple, cast

import pandas as pd
import pyarrow as pa

from qtf_stream.engine.options import Options
from qtf_stream.evaluation.backtest import runs
from qtf_stream.evaluation.backtest.plan import BacktestPlan, Combination, options_for
from qtf_stream.evaluation.backtest.runs import Found, Job, Outcome
from qtf_stream.evaluation.ranking import REFERENCE, OnFit
from qtf_stream.evaluation.trial import Trial

Submit = Callable[[Job], "Future[Outcome]"]  # starts `runs.run` on the history, somewhere


class Entry(NamedTuple):
    """A row of the table."""

    method: str
    combination: Combination
    found: Found | str
    naive: pd.DataFrame | None

    @property
    def options(self) -> Options:
        return options_for(self.method, self.combination.options)


def run_all(
    log: pa.Table,
    wanted: pd.DataFrame,
    plan: BacktestPlan,
    methods: tuple[str, ...],
    auto: Trial,
    on_fit: OnFit,
    submit: Submit | None,
) -> list[Entry]:
    """An entry for each method under each combination, and last the reference's."""
    folds = [fold for _, fold in wanted.groupby("fold")] or [wanted]
    listed = [(one.method,) if one.method else methods for one in plan.combinations]
    fitted = [tuple(dict.fromkeys((*listed[0], REFERENCE))), *listed[1:]]
    jobs = [
        Job(one.options, own, fold)
        for one, own in zip(plan.combinations, fitted, strict=True)
        for fold in folds
    ]
    first = None if "worker" in wanted else auto
    if len(jobs) == 1:
        share = {method: k / len(fitted[0]) for k, method in enumerate(fitted[0])}
        outcomes = [runs.run(log, jobs[0], first, lambda method: on_fit(method, share[method]))]
    else:
        with _threads(log) as on_a_thread:
            futures = list(map(submit or on_a_thread, jobs))
            on_fit(f"{len(jobs):,} runs", 0)
            for done, future in enumerate(as_completed(futures), 1):
                future.result()  # so that a failure ends the rest
                on_fit(f"{len(jobs):,} runs", done / len(jobs))
        outcomes = [future.result() for future in futures]

    def entry(method: str, k: int) -> Entry:
        own = outcomes[k * len(folds) : (k + 1) * len(folds)]
        naive = None if own[0].naive is None else pd.concat([one.naive for one in own])
        return Entry(
            method, plan.combinations[k], _joined([one.found[method] for one in own]), naive
        )

    return [*(entry(m, k) for k, own in enumerate(listed) for m in own), entry(REFERENCE, 0)]


@contextmanager
def _threads(log: pa.Table) -> Iterator[Submit]:
    """The engine's kernels, NumPy and Arrow all release the GIL."""
    affinity: Any = getattr(os, "sched_getaffinity", None)
    pool = ThreadPoolExecutor(len(affinity(0)) if affinity else os.cpu_count())
    try:
        yield lambda job: pool.submit(runs.run, log, job)
    finally:
        pool.shutdown(cancel_futures=True)


def _joined(folds: list[Found | str]) -> Found | str:
    """A method that fails in one fold fails in all, or the scores would not be paired."""
    if errors := [one for one in folds if isinstance(one, str)]:
        return errors[0]
    found = cast(list[Found], folds)
    return Found(pd.concat(one.rows for one in found).sort_index(), found[0].trial)
