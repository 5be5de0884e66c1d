"""Standing in for truths that nobody knows, with claims that a method has not seen."""

import numpy as np
import pandas as pd

ONE_IN = 5

CAVEAT = (
    "There are no truths, so each method is scored against claims that were held out: a fifth "
    "of each task's, and at least one. That measures agreement with the crowd, not accuracy. "
    "It cannot see a bias that the whole crowd shares, or workers who copy each other, and it "
    "cannot check intervals. The held-out claims' own noise is in every score, so the methods "
    "look closer than they are. A few known truths are a better test."
)


def hold_out(shuffled: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The claims to fit, and the targets. Every task keeps a claim, so a lone one is no target."""
    by_task = shuffled.groupby("task", sort=False)["value"]
    size = by_task.transform("size")
    held = (size > 1) & (by_task.cumcount() < (size // ONE_IN).clip(lower=1))
    return shuffled[~held], shuffled[held].rename(columns={"value": "truth"})[["task", "truth"]]


def median_of_others(claims: pd.DataFrame) -> "pd.Series[float]":
    """For each claim that is not alone in its task, the median of the task's other claims."""
    claims = claims[claims.duplicated("task", keep=False)].sort_values(["task", "value"])
    by_task = claims.groupby("task", sort=False)["value"]
    rank, others = by_task.cumcount().to_numpy(), by_task.transform("size").to_numpy() - 1
    middles = np.array([(others - 1) // 2, others // 2])
    rows = np.arange(len(claims)) - rank + middles + (middles >= rank)
    return pd.Series(claims["value"].to_numpy()[rows].mean(axis=0), claims.index, dtype=float)
