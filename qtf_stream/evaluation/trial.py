"""One method on one set of claims: timed, and with its failure contained."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from qtf_stream.baselines.batch import batch_fit
from qtf_stream.claims.batch import NO_TIME, TEXT, ClaimBatch, Tables
from qtf_stream.engine.options import Options
from qtf_stream.evaluation.simulation.simulator import Crowd, counts
from qtf_stream.model.numeric.interpreting import always_compile
from qtf_stream.pipeline.step import screen

HAS_NEGATIVES = "it is multiplicative, and some claims are negative"

Fitted = tuple[Tables, dict[str, object]]  # the results, and a summary


class MethodError(Exception):
    """A method gave no usable answer. The message is for its row of the table."""


@dataclass(frozen=True)
class Trial:
    tables: Tables
    summary: dict[str, object]
    cpu_seconds: float

    @property
    def method(self) -> str:
        """Under auto, the one that it picked."""
        return str(self.summary["method"])

    @property
    def converged(self) -> bool:
        return bool(self.summary["converged"])

    def without_tables(self) -> "Trial":
        return replace(self, tables={})

    def estimates(self, tasks: "pd.Series[str]") -> pd.DataFrame:
        """Truth, lower and upper for each of these tasks."""
        truths = self.tables["truths"]
        rows = pc.index_in(_text(tasks), truths["task"])
        found: pd.DataFrame = truths.select(["truth", "lower", "upper"]).take(rows).to_pandas()
        if lost := np.count_nonzero(~np.isfinite(found["truth"])):
            raise MethodError(f"it gave no finite estimate for {lost:,} of {len(found):,} targets")
        return found


def to_batch(claims: pd.DataFrame) -> ClaimBatch:
    """These claims as a batch. The repeats rule has been applied, so it needs no times or ids."""
    size, value = len(claims), claims["value"].to_numpy(float, copy=True)
    names = _text(claims.task), _text(claims.worker)
    return ClaimBatch(*names, value, np.full(size, NO_TIME), np.zeros(size, bool))


def attempt(batch: ClaimBatch, options: Options) -> Trial:
    return timed(partial(fit_once, batch, options), options, time.process_time)


def fit_once(batch: ClaimBatch, options: Options, by_window: bool = False) -> Fitted:
    processor = batch_fit(options, by_window)
    if any(rows.any() for rows in screen(processor, batch).values()):
        raise MethodError(HAS_NEGATIVES)
    processor.update(batch)
    processor.settle()
    return processor.results(), processor.describe()


def timed(fit: Callable[[], Fitted], options: Options, clock: Callable[[], float]) -> Trial:
    """Raises MethodError, whatever went wrong."""
    try:
        _warm_up(options.method, options.window and "1s")
        started = clock()
        return Trial(*fit(), clock() - started)
    except MethodError:
        raise
    except Exception as error:
        raise MethodError(f"{type(error).__name__}: {error}") from error


@cache
def _warm_up(method: str, window: str | None) -> None:
    """Import the method, and compile or load its kernels, before the clock starts."""
    always_compile()
    batch = to_batch(counts(Crowd(tasks=20, workers=6)).claims.to_pandas())
    options = Options(method, known={"task-00": 1.0}, window=window)
    fit_once(replace(batch, time=np.zeros_like(batch.time)), options)


def _text(column: "pd.Series[str]") -> pa.LargeStringArray:
    return pa.table({"text": column})["text"].cast(TEXT).combine_chunks()
