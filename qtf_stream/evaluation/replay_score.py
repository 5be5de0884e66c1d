"""Scoring what a replay published at the time, beside the median of the same claims."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from qtf_stream.claims.batch import TEXT, ClaimBatch, Tables
from qtf_stream.claims.side_tables import Answers
from qtf_stream.engine.options import Options
from qtf_stream.engine.store.claim_store import ClaimStore
from qtf_stream.engine.store.ids import IdEncoder


class ReplayScore:
    """A row counts as it stood when its last claim had come or, with windows, when it was final.

    It holds the claims on every task or place that has a truth.
    """

    def __init__(self, options: Options, truth: Answers) -> None:
        self._store, self._truth, self._known = ClaimStore(options), truth, options.known
        self._tasks = IdEncoder()
        self._tasks.encode(pa.array([k if isinstance(k, str) else k[0] for k in truth], TEXT))
        self._rows: dict[object, tuple[int, float, float, float]] = {}

    def see(self, batch: ClaimBatch, changes: Tables) -> None:
        self._store.apply(batch.filter((self._tasks.find(batch.task) >= 0) | batch.retract))
        if (rows := changes.get("truths")) is None:
            return
        rows = rows.filter(self._tasks.find(rows["task"].combine_chunks()) >= 0)
        keys, windowed = rows["task"].to_pylist(), "window_start" in rows.column_names
        if windowed:
            keys = list(zip(keys, rows["window_start"].cast(pa.int64()).to_pylist(), strict=True))
        columns = (rows[name].to_pylist() for name in ("claims", "truth", "lower", "upper"))
        for key, row in zip(keys, zip(*columns, strict=True), strict=True):
            if windowed or key not in self._rows or self._rows[key][0] != row[0]:
                self._rows[key] = row

    def describe(self) -> dict[str, object]:
        claims, window = self._store.claims(), self._store.options.windows
        frame = claims.select(["task", "value"]).to_pandas()
        if window:
            frame["start"] = window.floor(np.asarray(pc.cast(claims["time"], pa.int64())))
        medians = frame.groupby(["task", "start"] if window else "task")["value"].median()
        scored = pd.DataFrame(
            [
                (truth, median, *self._rows[key][1:])
                for key, median in medians.items()
                if key in self._rows and (truth := self._answer(key)) is not None
            ],
            columns=["truth", "median", "published", "lower", "upper"],
        )
        score: dict[str, object] = {"scored": len(scored)}
        for name in ("published", "median") if len(scored) else ():
            errors = (scored[name] - scored.truth).abs()
            score[name] = {"rmse": float(np.sqrt((errors**2).mean())), "mae": float(errors.mean())}
            score["coverage"] = float(scored.truth.between(scored.lower, scored.upper).mean())
        return {"error": score}

    def _answer(self, key: object) -> float | None:
        """The truth to score against. A task with a known answer is not scored."""
        keys = [key, key[0]] if isinstance(key, tuple) else [key]
        if any(one in self._known for one in keys):
            return None
        return next((self._truth[one] for one in keys if one in self._truth), None)
