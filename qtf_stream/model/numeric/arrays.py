"""The kinds of array that kernels take."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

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


class Record(np.void):  # type: ignore[misc]  # NumPy subclasses it too
    """A row whose fields are attributes, as in a kernel. It is much faster than `np.record`."""

    def __getattr__(self, name: str) -> Any:
        if name not in (self.dtype.fields or ()):
            raise AttributeError(name)
        return self[name]

    def __setattr__(self, name: str, value: Any) -> None:
        self[name] = value


def record(**fields: DTypeLike) -> np.dtype[np.void]:
    """The dtype of a `Table`, from each field's name and type, which may be another record."""
    return np.dtype((Record, np.dtype(list(fields.items()), align=True)))
