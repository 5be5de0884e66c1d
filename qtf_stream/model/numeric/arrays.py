"""The kinds of array that kernels take."""

from functools import partial
from operator import itemgetter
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

# Compiled code reckons in 64 bits, where NumPy would keep to a field's own size.
_WIDER: dict[type, type] = {np.float32: np.float64, np.int8: int, np.int16: int, np.int32: int}


def read_only(array: Table) -> Table:
    """Numba would compile once for each kind of array, and Arrow's cannot always be written."""
    array = np.ascontiguousarray(array).view()
    array.flags.writeable = False
    return array


def distinct(numbers: Ints) -> Ints:
    """As `np.unique`, which hashes them first and takes many times as long."""
    ordered = np.sort(numbers)
    return np.concatenate((ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]]))


def as_bytes(table: Table) -> Table:
    """Its rows as plain bytes, which NumPy copies much faster than field by field."""
    return table.view(f"V{table.itemsize}")


class Record(np.void):  # type: ignore[misc]  # NumPy subclasses it too
    """A row whose fields are attributes, as in a kernel. It is much faster than `np.record`."""

    __setattr__ = np.void.__setitem__


def record(**fields: DTypeLike) -> np.dtype[np.void]:
    """The dtype of a `Table`, from each field's name and type, which may be another record."""
    dtype = np.dtype(list(fields.items()), align=True)
    for name in fields:
        if dtype[name].type in _WIDER:
            setattr(Record, name, property(partial(_widened, name)))
        elif name not in vars(Record):
            setattr(Record, name, property(itemgetter(name)))
    return np.dtype((Record, dtype))


def _widened(name: str, row: Row) -> Any:
    value = row[name]
    return widen(value) if (widen := _WIDER.get(type(value))) else value
