"""What `qtf fit` and `qtf claims` put in the pipeline in place of the streaming engine."""

from collections.abc import Callable

from qtf_stream.claims.batch import ClaimBatch, Tables
from qtf_stream.engine.claim_book import ClaimBook
from qtf_stream.engine.core import Core


class BatchFit(Core):
    """Fits nothing until it settles."""

    busy = False

    def update(self, batch: ClaimBatch) -> Tables:
        self.load(batch)
        return {}


class ClaimList:
    """Publishes the claims that count, once all are in."""

    accepts_negative, busy = True, False

    def __init__(self, repeats: str) -> None:
        self._book = ClaimBook(repeats)

    def update(self, batch: ClaimBatch) -> Tables:
        self._book.apply(batch)
        return {}

    def settle(self, on_sweep: Callable[[int], None] | None = None) -> Tables:
        return self.results()

    def results(self) -> Tables:
        return {"claims": self._book.claims()}

    def outcomes(self) -> dict[str, int]:
        return self._book.outcomes()

    def describe(self) -> dict[str, object]:
        return self._book.describe()
