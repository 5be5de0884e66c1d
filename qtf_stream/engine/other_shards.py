"""The other shards, if there are any.

Shards run the same code in lockstep. Whatever decides their common path is first combined by an
allreduce, so every shard has to reach each `allreduce` in the same order.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from qtf_stream.model.numeric.arrays import Row

Part = TypeVar("Part")
Whole = TypeVar("Whole")

# Of the counters, these take the largest and "oldest" takes the least. The rest add.
LARGEST = ("newest", "frontier", "present", "absorbed", "longest")


class Peers:
    """The peers of an engine that is alone. A shard has a subclass."""

    alone, number = True, 0

    def allreduce(self, part: Part, combine: Callable[[list[Part]], Whole]) -> Whole:
        """Combine every shard's part, in order. `combine` may be run in another process."""
        return combine([part])

    def sum(self, part: Any) -> Any:
        return self.allreduce(part, sum)

    def max(self, part: Any) -> Any:
        return self.allreduce(part, max)


def add_counters(parts: list[Row]) -> Row:
    """One row of COUNTERS for all shards."""
    if len(parts) == 1:
        return parts[0]
    rows = np.array(parts).view(np.recarray)
    for name in rows.dtype.names or ():
        combine = np.max if name in LARGEST else np.min if name == "oldest" else np.sum
        rows[name][0] = combine(rows[name])
    return rows[0]
