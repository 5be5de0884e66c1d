"""What the pipeline asks of the things that it connects."""

from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, TypeAlias

from qtf_stream.claims.batch import ClaimBatch, Tables
from qtf_stream.claims.records import Records
from qtf_stream.pipeline.stopping import Stop

Positions: TypeAlias = dict[str, Any]  # JSON, under keys that each source makes up


class Delivery(NamedTuple):
    records: Records | None  # None when there is nothing new
    positions: Positions  # those that have changed; they are committed with the records


Deliveries: TypeAlias = Generator[Delivery, None, None]


@dataclass(frozen=True)
class Manner:
    """How connectors behave in this run."""

    follow: bool = False
    timeout: float = 30.0  # seconds of patience with a broker or a half-written file
    stop: Stop = field(default_factory=Stop)


class Source(Protocol):
    def deliveries(self, size: int, positions: Positions) -> Deliveries:
        """The records past these positions, at most `size` at a time, in bounded memory.

        The generator is resumed only once its last delivery is committed and published.
        """

    def progress(self) -> float | None:
        """The share read so far, where that can be known."""


class Sink(Protocol):
    def publish(self, changes: Tables) -> None:
        """Take the rows that one batch changed or rejected. Blocking here slows the source."""

    def flush(
        self, results: Callable[[], Tables], summary: Mapping[str, object], last: bool
    ) -> None:
        """Make sure of all that was published. `results` builds the full tables, if wanted."""

    def close(self) -> None:
        """Let go of everything, whether or not the run finished."""


class Processor(Protocol):
    """An engine, or something simpler in its place."""

    @property
    def accepts_negative(self) -> bool: ...

    @property
    def busy(self) -> bool:
        """Whether an empty batch would find work to do."""

    def update(self, batch: ClaimBatch) -> Tables: ...

    def settle(self, on_sweep: Callable[[int], None] | None = None) -> Tables: ...

    def results(self) -> Tables: ...

    def outcomes(self) -> dict[str, int]:
        """The rows accepted, repeated and retracted so far."""

    def describe(self) -> dict[str, object]:
        """Its part of the summary."""


class Progress(Protocol):
    def reading(self, rows: int, share: float | None) -> None: ...

    def settling(self, sweeps: int) -> None: ...
