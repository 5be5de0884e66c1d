"""Truth discovery for numeric claims, in batch or as a stream.

`__all__` is the API. Everything else in the package is internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from qtf_stream.claims.errors import InputError

if TYPE_CHECKING:
    from qtf_stream.api.batch import Result, fit
    from qtf_stream.api.evaluation import evaluate
    from qtf_stream.api.stream import Changes, Engine

__version__ = "0.1.0"
__all__ = ["Changes", "Engine", "InputError", "Result", "evaluate", "fit"]

# Loaded on first use, so that `qtf --help` does not wait for pandas and Numba.
_HOMES = {
    "Changes": "stream",
    "Engine": "stream",
    "Result": "batch",
    "evaluate": "evaluation",
    "fit": "batch",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.api.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, *(name for name in globals() if name.startswith("__"))]
