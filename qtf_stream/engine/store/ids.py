"""Dictionary encoding: names to dense integers, with no Python object for each."""

import secrets
from typing import NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from qtf_stream.claims.cells.arrays import offsets
from qtf_stream.engine.store.arrays import reserve, table_size
from qtf_stream.model.numeric.arrays import Bools, Bytes, Ints, Table, read_only, record
from qtf_stream.model.numeric.jit import inline, kernel, prefetch, unsigned

Codes: TypeAlias = NDArray[np.uint32]

CELL = record(hash="u4", entry="i4")  # entry is slot + 1; 0 is empty
CHUNK = 1 << 16  # room is reserved as if every key were new, so large batches go in pieces
AHEAD = 8  # keys, between the loads that one look-up depends on
SHIFTS = np.uint64(32), np.uint64(29)
FACTORS = np.uint64(0xD6E8FEB86659FD93), np.uint64(0x9E3779B97F4A7C15)


class Keys(NamedTuple):
    """Key i is text[ends[i]:ends[i + 1]], and windows[i] where there are windows."""

    text: Bytes
    ends: Ints
    windows: Ints


class IdEncoder:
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

    def encode_sparingly(self, names: pa.LargeStringArray, windows: Ints | None = None) -> Ints:
        """As `encode`, for keys that are seldom new: it makes room only for those that are."""
        slots = self.find(names, windows)
        if len(new := np.flatnonzero(slots < 0)):
            slots[new] = self.encode(names.take(new), None if windows is None else windows[new])
        return slots

    def find(self, names: pa.LargeStringArray, windows: Ints | None = None) -> Ints:
        """Each key's slot, or -1."""
        return self._look_up(names, windows, add=False)

    def _look_up(self, names: pa.LargeStringArray, windows: Ints | None, add: bool) -> Ints:
        text, ends, windows = _to_keys(names, windows)
        slots = np.empty(len(names), np.int32)
        for start in range(0, len(names), CHUNK):
            stop = min(start + CHUNK, len(names))
            keys = Keys(text, ends[start : stop + 1], windows[start:stop])
            if add:
                self._make_room(keys)
            self.size = self._encode(keys, add, slots[start:stop])
        return slots

    def names(self, slots: Ints) -> pa.LargeStringArray:
        return self.all_names().take(slots)

    def digests(self) -> Codes:
        """A hash of every key, in order of slot."""
        return digest(self.all_names(), self.arrays["windows"][: self.size])

    def windows(self, slots: Ints) -> Ints | None:
        windows = self.arrays["windows"]
        return windows[slots] if len(windows) else None

    def keep(self, kept: Bools) -> "IdEncoder":
        """The kept keys alone, renumbered in order."""
        if kept.all():
            return self
        slots = np.flatnonzero(kept)
        smaller = IdEncoder()
        smaller.encode(self.names(slots), self.windows(slots))
        return smaller

    def all_names(self) -> pa.LargeStringArray:
        buffers = pa.py_buffer(self.arrays["ends"]), pa.py_buffer(self.arrays["text"])
        return pa.LargeStringArray.from_buffers(self.size, *buffers)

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
        _hash(keys, self.seed, codes := np.empty(len(slots), np.uint32))
        return _encode(keys, codes, known, self.size, self.arrays["cells"], add, slots)


def digest(names: pa.LargeStringArray, windows: Ints | None = None) -> Codes:
    """A 32-bit hash of each key, which is the same in every process."""
    _hash(_to_keys(names, windows), 0, codes := np.empty(len(names), np.uint32))
    return codes


def name_numbers(names: pa.LargeStringArray) -> Ints:
    """A number for each name, the same in every process. A shorter has less, and none has 0."""
    lengths = np.diff(offsets(names))
    return np.where(lengths, lengths << 32 | digest(names), 0)


def _to_keys(names: pa.LargeStringArray, windows: Ints | None) -> Keys:
    text, ends = np.frombuffer(names.buffers()[2] or b"", np.uint8), offsets(names)
    windows = np.zeros(0, np.int64) if windows is None else windows
    return Keys(read_only(text), read_only(ends), windows)


@inline
def scramble(bits: np.uint64) -> np.uint32:
    """Spread every bit of a key over a 32-bit hash."""
    return np.uint32(_mix(bits) >> SHIFTS[0])


@inline
def _mix(bits: np.uint64) -> np.uint64:
    bits = (bits ^ bits >> SHIFTS[0]) * FACTORS[0]
    return (bits ^ bits >> SHIFTS[1]) * FACTORS[1]


@inline
def _word(text: Bytes, start: int, length: int) -> np.uint64:
    """Up to 8 bytes as a number. The compiler makes one load of a whole 8."""
    word = 0
    if length >= 8:
        for k in range(8):
            word |= int(text[unsigned(start + k)]) << 8 * k
    else:
        for k in range(length):
            word |= int(text[start + k]) << 8 * k
    return np.uint64(word)


@kernel
def _hash(keys: Keys, seed: int, codes: Codes) -> None:
    for i in range(len(codes)):
        start, length = keys.ends[i], keys.ends[i + 1] - keys.ends[i]
        bits = np.uint64(seed) + np.uint64(length)
        if len(keys.windows):
            bits = _mix(bits) ^ np.uint64(keys.windows[i])
        at = 0
        while at < length:  # the last word may overlap the one before
            bits = _mix(bits) ^ _word(keys.text, start + max(min(at, length - 8), 0), length)
            at += 8
        codes[i] = scramble(bits)


@kernel
def _encode(
    keys: Keys, codes: Codes, known: Keys, size: int, cells: Table, add: bool, slots: Ints
) -> int:
    mask, large = len(cells) - 1, size > CHUNK
    for i in range(len(slots)):
        first, length, code = keys.ends[i], keys.ends[i + 1] - keys.ends[i], codes[i]
        in_a_run = add and i > 0 and length > 0 and code == codes[i - 1]
        if in_a_run and _is_key(known, slots[i - 1], keys, i):
            slots[i] = slots[i - 1]
            continue
        if large and i + 3 * AHEAD < len(slots):
            prefetch(cells, int(codes[i + 3 * AHEAD]) & mask)
            prefetch(known.ends, cells[int(codes[i + 2 * AHEAD]) & mask].entry - 1)
            prefetch(known.text, known.ends[max(cells[int(codes[i + AHEAD]) & mask].entry - 1, 0)])
        if length:
            at = int(code) & mask
            while cells[at].entry and not (
                cells[at].hash == code and _is_key(known, cells[at].entry - 1, keys, i)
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
        for k in range(length):
            known.text[unsigned(start + k)] = keys.text[unsigned(first + k)]
        known.ends[size + 1] = start + length
        if len(keys.windows):
            known.windows[size] = keys.windows[i]
        slots[i] = size
        size += 1
    return size


@inline
def _is_key(known: Keys, slot: int, keys: Keys, i: int) -> bool:
    start, first, length = known.ends[slot], keys.ends[i], keys.ends[i + 1] - keys.ends[i]
    if known.ends[slot + 1] - start != length:
        return False
    at = 0
    while at < length:
        step = max(min(at, length - 8), 0)
        if _word(known.text, start + step, length) != _word(keys.text, first + step, length):
            return False
        at += 8
    return len(known.windows) == 0 or bool(known.windows[slot] == keys.windows[i])


@kernel
def _rehash(cells: Table, larger: Table) -> None:
    mask = len(larger) - 1
    for cell in cells:
        if cell.entry:
            at = int(cell.hash) & mask
            while larger[at].entry:
                at = (at + 1) & mask
            larger[at] = cell
