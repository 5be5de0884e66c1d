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

F = TypeVar("F", bound=Callable[..., Any])

# Compiled code never allocates, so it can skip reference counting, which would otherwise
# cost two atomic operations for each array in each call. It may fuse a multiply and an add.
_OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy", "fastmath": {"contract"}}


def kernel(function: F) -> F:
    """Compile a function that Python calls. It is cached on disk and releases the GIL."""
    # Numba names a cache after the function and watches only that function's file, so it would
    # run stale code after an upgrade that changed a helper in another.
    function.__qualname__ += f"_{source_digest('model', 'engine')}"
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


def prefetch(array: Any, index: Any) -> None:
    """Start loading array[index] into the cache. Any index is safe, and from Python it is idle."""


@intrinsic  # type: ignore[untyped-decorator]
def _prefetch(_: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, __: Any, values: Any) -> None:
        data = context.make_array(array)(context, builder, values[0]).data
        at = builder.gep(data, [context.cast(builder, values[1], index, numba.intp)])
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        for_reading_data = map(cgutils.int32_t, (0, 3, 1))
        builder.call(function, [builder.bitcast(at, cgutils.voidptr_t), *for_reading_data])

    return numba.void(array, index), generate


@overload(prefetch, jit_options=_OPTIONS | {"forceinline": True})
def _compile_prefetch(array, index):  # type: ignore[no-untyped-def]  # Numba compares signatures
    return lambda array, index: _prefetch(array, index)


@cache
def source_digest(*folders: str) -> str:
    """A hash of the source under these folders of the package or, by default, of all of it."""
    package = Path(__file__).parents[2]
    paths = sorted(path for name in folders or ["."] for path in (package / name).rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()[:12]
