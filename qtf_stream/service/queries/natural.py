"""Keys that put names in the order that people expect: place-2 before place-10, in either case."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from qtf_stream.claims.cells.arrays import offsets
from qtf_stream.model.numeric.arrays import Ints
from qtf_stream.model.numeric.jit import kernel

ZERO, NINE, CAPITAL_A, CAPITAL_Z, TO_LOWER = (*b"09AZ", ord("a") - ord("A"))


def natural_keys(names: pa.LargeStringArray) -> pa.LargeBinaryArray:
    text, starts = np.frombuffer(names.buffers()[2] or b"", np.uint8).copy(), offsets(names).copy()
    keys, ends = np.empty(2 * len(text) + len(names), np.uint8), np.zeros(len(starts), np.int64)
    _write_keys(text, starts, keys, ends)
    return pa.Array.from_buffers(
        pa.large_binary(), len(names), [None, *map(pa.py_buffer, (ends, keys))]
    )


@kernel
def _write_keys(text: NDArray[np.uint8], starts: Ints, keys: NDArray[np.uint8], ends: Ints) -> None:
    """A number loses its leading zeros, and is led by a 0 and by how many digits it has."""
    size = 0
    for k in range(len(starts) - 1):
        count_at = -1
        for at in range(starts[k], starts[k + 1]):
            letter = text[at]
            if not ZERO <= letter <= NINE:
                keys[size] = letter + TO_LOWER * (CAPITAL_A <= letter <= CAPITAL_Z)
                size, count_at = size + 1, -1
                continue
            if count_at < 0:
                keys[size], keys[size + 1] = ZERO, 0
                size, count_at = size + 2, size + 1
            if letter != ZERO or keys[count_at]:
                keys[size], keys[count_at] = letter, min(keys[count_at], 254) + 1
                size += 1
        ends[k + 1] = size
