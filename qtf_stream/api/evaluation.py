"""`evaluate`: every method, side by side."""

from collections.abc import Iterable
from os import PathLike
from pathlib import Path

import pandas as pd
import pyarrow as pa

from qtf_stream.api.frames import fit_all, open_answers
from qtf_stream.api.keywords import to_options
from qtf_stream.engine.batch import ClaimList
from qtf_stream.engine.options import Options
from qtf_stream.evaluation.comparison import Plan, compare
from qtf_stream.evaluation.report import wording
from qtf_stream.evaluation.report.destination import check_writable
from qtf_stream.evaluation.sampling import Dataset, Sampling


def evaluate(
    claims: pd.DataFrame | pa.Table,
    truth: pd.DataFrame | pa.Table | None = None,
    *,
    methods: Iterable[str] | None = None,
    rank_by: str = "mae",
    report: str | PathLike[str] | None = None,
    claims_per_task: int | None = None,
    tasks: int | None = None,
    draws: int = 1,
    seed: int = 0,
    min_task_claims: int = 1,
    min_worker_claims: int = 1,
    round: bool = False,
    repeats: str = Options.repeats,
    level: float = Options.level,
    offset: float | None = None,
    known: pd.DataFrame | pa.Table | None = None,
) -> pd.DataFrame:
    """Fit each method to the same claims, and score it against the truths and the median.

    Args:
        claims: As for `fit`, and so are `repeats`, `level` and `offset`.
        known: Answers that every method is given, as in `fit`. Their tasks are not scored.
        truth: The columns task and truth. Without it, methods are scored against held-out
            claims, which cannot show a bias that the whole crowd shares.
        methods: Those to compare. By default, all.
        rank_by: The error that orders the rows and decides the verdict: mae, rmse or mape.
        report: Where to write an HTML report with plots.
        claims_per_task: The most claims of a task in a draw.
        tasks: The most tasks in a draw, from among those that can be scored.
        draws: Random draws to average over. Every method gets the same ones.
        seed: For the draws and the bootstrap.
        min_task_claims: Leave out tasks with fewer claims, after the workers and before drawing.
        min_worker_claims: Leave out workers with fewer claims, before anything else.
        round: Round estimates to whole numbers, halves away from zero.

    Returns:
        A row for each method, best first: method, rmse, mae, mape, coverage, cpu_seconds, and
        their ratios to the median's, with intervals. MAPE leaves out truths of 0. A method that
        fails has NaN scores and an `error`. `attrs` holds the "verdict" and "notes" as sentences.

    Raises:
        InputError: An option is wrong, a column is missing, or there is nothing to score.
    """
    sampling = Sampling(
        claims_per_task, tasks, draws, seed, min_task_claims, min_worker_claims, round
    )
    names = (methods,) if isinstance(methods, str) else tuple(methods or ())
    options = to_options(known, repeats=repeats, level=level, offset=offset)
    plan = Plan(names, options, sampling, rank_by)
    if report is not None:
        check_writable(path := Path(report).expanduser())
    answers = None if truth is None else open_answers(truth)
    listing = ClaimList(Options(repeats=repeats))  # so that no draw can pick a superseded claim
    counted = fit_all(listing, claims, "")["claims"]
    comparison = compare(Dataset.build(counted, answers, sampling, options.known), plan)
    if report is not None:
        from qtf_stream.evaluation.report.page import write_report

        write_report(path, comparison, f"{len(comparison.dataset.claims):,} claims")
    table = comparison.table
    table.attrs = {"verdict": wording.verdict(comparison), "notes": wording.notes(comparison)}
    return table
