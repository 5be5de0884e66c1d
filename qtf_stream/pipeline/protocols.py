"""What the pipeline asks of the three things that it connects."""

from collections.abc import Callable, Iterator, Mapping
from typing import Protocol

from qtf_stream.claims.batch import ClaimBatch, Tables
from qtf_stream.claims.records import Records


class Source(Protocol):
    def batches(self, size: int) -> Iterator[Records]:
        """The records, at most `size` at a time, read in bounded memory."""

    def progress(self) -> float | None:
        """The share read so far, where that can be known."""


class Sink(Protocol):
    def publish(self, changes: Tables) -> None:
        """Take the rows that one batch changed or rejected."""

    def finish(self, results: Callable[[], Tables], summary: Mapping[str, object]) -> None:
        """The run is over. `results` builds the full tables, for a sink that wants them."""

    def close(self) -> None:
        """Let go of everything, whether or not the run finished."""


class Processor(Protocol):
    """An engine, or something simpler in its place."""

    @property
    def accepts_negative(self) -> bool: ...

    def update(self, batch: ClaimBatch) -> Tables: ...

    def settle(self, on_sweep: Callable[[int], None] | None = None) -> Tables: ...

    def results(self) -> Tables: ...

    def describe(self) -> dict[str, object]:
        """Its part of the summary, with the rows accepted, repeated and retracted."""


class Progress(Protocol):
    def reading(self, rows: int, share: float | None) -> None: ...

    def settling(self, sweeps: int) -> None: ...
