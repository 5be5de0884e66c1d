"""The flags that several commands share."""

import tomllib
from collections.abc import Callable
from dataclasses import fields
from typing import IO, Any, TypeVar

import click

from qtf_stream.claims.cells.conventions import COMMA, DAY_FIRST, MONTH_FIRST, POINT
from qtf_stream.claims.errors import InputError
from qtf_stream.claims.records.mapping import Condition, Mapping
from qtf_stream.engine.options import SPECS

F = TypeVar("F", bound=Callable[..., Any])
Flags = dict[str, Any]  # by parameter name

BATCH_SIZE = 65_536


def _together(*decorators: Callable[[Any], Any]) -> Callable[[F], F]:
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
        if isinstance(value, dict) and key == "kafka":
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

reading = _together(
    click.argument("source", nargs=-1, required=True),
    click.option(
        "--task",
        metavar="FIELD",
        help="What a claim is about: a column, or a path like data[].site.  [default: task]",
    ),
    click.option("--worker", metavar="FIELD", help="Who made it.  [default: worker]"),
    click.option("--value", metavar="FIELD", help="The number claimed.  [default: value, label]"),
    click.option("--time", metavar="FIELD", help="When.  [default: time, if there is one]"),
    click.option("--id", multiple=True, metavar="FIELD", help="Its identity; may be repeated."),
    click.option(
        "--where", multiple=True, metavar="FIELD=VALUE", help="Keep only such rows; also !=."
    ),
    click.option(
        "--retract-when", multiple=True, metavar="FIELD=VALUE", help="Such rows withdraw a claim."
    ),
    click.option("--missing", multiple=True, metavar="VALUE", help="A value that means no claim."),
    click.option("--wide", is_flag=True, help="The table has a column for each worker."),
    click.option("--timezone", metavar="ZONE", help="Of times that name none.  [default: UTC]"),
    click.option(
        "--decimal",
        type=click.Choice([POINT, COMMA]),
        help="The decimal mark, for numbers like 1,234.  [default: as the column shows]",
    ),
    click.option(
        "--date-order",
        type=click.Choice([DAY_FIRST, MONTH_FIRST]),
        help="For dates like 03/04/2024.  [default: as the column shows]",
    ),
    click.option(
        "--encoding", metavar="NAME", help="Of text files.  [default: Unicode, or else cp1252]"
    ),
    click.option("--sheet", metavar="NAME", help="Of an xlsx file.  [default: the one that fits]"),
    click.option(
        "--batch-size",
        type=click.IntRange(1, 100_000_000),
        default=BATCH_SIZE,
        metavar="N",
        help="The most rows read at a time.",
    ),
)


def options(*names: str) -> Callable[[F], F]:
    """The flags for these model options or, by default, for all, made from their declarations."""
    flags = []
    for name in names or SPECS:
        spec, flag = SPECS[name], name.replace("_", "-")
        spelling = f"--{flag}/--no-{flag}" if spec.kind is bool else f"--{flag}"
        kind = click.Choice(spec.kind) if isinstance(spec.kind, tuple) else spec.kind
        shown: Flags = {"metavar": spec.metavar, "help": spec.help}
        flags.append(click.option(spelling, type=kind, default=spec.default, **shown))
    return _together(*flags)


keeping = _together(
    click.option("--state", metavar="FOLDER", help="Keep the state here, and carry on from it."),
    click.option(
        "--finalize", is_flag=True, help="With --state, close every window when the input ends."
    ),
    click.option(
        "--new-epoch",
        is_flag=True,
        help="After restoring a backup of --state: send everything again, outranking older rows.",
    ),
    click.option(
        "--retain",
        metavar="LENGTH",
        help="How long to keep final rows, rejects and updates/.  [default: for ever]",
    ),
)

cluster = click.option(
    "--cluster",
    metavar="ADDRESS",
    help="Shard the tasks on Dask: local:N for N processes here, or a scheduler's address.",
)

connecting = _together(
    click.option(
        "--kafka",
        multiple=True,
        metavar="KEY=VALUE",
        help="A kafka-python setting. VALUE may be env:NAME or file:PATH.",
    ),
    click.option(
        "--timeout",
        type=click.FloatRange(3, 3600),
        default=30,
        metavar="SECONDS",
        help="Patience with a broker, a cluster or a half-written file.",
    ),
)


def writing(*, required: bool) -> Callable[[F], F]:
    return _together(
        click.option(
            "--out",
            multiple=True,
            required=required,
            metavar="DEST",
            help="A folder, - for JSON Lines on stdout, or kafka://HOST:PORT/PREFIX; repeatable.",
        ),
        click.option(
            "--format",
            type=click.Choice(["parquet", "csv"]),
            default="parquet",
            help="For the tables in a folder.",
        ),
        connecting,
    )


def to_mapping(flags: Flags) -> Mapping:
    given = {field.name: flags[field.name] for field in fields(Mapping)}
    for name in ("where", "retract_when"):
        given[name] = tuple(map(Condition.parse, given[name]))
    return Mapping(**given)
