"""A backtest's errors, with intervals from a bootstrap over blocks of time and groups of places."""

import math
from collections import Counter

import numpy as np
import pandas as pd

from qtf_stream.claims.batch import FORECAST_COLUMNS
from qtf_stream.evaluation.backtest.runs import ESTIMATES, Found
from qtf_stream.evaluation.metrics import Bootstrap, block_losses, round_half_away
from qtf_stream.evaluation.ranking import Results, ratio_columns
from qtf_stream.model.numeric.arrays import Floats

MOST_GROUPS = 30  # of places, and as many of windows


class Scorer:
    """Scores estimates of some targets, which have a `window`. All share one set of resamples."""

    def __init__(self, targets: pd.DataFrame, seed: int, rounds: bool) -> None:
        self.targets, self._rounds = targets, rounds
        place, places = pd.factorize(targets.task, sort=True)
        window, windows = pd.factorize(targets.window, sort=True)
        # The longer the history, the more blocks there are and the longer each is.
        spans = max(min(math.isqrt(len(windows)), MOST_GROUPS), 1)
        group = np.random.default_rng(seed).permutation(len(places))[place] % MOST_GROUPS
        self.span = window * spans // max(len(windows), 1)
        self._block = self.span * MOST_GROUPS + group
        used = np.unique(self._block)
        self.bootstrap = Bootstrap(used, seed, np.divmod(used, MOST_GROUPS))

    def losses(self, rows: pd.DataFrame) -> list[Floats]:
        """Of the ESTIMATES in these rows, which are indexed as the targets are."""
        rows = rows.reindex(self.targets.index, columns=ESTIMATES)
        if self._rounds:
            rows["truth"] = round_half_away(rows["truth"].to_numpy())
        if "worker" in self.targets:  # an interval is for a truth, and claims scatter more widely
            rows["lower"] = math.nan
        return [block_losses(rows, self.targets.truth.to_numpy(), self._block, MOST_GROUPS**2)]

    def scores(self, rows: pd.DataFrame) -> dict[str, Floats]:
        return self.bootstrap.scores(self.losses(rows))

    def results(self, method: str, found: Found | str) -> Results:
        if isinstance(found, str):
            return Results(method, error=found)
        rows, trial = found
        picks, unconverged = Counter([trial.method]), int(not trial.converged)
        return Results(method, self.losses(rows), [trial.cpu_seconds], picks, unconverged)


def beyond_claims(scorer: Scorer, rows: pd.DataFrame, naive: pd.DataFrame) -> dict[str, float]:
    """The columns for silent windows and forecasts, each against two naive estimates."""
    columns: dict[str, float] = {}
    silent = rows.loc[rows.claims == 0, ESTIMATES]
    columns |= _against(scorer, "fill", silent, naive["last"], naive["week"])
    if "forecast" in rows:
        ahead = rows[list(FORECAST_COLUMNS)].set_axis(ESTIMATES, axis=1).dropna()
        columns |= _against(scorer, "forecast", ahead, naive["ahead"], naive["week"])
    return columns


def _against(
    scorer: Scorer,
    kind: str,
    rows: pd.DataFrame,
    last: "pd.Series[float]",
    week: "pd.Series[float]",
) -> dict[str, float]:
    rows = rows[rows.index.isin(scorer.targets.index)]
    ours = scorer.scores(rows)
    columns = {"scored": len(rows), "mae": ours["mae"][0], "coverage": ours["coverage"][0]}
    for name, naive in (("last", last), ("week", week)):
        theirs = naive[rows.index].dropna().to_frame("truth")
        above, below = (scorer.scores(one)["mae"] for one in (rows.loc[theirs.index], theirs))
        columns |= ratio_columns(f"{name}_ratio", above, below, scorer.bootstrap)
    return {f"{kind}_{name}": value for name, value in columns.items()}
