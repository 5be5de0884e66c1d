"""The shards, as the pipeline's processor."""

from collections import Counter
from collections.abc import Callable

import pyarrow as pa

from qtf_stream.claims.batch import TEXT, ClaimBatch, Tables
from qtf_stream.cluster.routing import shard_of
from qtf_stream.cluster.shard import EXPLAINED
from qtf_stream.cluster.shards import Shards
from qtf_stream.engine.estimator import merge
from qtf_stream.engine.windows import decay

OUTCOMES = ("accepted", "repeated", "retracted")


class Cluster:
    def __init__(self, shards: Shards) -> None:
        self._shards, self._calls, self.book = shards, shards.calls, shards.book
        self.on_final: Callable[[pa.Table], None] | None = None
        self._verdict: dict[str, object] = {}  # once settled; rebuilt shards would not know it

    @property
    def accepts_negative(self) -> bool:
        return self._calls.statuses[0].accepts_negative

    @property
    def busy(self) -> bool:
        return any(status.busy for status in self._calls.statuses)

    @property
    def queued(self) -> int:
        return sum(status.queued for status in self._calls.statuses)

    def update(self, batch: ClaimBatch, watermark: int | None = None) -> Tables:
        steps, self._verdict = decay.in_steps(self.book, batch, watermark), {}
        changes, outcomes = self._shards.safely(lambda: self._take(steps))
        for name, count in outcomes.items():
            self.book.store.counts[name] += count
        changes = list(map(self._pass_on_finals, changes))
        return merge(changes) if len(changes) > 1 else changes[0]

    def settle(
        self, on_sweep: Callable[[int], None] | None = None, watermark: int | None = None
    ) -> Tables:
        def work() -> tuple[Tables, dict[str, object]]:
            _, tables = self._calls.all("settle", watermark, bool(self.on_final), on_sweep=on_sweep)
            return tables, self._describe()

        changes, self._verdict = self._shards.safely(work)
        return self._pass_on_finals(changes)

    def results(self) -> Tables:
        return self._shards.safely(lambda: self._calls.all("results")[1])

    def describe(self) -> dict[str, object]:
        return self._verdict or self._shards.safely(self._describe)

    def explain(self, task: str) -> pa.Table:
        def work() -> pa.Table:
            (home,) = shard_of(pa.array([task], TEXT), len(self._calls))
            return self._calls.one(int(home), "explain", task)

        return self._shards.safely(work)

    def _take(
        self, steps: list[tuple[ClaimBatch, int | None]]
    ) -> tuple[list[Tables], Counter[str]]:
        before, changes, moved = self._shards.counts, [], 0
        for batch, watermark in steps:
            parts, leaving = self._shards.split(batch)
            arguments = [(part, watermark, bool(self.on_final)) for part in parts]
            changes.append(self._calls.each("step", arguments)[1])
            moved += leaving
        after = self._shards.counts
        outcomes = Counter({name: int(after[name] - before[name]) for name in OUTCOMES})
        # To the shards, a claim that moved between them was one retracted and another accepted.
        corrected = min(moved, outcomes["accepted"])
        outcomes.update(retracted=-moved, accepted=-corrected, repeated=corrected)
        return changes, outcomes

    def _pass_on_finals(self, changes: Tables) -> Tables:
        if (explained := changes.pop(EXPLAINED, None)) and self.on_final:
            self.on_final(explained)
        return changes

    def _describe(self) -> dict[str, object]:
        summary: dict[str, object] = self._calls.all("describe")[0][0]
        shards = [
            {"address": address, "claims": int(status.counts["claims"]), "bytes": status.nbytes}
            for address, status in zip(
                self._calls.hosts.addresses, self._calls.statuses, strict=True
            )
        ]
        return summary | {"shards": shards}
