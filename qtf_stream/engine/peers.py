"""The other shards, if there are any.

Shards run the same code in step. Whatever decides their common path is pooled first, so every
shard has to reach each `pool` in the same order.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from qtf_stream.model.numeric.arrays import Row

Part = TypeVar("Part")
Whole = TypeVar("Whole")

LARGEST = ("newest", "frontier", "longest")  # the other counts add


class Peers:
    """As it stands, an engine that is alone."""

    alone, number = True, 0

    def pool(self, part: Part, combine: Callable[[list[Part]], Whole]) -> Whole:
        """Combine every shard's part, in order. `combine` may be run in another process."""
        return combine([part])

    def total(self, part: Any) -> Any:
        return self.pool(part, sum)

    def most(self, part: Any) -> Any:
        return self.pool(part, max)


def add_counts(parts: list[Row]) -> Row:
    """One row of COUNTS for all shards."""
    if len(parts) == 1:
        return parts[0]
    rows = np.array(parts)
    for name in rows.dtype.names or ():
        rows[name][0] = rows[name].max() if name in LARGEST else rows[name].sum()
    return rows[0]
