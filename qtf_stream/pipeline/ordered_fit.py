"""What `qtf fit` and `qtf claims` put in the pipeline in place of the streaming engine."""

from collections.abc import Callable

import numpy as np

from qtf_stream.claims.batch import END_OF_TIME, ClaimBatch, Tables
from qtf_stream.engine.estimator import Estimator, merge
from qtf_stream.engine.options import Options
from qtf_stream.engine.store.claim_store import ClaimStore

OnSweep = Callable[[int], None] | None


class BatchFit(Estimator):
    """Fits nothing until it settles, and then every window is final."""

    busy = retires = False

    def step(self, batch: ClaimBatch, watermark: int | None) -> Tables:
        self.load(batch)
        return {}

    def settle(self, on_sweep: OnSweep = None, watermark: int | None = None) -> Tables:
        return super().settle(on_sweep, END_OF_TIME)


class ClaimList:
    """Publishes the claims that count, once all are in."""

    accepts_negative, busy = True, False

    def __init__(self, options: Options) -> None:
        self.book = ClaimStore(options)

    def update(self, batch: ClaimBatch, watermark: int | None = None) -> Tables:
        self.book.apply(batch)
        return {}

    def settle(self, on_sweep: OnSweep = None, watermark: int | None = None) -> Tables:
        return self.results()

    def results(self) -> Tables:
        return {"claims": self.book.claims()}

    def describe(self) -> dict[str, object]:
        return self.book.describe()


class FitInOrder(ClaimList):
    """For workers who drift: each window is fitted with them as they were at the time."""

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self._estimator = Estimator(options)
        self.accepts_negative = self._estimator.accepts_negative

    def settle(self, on_sweep: OnSweep = None, watermark: int | None = None) -> Tables:
        claims, core = self.book.history().to_arrow(), self._estimator
        batch = ClaimBatch.from_arrow(claims.take(np.argsort(claims["time"], kind="stable")))
        newest = int(self.book.store.counts["newest"])
        return merge([core.update(batch, newest), core.settle(on_sweep, END_OF_TIME)])

    def results(self) -> Tables:
        return self._estimator.results()

    def describe(self) -> dict[str, object]:
        return self._estimator.describe()
