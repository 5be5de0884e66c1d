"""The model options that `fit`, `Engine` and the command line share."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, Self

from qtf_stream.claims.errors import InputError

METHODS = ("auto", "robust-a", "robust-m", "qtf-a", "qtf-m")  # these stream
BASELINES = (
    *("mv", "avglog", "invest", "truthfinder", "lca", "median", "gtm", "tbp"),  # the QTF paper's
    *("mean", "crh", "catd", "kdem", "sureal"),
)
REPEATS = ("last", "first", "all")


@dataclass(frozen=True)
class Options:
    method: str = "auto"
    repeats: str = "last"
    level: float = 0.9
    offset: float | None = None
    known: Mapping[str, float] = field(default_factory=dict, repr=False)  # truths, by task

    def __post_init__(self) -> None:
        for name, allowed in (("method", METHODS + BASELINES), ("repeats", REPEATS)):
            if (given := getattr(self, name)) not in allowed:
                raise InputError(f"unknown {name} {given!r}; choose from {', '.join(allowed)}")
        if not (isinstance(self.level, Real) and 0 < self.level < 1):
            raise InputError(
                f"level is {self.level!r}; give a number between 0 and 1, such as 0.9 for 90%"
            )
        offset = self.offset
        if offset is not None and not (isinstance(offset, Real) and 0 <= offset < math.inf):
            raise InputError(f"offset is {offset!r}; give a finite number, 0 or more")
        # NumPy's numbers are welcome, but saved options are JSON.
        object.__setattr__(self, "level", float(self.level))
        object.__setattr__(self, "offset", None if offset is None else float(offset))

    def for_stream(self) -> Self:
        """These options, if their method streams."""
        if self.method in BASELINES:
            raise InputError(
                f"method {self.method!r} is batch only; use it with qtf.fit or `qtf fit`, "
                f"or stream with one of {', '.join(METHODS)}"
            )
        return self

    @property
    def settings(self) -> dict[str, Any]:
        """Those that saved state is held to. The known answers may change."""
        return {name: value for name, value in vars(self).items() if name != "known"}

    @property
    def robust(self) -> bool:
        return not self.method.startswith("qtf-")

    @property
    def multiplicative(self) -> bool | None:
        """None where the claims decide."""
        return None if self.method == "auto" else self.method.endswith("-m")
