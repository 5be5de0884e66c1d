"""`qtf evaluate`."""

import shutil
import sys
import textwrap
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from qtf_stream.cli import flags
from qtf_stream.cli.flags import POSITIVE, WHOLE, flag
from qtf_stream.engine.options import BASELINES, METHODS, Options

if TYPE_CHECKING:
    from qtf_stream.evaluation.comparison import Comparison

WIDTH = 80


@click.command()
@flag("--truth FILE", "What to score against: the columns task and truth.")
@flag(
    "--method NAME...",
    f"May be repeated.  [default: all of {', '.join(METHODS + BASELINES)}]",
    METHODS + BASELINES,
)
@flag(
    "--rank-by",
    "The error that orders the rows and decides the verdict.",
    ["mae", "rmse", "mape"],
    "mae",
)
@flag("--format", "For stdout.", ["table", "csv", "json"], "table")
@flag("--report FILE", "Also write an HTML report with plots.", Path)
@flag("--claims-per-task N", "The most claims of a task in a draw.  [default: all]", POSITIVE)
@flag(
    "--tasks N", "The most tasks in a draw, of those that can be scored.  [default: all]", POSITIVE
)
@flag("--draws N", "Random draws to average over.", POSITIVE, 1)
@flag("--seed N", "For the draws and the bootstrap.", WHOLE, 0)
@flag("--min-worker-claims N", "First leave out workers with fewer claims.", WHOLE, 1)
@flag("--min-task-claims N", "Then leave out tasks with fewer claims.", WHOLE, 1)
@flag("--round", "Round estimates, halves away from zero.")
@flags.options("repeats", "level", "offset", "known")
@flags.reading
@flags.connecting
@flags.config
def evaluate(truth: str | None, report: Path | None, **given: Any) -> None:
    """Score every method on the same claims, and say which to trust.

    Without --truth, methods are scored against held-out claims. SOURCE is as for `qtf run`.
    """
    from qtf_stream.cli.console import progress_bar, say
    from qtf_stream.cli.wiring import read_answers, read_claims, to_options
    from qtf_stream.evaluation.comparison import Plan, compare
    from qtf_stream.evaluation.report.destination import check_writable
    from qtf_stream.evaluation.sampling import Dataset, Sampling

    sampling = Sampling(**{field.name: given[field.name] for field in fields(Sampling)})
    options = to_options(given | {"method": Options.method})
    plan = Plan(given["method"], options, sampling, given["rank_by"])
    if report:
        check_writable(report := report.expanduser())
    answers = None if truth is None else read_answers(truth, flags=given)
    dataset = Dataset.build(read_claims(given | {"truth": truth}), answers, sampling, options.known)
    with progress_bar(beside_stdout=False) as progress:
        comparison = compare(dataset, plan, progress.fitting)
    _show(comparison, given["format"])
    if report:
        from qtf_stream.evaluation.report.page import write_report

        with progress_bar(beside_stdout=False) as progress:
            write_report(report, comparison, _subject(given["source"]), progress.fitting)
        say(f"The report is in {report}")
    if comparison.table.error.notna().all():
        sys.exit(1)


def _show(comparison: "Comparison", form: str) -> None:
    """The sentences belong with a table for people, and would spoil one for a script."""
    import msgspec

    from qtf_stream.evaluation.report import wording

    table = comparison.table
    verdict = wording.verdict(comparison) + wording.failures(comparison)
    paragraphs = [verdict, wording.notes(comparison)]
    if form == "csv":
        click.echo(table.to_csv(index=False, lineterminator="\n"), nl=False)
    elif form == "json":  # NaN becomes null
        click.echo(msgspec.json.format(msgspec.json.encode(table.to_dict("records"))))
    else:
        click.echo(_align(wording.cells(comparison, [comparison.plan.rank_by])))
        paragraphs[-1].append(wording.legend(comparison))
    width = min(shutil.get_terminal_size().columns, WIDTH)
    wrapper = textwrap.TextWrapper(width, subsequent_indent="  ", break_on_hyphens=False)
    for lines in paragraphs:
        click.echo("\n" + "\n".join(map(wrapper.fill, lines)), err=form != "table")


def _align(rows: list[list[str]]) -> str:
    """What room there is goes between the measures, and not between one and its ratio."""
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    spare = WIDTH - first - sum(widths) - len(widths)
    for column, heading in reversed(list(enumerate(rows[0][1:]))):
        if heading[0].isalpha() and spare > 0:
            widths[column] += 1
            spare -= 1
    return "\n".join(
        " ".join([name.ljust(first), *map(str.rjust, cells, widths)]) for name, *cells in rows
    )


def _subject(sources: tuple[str, ...]) -> str:
    """A report gets passed on, so it has only the ends of paths, and no login or query."""
    from qtf_connectors.outage import without_secrets

    places = (without_secrets(place) if "://" in place else place for place in sources)
    names = ["stdin" if place == "-" else str(Path(*Path(place).parts[-2:])) for place in places]
    return ", ".join(names[:3]) + f" and {len(names) - 3:,} more" * (len(names) > 3)
