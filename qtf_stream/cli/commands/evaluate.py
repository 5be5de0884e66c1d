"""`qtf evaluate`."""

import shutil
import sys
import textwrap
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from qtf_stream.claims.errors import InputError
from qtf_stream.claims.records.mapping import Mapping
from qtf_stream.cli import flags
from qtf_stream.cli.flags import POSITIVE, WHOLE, Flags, flag
from qtf_stream.engine.options import ALL_METHODS, LOOKUPS, SCORED, Options

if TYPE_CHECKING:
    from qtf_stream.evaluation.backtest.backtest import Backtest
    from qtf_stream.evaluation.comparison import Comparison
    from qtf_stream.evaluation.ranking import Ranking
    from qtf_stream.evaluation.sampling import Sampling

WIDTH = 80


@click.command()
@flag("--truth FILE", "What to score against: the columns task and truth.")
@flag(
    "--method NAME...",
    f"One of {', '.join(ALL_METHODS)}; may be repeated. The last four need --window.  "
    "[default: all or, in a long backtest, the quick ones]",
    ALL_METHODS,
)
@flag("--try OPTION=A,B,C...", "In a backtest, try each value, and say which to run.")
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
@flag("--cluster ADDRESS", "Run a backtest's trials on Dask: local:N, or a scheduler's address.")
@flags.options(*SCORED)
@flags.reading
@flags.connecting
@flags.config
def evaluate(truth: str | None, report: Path | None, **given: Any) -> None:
    """Score every method on the same claims, and say which to trust.

    With --window this is a backtest, of what each method would have published at the time.
    Without --truth, methods are scored against held-out claims. SOURCE is as for `qtf run`.
    """
    from qtf_stream.cli.console import progress_bar, say
    from qtf_stream.evaluation.backtest.backtest import Backtest
    from qtf_stream.evaluation.backtest.plan import first_window, parse_tried
    from qtf_stream.evaluation.report.destination import check_writable
    from qtf_stream.evaluation.report.verdict import command
    from qtf_stream.evaluation.sampling import Sampling

    sampling = Sampling(**{field.name: given[field.name] for field in fields(Sampling)})
    given["try"] = parse_tried(given["try"])
    given |= {"truth": truth, "window": first_window(given["window"], given["try"])}
    if report:
        check_writable(report := report.expanduser())
    ranking = _backtest(given, sampling) if given["window"] else _compare(given, sampling)
    _show(ranking, given["format"])
    if report:
        from qtf_stream.evaluation.report.page import write_report

        with progress_bar(beside_stdout=False) as progress:
            write_report(report, ranking, _subject(given["source"]), progress.fitting)
        say(f"The report is in {report}")
    if isinstance(ranking, Backtest) and (line := command(ranking, list(_reading(given)))):
        click.echo(f"\nTo run it:\n{line}", err=given["format"] != "table")
    if ranking.table.error.notna().all():
        sys.exit(1)


def _compare(given: Flags, sampling: "Sampling") -> "Comparison":
    from qtf_stream.cli.console import progress_bar
    from qtf_stream.cli.wiring import read_answers, read_claims, to_options
    from qtf_stream.engine.batch import ClaimList
    from qtf_stream.evaluation.comparison import Plan, compare
    from qtf_stream.evaluation.sampling import Dataset

    if given["cluster"]:
        raise InputError("--cluster is for a backtest; add --window, or drop it")
    options = to_options(given | {"method": Options.method})
    plan = Plan(given["method"], options, sampling, given["rank_by"])
    answers = None if given["truth"] is None else read_answers(given["truth"], flags=given)
    claims = read_claims(given, ClaimList(Options(repeats=options.repeats)))
    dataset = Dataset.build(claims, answers, sampling, options.known)
    with progress_bar(beside_stdout=False) as progress:
        return compare(dataset, plan, progress.fitting)


def _backtest(given: Flags, sampling: "Sampling") -> "Backtest":
    from qtf_stream.claims.grid import INSTANTS
    from qtf_stream.cli.console import progress_bar
    from qtf_stream.cli.wiring import read_answers, read_claims, to_options
    from qtf_stream.cluster.connecting import connected
    from qtf_stream.evaluation.backtest import runs
    from qtf_stream.evaluation.backtest.backtest import backtest
    from qtf_stream.evaluation.backtest.plan import BacktestPlan
    from qtf_stream.evaluation.backtest.replay import ClaimLog
    from qtf_stream.pipeline.stopping import Stop

    options, submit = to_options(given | {"method": Options.method}), None
    plan = BacktestPlan(given["method"], options, given["try"], sampling, given["rank_by"])
    answers = None if given["truth"] is None else read_answers(given["truth"], INSTANTS, given)
    log = read_claims(given, ClaimLog(options))
    with ExitStack() as stack:
        if given["cluster"]:
            hosts = stack.enter_context(connected(given["cluster"], given["timeout"], Stop()))
            submit = partial(hosts.submit, runs.run, hosts.share(log))
        progress = stack.enter_context(progress_bar(beside_stdout=False))
        return backtest(log, answers, plan, progress.fitting, submit)


def _reading(given: Flags) -> Iterator[str]:
    """The words of the command line that say what to read, and how."""
    from qtf_connectors.outage import without_secrets

    yield from (without_secrets(place) if "://" in place else place for place in given["source"])
    for name in (*(field.name for field in fields(Mapping)), "known", *LOOKUPS):
        word, values = f"--{name.replace('_', '-')}", given[name]
        if isinstance(values, bool):
            yield from [word] * values
        elif values is not None:
            for value in values if isinstance(values, tuple) else [values]:
                yield from (word, value)


def _show(ranking: "Ranking", form: str) -> None:
    """The sentences belong with a table for people, and would spoil one for a script."""
    import msgspec

    from qtf_stream.evaluation.report import cells, verdict, wording

    table = ranking.table
    paragraphs = [verdict.verdict(ranking) + verdict.failures(ranking), wording.notes(ranking)]
    if form == "csv":
        click.echo(table.to_csv(index=False, lineterminator="\n"), nl=False)
    elif form == "json":  # NaN becomes null
        click.echo(msgspec.json.format(msgspec.json.encode(table.to_dict("records"))))
    else:
        is_search = "settings" in table
        main = cells.search(ranking) if is_search else cells.scores(ranking, [ranking.rank_by])
        click.echo("\n\n".join(map(_align, [main, *cells.beyond_claims(ranking).values()])))
        paragraphs[-1].append(wording.legend(ranking))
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
