"""`evaluate`: every method, side by side."""

from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from qtf_stream.api.columns import KEYWORDS
from qtf_stream.api.frames import open_answers
from qtf_stream.api.keywords import only, to_options, with_options
from qtf_stream.api.loading import fit_all, progress_bar
from qtf_stream.claims.grid import INSTANTS
from qtf_stream.engine.batch import ClaimList
from qtf_stream.engine.options import SCORED, Options
from qtf_stream.evaluation.backtest.backtest import Backtest, backtest
from qtf_stream.evaluation.backtest.plan import BacktestPlan, Tried, first_window
from qtf_stream.evaluation.backtest.replay import ClaimLog
from qtf_stream.evaluation.comparison import Comparison, Plan, compare
from qtf_stream.evaluation.report import verdict, wording
from qtf_stream.evaluation.report.destination import check_writable
from qtf_stream.evaluation.sampling import Dataset, Sampling


@with_options(SCORED)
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
    grid: Tried | None = None,
    progress: bool | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Fit each method to the same claims, and score it against the truths and the median.

    With a `window` this is a backtest: each method is scored on what it would have published at
    the time. Without one, it takes only repeats, level, offset, shared_error and known.

    Args:
        claims: As for `fit`, and so are the options. Known answers are not scored.
        truth: The columns task and truth and, in a backtest, window_start. Without it, methods are
            scored against held-out claims, which cannot show a bias that the whole crowd shares.
        methods: Those to compare. By default all or, in a long backtest, the quick ones.
        grid: For a backtest, the values to try for each option, as in {"half_life": ["1h", "1d"]}.
        progress: As for `fit`.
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
        fails has NaN scores and an `error`. `attrs` holds the "verdict" and "notes" as sentences,
        and for a backtest the `qtf run` "command" to use.

    Raises:
        InputError: An option is wrong, a column is missing, or there is nothing to score.
    """
    sampling = Sampling(
        claims_per_task, tasks, draws, seed, min_task_claims, min_worker_claims, round
    )
    names = (methods,) if isinstance(methods, str) else tuple(methods or ())
    only(options, [*SCORED, *KEYWORDS], "evaluate")
    window = first_window(options.get("window"), grid := grid or {})
    settings, columns = to_options(**options | {"window": window})
    if report is not None:
        check_writable(path := Path(report).expanduser())
    answers = None if truth is None else open_answers(truth, "truth", window and INSTANTS, columns)
    with progress_bar(progress) as on_fit:
        if window:
            runs = BacktestPlan(names, settings, grid, sampling, rank_by)
            rows = fit_all(ClaimLog(settings), claims, columns, "")["claims"]
            ranking: Comparison | Backtest = backtest(rows, answers, runs, on_fit)
        else:
            plan = Plan(names, settings, sampling, rank_by)
            listing = ClaimList(Options(repeats=settings.repeats))  # no draw has a superseded claim
            rows = fit_all(listing, claims, columns, "")["claims"]
            ranking = compare(Dataset.build(rows, answers, sampling, settings.known), plan, on_fit)
        if report is not None:
            from qtf_stream.evaluation.report.page import write_report

            write_report(path, ranking, f"{len(rows):,} claims", on_fit)
    table = ranking.table
    table.attrs = {"verdict": verdict.verdict(ranking), "notes": wording.notes(ranking)}
    if isinstance(ranking, Backtest):
        table.attrs["command"] = verdict.command(ranking)
    return table
