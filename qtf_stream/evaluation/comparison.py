"""A comparison fits every method to the same draws of claims, and ranks them in a table."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from qtf_stream.claims.errors import InputError
from qtf_stream.engine.options import BASELINES, METHODS, Options
from qtf_stream.evaluation import metrics
from qtf_stream.evaluation.metrics import ERRORS, Bootstrap, relative
from qtf_stream.evaluation.sampling import Dataset, Sampling
from qtf_stream.evaluation.trial import MethodError, attempt, to_batch
from qtf_stream.model.numeric.arrays import Floats

REFERENCE = "median"
TEXT_COLUMNS = ("method", "vs_median", "vs_best", "picked", "error")

OnFit = Callable[[str, float], None]  # what is being fitted, and the share that is done


@dataclass(frozen=True)
class Plan:
    """A plan says what to compare. Each of `methods` in turn replaces the method in `options`."""

    methods: tuple[str, ...] = ()  # none means all
    options: Options = field(default_factory=Options)
    sampling: Sampling = field(default_factory=Sampling)
    rank_by: str = "mae"

    def __post_init__(self) -> None:
        for method in self.methods:
            self.options_for(method)  # refuses a name that it does not know
        methods = tuple(dict.fromkeys(self.methods or (*METHODS, *BASELINES)))
        object.__setattr__(self, "methods", methods)
        if self.rank_by not in ERRORS:
            raise InputError(f"cannot rank by {self.rank_by!r}; choose from {', '.join(ERRORS)}")

    def options_for(self, method: str) -> Options:
        return replace(self.options, method=method)


@dataclass(frozen=True, eq=False)
class Comparison:
    plan: Plan
    dataset: Dataset
    table: pd.DataFrame  # a row for each method, best first
    targets: pd.DataFrame  # each that was scored in some draw, once
    claims_per_draw: float
    tasks_per_draw: float

    @property
    def scored(self) -> pd.DataFrame:
        """Return the rows of the methods that can be ranked."""
        return self.table[self.table[self.plan.rank_by].notna()]


@dataclass
class _MethodResults:
    """This collects one method's results, draw by draw."""

    losses: list[Floats] = field(default_factory=list)
    seconds: list[float] = field(default_factory=list)
    picks: Counter[str] = field(default_factory=Counter)
    unconverged: int = 0
    error: str | None = None

    @property
    def cpu_seconds(self) -> float:
        return float(np.mean(self.seconds)) if self.seconds else math.nan


def compare(dataset: Dataset, plan: Plan, on_fit: OnFit = lambda *_: None) -> Comparison:
    """Score the plan's methods, and the median, on every draw. One that fails gets an error."""
    sampling = plan.sampling
    records = {method: _MethodResults() for method in (*plan.methods, REFERENCE)}
    blocks = min(len(dataset.scorable), metrics.MAX_BLOCKS)
    block_of = np.random.default_rng(sampling.seed).permutation(len(dataset.scorable)) % blocks

    targets, sizes = [], []
    for number, draw in enumerate(dataset.draws(sampling)):
        targets.append(draw.targets)
        sizes.append((len(draw.claims), draw.claims.task.nunique()))
        batch, target = to_batch(draw.claims), draw.targets.truth.to_numpy(float)
        block = block_of[dataset.scorable.get_indexer(pd.Index(draw.targets.task))]
        for place, (method, record) in enumerate(records.items()):
            if record.error:
                continue
            on_fit(method, (number + place / len(records)) / sampling.draws)
            try:
                trial = attempt(batch, plan.options_for(method))
                found = trial.estimates(draw.targets.task)
            except MethodError as error:  # its other draws go too, as they would not be paired
                records[method] = _MethodResults(error=str(error))
                continue
            if sampling.round:
                found["truth"] = metrics.round_half_away(found["truth"].to_numpy())
            if dataset.truth is None:  # an interval is for a truth, and claims scatter more widely
                found["lower"] = math.nan
            record.losses.append(metrics.block_losses(found, target, block, blocks))
            record.seconds.append(trial.cpu_seconds)
            record.picks[trial.method] += 1
            record.unconverged += not trial.converged

    seen = pd.concat(targets)
    seen = seen[~seen.index.duplicated()]
    used = np.unique(block_of[dataset.scorable.get_indexer(pd.Index(seen.task))])
    table = _rank(records, Bootstrap(used, sampling.seed), plan)
    table = table.assign(tasks=seen.task.nunique(), zero_truths=(seen.truth == 0).sum())
    table["error"] = table.pop("error")
    return Comparison(plan, dataset, table, seen, *np.mean(sizes, axis=0))


def _rank(records: dict[str, _MethodResults], bootstrap: Bootstrap, plan: Plan) -> pd.DataFrame:
    """Build the table, with a row for each method and the lowest error first."""
    scores = {method: bootstrap.scores(record.losses) for method, record in records.items()}
    ranked = {method: scores[method][plan.rank_by] for method in records}
    order = sorted(plan.methods, key=lambda method: method != REFERENCE)  # it wins exact ties
    order.sort(key=lambda method: np.nan_to_num(ranked[method][0], nan=np.inf))
    rows = []
    for method in order:
        record, ours = records[method], scores[method]
        row: dict[str, object] = {"method": method}
        row |= {metric: score[0] for metric, score in ours.items()}
        row["cpu_seconds"] = record.cpu_seconds
        for metric in ERRORS:
            ratio = relative(ours[metric], scores[REFERENCE][metric])
            row[f"{metric}_ratio"] = ratio[0]
            row[f"{metric}_ratio_low"], row[f"{metric}_ratio_high"] = bootstrap.interval(ratio)
        row["cpu_ratio"] = record.cpu_seconds / (records[REFERENCE].cpu_seconds or math.nan)
        row["coverage_low"], row["coverage_high"] = bootstrap.interval(ours["coverage"])
        row["vs_median"] = bootstrap.compare(ranked[method], ranked[REFERENCE])
        row["vs_best"] = bootstrap.compare(ranked[method], ranked[order[0]])
        picks = [pick for pick, _ in record.picks.most_common() if pick != method]
        row["picked"] = ", ".join(picks) or None
        rows.append(row | {"unconverged": record.unconverged, "error": record.error})
    return pd.DataFrame(rows).astype(dict.fromkeys(TEXT_COLUMNS, pd.StringDtype(na_value=np.nan)))
