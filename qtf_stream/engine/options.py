"""The model options that `fit`, `Engine` and the command line share."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from functools import cached_property
from numbers import Real
from typing import Any, NamedTuple, Self, TypeAlias

from qtf_stream.claims.errors import InputError
from qtf_stream.engine.durations import to_micros, to_text

METHODS = ("auto", "robust-a", "robust-m", "qtf-a", "qtf-m")  # these stream
BASELINES = (
    *("mv", "avglog", "invest", "truthfinder", "lca", "median", "gtm", "tbp"),  # the QTF paper's
    *("mean", "crh", "catd", "kdem", "sureal"),
)
REPEATS = ("last", "first", "all")
OUT_OF_BOUNDS = ("reject", "clip", "allow")
WAITS = ("grace", "max_skew")
ADJUSTABLE = (*WAITS, "target_width")  # they do not change what the claims mean

Duration: TypeAlias = str | timedelta


class Micros(NamedTuple):
    """The lengths of time, with 0 for one that is not set."""

    window: int
    grace: int
    max_skew: int
    half_life: int


@dataclass(frozen=True)
class Options:
    """Once made, its values are plain and written one way, so that they can be saved as JSON."""

    method: str = "auto"
    repeats: str = "last"
    level: float = 0.9
    offset: float | None = None
    known: Mapping[Any, float] = field(default_factory=dict, repr=False)  # as `Answers`
    bounds: tuple[float, float] | None = None
    out_of_bounds: str = "reject"
    window: Duration | None = None
    grace: Duration | None = None
    max_skew: Duration = "5min"
    smooth: bool | None = None
    half_life: Duration | None = None
    target_width: float | None = None

    def __post_init__(self) -> None:
        choices = {"method": METHODS + BASELINES, "repeats": REPEATS}
        for name, allowed in (choices | {"out_of_bounds": OUT_OF_BOUNDS}).items():
            if (given := getattr(self, name)) not in allowed:
                raise InputError(f"unknown {name} {given!r}; choose from {', '.join(allowed)}")
        if not (isinstance(self.level, Real) and 0 < self.level < 1):
            raise InputError(
                f"level is {self.level!r}; give a number between 0 and 1, such as 0.9 for 90%"
            )
        offset = self.offset
        if offset is not None and not (isinstance(offset, Real) and 0 <= offset < math.inf):
            raise InputError(f"offset is {offset!r}; give a finite number, 0 or more")
        width = self.target_width
        if width is not None and not (isinstance(width, Real) and 0 < width < math.inf):
            raise InputError(f"target width is {width!r}; give a finite number above 0")
        if self.half_life is not None and self.method in BASELINES:
            raise InputError(f"{self.method} has no half-life; use one of {', '.join(METHODS)}")
        plain = {
            "level": float(self.level),
            "offset": None if offset is None else float(offset),
            "target_width": None if width is None else float(width),
            "bounds": None if self.bounds is None else _to_bounds(self.bounds),
            "smooth": self.smooth is None or bool(self.smooth),
        }
        for name, micros in self.micros._asdict().items():
            if getattr(self, name) is not None:
                plain[name] = to_text(micros)
        for name, value in plain.items():
            object.__setattr__(self, name, value)
        low, high = self.limits
        for task, truth in self.known.items():
            if not low <= truth <= high:
                raise InputError(
                    f"the known answer for {task!r} is {truth:g}, outside the bounds; change one"
                )

    def for_stream(self) -> Self:
        """These options, if their method streams."""
        if self.method in BASELINES:
            raise InputError(
                f"method {self.method!r} is batch only; use it with qtf.fit or `qtf fit`, "
                f"or stream with one of {', '.join(METHODS)}"
            )
        return self

    @cached_property
    def micros(self) -> Micros:
        def parse(name: str, default: int = 0) -> int:
            given = getattr(self, name)
            return default if given is None else to_micros(name, given, name in WAITS)

        window = parse("window")
        return Micros(window, parse("grace", window), parse("max_skew"), parse("half_life"))

    @property
    def settings(self) -> dict[str, Any]:
        """All but the known answers."""
        return {name: getattr(self, name) for name in self.__dataclass_fields__ if name != "known"}

    @property
    def limits(self) -> tuple[float, float]:
        return self.bounds or (-math.inf, math.inf)

    @property
    def robust(self) -> bool:
        return not self.method.startswith("qtf-")

    @property
    def smoothing(self) -> bool:
        return bool(self.window and self.smooth and self.robust)

    @property
    def multiplicative(self) -> bool | None:
        """None where the claims decide."""
        return None if self.method == "auto" else self.method.endswith("-m")


def _to_bounds(bounds: Any) -> tuple[float, float]:
    try:
        low, high = map(float, bounds.split(",") if isinstance(bounds, str) else bounds)
    except (TypeError, ValueError):
        low = high = math.nan
    if not low < high:
        raise InputError(
            f"bounds is {bounds!r}; give a lower number and a higher, such as 0,100 or 0,inf"
        )
    return low, high
