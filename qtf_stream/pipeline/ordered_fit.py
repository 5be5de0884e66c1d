"""A batch fit for workers who drift: each window is fitted with them as they were at the time."""

import numpy as np

from qtf_stream.claims.batch import END_OF_TIME, Tables
from qtf_stream.claims.parsed import Parsed
from qtf_stream.engine.batch import ClaimList
from qtf_stream.engine.estimator import Estimator
from qtf_stream.engine.options import Options
from qtf_stream.engine.results.tables import merge
from qtf_stream.engine.solver.iterate import OnSweep
from qtf_stream.pipeline.step import process


class OrderedFit(ClaimList):
    """Collects the claims, and then streams them through an estimator in order of time."""

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self._estimator = Estimator(options)
        self.accepts_negative = self._estimator.accepts_negative

    def settle(self, on_sweep: OnSweep = None, watermark: int | None = None) -> Tables:
        """The changes have the `rejects` of any claims that the estimator refused."""
        claims, estimator = self.store.history(), self._estimator
        claims = claims.take(np.argsort(claims.time, kind="stable"))
        parsed = Parsed.of(claims, "the valid rows in order of time", np.arange(len(claims)) + 1)
        parsed, changes, _ = process(estimator, parsed, lambda _: self.store.newest)
        lost = self.store.counters.claims - estimator.store.outcomes()["accepted"]
        self.store.discount(len(claims) - len(parsed.claims), lost)
        last = estimator.settle(on_sweep, END_OF_TIME)
        return merge([changes, last]) | {"rejects": parsed.rejects()}

    def results(self) -> Tables:
        return self._estimator.results()

    def describe(self) -> dict[str, object]:
        return self._estimator.describe()
