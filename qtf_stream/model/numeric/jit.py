"""How our Numba code is compiled and cached."""

import hashlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic, overload, register_jitable

from qtf_stream.model.numeric.interpreting import Kernel

F = TypeVar("F", bound=Callable[..., Any])
CACHE_LINE = 64  # bytes
COMPILED = "model", "engine"  # the folders that compiled code comes from

# Compiled code never allocates, so it can skip reference counting, which would otherwise
# cost two atomic operations for each array in each call. It may fuse a multiply and an add.
_OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy", "fastmath": {"contract"}}


def kernel(function: F) -> F:
    """As `compiled`, but a small job does not wait for the compiler. `warm_up` must call it."""
    if numba.config.DISABLE_JIT:
        return function
    return cast(F, Kernel(compiled(function), source_digest(*COMPILED)))


def compiled(function: F) -> F:
    """Compile a function that Python calls. It is cached on disk and releases the GIL."""
    # Numba names a cache after the function and watches only that function's file, so it would
    # run stale code after an upgrade that changed a helper in another.
    function.__qualname__ += f"_{source_digest(*COMPILED)}"
    try:
        dispatcher = numba.njit(nogil=True, cache=True, **_OPTIONS)(function)
    except RuntimeError:  # no folder is writable, so each process compiles for itself
        dispatcher = numba.njit(nogil=True, **_OPTIONS)(function)
    return cast(F, dispatcher)


def helper(function: F) -> F:
    """Compile a function into the kernels that call it. From Python it is plain Python."""
    return cast(F, register_jitable(**_OPTIONS)(function))


def inline(function: F) -> F:
    """A helper that is called once a claim, and so is worth inlining."""
    return cast(F, register_jitable(forceinline=True, **_OPTIONS)(function))


def unsigned(index: int) -> int:
    """An index that is known not to be negative, which spares compiled code a test."""
    return index


@overload(unsigned, jit_options=_OPTIONS | {"forceinline": True})
def _compile_unsigned(index):  # type: ignore[no-untyped-def]
    return lambda index: numba.uint64(index)


def prefetch(array: Any, index: Any, offset: int = 0) -> None:
    """Start loading array[index], from a byte on. Any index is safe, and from Python it is idle."""


@intrinsic  # type: ignore[untyped-decorator]
def _prefetch(_: Any, array: Any, index: Any, offset: Any) -> Any:
    def generate(context: Any, builder: Any, __: Any, values: Any) -> None:
        data = context.make_array(array)(context, builder, values[0]).data
        at = builder.gep(data, [context.cast(builder, values[1], index, numba.intp)])
        at = builder.gep(builder.bitcast(at, cgutils.voidptr_t), [values[2]])
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        for_reading_data = map(cgutils.int32_t, (0, 3, 1))
        builder.call(function, [at, *for_reading_data])

    return numba.void(array, index, numba.intp), generate


@overload(prefetch, jit_options=_OPTIONS | {"forceinline": True})
def _compile_prefetch(array, index, offset=0):  # type: ignore[no-untyped-def]  # Numba compares signatures
    return lambda array, index, offset=0: _prefetch(array, index, offset)


@inline
def prefetch_row(table: Any, index: Any, size: int) -> None:
    """So many bytes from the start of a row."""
    for offset in range(0, size + CACHE_LINE - 1, CACHE_LINE):
        prefetch(table, index, offset)


@cache
def source_digest(*folders: str) -> str:
    """A hash of the source under these folders of the package or, by default, of all of it."""
    package = Path(__file__).parents[2]
    paths = sorted(path for name in folders or ["."] for path in (package / name).rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()[:12]
