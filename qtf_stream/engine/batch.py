"""Variants of the estimator that publish nothing until all the claims are in."""

from qtf_stream.claims.batch import END_OF_TIME, ClaimBatch, Tables
from qtf_stream.engine.estimator import Estimator
from qtf_stream.engine.options import Options
from qtf_stream.engine.solver.iterate import OnSweep
from qtf_stream.engine.store.claim_store import ClaimStore

# Room that is never used costs nothing, and growing by small steps is slow.
LARGE_BATCH, GROWTH = 50_000, 5


class BatchFit(Estimator):
    """Fits nothing until it settles, and then every window is final."""

    busy = evicts = False

    def update(
        self, batch: ClaimBatch, watermark: int | None = None, behind: bool = False
    ) -> Tables:
        store, held = self.store, int(self.store.counters.active)
        if held + len(batch) > len(store.arrays.claims.active) > LARGE_BATCH:
            store.expect(GROWTH * held, GROWTH)
        self.load(batch)
        return {}

    def settle(self, on_sweep: OnSweep = None, watermark: int | None = None) -> Tables:
        return super().settle(on_sweep, END_OF_TIME)


class ClaimList:
    """Fits nothing at all, and publishes the claims that count."""

    accepts_negative, busy = True, False

    def __init__(self, options: Options) -> None:
        self.store = ClaimStore(options)

    def update(
        self, batch: ClaimBatch, watermark: int | None = None, behind: bool = False
    ) -> Tables:
        self.store.apply(batch)
        return {}

    def settle(self, on_sweep: OnSweep = None, watermark: int | None = None) -> Tables:
        return self.results()

    def results(self) -> Tables:
        return {"claims": self.store.claims()}

    def describe(self) -> dict[str, object]:
        return self.store.describe()
