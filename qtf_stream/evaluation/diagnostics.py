"""The checks of the paper's section 3.2 show whether errors are additive or multiplicative."""

import numpy as np
import pandas as pd
from scipy.special import ndtr, smirnov

from qtf_stream.evaluation.sampling import Dataset
from qtf_stream.model.numeric.arrays import Floats

SIGNIFICANCE = 0.05
MIN_CLAIMS = 10
MAX_WORKERS = 200
BINS = 12
TRIMMED = 0.01  # of a bin's errors are left out, or one mistyped claim would be the whole picture


def residuals(dataset: Dataset) -> pd.DataFrame:
    """Return each claim's worker, truth, error and ratio. A ratio needs a truth above 0.

    With no truths, a claim is held against the median of its task's other claims, which
    favours neither model.
    """
    claims = dataset.claims
    if dataset.truth is None:
        claims = claims.assign(truth=median_of_others(claims)).dropna(subset="truth")
    else:
        claims = claims.merge(dataset.truth)
    value, truth = claims["value"], claims["truth"]
    ratio = (value / truth).where(truth > 0).replace([-np.inf, np.inf], np.nan)
    return claims[["worker", "truth"]].assign(error=value - truth, ratio=ratio)


def median_of_others(claims: pd.DataFrame) -> "pd.Series[float]":
    """For each claim that is not alone in its task, return the median of the other claims."""
    claims = claims[claims.duplicated("task", keep=False)].sort_values(["task", "value"])
    by_task = claims.groupby("task", sort=False)["value"]
    rank, others = by_task.cumcount().to_numpy(), by_task.transform("size").to_numpy() - 1
    middles = np.array([(others - 1) // 2, others // 2])
    rows = np.arange(len(claims)) - rank + middles + (middles >= rank)
    return pd.Series(claims["value"].to_numpy()[rows].mean(axis=0), claims.index, dtype=float)


def busiest(residuals: pd.DataFrame, most: int) -> dict[str, pd.DataFrame]:
    """Return the residuals of the named workers with the most claims."""
    named = residuals[residuals.worker != ""]
    workers = named.groupby("worker").size().nlargest(most).index
    return {str(name): rows for name, rows in named[named.worker.isin(workers)].groupby("worker")}


def error_by_truth(residuals: pd.DataFrame) -> pd.DataFrame:
    """Return the mean truth and mean absolute error in bins of about equal size (figure 3)."""
    bins = np.ceil(residuals.truth.rank(pct=True) * BINS)
    sizes = residuals[["truth"]].assign(error=residuals.error.abs())
    ceiling = sizes.error.groupby(bins).transform("quantile", 1 - TRIMMED, interpolation="higher")
    return sizes[sizes.error <= ceiling].groupby(bins).mean()


def goodness_of_fit(residuals: pd.DataFrame) -> pd.DataFrame:
    """Count the workers who take and who pass a Kolmogorov-Smirnov test of each hypothesis.

    As in the paper, a distribution is fitted to the sample that tests it, which is lenient.
    """
    workers = busiest(residuals, MAX_WORKERS).values()
    errors = [rows.error.to_numpy() for rows in workers]
    ratios = [rows.ratio[rows.ratio > 0].to_numpy() for rows in workers]
    tests = {
        "Errors are Gaussian (additive)": (errors, True),
        "Ratios are log-normal (multiplicative)": ([np.log(sample) for sample in ratios], True),
        "Errors are Gaussian, with no bias": (errors, False),
        "Ratios are Gaussian": (ratios, True),
    }
    rows = []
    for name, (samples, biased) in tests.items():
        passes = [_passes(sample, biased) for sample in samples if len(sample) >= MIN_CLAIMS]
        rows.append({"hypothesis": name, "tested": len(passes), "passed": sum(passes)})
    return pd.DataFrame(rows)


def _passes(sample: Floats, biased: bool) -> bool:
    """Test the sample against a fitted Gaussian, whose mean is 0 unless it may be `biased`."""
    centred = sample - sample.mean() if biased else sample
    if not (largest := np.abs(centred).max()):
        return False
    centred = centred / largest  # so that its square cannot overflow
    fitted, n = ndtr(np.sort(centred) / np.sqrt(np.mean(centred**2))), len(sample)
    distance = np.abs(fitted - (np.arange(n) + 0.5) / n).max() + 0.5 / n
    # Near 5%, twice the one-sided tail is scipy.stats.kstest's p-value, and far cheaper.
    return bool(2 * smirnov(n, distance) >= SIGNIFICANCE)
