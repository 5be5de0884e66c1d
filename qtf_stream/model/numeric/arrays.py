"""The kinds of array that kernels take."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.signedinteger[Any]]
Slots: TypeAlias = NDArray[np.uint32]  # as indices, they spare Numba a test for negative ones
Bools: TypeAlias = NDArray[np.bool_]
Bytes: TypeAlias = NDArray[np.uint8]

# A structured array, and one row of it. Type checkers cannot see their fields.
Table: TypeAlias = Any
Row: TypeAlias = Any


def read_only(array: Table) -> Table:
    """Numba would compile once for each kind of array, and Arrow's cannot always be written."""
    array = np.ascontiguousarray(array).view()
    array.flags.writeable = False
    return array


def record(**fields: str) -> np.dtype[np.void]:
    """The dtype of a `Table`. Its rows have their fields as attributes, compiled or not."""
    return np.dtype((np.record, np.dtype(list(fields.items()), align=True)))
