"""One method on one set of claims: timed, and with its failure contained."""

import time
from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from qtf_stream.baselines.batch import batch_fit
from qtf_stream.claims.batch import NO_TIME, TEXT, ClaimBatch, Tables
from qtf_stream.engine.options import Options
from qtf_stream.evaluation.simulation.simulator import Crowd, counts
from qtf_stream.pipeline.step import screen


class MethodError(Exception):
    """A method gave no usable answer. The message is for its row of the table."""


@dataclass(frozen=True)
class Trial:
    tables: Tables
    method: str  # under auto, the one that it picked
    why: str | None
    converged: bool
    cpu_seconds: float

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
    """Fit one method, and time it. Raises MethodError, whatever went wrong."""
    try:
        _warm_up(options.method)
        started = time.process_time()
        processor = batch_fit(options)
        if any(rows.any() for rows in screen(processor, batch).values()):
            raise MethodError("it is multiplicative, and some claims are negative")
        processor.update(batch)
        processor.settle()
        tables = processor.results()
        seconds = time.process_time() - started
    except MethodError:
        raise
    except Exception as error:
        raise MethodError(f"{type(error).__name__}: {error}") from error
    about = processor.describe()
    why = str(about["why"]) if about["why"] else None
    return Trial(tables, str(about["method"]), why, bool(about["converged"]), seconds)


@cache
def _warm_up(method: str) -> None:
    """Import the method, and compile or load its kernels, before the clock starts."""
    processor = batch_fit(Options(method, known={"task-00": 1.0}))
    processor.update(to_batch(counts(Crowd(tasks=20, workers=6)).claims.to_pandas()))
    processor.settle()


def _text(column: "pd.Series[str]") -> pa.LargeStringArray:
    return pa.table({"text": column})["text"].cast(TEXT).combine_chunks()
