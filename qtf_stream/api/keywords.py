"""The model options as Python keywords, made from their declarations."""

import inspect
from collections.abc import Callable, Container, Iterable
from dataclasses import replace
from inspect import Parameter
from typing import Any, TypeVar

from qtf_stream.api.columns import KEYWORDS, Columns
from qtf_stream.api.frames import open_answers, open_lookup
from qtf_stream.engine.options import LOOKUPS, SPECS, Options

F = TypeVar("F", bound=Callable[..., Any])


def with_options(names: Iterable[str] = SPECS) -> Callable[[F], F]:
    """Show these options, and the names of columns, on a function that takes `**options`."""
    keywords = {name: (SPECS[name].default, SPECS[name].help) for name in names}
    keywords |= {name: (None, help) for name, help in KEYWORDS.items()}

    def show(function: F) -> F:
        signature = inspect.signature(function)
        listed = {n: one for n, one in signature.parameters.items() if one.kind != one.VAR_KEYWORD}
        for name, (default, _) in keywords.items():
            listed.setdefault(name, Parameter(name, Parameter.KEYWORD_ONLY, default=default))
        vars(function)["__signature__"] = signature.replace(parameters=list(listed.values()))
        lines = "".join(f"    {name}: {help}\n" for name, (_, help) in keywords.items())
        function.__doc__ = f"{inspect.getdoc(function)}\n\nOptions:\n{lines}"
        return function

    return show


def to_options(known: Any = None, **others: Any) -> tuple[Options, Columns]:
    columns = Columns.take_from(others)
    for name, key in LOOKUPS.items():
        if others.get(name) is not None:
            others[name] = open_lookup(others[name], key, columns)
    options = Options(**others)
    if known is not None:
        options = replace(options, known=open_answers(known, "known", options.windows, columns))
    return options, columns


def only(given: dict[str, Any], names: Container[str], function: str) -> dict[str, Any]:
    """Refuse any other keyword, as Python would."""
    for name in (name for name in given if name not in names):
        raise TypeError(f"{function}() got an unexpected keyword argument {name!r}")
    return given
