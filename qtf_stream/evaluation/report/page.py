"""The report is written as one self-contained HTML file."""

from collections.abc import Iterable
from html import escape
from importlib.resources import files
from itertools import chain, repeat
from pathlib import Path
from string import Template

import pandas as pd

from qtf_stream.evaluation import diagnostics
from qtf_stream.evaluation.backtest.backtest import Backtest
from qtf_stream.evaluation.comparison import Comparison
from qtf_stream.evaluation.metrics import ERRORS
from qtf_stream.evaluation.ranking import REFERENCE, OnFit, Ranking
from qtf_stream.evaluation.report import cells, figures, history, plots, verdict, wording
from qtf_stream.evaluation.trial import MethodError, attempt, to_batch

BEYOND_CLAIMS = {"fill": "Silent windows", "forecast": "Forecasts"}


def write_report(
    path: Path, ranking: Comparison | Backtest, subject: str, on_fit: OnFit = lambda *_: None
) -> None:
    dataset = history.as_dataset(ranking) if isinstance(ranking, Backtest) else ranking.dataset
    residuals = diagnostics.residuals(dataset)
    reference, scale = "Truth", []
    if dataset.truth is None:
        reference = "Median of the other claims"
        scale.append("Below, the median of a task's other claims stands in for its truth.")

    with plots.style():
        try:
            if isinstance(ranking, Backtest):
                auto = ranking.auto
            else:
                auto = attempt(to_batch(dataset.claims), ranking.plan.options_for("auto"))
            workers, why = list(figures.workers(auto)), auto.summary["why"]
            scale.insert(0, f"On all the claims, auto picks {auto.method} because {why}.")
        except MethodError as error:
            workers = []
            scale.insert(0, f"On all the claims, auto failed: {error}.")
        if isinstance(ranking, Backtest):
            accuracy = _figures(history.figures(ranking), workers)
        else:
            curve = figures.error_by_claims(ranking, on_fit)
            accuracy = _figures(curve, workers, figures.estimates(ranking))
        growth = _figures(figures.error_by_truth(residuals, reference))
        boxes = _figures(figures.worker_errors(residuals))

    lead, *rest = verdict.verdict(ranking)
    command = isinstance(ranking, Backtest) and verdict.command(ranking)
    page = Template((files(__package__) / "report.html").read_text("utf-8")).substitute(
        subject=escape(subject),
        lead=escape(lead),
        verdict=_each("p", rest + verdict.failures(ranking))
        + _each("pre", [command] if command else []),
        tables=_tables(ranking),
        legend=escape(wording.legend(ranking)),
        notes=_each("li", wording.notes(ranking)),
        accuracy=accuracy,
        scale=_each("p", scale),
        growth=growth,
        tests=_tests(diagnostics.goodness_of_fit(residuals)),
        boxes=boxes,
    )
    path.write_text(page, "utf-8", errors="replace")


def _each(tag: str, texts: Iterable[str]) -> str:
    return "".join(f"<{tag}>{escape(text)}</{tag}>" for text in texts)


def _tables(ranking: Ranking) -> str:
    table = ranking.table
    marks = {
        "leading": table.vs_best == "tied",
        "reference": table.method == REFERENCE,
        "narrow": verdict.is_too_narrow(table.coverage, ranking.level),
    }
    kinds = [" ".join(kind for kind in marks if marks[kind][row]) for row in table.index]
    if "settings" in table:
        main = _table("search", cells.search(ranking), kinds)
    else:
        main = _table("scores", cells.scores(ranking, ERRORS), kinds, table.picked.fillna(""))
    others = cells.beyond_claims(ranking).items()
    return main + "".join(
        f"<h3>{BEYOND_CLAIMS[kind]}</h3>{_table('beyond', own)}" for kind, own in others
    )


def _table(
    style: str,
    rows: cells.Cells,
    kinds: Iterable[str] = repeat(""),
    asides: Iterable[str] = repeat(""),
) -> str:
    lines = [
        f'<tr class="{kind}"><th scope="row">{escape(name)} {_each("small", [aside])}</th>'
        f"{_each('td', figures)}</tr>"
        for (name, *figures), kind, aside in zip(rows[1:], kinds, asides, strict=False)
    ]
    head = f"<thead><tr>{_each('th', rows[0])}</tr></thead>"
    return f'<table class="{style}">{head}<tbody>{"".join(lines)}</tbody></table>'


def _tests(results: pd.DataFrame) -> str:
    rows = []
    for name, tested, passed in results.itertuples(index=False):
        share = f"{passed / tested:.0%} of {tested:,}" if tested else "too few claims"
        rows.append(f"<tr>{_each('td', [name, share])}</tr>")
    return "".join(rows)


def _figures(*groups: Iterable[figures.Captioned]) -> str:
    return "\n".join(
        f"<figure><h3>{escape(title)}</h3>{plots.to_svg(figure, title)}"
        f"<figcaption>{escape(caption)}</figcaption></figure>"
        for title, caption, figure in chain(*groups)
    )
