"""The model options, each declared once.

The keywords of `fit` and `Engine`, the command line's flags and the keys of `--config` are all
made from the fields of `Options`, and a state saves each under its field's name.
"""

import math
from dataclasses import dataclass, fields
from datetime import timedelta
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeAlias

from qtf_stream.claims.errors import InputError
from qtf_stream.engine.declarations import (
    Spec,
    choice,
    length,
    number,
    option,
    parse_bounds,
    parse_width,
    parse_zone,
    table,
)
from qtf_stream.engine.durations import to_micros

if TYPE_CHECKING:  # these are slow to import, and `--help` does without them
    from qtf_stream.claims.grid import Grid
    from qtf_stream.claims.lookups import Lookup

METHODS = ("auto", "robust-a", "robust-m", "qtf-a", "qtf-m")  # these stream
BASELINES = (
    *("mv", "avglog", "invest", "truthfinder", "lca", "median", "gtm", "tbp"),  # the QTF paper's
    *("mean", "crh", "catd", "kdem", "sureal"),
)
STREAMING_BASELINES = ("last", "ewma", "icrh", "dynatd")  # these take windows in order of time
ALL_METHODS = METHODS + BASELINES + STREAMING_BASELINES
REPEATS = ("last", "first", "all", "mean")
LOOKUPS = {"task_table": "task", "worker_table": "worker"}  # and the key of each
MOST_WINDOWS_AHEAD = 100_000

Duration: TypeAlias = str | timedelta
Answers: TypeAlias = dict[Any, float]  # as in `claims.side_tables`, which is slow to import


class Micros(NamedTuple):
    """The lengths of time in microseconds, with 0 for one that is not set."""

    window: int
    grace: int
    max_skew: int
    half_life: int
    close_after: int
    fill: int
    horizon: int


@dataclass(frozen=True)
class Options:
    """Once made, its values are plain and written one way, so that they can be saved as JSON."""

    method: str = choice(
        f"{', '.join(METHODS)}: -a is additive and -m multiplicative, and auto picks between the "
        f"robust two. In batch only: {', '.join(BASELINES)}; and, with windows, "
        f"{', '.join(STREAMING_BASELINES)}.",
        *ALL_METHODS,
        metavar="NAME",
    )
    repeats: str = choice("Which of a worker's answers to a task counts, or their mean.", *REPEATS)
    level: float = number(
        0.9,
        "The coverage that intervals aim for.",
        lambda level: 0 < level < 1,
        "a number between 0 and 1, such as 0.9 for 90%",
        adjustable=True,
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
        None,
        "The lowest and highest that a truth can be.",
        parse_bounds,
        metavar="LOW,HIGH",
        adjustable=True,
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
        None, "The event time in which old evidence about a worker halves.", adjustable=True
    )
    target_width: float | str | None = option(
        None,
        "Adds the columns `done`, for an interval no wider than this, and `needed`, the claims "
        "that would make it so. A width such as 20% is relative to the estimate.",
        parse_width,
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
    calendar: str | None = option(
        None,
        "The time zone whose clock windows and daily patterns follow. By default, UTC.",
        parse_zone,
        metavar="ZONE",
    )
    fill: Duration | None = length(
        None,
        "A silent place has a row in each window, for so long after its last claim.",
        adjustable=True,
    )
    horizon: Duration | None = length(
        None, "Adds a forecast to each row, for the window this much later.", adjustable=True
    )
    task_table: "Lookup | None" = table(
        "Tasks, with the column task and any of name, capacity, latitude and longitude."
    )
    worker_table: "Lookup | None" = table(
        "Workers, with the column worker and any of unit, role, bias, precision, scale and claims."
    )
    hindsight: bool = option(
        False,
        "On `fit` only: each window also uses the claims after it.",
        lambda _, hindsight: bool(hindsight),
        bool,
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
        self._check_time()
        self.check_answers(self.known)
        self.check_tables(self.task_table)

    def _check_time(self) -> None:
        timed = [n for n in ("calendar", "fill", "horizon", "hindsight") if getattr(self, n)]
        timed += [self.method] * (self.method in STREAMING_BASELINES)
        if timed and not self.window:
            raise InputError(f"{timed[0]} needs windows; add one, such as --window 5min")
        window, fill, horizon = self.micros.window, self.micros.fill, self.micros.horizon
        if not (fill or horizon or self.hindsight):
            return
        if not self.tracking:
            raise InputError(
                f"{self.method} does not follow places over time, so it cannot fill, forecast or "
                "use hindsight; use auto, robust-a or robust-m"
            )
        if horizon % window:
            raise InputError(
                f"horizon is {self.horizon}; give a whole number of windows of {self.window}"
            )
        if 0 < fill < window:
            raise InputError(f"fill is {self.fill}; give at least one window of {self.window}")
        if max(fill, horizon) > MOST_WINDOWS_AHEAD * window:
            raise InputError(
                f"fill and horizon can be at most {MOST_WINDOWS_AHEAD:,} windows; "
                "shorten them, or lengthen the window"
            )

    def check_tables(self, tasks: "Lookup | None") -> None:
        """Check the table of workers against the method, and against this table of tasks."""
        if self.worker_table is None:
            return
        if not (tasks and any("capacity" in row for row in tasks.rows.values())):
            self.worker_table.refuse(
                lambda row: row.get("unit", "count") != "count",
                "the unit {unit} needs the tasks' capacities; give them in a task table",
            )
        if not self.has_safeguards:
            self.worker_table.refuse(
                lambda row: row.keys() & {"bias", "precision"} or row.get("role") == "reference",
                f"{self.method} takes no reference and no starting belief; "
                "remove them, or use auto, robust-a or robust-m",
            )

    def revise_tasks(self, tasks: "Lookup") -> None:
        """Put this in place of the table of tasks, which can be edited while a service runs."""
        self.check_tables(tasks)
        object.__setattr__(self, "task_table", tasks)

    def revise_known(self, answers: Answers) -> None:
        """Add, replace or, with NaN, withdraw these, in place."""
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
        if self.hindsight:
            raise InputError("a stream has no hindsight; drop it, or use qtf.fit or `qtf fit`")
        if self.method not in METHODS:
            raise InputError(
                f"method {self.method!r} is batch only; use it with qtf.fit or `qtf fit`, "
                f"or stream with one of {', '.join(METHODS)}"
            )
        return self

    @cached_property
    def micros(self) -> Micros:
        lengths = self.window, self.grace or self.window, self.max_skew, self.half_life
        texts = (text or 0 for text in (*lengths, self.close_after, self.fill, self.horizon))
        return Micros(*(to_micros("a length", text, may_be_zero=True) for text in texts))

    @cached_property
    def grid(self) -> "Grid":
        """Without windows, times stand for themselves."""
        from qtf_stream.claims.grid import Grid

        return Grid(self.micros.window or 1, self.calendar)

    @property
    def windows(self) -> "Grid | None":
        return self.grid if self.window else None

    @property
    def looks_ahead(self) -> bool:
        return bool(self.fill or self.horizon)

    @property
    def bounded(self) -> bool:
        return bool(self.bounds or self.task_table)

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
    def columns(self) -> tuple[str, ...]:
        """The optional columns that truths have."""
        times = ("window_start", "window_end") * bool(self.window) + ("final",) * self.closes
        forecasts = ("forecast", "forecast_lower", "forecast_upper") * bool(self.horizon)
        return times + forecasts + ("percent",) * bool(self.task_table)

    @property
    def robust(self) -> bool:
        return not self.method.startswith("qtf-")

    @property
    def has_safeguards(self) -> bool:
        """Whether the method is auto, robust-a or robust-m: not the paper's, nor a baseline."""
        return self.robust and self.method in METHODS

    @property
    def tracking(self) -> bool:
        """Whether places are followed from window to window, by the model in `model.feeds`."""
        return bool(self.window and self.has_safeguards)

    @property
    def fits_in_pieces(self) -> bool:
        """Whether EM has to meet the windows in order, to see workers as they were at the time."""
        return bool(self.window and self.half_life and not self.robust)

    @property
    def shared_share(self) -> float:
        """The paper's methods and the baselines keep their own intervals."""
        return self.has_safeguards * (1.0 if self.shared_error is None else self.shared_error)

    @property
    def multiplicative(self) -> bool | None:
        """Whether the method works on logarithms, or None where the claims decide."""
        return None if self.method == "auto" else self.method.endswith("-m")


SPECS: dict[str, Spec] = {one.name: one.metadata["spec"] for one in fields(Options)}
# Those that `evaluate` takes. It has its own list of methods, and the rest change no live estimate.
SCORED = tuple(n for n in SPECS if n not in ("method", "hindsight", "close_after", "target_width"))
