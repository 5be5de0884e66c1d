"""`qtf rebuild`."""

from collections import defaultdict
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from qtf_stream.claims.errors import InputError, plural
from qtf_stream.cli import flags
from qtf_stream.cli.flags import Flags, flag
from qtf_stream.engine.options import SPECS, Answers, Options

if TYPE_CHECKING:
    from qtf_stream.pipeline.rebuilding import Report

NAMES = [name.replace("_", "-") for name in SPECS]


@click.command()
@flag("--state FOLDER", "The saved state.", required=True)
@flag("--without OPTION...", "Give this option its default again, as in --without calendar.", NAMES)
@flags.options()
@flags.config
@click.pass_context
def rebuild(context: click.Context, /, state: str, without: tuple[str, ...], **given: Any) -> None:
    """Change a saved state's model options in place, and recompute what its claims allow.

    The options that are not given stay as they are. Stop the run that is using the state first.
    """
    from qtf_stream.cli.console import progress_bar, say
    from qtf_stream.pipeline.rebuilding import Rebuild
    from qtf_stream.state.journal import Journal

    source = context.get_parameter_source
    given = {name: given[name] for name in given if source(name) != ParameterSource.DEFAULT}
    dropped = [name.replace("-", "_") for name in without]
    if both := given.keys() & dropped:
        raise InputError(f"{min(both)} is both given and in --without; drop one")
    with closing(Journal(Path(state).expanduser(), create=False)) as journal, progress_bar(False):
        given |= {name: SPECS[name].default for name in dropped}
        given["timezone"] = journal.header.settings.get("timezone")
        report = Rebuild(journal, _new_options(journal.options(), given)).run()
    say(*_sentences(report))


def _new_options(saved: Options, given: Flags) -> Options:
    from qtf_stream.cli.wiring import read_answers, read_lookups

    changes: Flags = {name: given[name] for name in given.keys() & SPECS.keys()}
    changes |= read_lookups(given) | {"known": None}
    options = replace(saved, **changes)
    if "known" not in given:
        return replace(options, known=_in_windows_of(options, saved.known))
    known = given["known"] and read_answers(given["known"], options.windows, given)
    return replace(options, known=known)


def _in_windows_of(options: Options, saved: Answers) -> Answers:
    """Answers whose windows have become one are averaged."""
    answers = defaultdict[Any, list[float]](list)
    for key, truth in saved.items():
        if not (isinstance(key, str) or options.window):
            raise InputError("the known answers are for windows; add --known or --without known")
        place = key if isinstance(key, str) else (key[0], int(options.grid.floor(key[1])))
        answers[place].append(truth)
    return {key: fmean(truths) for key, truths in answers.items()}


def _sentences(report: "Report") -> list[str]:
    import numpy as np

    def iso(time: int) -> str:
        return f"{np.datetime64(time, 'us').astype('datetime64[s]')}Z"

    finals, still_open = plural(report.finals, "final row"), plural(report.still_open, "open row")
    lines = [f"Recomputed {finals} and {still_open}. The next run publishes them."]
    if report.kept:
        windowed = report.kept_from < report.kept_to
        which = (
            f"of the windows from {iso(report.kept_from)} to {iso(report.kept_to)}"
            if windowed
            else "of the tasks that were closed earliest"
        )
        lines.append(
            f"Could not recompute {plural(report.kept, 'final row')}, {which}, as their claims "
            "have left the state. They stay as they were."
        )
    if report.partial is not None:
        lines.append(f"The window that starts at {iso(report.partial)} lacks its earliest claims.")
    if report.forgot:
        lines.append("This model cannot use what was learnt from the claims that have left.")
    return lines + [f"{n:,} rejected: {reason}" for reason, n in report.rejected.most_common()]
