"""The newest rows of a table that only grows, in bounded memory."""

from collections import deque

import numpy as np
import pyarrow as pa

PARTS = 16  # the oldest rows go in about this many steps


class Recent:
    def __init__(self, most_bytes: int) -> None:
        self._most = most_bytes
        self.parts: deque[pa.Table] = deque()  # oldest first

    def add(self, rows: pa.Table) -> None:
        parts = self.parts
        if rows.nbytes > self._most:
            parts.clear()
            first = len(rows) - max(len(rows) * self._most // rows.nbytes, 1)
            rows = rows.take(np.arange(first, len(rows)))  # a slice would hold on to it all
        # Parts of like size are joined, so that there are few, and a row is seldom copied.
        while parts and parts[-1].nbytes < min(2 * rows.nbytes, self._most // PARTS):
            rows = pa.concat_tables([parts.pop(), rows]).combine_chunks()
        parts.append(rows)
        while len(parts) > 1 and sum(part.nbytes for part in parts) > self._most:
            parts.popleft()
