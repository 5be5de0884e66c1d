"""The flags that several commands share."""

import tomllib
from collections.abc import Callable
from dataclasses import fields
from typing import IO, Any, TypeVar

import click

from qtf_stream.claims.cells.conventions import COMMA, DAY_FIRST, MONTH_FIRST, POINT
from qtf_stream.claims.errors import InputError
from qtf_stream.claims.limits import BATCH_SIZE
from qtf_stream.claims.records.mapping import Condition, Mapping, to_value_map
from qtf_stream.engine.options import SPECS

F = TypeVar("F", bound=Callable[..., Any])
Flags = dict[str, Any]  # by parameter name

WHOLE, POSITIVE = click.IntRange(min=0), click.IntRange(min=1)
SHARE, ABOVE_ZERO = click.FloatRange(0, 1), click.FloatRange(0, min_open=True)


def flag(
    usage: str, help: str | None, kind: Any = None, default: Any = None, **more: Any
) -> Callable[[F], F]:
    """A flag, given as `--name VALUE`, with `...` if it may be repeated, or as a bare switch.

    `kind` is a type, or a list of choices.
    """
    name, _, metavar = usage.removesuffix("...").partition(" ")
    more |= {"is_flag": True} if not metavar and kind in (None, bool) else {}
    more |= {} if default is None and kind is not bool else {"default": default}
    more |= {"metavar": metavar or None, "multiple": usage.endswith("...")}
    kind = click.Choice(kind) if isinstance(kind, list | tuple) else kind
    return click.option(name, type=kind, help=help, **more)


def together(*decorators: Callable[[Any], Any]) -> Callable[[F], F]:
    def apply(command: F) -> F:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


def _load_config(context: click.Context, _: click.Parameter, file: IO[bytes] | None) -> None:
    """Make a TOML file's values the defaults, so that flags override them."""
    if file is None:
        return
    try:
        config = tomllib.loads(file.read().decode("utf-8-sig"))
    except ValueError as error:
        raise InputError(f"{file.name} is not valid TOML in UTF-8: {error}") from error
    known = {p.name: p for p in context.command.params if p.expose_value}
    defaults = {}
    for key, value in config.items():
        if (param := known.get(key.replace("-", "_"))) is None:
            names = ", ".join(str(name).replace("_", "-") for name in known)
            raise InputError(f"{file.name} sets {key!r}, which is not one of: {names}")
        if isinstance(value, dict) and param.name in ("kafka", "value_map", "header"):
            value = [f"{name}={setting}" for name, setting in value.items()]
        values = value if isinstance(value, list) else [value]
        many = param.multiple or param.nargs == -1
        if any(isinstance(one, dict | list) for one in values) or not (many or len(values) == 1):
            raise InputError(
                f"{file.name}: give {key!r} {'a list of values' if many else 'one value'}"
            )
        defaults[key.replace("-", "_")] = list(map(str, values)) if many else str(values[0])
    context.default_map = defaults


config = click.option(
    "--config",
    type=click.File("rb"),
    callback=_load_config,
    is_eager=True,
    expose_value=False,
    metavar="FILE",
    help="A TOML file with the same names as the flags. Flags override it.",
)

parsing = together(
    flag(
        "--task FIELD",
        "What a claim is about: a column, or a path like data[].site.  [default: task]",
    ),
    flag("--worker FIELD", "Who made it.  [default: worker]"),
    flag("--value FIELD", "The number claimed.  [default: value, label]"),
    flag("--time FIELD", "When.  [default: time, if there is one]"),
    flag("--id FIELD...", "Its identity; may be repeated."),
    flag("--where FIELD=VALUE...", "Keep only such rows; also !=."),
    flag("--retract-when FIELD=VALUE...", "Such rows withdraw a claim."),
    flag("--missing VALUE...", "A value that means no claim."),
    flag("--value-map WORD=NUMBER...", "A value that stands for a number."),
    flag("--transform FILE.py:FUNCTION", "Your function from a record to its claims."),
    flag("--time-format FORMAT", "strptime codes, or epoch-days, epoch-s or epoch-ms."),
    flag("--wide", "The table has a column for each worker."),
    flag("--timezone ZONE", "Of times that name none.  [default: UTC]"),
    flag(
        "--decimal",
        "The decimal mark, for numbers like 1,234.  [default: as the column shows]",
        [POINT, COMMA],
    ),
    flag(
        "--date-order",
        "For dates like 03/04/2024.  [default: as the column shows]",
        [DAY_FIRST, MONTH_FIRST],
    ),
    flag("--encoding NAME", "Of text files.  [default: Unicode, or else cp1252]"),
    flag("--sheet NAME", "Of an xlsx file.  [default: the one that fits]"),
    flag("--batch-size N", "The most rows read at a time.", click.IntRange(1, 10**8), BATCH_SIZE),
)
fetching = together(
    flag("--schema-registry URL", "For Avro messages in the Confluent framing."),
    flag("--poll LENGTH", "How often to fetch a URL that is followed.  [default: 1min]"),
    flag("--header NAME=VARIABLE...", "Send a URL this header, from the environment."),
)
reading = together(click.argument("source", nargs=-1, required=True), parsing, fetching)


def options(*names: str) -> Callable[[F], F]:
    """The flags for these model options or, by default, for all, made from their declarations."""
    flags = []
    for name in names or SPECS:
        spec, word = SPECS[name], name.replace("_", "-")
        usage = f"--{word}/--no-{word}" if spec.kind is bool else f"--{word} {spec.metavar or ''}"
        flags.append(flag(usage, spec.help, spec.kind, spec.default))
    return together(*flags)


keeping = together(
    flag("--state FOLDER", "Keep the state here, and carry on from it."),
    flag("--finalize", "With --state, close every window when the input ends."),
    flag(
        "--new-epoch",
        "After restoring a backup of --state: send everything again, outranking older rows.",
    ),
    flag(
        "--retain LENGTH",
        "How long to keep final rows, rejects, updates/, and silent workers, places and tasks.  "
        "[default: for ever]",
    ),
)

cluster = flag(
    "--cluster ADDRESS",
    "Shard the tasks on Dask: local:N for N processes here, or a scheduler's address.",
)

connecting = together(
    flag(
        "--kafka KEY=VALUE...",
        "A setting, by kafka-python's name. VALUE may be env:NAME or file:PATH.",
    ),
    flag(
        "--kafka-client",
        "confluent is faster, and is an extra.",
        ["kafka-python", "confluent"],
        "kafka-python",
    ),
    flag(
        "--timeout SECONDS",
        "Patience with a broker, a cluster or a half-written file.",
        click.FloatRange(3, 3600),
        30,
    ),
)


def writing(*, required: bool) -> Callable[[F], F]:
    return together(
        flag(
            "--out DEST...",
            "A folder, - for JSON Lines on stdout, kafka://HOST:PORT/PREFIX or "
            "postgresql://HOST/DATABASE; repeatable.",
            required=required,
        ),
        flag("--format", "For the tables in a folder.", ["parquet", "csv"], "parquet"),
        connecting,
    )


def to_mapping(flags: Flags) -> Mapping:
    given = {field.name: flags[field.name] for field in fields(Mapping)}
    for name in ("where", "retract_when"):
        given[name] = tuple(map(Condition.parse, given[name]))
    given["value_map"] = to_value_map(given["value_map"])
    return Mapping(**given)
