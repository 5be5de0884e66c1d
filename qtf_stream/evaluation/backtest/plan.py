"""What a backtest runs: some methods, under each combination of the settings that are tried."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import product
from typing import Any, NamedTuple

from qtf_stream.claims.errors import InputError
from qtf_stream.engine.options import (
    ALL_METHODS,
    METHODS,
    SCORED,
    SPECS,
    STREAMING_BASELINES,
    Options,
)
from qtf_stream.evaluation.ranking import check_metric
from qtf_stream.evaluation.sampling import Sampling

Tried = Mapping[str, Iterable[Any]]  # the values of each option

QUICK = ("auto", *STREAMING_BASELINES, "median", "mean")
FEW_WINDOWS, FEW_CLAIMS = 300, 20_000  # in all the folds; up to these, every method is quick
MOST_COMBINATIONS = 200
TRIABLE = ("method", *(n for n in SCORED if SPECS[n].metavar != "FILE" and n != "level"))
WORDS = {
    "none": None,
    "true": True,
    "yes": True,
    "on": True,
    "false": False,
    "no": False,
    "off": False,
}


class Combination(NamedTuple):
    settings: str  # those that are tried, in words
    options: Options  # whose method is `auto`
    method: str | None  # if that is tried too


class BacktestPlan:
    def __init__(
        self,
        methods: tuple[str, ...],
        options: Options,
        tried: Tried,
        sampling: Sampling,
        rank_by: str,
    ) -> None:
        check_metric(rank_by)
        for name, usual in vars(Sampling(seed=sampling.seed, round=sampling.round)).items():
            if getattr(sampling, name) != usual:
                raise InputError(
                    f"a backtest takes every claim as it came; drop {name} or drop the window"
                )
        self.named = tuple(SPECS["method"].parse("method", one) for one in dict.fromkeys(methods))
        self.sampling, self.rank_by, self.is_search = sampling, rank_by, bool(tried)
        self.combinations = _combinations(options, _checked(tried, options, self.named))
        self.options = self.combinations[0].options  # the median of its windows is the reference

    def methods(self, windows: int, claims: int) -> tuple[str, ...]:
        if self.named or self.is_search:
            return self.named or ("auto",)
        return ALL_METHODS if windows <= FEW_WINDOWS and claims <= FEW_CLAIMS else QUICK


def options_for(method: str, options: Options) -> Options:
    """Without what the method cannot take. A baseline is given the claims that count, as counts."""
    unused: dict[str, Any] = {}
    if not Options(method, window=options.window).tracking:
        unused |= {"fill": None, "horizon": None}
    if method not in METHODS:
        unused |= {"worker_table": None, "repeats": "all"}
    if method not in METHODS + STREAMING_BASELINES:
        unused |= {"half_life": None}
    return replace(options, method=method, **unused)


def parse_tried(spellings: Iterable[str]) -> dict[str, list[str]]:
    """From flags such as half-life=1h,1d."""
    tried: dict[str, list[str]] = {}
    for spelling in spellings:
        name, _, listed = spelling.partition("=")
        if not all(values := [value.strip() for value in listed.split(",")]):
            raise InputError(f"--try is {spelling!r}; write OPTION=A,B,C, as in half-life=1h,1d")
        tried.setdefault(_name(name), []).extend(values)
    return tried


def first_window(window: Any, tried: Tried) -> Any:
    """The window that makes this a backtest, if there is one. It may be among those tried."""
    if not (window := next(iter(_listed(tried.get("window", ()))), window)) and tried:
        raise InputError(
            "settings are chosen on the earlier part of a history, which needs windows; "
            "add one, such as --window 5min"
        )
    return window


def _name(spelling: str) -> str:
    return str(spelling).strip().lstrip("-").replace("-", "_")


def _listed(values: Any) -> list[Any]:
    return (
        list(values) if isinstance(values, Iterable) and not isinstance(values, str) else [values]
    )


def _checked(given: Tried, options: Options, methods: tuple[str, ...]) -> dict[str, list[Any]]:
    tried = {_name(name): _listed(values) for name, values in given.items()}
    for name, values in tried.items():
        if name not in TRIABLE:
            raise InputError(f"{name!r} cannot be tried; choose from {', '.join(TRIABLE)}")
        if not values:
            raise InputError(f"there are no values to try for {name}; give at least one")
    if "method" in tried and methods:
        raise InputError("the methods are both listed and tried; drop one of the two")
    if options.known and tried.keys() & {"window", "calendar"}:
        raise InputError("known answers are for windows of one kind; drop them, or try no others")
    if (count := math.prod(map(len, tried.values()))) > MOST_COMBINATIONS:
        raise InputError(
            f"that makes {count:,} combinations; try at most {MOST_COMBINATIONS} at a time"
        )
    return tried


def _combinations(options: Options, tried: dict[str, list[Any]]) -> list[Combination]:
    found = {}
    for values in product(*tried.values()):
        given = dict(zip(tried, values, strict=True))
        changes = {name: _value(name, value) for name, value in given.items()}
        method = (
            SPECS["method"].parse("method", changes.pop("method")) if "method" in given else None
        )
        if not (own := replace(options, **changes)).window:
            raise InputError("a backtest needs windows; try only lengths of time for window")
        settings = ", ".join(f"{name}={value}" for name, value in given.items())
        found[settings] = Combination(settings, own, method)
    return list(found.values())


def _value(name: str, given: Any) -> Any:
    """Text, as from the command line, is read as the option's own kind."""
    if not isinstance(given, str):
        return given
    kind, word = SPECS[name].kind, given.lower()
    if word == "none" or (kind is bool and word in WORDS):
        return WORDS[word]
    if kind is bool:
        raise InputError(f"{name} is {given!r}; try true or false")
    try:
        return float(given) if kind is float else given
    except ValueError:
        return given  # for the option to refuse, in its own words
