"""What the pipeline asks of the things that it connects."""

from collections.abc import Callable, Collection, Generator, Iterable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, TypeAlias

import pyarrow as pa

from qtf_stream.claims.batch import ClaimBatch, Tables
from qtf_stream.claims.cells.arrays import Mask
from qtf_stream.claims.lookups import Lookup
from qtf_stream.claims.parsed import Parsed
from qtf_stream.claims.records.base import Records
from qtf_stream.claims.side_tables import Answers
from qtf_stream.engine.solver.iterate import OnSweep
from qtf_stream.engine.store.view import StoreView
from qtf_stream.pipeline.stopping import Stop
from qtf_stream.state.history.history import History
from qtf_stream.state.run_metadata import Header

Positions: TypeAlias = dict[str, Any]  # JSON, under keys that each source makes up; None deletes
Summary: TypeAlias = Mapping[str, object]  # what `summary.json` holds
GetResults: TypeAlias = Callable[[], Tables]  # whole tables; a large one is a reader of batches


class Delivery(NamedTuple):
    records: Records | None  # None when there is nothing new
    positions: Positions  # those that have changed; they are committed with the records
    backlog: Collection[int] = (0,)  # the partitions that may have more to give right now
    source: int = 0  # its number among several
    # Finds the claims that the source has not given before. It may add to `positions`.
    is_new: Callable[[ClaimBatch], Mask] | None = None
    on_commit: Callable[[Parsed], None] | None = None  # is told what became of the records
    behind: bool = False  # it is catching up, so the next records would replace provisional rows


Deliveries: TypeAlias = Generator[Delivery, None, None]


class Probe(Protocol):
    """Checks on a connector's server, from another thread."""

    name: str

    def lag(self) -> int | None:
        """The messages that a source is behind by. Raises OSError if the server is down."""

    def close(self) -> None: ...


@dataclass(frozen=True)
class RunContext:
    """What connectors are told about the run that they are part of."""

    follow: bool = False
    windowed: bool = False  # or tasks close, so it matters whether a source has a backlog
    timeout: float = 30.0  # seconds of patience with a broker or a half-written file
    retains: bool = False  # only for a time, so what is known of files that have gone may go
    stop: Stop = field(default_factory=Stop)
    probes: list[Probe] = field(default_factory=list)  # connectors add their own


class Source(Protocol):
    def deliveries(self, size: int, positions: Positions) -> Deliveries:
        """The records past these positions, at most `size` at a time, in bounded memory.

        The generator is resumed only once its last delivery is committed and published.
        """

    def progress(self) -> float | None:
        """The share read so far, where that can be known."""


class Receipt(NamedTuple):
    accepted: int
    rejects: list[dict[str, Any]]  # each has its item's `index`, a `reason` and the `record`


class Inbox(Protocol):
    """A source that other threads hand records to."""

    def submit(self, items: list[Any]) -> Future[Receipt]:
        """The receipt comes once they are committed. Until they are taken, it can be cancelled."""


class Sink(Protocol):
    """A destination. It raises InputError for a bad address, and OSError if it cannot write."""

    def publish(self, changes: Tables) -> None:
        """Take one commit's tables, of which any may be absent. Blocking here slows the source.

        `truths` and `abilities` have the changed rows, whose key is `claims.batch.key_of`, with the
        columns `deleted`, `epoch` and `revision`. The other tables are `rejects` and `claims`.
        """

    def flush(self, results: GetResults, summary: Summary, last: bool) -> None:
        """Make all that was published durable, as it is not sent again. `last` ends the run."""

    def close(self) -> None:
        """Release everything, whether or not the run finished."""


class Processor(Protocol):
    """An `Estimator`, a batch variant of one, or a cluster of them."""

    @property
    def store(self) -> StoreView: ...

    @property
    def accepts_negative(self) -> bool: ...

    @property
    def busy(self) -> bool:
        """Whether an empty batch would find work to do."""

    def update(
        self, batch: ClaimBatch, watermark: int | None = None, behind: bool = False
    ) -> Tables: ...

    def settle(self, on_sweep: OnSweep = None, watermark: int | None = None) -> Tables: ...

    def results(self) -> Tables: ...

    def describe(self) -> dict[str, object]:
        """Its part of the summary."""


class Explainer(Processor, Protocol):
    """A streaming engine, which can be served."""

    explains_finals: bool  # set it to have the table EXPLAINED among the changes

    @property
    def queued(self) -> int: ...

    def explain(self, task: str) -> pa.Table: ...

    def explain_worker(self, worker: str) -> pa.Table: ...

    def candidates(self, worker: str, count: int) -> pa.Table: ...

    def revise_known(self, answers: Answers) -> Tables: ...

    def revise_tasks(self, tasks: Lookup) -> Tables: ...

    def republish(self) -> Tables: ...

    def has_silent(self, horizon: int) -> bool: ...

    def expire(self, horizon: int) -> Tables: ...


class Earlier(NamedTuple):
    results: Tables
    horizon: int  # windows that end by it have expired
    history: History  # which the run goes on adding to
    revisions: Iterable[tuple[int, pa.Table]]  # rows of truths, and the revision that they were in


class Watcher(Protocol):
    """Shows a run while it goes on, as the HTTP service does. No call may wait for a reader."""

    def begin(self, header: Header, earlier: Earlier) -> None:
        """Take what was published before this run."""

    def committed(self, header: Header, batch: ClaimBatch, changes: Tables) -> None:
        """Take a committed batch and its changes, which may include EXPIRED."""

    def after_step(self, seconds: float, watermark: int | None, horizon: int) -> None:
        """A step has ended, after this long. The engine is as last committed, and may be read."""


class Observer(Protocol):
    """Adds something to the summary, as a replay's score does."""

    def see(self, batch: ClaimBatch, changes: Tables) -> None:
        """Take a committed batch, and the rows that it changed."""

    def describe(self) -> dict[str, object]:
        """Its part of the last summary."""


class Progress(Protocol):
    def reading(self, rows: int, share: float | None) -> None: ...

    def settling(self, sweeps: int) -> None: ...
