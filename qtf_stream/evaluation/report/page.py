"""The report is written as one self-contained HTML file."""

from collections.abc import Iterable
from html import escape
from importlib.resources import files
from itertools import chain
from pathlib import Path
from string import Template

import pandas as pd

from qtf_stream.evaluation import diagnostics
from qtf_stream.evaluation.comparison import REFERENCE, Comparison, OnFit
from qtf_stream.evaluation.metrics import ERRORS
from qtf_stream.evaluation.report import figures, plots, wording
from qtf_stream.evaluation.trial import MethodError, attempt, to_batch


def write_report(
    path: Path, comparison: Comparison, subject: str, on_fit: OnFit = lambda *_: None
) -> None:
    dataset = comparison.dataset
    residuals = diagnostics.residuals(dataset)
    reference, scale = "Truth", []
    if dataset.truth is None:
        reference = "Median of the other claims"
        scale.append("Below, the median of a task's other claims stands in for its truth.")

    with plots.style():
        try:
            auto = attempt(to_batch(dataset.claims), comparison.plan.options_for("auto"))
            workers = list(figures.workers(auto))
            scale.insert(0, f"On all the claims, auto picks {auto.method} because {auto.why}.")
        except MethodError as error:
            workers = []
            scale.insert(0, f"On all the claims, auto failed: {error}.")
        accuracy = _figures(
            figures.error_by_claims(comparison, on_fit), workers, figures.estimates(comparison)
        )
        growth = _figures(figures.error_by_truth(residuals, reference))
        boxes = _figures(figures.worker_errors(residuals))

    lead, *verdict = wording.verdict(comparison)
    page = Template((files(__package__) / "report.html").read_text("utf-8")).substitute(
        subject=escape(subject),
        lead=escape(lead),
        verdict=_each("p", verdict + wording.failures(comparison)),
        table=_scores(comparison),
        legend=escape(wording.legend(comparison)),
        notes=_each("li", wording.notes(comparison)),
        accuracy=accuracy,
        scale=_each("p", scale),
        growth=growth,
        tests=_tests(diagnostics.goodness_of_fit(residuals)),
        boxes=boxes,
    )
    path.write_text(page, "utf-8", errors="replace")


def _each(tag: str, texts: Iterable[str]) -> str:
    return "".join(f"<{tag}>{escape(text)}</{tag}>" for text in texts)


def _scores(comparison: Comparison) -> str:
    heading, *rows = wording.cells(comparison, ERRORS)
    table, lines = comparison.table, []
    for (method, *cells), outcome, picked in zip(
        rows, table.vs_best.fillna(""), table.picked.fillna(""), strict=True
    ):
        kinds = " ".join(["leading"] * (outcome == "tied") + ["reference"] * (method == REFERENCE))
        name = escape(method) + f" <small>{escape(picked)}</small>" * bool(picked)
        lines.append(f'<tr class="{kinds}"><th scope="row">{name}</th>{_each("td", cells)}</tr>')
    return f"<thead><tr>{_each('th', heading)}</tr></thead><tbody>{''.join(lines)}</tbody>"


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
