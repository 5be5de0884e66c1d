"""The model options, each declared once.

The keywords of `fit` and `Engine`, the command line's flags and the keys of `--config` are all
made from the fields of `Options`, and a state saves each under its field's name.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from datetime import timedelta
from functools import cached_property
from numbers import Integral, Real
from typing import Any, NamedTuple, Self, TypeAlias

from qtf_stream.claims.errors import InputError
from qtf_stream.engine.durations import to_micros, to_text

METHODS = ("auto", "robust-a", "robust-m", "qtf-a", "qtf-m")  # these stream
BASELINES = (
    *("mv", "avglog", "invest", "truthfinder", "lca", "median", "gtm", "tbp"),  # the QTF paper's
    *("mean", "crh", "catd", "kdem", "sureal"),
)
REPEATS = ("last", "first", "all")

Duration: TypeAlias = str | timedelta
Answers: TypeAlias = dict[Any, float]  # as in `claims.side_tables`, which is slow to import


class Spec(NamedTuple):
    """An option's declaration."""

    default: Any
    help: str
    parse: Callable[[str, Any], Any]  # given its name and value; raises InputError for a bad one
    kind: type | tuple[str, ...] = str  # of its flag's value, or its choices
    metavar: str | None = None  # a FILE is a DataFrame in Python
    adjustable: bool = False  # a saved state may be carried on with another value


def option(*spec: Any, **more: Any) -> Any:
    """A field of `Options`. The arguments are those of `Spec`."""
    return field(default=spec[0], metadata={"spec": Spec(*spec, **more)})


def choice(help: str, *choices: str, metavar: str | None = None) -> Any:
    """An option that is one of these words, and by default the first."""

    def parse(name: str, value: Any) -> Any:
        if value not in choices:
            raise InputError(f"unknown {name} {value!r}; choose from {', '.join(choices)}")
        return value

    return option(choices[0], help, parse, choices, metavar)


def number(default: Any, help: str, valid: Callable[[Any], bool], advice: str, **more: Any) -> Any:
    """An option that is a number, for which `valid` holds. Pass `kind=int` for a whole one."""
    kind = more.pop("kind", float)

    def parse(name: str, value: Any) -> Any:
        if value is default is None:
            return None
        if not (isinstance(value, Integral if kind is int else Real) and valid(value)):
            raise InputError(f"{name.replace('_', ' ')} is {value!r}; give {advice}")
        return kind(value)

    return option(default, help, parse, kind, "NUMBER", **more)


def length(default: str | None, help: str, is_wait: bool = False) -> Any:
    """An option that is a length of time. A wait may be 0, and is adjustable."""

    def parse(name: str, value: Any) -> str | None:
        return None if value is None else to_text(to_micros(name, value, is_wait))

    return option(default, help, parse, str, "LENGTH", is_wait)


def _parse_bounds(name: str, value: Any) -> tuple[float, float] | None:
    if value is None:
        return None
    try:
        low, high = map(float, value.split(",") if isinstance(value, str) else value)
    except (TypeError, ValueError):
        low = high = math.nan
    if not low < high:
        raise InputError(
            f"{name} is {value!r}; give a lower number and a higher, such as 0,100 or 0,inf"
        )
    return low, high


def _parse_width(name: str, value: Any) -> float | str | None:
    if value is None:
        return None
    relative = isinstance(value, str) and value.strip().endswith("%")
    try:
        width = float(value.strip()[:-1] if relative else value)
    except (TypeError, ValueError):
        width = math.nan
    if not 0 < width < math.inf:
        raise InputError(
            f"target width is {value!r}; give a finite number above 0, or a share such as 20%"
        )
    return f"{width!r}".removesuffix(".0") + "%" if relative else width


class Micros(NamedTuple):
    """The lengths of time in microseconds, with 0 for one that is not set."""

    window: int
    grace: int
    max_skew: int
    half_life: int
    close_after: int


@dataclass(frozen=True)
class Options:
    """Once made, its values are plain and written one way, so that they can be saved as JSON."""

    method: str = choice(
        f"{', '.join(METHODS)}: -a is additive and -m multiplicative, and auto picks between the "
        f"robust two. In batch only: {', '.join(BASELINES)}.",
        *METHODS + BASELINES,
        metavar="NAME",
    )
    repeats: str = choice("Which of a worker's answers to a task counts.", *REPEATS)
    level: float = number(
        0.9,
        "The coverage that intervals aim for.",
        lambda level: 0 < level < 1,
        "a number between 0 and 1, such as 0.9 for 90%",
    )
    offset: float | None = number(
        None,
        "The c in robust-m's ln(x + c). By default it is chosen from the claims.",
        lambda offset: 0 <= offset < math.inf,
        "a finite number, 0 or more",
    )
    known: Answers = option(  # by task, or by task and the start of a window
        None,
        "Known answers, with the columns task and truth. They stand, and correct the other tasks.",
        lambda _, answers: answers or {},
        metavar="FILE",
    )
    bounds: tuple[float, float] | None = option(
        None, "The lowest and highest that a truth can be.", _parse_bounds, metavar="LOW,HIGH"
    )
    out_of_bounds: str = choice("What becomes of a claim outside them.", "reject", "clip", "allow")
    window: Duration | None = length(None, "A truth for each task in each such window, as in 5min.")
    grace: Duration | None = length(
        None, "How long an ended window stays open. By default, one window.", is_wait=True
    )
    max_skew: Duration = length(
        "5min", "How far past the clock a claim may be dated.", is_wait=True
    )
    smooth: bool | None = option(
        None,
        "Whether a task's past windows are the prior for its next. By default they are.",
        lambda _, smooth: smooth is None or bool(smooth),
        bool,
    )
    half_life: Duration | None = length(
        None, "The event time in which old evidence about a worker halves."
    )
    target_width: float | str | None = option(
        None,
        "Adds the columns `done`, for an interval no wider than this, and `needed`, the claims "
        "that would make it so. A width such as 20% is relative to the estimate.",
        _parse_width,
        metavar="WIDTH",
        adjustable=True,
    )
    shared_error: float | None = number(
        None,
        "The error that all sources are taken to share until known answers measure it, as a share "
        "of how much they disagree. By default 1; 0 is for independent sources.",
        lambda share: 0 <= share <= 100,
        "a number from 0 to 100, such as 0.5 for half of the sources' disagreement",
        adjustable=True,
    )
    close_after: Duration | None = length(
        None, "Without windows: a task with no new claim for this long is final, and leaves memory."
    )

    def __post_init__(self) -> None:
        for name, spec in SPECS.items():
            object.__setattr__(self, name, spec.parse(name, getattr(self, name)))
        if self.half_life is not None and self.method in BASELINES:
            raise InputError(f"{self.method} has no half-life; use one of {', '.join(METHODS)}")
        if self.close_after and self.window:
            raise InputError(
                "close after is for tasks without windows, which close by their grace; drop one"
            )
        self.check_answers(self.known)

    def revise_known(self, answers: Answers) -> None:
        """Add, replace or, with NaN, withdraw these. It is the one option that changes in place."""
        self.check_answers(answers)
        self.known.update(answers)
        for task in [task for task, truth in answers.items() if math.isnan(truth)]:
            del self.known[task]

    def check_answers(self, answers: Answers) -> None:
        low, high = self.limits
        for task, truth in answers.items():
            if truth < low or truth > high:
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
        lengths = self.window, self.grace or self.window, self.max_skew, self.half_life
        texts = (text or 0 for text in (*lengths, self.close_after))
        return Micros(*(to_micros("a length", text, may_be_zero=True) for text in texts))

    @property
    def settings(self) -> dict[str, Any]:
        """The values by name, apart from those that are tables."""
        return {name: getattr(self, name) for name, spec in SPECS.items() if spec.metavar != "FILE"}

    @property
    def limits(self) -> tuple[float, float]:
        return self.bounds or (-math.inf, math.inf)

    @property
    def target(self) -> tuple[float, float]:
        """The target width as a number and as a share of the estimate, of which one is 0."""
        width = self.target_width or 0.0
        return (0.0, float(width[:-1]) / 100) if isinstance(width, str) else (width, 0.0)

    @property
    def closes(self) -> bool:
        """Whether rows become final as event time passes."""
        return bool(self.window or self.close_after)

    @property
    def time_columns(self) -> tuple[str, ...]:
        """The columns that truths have for that."""
        return ("window_start", "window_end") * bool(self.window) + ("final",) * self.closes

    @property
    def robust(self) -> bool:
        return not self.method.startswith("qtf-")

    @property
    def tracking(self) -> bool:
        """Whether places are followed from window to window, by the model in `model.feeds`."""
        return bool(self.window and self.robust and self.method in METHODS)

    @property
    def fits_in_pieces(self) -> bool:
        """Whether EM has to meet the windows in order, to see workers as they were at the time."""
        return bool(self.window and self.half_life and not self.tracking)

    @property
    def shared_share(self) -> float:
        """The paper's methods and the baselines keep their own intervals."""
        return (self.robust and self.method in METHODS) * (
            1.0 if self.shared_error is None else self.shared_error
        )

    @property
    def multiplicative(self) -> bool | None:
        """Whether the method works on logarithms, or None where the claims decide."""
        return None if self.method == "auto" else self.method.endswith("-m")


SPECS: dict[str, Spec] = {one.name: one.metadata["spec"] for one in fields(Options)}
