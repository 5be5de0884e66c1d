"""Arrays that grow."""

import numpy as np

from qtf_stream.model.arrays import Table


def reserve(arrays: dict[str, Table], name: str, rows: int) -> None:
    """Make arrays[name] at least `rows` long. New rows are zero."""
    if rows <= len(arrays[name]):
        return
    # Growing in place remaps pages instead of copying them, so small steps are affordable
    # and little memory lies idle.
    rows = max(rows, len(arrays[name]) * 17 // 16 + 64)
    try:
        arrays[name].resize(rows)
    except ValueError:  # something else still refers to the array
        grown = np.zeros(rows, arrays[name].dtype)
        grown[: len(arrays[name])] = arrays[name]
        arrays[name] = grown


def table_size(entries: int) -> int:
    """The cells that an open-addressing hash table needs: a power of two, at most 2/3 full."""
    return 1 << max(4, (entries * 3 // 2).bit_length())
