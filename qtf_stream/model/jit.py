"""How our Numba code is compiled and cached."""

import hashlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.extending import register_jitable

F = TypeVar("F", bound=Callable[..., Any])

# Compiled code never allocates, so it can skip reference counting, which would otherwise
# cost two atomic operations for each array in each call.
_OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy"}


def kernel(function: F) -> F:
    """Compile a function that Python calls. It is cached on disk and releases the GIL."""
    # Numba names a cache after the function and watches only that function's file, so it would
    # run stale code after an upgrade that changed a helper in another.
    function.__qualname__ += f"_{source_digest()}"
    try:
        compiled = numba.njit(nogil=True, cache=True, **_OPTIONS)(function)
    except RuntimeError:  # no folder is writable, so each process compiles for itself
        compiled = numba.njit(nogil=True, **_OPTIONS)(function)
    return cast(F, compiled)


def helper(function: F) -> F:
    """Compile a function into the kernels that call it. From Python it is plain Python."""
    return cast(F, register_jitable(**_OPTIONS)(function))


def inline(function: F) -> F:
    """A helper that is called once a claim, and so is worth inlining."""
    return cast(F, register_jitable(forceinline=True, **_OPTIONS)(function))


@cache
def source_digest() -> str:
    """Changes whenever the kernels, or the arrays that they work on, might have."""
    package = Path(__file__).parents[1]
    paths = sorted([*package.glob("model/*.py"), *package.glob("engine/*.py")])
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()[:12]
