"""Any method as a processor that fits once, when all the claims are in."""

from collections.abc import Callable
from importlib import import_module

import numpy as np
import pyarrow as pa

from qtf_stream.baselines.claims import Claims
from qtf_stream.baselines.fitting import Estimate, Sweeps
from qtf_stream.claims.batch import CHANGES, TEXT, ClaimBatch, Tables
from qtf_stream.engine.claim_book import ClaimBook
from qtf_stream.engine.options import BASELINES, Options
from qtf_stream.model.intervals import quantiles
from qtf_stream.pipeline.processors import BatchFit
from qtf_stream.pipeline.protocols import Processor

Method = Callable[[Claims, Sweeps], Estimate]


def batch_fit(options: Options) -> Processor:
    return BaselineFit(options) if options.method in BASELINES else BatchFit(options)


class BaselineFit:
    """Keeps the claims that count, and hands them to the `fit` in the method's own file."""

    accepts_negative, busy = True, False

    def __init__(self, options: Options) -> None:
        self._options, self._book = options, ClaimBook(options.repeats)
        self._method: Method = import_module(f"{__package__}.{options.method}").fit
        self._sweeps, self._settled = Sweeps(), True
        self._tables: Tables = {}

    def update(self, batch: ClaimBatch) -> Tables:
        self._settled &= len(batch) == 0
        self._book.apply(batch)
        return {}

    def settle(self, on_sweep: Callable[[int], None] | None = None) -> Tables:
        """Every row, as a change."""
        self._sweeps = Sweeps(on_sweep)
        self._tables = self._fit() if self._book.store.counts["claims"] else {}
        self._settled = True
        return self._changes()

    def results(self) -> Tables:
        return {name: table.drop_columns("deleted") for name, table in self._changes().items()}

    def outcomes(self) -> dict[str, int]:
        return self._book.outcomes()

    def describe(self) -> dict[str, object]:
        return {
            **self._book.describe(),
            "method": self._options.method,
            "why": None,
            "settled": self._settled,
            "converged": self._sweeps.converged,
            "iterations": self._sweeps.count,
        }

    def _changes(self) -> Tables:
        return self._tables or {name: schema.empty_table() for name, schema in CHANGES.items()}

    def _fit(self) -> Tables:
        book, s = self._book, self._book.store.state
        says = s.says[1 : book.store.counts["says"]]
        counting = ~np.isnan(says["value"])
        tasks, task = np.unique(says["task"][counting], return_inverse=True)
        workers, worker = np.unique(says["worker"][counting], return_inverse=True)
        claims = Claims(task, worker, says["value"][counting])
        found = self._method(claims, self._sweeps)

        truths = {"task": book.tasks.names(tasks), "truth": found.truth, "claims": claims.m}
        if found.standard_error is not None:
            half_width = found.standard_error * quantiles(self._options.level, robust=False)[0]
            truths |= {"lower": found.truth - half_width, "upper": found.truth + half_width}
        abilities = {
            "worker": book.workers.names(workers),
            "bias": found.bias,
            "precision": found.precision,
            "scale": pa.repeat(pa.scalar("additive", TEXT), len(workers)),
            "claims": claims.n,
        }
        named = ~s.workers["anonymous"][workers]
        return {
            "truths": _table(CHANGES["truths"], truths),
            "abilities": _table(CHANGES["abilities"], abilities).filter(named),
        }


def _table(schema: pa.Schema, given: dict[str, pa.Array]) -> pa.Table:
    """Null in the columns that are not given."""
    size = len(given["claims"])
    columns = {field.name: pa.nulls(size, field.type) for field in schema}
    columns |= {name: column for name, column in given.items() if column is not None}
    return pa.table(columns | {"deleted": np.zeros(size, bool)}, schema)
