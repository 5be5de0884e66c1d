"""Each function yields some of the report's figures, and makes any further fits that they need."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import pandas as pd
from matplotlib.figure import Figure

from qtf_stream.claims.errors import plural
from qtf_stream.evaluation import diagnostics
from qtf_stream.evaluation.comparison import Comparison, compare
from qtf_stream.evaluation.ranking import REFERENCE, OnFit
from qtf_stream.evaluation.report import plots
from qtf_stream.evaluation.trial import Trial, attempt, to_batch

# The curve's numbers of claims a task. It skips 2, at which a fit can take thousands of sweeps.
CLAIM_LIMITS = (1, 3, 5, 10, 20, 50, 100, 1000)
LEADERS = 3
CURVE_CLAIMS = 100_000  # a small set gets several draws for each point, to steady the curve
CURVE_DRAWS = 5
BOXES = 30


class Captioned(NamedTuple):
    title: str
    caption: str
    figure: Figure


def error_by_claims(comparison: Comparison, on_fit: OnFit) -> Iterator[Captioned]:
    """Plot the leading methods' error as they are given fewer claims a task."""
    dataset, plan = comparison.dataset, comparison.plan
    if comparison.scored.empty:
        return
    distinct = comparison.scored.drop_duplicates(plan.rank_by)  # auto would hide its pick's line
    methods = (*distinct.method[:LEADERS], REFERENCE)
    draws = min(max(CURVE_CLAIMS // len(dataset.claims), 1), CURVE_DRAWS)
    whole = next(dataset.draws(replace(plan.sampling, claims_per_task=None))).claims
    most = int(whole.groupby("task").size().quantile(0.9))
    limits = [*(limit for limit in CLAIM_LIMITS if 1.25 * limit <= most), most]
    errors = {}
    for step, limit in enumerate(limits):
        on_fit(f"{limit:,} a task, for the report", step / len(limits))
        sampling = replace(plan.sampling, claims_per_task=limit, draws=draws)
        table = compare(dataset, replace(plan, methods=methods, sampling=sampling)).table
        errors[limit] = table.set_index("method")[plan.rank_by]
    curves = pd.DataFrame(errors).T[list(dict.fromkeys(methods))]
    yield Captioned(
        "Error against claims per task",
        "The leading methods and the median, fitted again on fewer claims"
        + (f", over {draws} draws." if draws > 1 else "."),
        plots.curves(curves, "Most claims a task", plan.rank_by.upper(), log="x"),
    )


def estimates(comparison: Comparison) -> Iterator[Captioned]:
    dataset, plan = comparison.dataset, comparison.plan
    draw = next(dataset.draws(plan.sampling))
    target = "Held-out claim" if dataset.truth is None else "Truth"
    caption = "A perfect estimate lies on the line." + _sampled(len(draw.targets))
    for method in dict.fromkeys((*comparison.scored.method[:1], REFERENCE)):
        trial = attempt(to_batch(draw.claims), plan.options_for(method))
        found = trial.estimates(draw.targets.task)["truth"]
        yield Captioned(
            f"Estimates against {target.lower()}: {method}",
            caption + " From the first draw." * (plan.sampling.draws > 1),
            plots.estimates(draw.targets["truth"], found, target),
        )


def workers(auto: Trial) -> Iterator[Captioned]:
    abilities = auto.tables["abilities"].to_pandas()
    if len(abilities):
        yield Captioned(
            "Workers' bias against precision",
            f"A dot is a worker, as {auto.method} sees them from all their claims. Those on the "
            "right claim more than the crowd does; higher is steadier." + _sampled(len(abilities)),
            plots.abilities(abilities),
        )


def error_by_truth(residuals: pd.DataFrame, label: str) -> Iterator[Captioned]:
    bins = diagnostics.error_by_truth(residuals).set_index("truth")
    wide = bins.index.max() > plots.LOG_RATIO * bins.index.min() > 0 and bins.error.min() > 0
    yield Captioned(
        "Claims' error against truth",
        "Flat suggests an additive model, and rising in proportion a multiplicative one "
        f"(the paper's figure 3). Each point leaves out its worst {diagnostics.TRIMMED:.0%}.",
        plots.curves(bins, label, "Mean absolute error", log="xy" if wide else ""),
    )


def worker_errors(residuals: pd.DataFrame) -> Iterator[Captioned]:
    busiest = diagnostics.busiest(residuals, BOXES)
    order = sorted(busiest, key=lambda worker: busiest[worker].error.median())
    for column, label, neutral, model in (
        ("error", "Claim - truth", 0, "additive"),
        ("ratio", "Claim / truth", 1, "multiplicative"),
    ):
        samples = {worker: busiest[worker][column].dropna() for worker in order}
        lost = sum(len(busiest[worker]) - len(sample) for worker, sample in samples.items())
        if samples := {worker: sample for worker, sample in samples.items() if len(sample)}:
            yield Captioned(
                f"The busiest workers' {column}s",
                f"The {model} view (the paper's figure 1). A box is a worker's middle half, and "
                "one off the line shows bias. Outliers are not drawn."
                + f" {plural(lost, 'claim')} on truths of 0 or less: no ratio."
                * bool(lost),
                plots.boxes(samples, label, neutral),
            )


def _sampled(points: int) -> str:
    return f" A random {plots.MAX_POINTS:,} of {points:,} are drawn." * (points > plots.MAX_POINTS)
