"""Text ids to dense integers, with no Python object for each."""

import secrets
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from qtf_stream.engine.growth import reserve, table_size
from qtf_stream.model.arrays import Bools, Bytes, Ints, Table, record
from qtf_stream.model.jit import inline, kernel

CELL = record(hash="u4", entry="i4")  # entry is slot + 1; 0 is empty
CHUNK = 1 << 16  # room is reserved as if every key were new, so large batches go in pieces


class Keys(NamedTuple):
    """Key i is text[ends[i]:ends[i + 1]], and windows[i] where there are windows."""

    text: Bytes
    ends: Ints
    windows: Ints


class Vocabulary:
    """Gives each distinct key a slot, in order of first appearance.

    Empty text is nobody's name: each occurrence gets a slot of its own.
    """

    def __init__(self) -> None:
        self.size = 0
        self.arrays: dict[str, Table] = {
            "text": np.zeros(0, np.uint8),
            "ends": np.zeros(1, np.int64),
            "windows": np.zeros(0, np.int64),
            "cells": np.zeros(table_size(0), CELL),
        }
        self.seed = secrets.randbits(63)  # so that no input can be crafted to collide

    def encode(self, names: pa.LargeStringArray, windows: Ints | None = None) -> Ints:
        """Each key's slot, adding those that are new."""
        return self._look_up(names, windows, add=True)

    def find(self, names: pa.LargeStringArray, windows: Ints | None = None) -> Ints:
        """Each key's slot, or -1."""
        return self._look_up(names, windows, add=False)

    def _look_up(self, names: pa.LargeStringArray, windows: Ints | None, add: bool) -> Ints:
        _, offsets, data = names.buffers()
        text = _read_only(data, np.uint8)
        ends = _read_only(offsets, np.int64)[names.offset :]
        windows = np.zeros(0, np.int64) if windows is None else windows
        slots = np.empty(len(names), np.int32)
        for start in range(0, len(names), CHUNK):
            stop = min(start + CHUNK, len(names))
            keys = Keys(text, ends[start : stop + 1], windows[start:stop])
            if add:
                self._make_room(keys)
            self.size = self._encode(keys, add, slots[start:stop])
        return slots

    def names(self, slots: Ints) -> pa.LargeStringArray:
        buffers = pa.py_buffer(self.arrays["ends"]), pa.py_buffer(self.arrays["text"])
        return pa.LargeStringArray.from_buffers(self.size, *buffers).take(slots)

    def windows(self, slots: Ints) -> Ints | None:
        windows = self.arrays["windows"]
        return windows[slots] if len(windows) else None

    def keep(self, kept: Bools) -> "Vocabulary":
        """The kept keys alone, renumbered in order."""
        if kept.all():
            return self
        slots = np.flatnonzero(kept)
        smaller = Vocabulary()
        smaller.encode(self.names(slots), self.windows(slots))
        return smaller

    @property
    def nbytes(self) -> int:
        return sum(int(array.nbytes) for array in self.arrays.values())

    def _make_room(self, keys: Keys) -> None:
        most = self.size + len(keys.ends) - 1
        used = self.arrays["ends"][self.size]
        reserve(self.arrays, "text", int(used + keys.ends[-1] - keys.ends[0]))
        reserve(self.arrays, "ends", most + 1)
        if len(keys.windows):
            reserve(self.arrays, "windows", most)
        if table_size(most) > len(self.arrays["cells"]):
            larger = np.zeros(table_size(most), CELL)
            _rehash(self.arrays["cells"], larger)
            self.arrays["cells"] = larger

    def _encode(self, keys: Keys, add: bool, slots: Ints) -> int:
        known = Keys(*(self.arrays[name] for name in Keys._fields))
        return _encode(keys, known, self.size, self.arrays["cells"], self.seed, add, slots)


def _read_only(buffer: pa.Buffer | None, dtype: type[np.generic]) -> Table:
    """Arrow's buffers may or may not be writable, and Numba would compile once for each."""
    view = memoryview(buffer or b"").toreadonly()
    return np.frombuffer(view, dtype, view.nbytes // np.dtype(dtype).itemsize)


@inline
def scramble(bits: np.uint64) -> np.uint32:
    """Spread every bit of a key over a 32-bit hash."""
    bits ^= bits >> np.uint64(32)
    return np.uint32((bits * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(32))


@kernel
def _encode(
    keys: Keys, known: Keys, size: int, cells: Table, seed: int, add: bool, slots: Ints
) -> int:
    mask = len(cells) - 1
    for i in range(len(slots)):
        name = keys.text[keys.ends[i] : keys.ends[i + 1]]
        window = keys.windows[i] if len(keys.windows) else 0
        if len(name):
            bits = np.uint64(seed) ^ np.uint64(window)
            for byte in name:
                bits = (bits ^ np.uint64(byte)) * np.uint64(0x100000001B3)
            code = scramble(bits)
            at = int(code) & mask
            while cells[at].entry and not (
                cells[at].hash == code and _is_key(known, cells[at].entry - 1, name, window)
            ):
                at = (at + 1) & mask
            if cells[at].entry:
                slots[i] = cells[at].entry - 1
                continue
            if add:
                cells[at].hash, cells[at].entry = code, size + 1
        if not add:
            slots[i] = -1
            continue
        start = known.ends[size]
        for k in range(len(name)):
            known.text[start + k] = name[k]
        known.ends[size + 1] = start + len(name)
        if len(keys.windows):
            known.windows[size] = window
        slots[i] = size
        size += 1
    return size


@inline
def _is_key(known: Keys, slot: int, name: Bytes, window: int) -> bool:
    start = known.ends[slot]
    if known.ends[slot + 1] - start != len(name):
        return False
    for k in range(len(name)):
        if known.text[start + k] != name[k]:
            return False
    return len(known.windows) == 0 or bool(known.windows[slot] == window)


@kernel
def _rehash(cells: Table, larger: Table) -> None:
    mask = len(larger) - 1
    for cell in cells:
        if cell.entry:
            at = int(cell.hash) & mask
            while larger[at].entry:
                at = (at + 1) & mask
            larger[at] = cell
