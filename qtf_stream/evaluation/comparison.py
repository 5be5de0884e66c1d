"""A comparison fits every method to the same draws of claims, and ranks them in a table."""

import math
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from qtf_stream.claims.errors import InputError
from qtf_stream.engine.options import BASELINES, METHODS, SCORED, Options
from qtf_stream.evaluation import metrics
from qtf_stream.evaluation.metrics import Bootstrap
from qtf_stream.evaluation.ranking import (
    REFERENCE,
    OnFit,
    Ranking,
    Results,
    best_first,
    check_metric,
    to_table,
    with_counts,
)
from qtf_stream.evaluation.sampling import Dataset, Sampling
from qtf_stream.evaluation.trial import MethodError, attempt, to_batch

WITHOUT_WINDOWS = ("repeats", "level", "offset", "known", "shared_error")  # the options that apply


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
        check_metric(self.rank_by)
        for name in (name for name in SCORED if name not in WITHOUT_WINDOWS):
            if getattr(self.options, name) != getattr(Options(), name):
                raise InputError(f"{name} is for a backtest; add a window, such as --window 5min")

    def options_for(self, method: str) -> Options:
        return replace(self.options, method=method)


@dataclass(frozen=True, eq=False)
class Comparison(Ranking):
    plan: Plan
    dataset: Dataset
    targets: pd.DataFrame  # each that was scored in some draw, once
    claims_per_draw: float
    tasks_per_draw: float


def compare(dataset: Dataset, plan: Plan, on_fit: OnFit = lambda *_: None) -> Comparison:
    """Score the plan's methods, and the median, on every draw. One that fails gets an error."""
    sampling = plan.sampling
    records = {method: Results(method) for method in (*plan.methods, REFERENCE)}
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
                records[method] = Results(method, error=str(error))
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
    bootstrap = Bootstrap(used, sampling.seed)
    errors = [bootstrap.scores(records[method].losses)[plan.rank_by][0] for method in plan.methods]
    ranked = [records[plan.methods[k]] for k in best_first(plan.methods, errors)]
    table = to_table(ranked, records[REFERENCE], bootstrap, plan.rank_by)
    about = plan.rank_by, plan.options.level, dataset.truth is None
    table = with_counts(table, seen.task.nunique(), seen.truth)
    return Comparison(table, *about, plan, dataset, seen, *np.mean(sizes, axis=0))
