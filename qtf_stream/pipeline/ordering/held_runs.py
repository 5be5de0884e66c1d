"""Sorted runs in memory, which spare an input of a few million rows the way through a file."""

from collections.abc import Iterator

import pyarrow as pa

from qtf_stream.pipeline.ordering.sorting import decoded
from qtf_stream.state.format import ARRIVAL, ORDER

MOST_BYTES = 150_000_000
BLOCK = 1 << 16  # rows


class HeldRuns:
    def __init__(self) -> None:
        self._runs: list[pa.Table] = []

    def add(self, run: pa.Table) -> bool:
        """Hold a run, if it fits."""
        if fits := sum(held.nbytes for held in (*self._runs, run)) <= MOST_BYTES:
            self._runs.append(run)
        return bool(fits)

    def runs(self) -> Iterator[pa.Table]:
        return map(decoded, self._runs)

    def blocks(self) -> Iterator[pa.Table]:
        """Blocks of sorted rows, in order of their first."""
        blocks = [run[at : at + BLOCK] for run in self._runs for at in range(0, len(run), BLOCK)]
        blocks.sort(key=lambda block: (block[ORDER][0].as_py(), block[ARRIVAL][0].as_py()))
        return map(decoded, blocks)
