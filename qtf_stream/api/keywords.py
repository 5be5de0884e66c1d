"""The model options as Python keywords, made from their declarations."""

import inspect
import textwrap
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

from qtf_stream.api.frames import open_answers, open_lookup
from qtf_stream.engine.options import LOOKUPS, SPECS, Options

F = TypeVar("F", bound=Callable[..., Any])


def with_options(function: F) -> F:
    """Show each option in the signature and docstring of a function that takes `**options`."""
    signature = inspect.signature(function)
    parameters = {n: one for n, one in signature.parameters.items() if one.kind != one.VAR_KEYWORD}
    for name, spec in SPECS.items():
        keyword = inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=spec.default)
        parameters.setdefault(name, keyword)
    vars(function)["__signature__"] = signature.replace(parameters=list(parameters.values()))
    lines = "".join(f"{name}: {spec.help}\n" for name, spec in SPECS.items())
    function.__doc__ = f"{inspect.getdoc(function)}\n\nOptions:\n{textwrap.indent(lines, '    ')}"
    return function


def to_options(known: Any = None, **others: Any) -> Options:
    for name, key in LOOKUPS.items():
        if others.get(name) is not None:
            others[name] = open_lookup(others[name], key)
    options = Options(**others)
    if known is None:
        return options
    return replace(options, known=open_answers(known, "known", options.windows))
