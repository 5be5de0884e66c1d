"""Any method as a processor that fits once, when all the claims are in."""

from importlib import import_module

import numpy as np
import pyarrow as pa

from qtf_stream.baselines.base import Claims, Estimate, Sweeps
from qtf_stream.baselines.history import History, window_by_window
from qtf_stream.claims.batch import LEAST_WIDTH, TEXT, Tables, schema_of
from qtf_stream.engine.batch import BatchFit, ClaimList
from qtf_stream.engine.options import METHODS, STREAMING_BASELINES, Options
from qtf_stream.engine.results.tables import no_changes, percent
from qtf_stream.engine.solver.answers import AnswerIndex
from qtf_stream.engine.solver.iterate import OnSweep
from qtf_stream.model.intervals import quantiles, within
from qtf_stream.model.numeric.arrays import Ints
from qtf_stream.model.sums import decay
from qtf_stream.pipeline.ordered_fit import OrderedFit
from qtf_stream.pipeline.protocols import Processor
from qtf_stream.state.changes import as_results

SEPARATE = ("mv", "median", "mean")  # each task's estimate is from its own claims alone


def batch_fit(options: Options, by_window: bool = False) -> Processor:
    """`by_window` keeps a batch baseline from learning anything from later windows."""
    if options.method not in METHODS:
        return BaselineFit(options, by_window and options.method not in SEPARATE)
    return OrderedFit(options) if options.fits_in_pieces else BatchFit(options)


class BaselineFit(ClaimList):
    """Keeps the claims that count, and hands them to the `fit` in the method's own file."""

    def __init__(self, options: Options, by_window: bool = False) -> None:
        super().__init__(options)
        self._streams, self._by_window = options.method in STREAMING_BASELINES, by_window
        folder = "streaming" if self._streams else "methods"
        self._method = import_module(f"{__package__}.{folder}.{options.method}").fit
        self._sweeps, self._answered = Sweeps(), 0
        self._changes: Tables | None = None

    def settle(self, on_sweep: OnSweep = None, watermark: int | None = None) -> Tables:
        """Run the method. Returns every row, as a change."""
        store, self._sweeps = self.store, Sweeps(on_sweep)
        self._changes = self._fit() if store.counters.claims else no_changes(store.options)
        return self._changes

    def results(self) -> Tables:
        return as_results(self._changes or no_changes(self.store.options))

    def describe(self) -> dict[str, object]:
        options = self.store.options
        known = {"answers": len(options.known), "with_claims": self._answered}
        return {
            **self.store.describe(),
            "method": options.method,
            "why": None,
            "settled": self._changes is not None,
            "converged": self._sweeps.converged,
            "iterations": self._sweeps.count,
            **({"known": known} if options.known else {}),
        }

    def _fit(self) -> Tables:
        store, active = self.store, self.store.active()
        tasks, task = np.unique(active["task"], return_inverse=True)
        workers, worker = np.unique(active["worker"], return_inverse=True)
        if in_order := self._streams or self._by_window:
            order = np.argsort(store.arrays.windows.rows["number"][tasks], kind="stable")
            tasks, task = tasks[order], np.argsort(order)[task]
        claims = Claims(task, worker, active["value"])
        found = self._in_order(claims, tasks) if in_order else self._method(claims, self._sweeps)

        truths = store.task_columns(tasks) | self._numbers(found, tasks) | {"claims": claims.m}
        truths |= {"final": np.ones(len(tasks), bool), LEAST_WIDTH: np.zeros(len(tasks))}
        truths["percent"] = percent(store.options, truths["task"], np.asarray(truths["truth"]))
        abilities = {
            "worker": store.workers.names(workers),
            "bias": found.bias,
            "precision": found.precision,
            "scale": pa.repeat(pa.scalar("additive", TEXT), len(workers)),
            "claims": claims.n,
        }
        named, columns = ~store.is_anonymous(workers), store.options.columns
        return {
            "truths": _table(schema_of("truths", columns), truths),
            "abilities": _table(schema_of("abilities", columns), abilities).filter(named),
        }

    def _in_order(self, claims: Claims, tasks: Ints) -> Estimate:
        store, micros = self.store, self.store.options.micros
        places = np.asarray(store.tasks.names(tasks).dictionary_encode().indices, np.int64)
        keep = decay(micros.window, micros.half_life) if micros.half_life else None
        numbers = store.arrays.windows.rows["number"][tasks]
        history = History(claims, store.times(), places, numbers, keep)
        if self._streams:
            return Estimate(self._method(history))
        return window_by_window(self._method, history, self._sweeps)

    def _numbers(self, found: Estimate, tasks: Ints) -> dict[str, pa.Array]:
        """The truths and their intervals: within the bounds, and exact where they are known."""
        options, key = self.store.options, AnswerIndex(self.store)
        error = np.nan if found.standard_error is None else found.standard_error
        half_width = error * quantiles(options.level, robust=False)[0]
        answers = key.find(tasks)
        self._answered = int(np.count_nonzero(known := answers >= 0))
        numbers, limits = {}, within(*options.limits, self.store.capacities(tasks))
        for name, step in (("truth", 0), ("lower", -half_width), ("upper", half_width)):
            column = np.clip(np.clip(found.truth, *limits) + step, *limits)
            column[known] = key.truths[answers[known]]
            numbers[name] = pa.array(column, from_pandas=True)
        return numbers


def _table(schema: pa.Schema, given: dict[str, pa.Array]) -> pa.Table:
    """A table of changed rows, which is null in the columns that are not given."""
    size = len(given["claims"])
    nulls = {field.name: pa.nulls(size, field.type) for field in schema}
    columns = {name: nulls[name] if given.get(name) is None else given[name] for name in nulls}
    return pa.table(columns | {"deleted": np.zeros(size, bool)}, schema)
