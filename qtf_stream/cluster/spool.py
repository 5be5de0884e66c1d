"""Putting pages of rows together without holding them all."""

import mmap
import tempfile
from collections import defaultdict
from collections.abc import Iterable
from contextlib import ExitStack

import pyarrow as pa

from qtf_stream.claims.batch import Tables, concatenate

HELD_BYTES = 8 << 20


def assemble(pages: Iterable[tuple[str, pa.Buffer]]) -> Tables:
    """Tables by name, from Arrow streams. Past a size they are mapped from a temporary file."""
    held: list[tuple[str, pa.Buffer]] = []
    spilt: list[tuple[str, int, int]] = []
    size, file = 0, None
    with ExitStack() as stack:
        for name, stream in pages:
            if (size := size + len(stream)) <= HELD_BYTES:
                held.append((name, stream))
                continue
            file = file or stack.enter_context(tempfile.TemporaryFile(buffering=0))
            spilt.append((name, file.tell(), len(stream)))
            view = memoryview(stream)
            while view:
                view = view[file.write(view) :]
        if file:
            mapped = pa.py_buffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
            held += [(name, mapped.slice(start, length)) for name, start, length in spilt]
    parts = defaultdict(list)
    for name, stream in held:
        parts[name].append(pa.ipc.open_stream(stream).read_all())
    return {name: concatenate(tables) for name, tables in parts.items()}
