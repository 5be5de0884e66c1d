"""Running kernels as plain Python until they are compiled, so that a small job need not wait.

Meanwhile another process compiles them all into the cache, and it goes on after the job has ended.
The two ways give the same results, apart from rounding.
"""

import subprocess
import sys
import time
import warnings
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, update_wrapper
from pathlib import Path
from typing import Any

import numpy as np

from qtf_stream.model.numeric.arrays import Table

MOST_ROWS = 1 << 16  # in any array that is interpreted
PATIENCE = 60.0  # seconds of interpreting in one process; compiling takes about as long
RETRY_SECONDS = 600.0  # after which the other process is taken to have failed
COMPILER = "qtf_stream.engine.warmup"


class Kernel:
    """A Numba dispatcher, which is bypassed if it would have to compile for a small job."""

    patience = PATIENCE  # what is left of it

    def __init__(self, dispatcher: Any, version: str) -> None:
        update_wrapper(self, function := dispatcher.py_func)
        self.dispatcher, self._function, self._version = dispatcher, function, version
        self._is_ready = False

    def __call__(self, *arguments: Any) -> Any:
        if not self._is_ready and Kernel.patience > 0 and not self._is_cached():
            arrays = list(_arrays_in(arguments))
            if any(array.size > MOST_ROWS for array in arrays if array.dtype != np.uint8):
                always_compile()
            else:
                # Python raises these where compiled code goes on with infinity or NaN.
                with suppress(ArithmeticError, ValueError):
                    return self._interpret(arguments, arrays)
        self._is_ready = True
        return self.dispatcher(*arguments)

    def _is_cached(self) -> bool:
        folder, index = self.dispatcher.stats.cache_path, f"*.{self._function.__qualname__}-*.nbi"
        return bool(folder) and any(Path(folder).glob(index))

    def _interpret(self, arguments: tuple[Any, ...], arrays: list[Table]) -> Any:
        """If it fails, the arrays are as they were."""
        if folder := self.dispatcher.stats.cache_path:
            _compile_elsewhere(Path(folder, f"compiling-{self._version}"))
        started, saved = time.monotonic(), [(a, a.tobytes()) for a in arrays if a.flags.writeable]
        try:
            with np.errstate(all="ignore"):
                return self._function(*arguments)
        except Exception:
            for array, data in saved:
                array[...] = np.frombuffer(data, array.dtype).reshape(array.shape)
            raise
        finally:
            Kernel.patience -= time.monotonic() - started


def always_compile() -> None:
    """For a job that is large, lasting or timed."""
    Kernel.patience = 0.0


def is_interpreting() -> bool:
    return 0 < Kernel.patience < PATIENCE


def _arrays_in(arguments: tuple[Any, ...]) -> Iterator[Table]:
    for argument in arguments:
        if isinstance(argument, tuple):
            yield from _arrays_in(argument)
        elif isinstance(argument, np.ndarray | np.void):
            yield np.asarray(argument)


def _compile_elsewhere(marker: Path) -> None:
    """The marker's date tells later jobs that this has been begun."""
    with suppress(OSError):
        if not marker.exists() or time.time() - marker.stat().st_mtime > RETRY_SECONDS:
            marker.touch()
            _start_compiler()


@cache
def _start_compiler() -> None:
    """It has none of our streams, so that whoever reads them does not wait for it."""
    streams: dict[str, Any] = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    command, home = [sys.executable, "-m", COMPILER], Path(__file__).parents[3]
    with warnings.catch_warnings(action="ignore", category=ResourceWarning):  # that it still runs
        subprocess.Popen(command, cwd=home, start_new_session=True, **streams)
