"""The shards, as the pipeline's processor."""

import pyarrow as pa

from qtf_stream.claims.batch import TEXT, ClaimBatch, Tables
from qtf_stream.claims.lookups import Lookup
from qtf_stream.claims.side_tables import Answers
from qtf_stream.cluster.routing import shard_of
from qtf_stream.cluster.shards import Shards
from qtf_stream.engine.solver.iterate import OnSweep


class Cluster:
    """It does what an `Estimator` does, by asking one on each shard."""

    explains_finals = False

    def __init__(self, shards: Shards) -> None:
        self.store, self._calls = shards, shards.calls
        self._summary: dict[str, object] = {}  # once settled; rebuilt shards would not know it

    @property
    def accepts_negative(self) -> bool:
        return self._calls.statuses[0].accepts_negative

    @property
    def busy(self) -> bool:
        return any(status.busy for status in self._calls.statuses)

    @property
    def queued(self) -> int:
        return sum(status.queued for status in self._calls.statuses)

    def update(
        self, batch: ClaimBatch, watermark: int | None = None, behind: bool = False
    ) -> Tables:
        store, self._summary = self.store, {}
        arguments = watermark, behind, self.explains_finals
        return store.atomically(lambda: store.update(batch, *arguments))

    def settle(self, on_sweep: OnSweep = None, watermark: int | None = None) -> Tables:
        def work() -> Tables:
            arguments = watermark, self.explains_finals
            _, changes = self._calls.all("settle", *arguments, on_sweep=on_sweep)
            self._summary = self._describe()
            return changes

        return self.store.atomically(work)

    def results(self) -> Tables:
        return self.store.atomically(lambda: self._calls.all("results")[1])

    def describe(self) -> dict[str, object]:
        return self._summary or self.store.atomically(self._describe)

    def explain(self, task: str) -> pa.Table:
        def work() -> pa.Table:
            (home,) = shard_of(pa.array([task], TEXT), len(self._calls))
            return self._calls.one(int(home), "explain", task)

        return self.store.atomically(work)

    def explain_worker(self, worker: str) -> pa.Table:
        each, _ = self.store.atomically(lambda: self._calls.all("explain_worker", worker))
        return pa.concat_tables(each)

    def candidates(self, worker: str, count: int) -> pa.Table:
        """So many from each shard."""
        each, _ = self.store.atomically(lambda: self._calls.all("candidates", worker, count))
        return pa.concat_tables(each)

    def revise_known(self, answers: Answers) -> Tables:
        _, changes = self.store.atomically(lambda: self._calls.all("revise_known", answers))
        self.store.options.revise_known(answers)  # only now, as lost shards start from these
        self._summary = {}
        return changes

    def revise_tasks(self, tasks: Lookup) -> Tables:
        _, changes = self.store.atomically(lambda: self._calls.all("revise_tasks", tasks))
        self.store.options.revise_tasks(tasks)
        return changes

    def republish(self) -> Tables:
        return self.store.atomically(lambda: self._calls.all("republish")[1])

    def has_silent(self, horizon: int) -> bool:
        return any(self.store.atomically(lambda: self._calls.all("has_silent", horizon))[0])

    def expire(self, horizon: int) -> Tables:
        self._summary = {}
        return self.store.atomically(lambda: self._calls.all("expire", horizon)[1])

    def _describe(self) -> dict[str, object]:
        summary: dict[str, object] = self._calls.all("describe")[0][0]
        pairs = zip(self._calls.hosts.addresses, self._calls.statuses, strict=True)
        shards = [
            {"address": a, "claims": int(s.counters.claims), "bytes": s.nbytes} for a, s in pairs
        ]
        return summary | {"shards": shards}
