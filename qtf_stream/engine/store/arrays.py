"""Arrays that grow."""

import numpy as np

from qtf_stream.model.numeric.arrays import Table

LEAP = 4


def reserve(arrays: dict[str, Table], name: str, rows: int) -> None:
    """Make arrays[name] at least `rows` long. New rows are zero."""
    if rows <= len(arrays[name]):
        return
    if rows > LEAP * len(arrays[name]) + 64:  # fresh zeros cost nothing until they are used
        _copy(arrays, name, rows)
        return
    # Growing in place remaps pages instead of copying them, so small steps are affordable
    # and little memory lies idle.
    resize(arrays, name, max(rows, len(arrays[name]) * 17 // 16 + 64))


def resize(arrays: dict[str, Table], name: str, rows: int) -> None:
    try:
        arrays[name].resize(rows)
    except ValueError:  # something else still refers to the array
        _copy(arrays, name, rows)


def _copy(arrays: dict[str, Table], name: str, rows: int) -> None:
    old, arrays[name] = arrays[name][:rows], np.zeros(rows, arrays[name].dtype)
    arrays[name].view(np.uint8)[: old.nbytes] = old.view(np.uint8)  # field by field is slow


def table_size(entries: int) -> int:
    """The cells that an open-addressing hash table needs: a power of two, at most 2/3 full."""
    return 1 << max(4, (entries * 3 // 2).bit_length())
