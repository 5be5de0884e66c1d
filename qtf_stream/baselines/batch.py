"""Any method as a processor that fits once, when all the claims are in."""

from collections.abc import Callable
from importlib import import_module

import numpy as np
import pyarrow as pa

from qtf_stream.baselines.claims import Claims
from qtf_stream.baselines.fitting import Estimate, Sweeps
from qtf_stream.claims.batch import CHANGES, TEXT, Tables, schema_of
from qtf_stream.engine.options import BASELINES, Options
from qtf_stream.engine.solver.answer_index import AnswerKey
from qtf_stream.model.intervals import quantiles
from qtf_stream.model.numeric.arrays import Ints
from qtf_stream.pipeline.processors import BatchFit, ClaimList, FitInOrder, OnSweep
from qtf_stream.pipeline.protocols import Processor
from qtf_stream.state.rows import as_results

Method = Callable[[Claims, Sweeps], Estimate]


def batch_fit(options: Options) -> Processor:
    if options.method in BASELINES:
        return BaselineFit(options)
    return FitInOrder(options) if options.window and options.half_life else BatchFit(options)


class BaselineFit(ClaimList):
    """Keeps the claims that count, and hands them to the `fit` in the method's own file."""

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self._method: Method = import_module(f"{__package__}.methods.{options.method}").fit
        self._sweeps, self._answered = Sweeps(), 0
        self._changes: Tables | None = None

    def settle(self, on_sweep: OnSweep = None, watermark: int | None = None) -> Tables:
        """Every row, as a change."""
        self._sweeps = Sweeps(on_sweep)
        self._changes = self._fit() if self.book.store.counts["claims"] else self._nothing()
        return self._changes

    def results(self) -> Tables:
        return as_results(self._changes or self._nothing())

    def describe(self) -> dict[str, object]:
        options = self.book.options
        known = {"answers": len(options.known), "with_claims": self._answered}
        return {
            **self.book.describe(),
            "method": options.method,
            "why": None,
            "settled": self._changes is not None,
            "converged": self._sweeps.converged,
            "iterations": self._sweeps.count,
            **({"known": known} if options.known else {}),
        }

    def _schema(self, name: str) -> pa.Schema:
        return schema_of(name, bool(self.book.options.window))

    def _nothing(self) -> Tables:
        return {name: self._schema(name).empty_table() for name in CHANGES}

    def _fit(self) -> Tables:
        book, s = self.book, self.book.store.state
        says = s.says[1 : book.store.counts["says"]]
        counting = ~np.isnan(says["value"])
        tasks, task = np.unique(says["task"][counting], return_inverse=True)
        workers, worker = np.unique(says["worker"][counting], return_inverse=True)
        claims = Claims(task, worker, says["value"][counting])
        found = self._method(claims, self._sweeps)

        truths = book.task_columns(tasks) | self._numbers(found, tasks) | {"claims": claims.m}
        truths["final"] = np.ones(len(tasks), bool)
        abilities = {
            "worker": book.workers.names(workers),
            "bias": found.bias,
            "precision": found.precision,
            "scale": pa.repeat(pa.scalar("additive", TEXT), len(workers)),
            "claims": claims.n,
        }
        named = ~s.workers["anonymous"][workers]
        return {
            "truths": _table(self._schema("truths"), truths),
            "abilities": _table(self._schema("abilities"), abilities).filter(named),
        }

    def _numbers(self, found: Estimate, tasks: Ints) -> dict[str, pa.Array]:
        """The truths and their intervals: within the bounds, and pinned where they are known."""
        options, key = self.book.options, AnswerKey(self.book.options)
        error = np.nan if found.standard_error is None else found.standard_error
        half_width = error * quantiles(options.level, robust=False)[0]
        answers = key.find(self.book, tasks) if options.known else np.full(len(tasks), -1)
        self._answered = int(np.count_nonzero(pinned := answers >= 0))
        numbers = {}
        for name, step in (("truth", 0), ("lower", -half_width), ("upper", half_width)):
            column = np.clip(np.clip(found.truth, *options.limits) + step, *options.limits)
            column[pinned] = key.truths[answers[pinned]]
            numbers[name] = pa.array(column, from_pandas=True)
        return numbers


def _table(schema: pa.Schema, given: dict[str, pa.Array]) -> pa.Table:
    """Null in the columns that are not given."""
    size = len(given["claims"])
    columns = {field.name: pa.nulls(size, field.type) for field in schema}
    columns |= {
        name: column for name, column in given.items() if name in columns and column is not None
    }
    return pa.table(columns | {"deleted": np.zeros(size, bool)}, schema)
