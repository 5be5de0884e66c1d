"""The streaming methods side by side, hindsight, and a backtest's time. Prints Markdown.

    python -m benchmarks.backtest [methods] [hindsight] [speed]

Exits 1 if a target is missed.
"""

import sys
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq

import qtf_stream as qtf
from benchmarks.data import DATA, real_sets
from benchmarks.feeds import FEEDS, KEY
from benchmarks.timing import ROOT, python_on, race, report
from qtf_stream.evaluation.simulation.city import CROWD, WINDOWS_A_DAY, city

FIVE = ["auto", "last", "ewma", "icrh", "dynatd"]
STREAMING = ["auto", "robust-a", "robust-m", "qtf-a", "qtf-m", *FIVE[1:]]
SEEDS = range(10)


def feeds():
    real_sets(f"{next(iter(FEEDS))}/claims.parquet")
    for name, window in FEEDS.items():
        folder = DATA / "feeds" / name
        truth = pd.read_csv(folder / "truth.csv", dtype={"task": str})
        yield name, pd.read_parquet(folder / "claims.parquet"), truth, window
    made = city(CROWD, 3 * WINDOWS_A_DAY)
    yield "city", made.claims, made.truth, "5min"


def methods():
    columns = {}
    for name, claims, truth, window in feeds():
        table = qtf.evaluate(claims, truth, window=window, methods=STREAMING, id=False)
        cell = "{0.mae_ratio:.2f} ({0.mae_ratio_low:.2f}-{0.mae_ratio_high:.2f})"
        columns[name] = {
            row.method: cell.format(row) for row in table.dropna(subset="mae").itertuples()
        }
    print(
        "| Method |",
        " | ".join(f"`{name}`" for name in columns),
        "|\n|---|" + "--:|" * len(columns),
    )
    for method in STREAMING:
        print(f"| `{method}` |", " | ".join(own.get(method, "") for own in columns.values()), "|")
    return True


def hindsight_on(seed, days):
    """Its MAE over the live one and its coverage, with 1.5 claims a window on smooth cycles."""
    made = city(replace(CROWD, seed=seed), days * WINDOWS_A_DAY, events=0)
    fit = partial(qtf.fit, made.claims, window="5min", shared_error=0)
    truth = made.truth.to_pandas().rename(columns={"truth": "true"})
    live, later = (fit(hindsight=on).truths.merge(truth, on=KEY) for on in (False, True))
    ours, theirs = ((rows.truth - rows.true).abs().mean() for rows in (later, live))
    return ours / theirs, later.true.between(later.lower, later.upper).mean()


def hindsight():
    print("| Days | Its MAE / the live one | 90% intervals cover | Lowest and highest seed |")
    print("|--:|--:|--:|--:|")
    met = True
    for days in (1, 3, 7):
        errors, covers = np.transpose([hindsight_on(seed, days) for seed in SEEDS])
        span = f"{covers.min():.0%} to {covers.max():.0%}"
        print(f"| {days} | {errors.mean():.2f} | {covers.mean():.0%} | {span} |")
        met &= errors.mean() <= 0.85 and 0.85 <= covers.mean() <= 0.95
    return met


def speed():
    made = city(replace(CROWD, tasks=1000), 660)
    with tempfile.TemporaryDirectory() as scratch:
        for name in ("claims", "truth"):
            pq.write_table(getattr(made, name), Path(scratch, f"{name}.parquet"))
        command = partial(partial, python_on, ROOT, "-m", "qtf_stream", cwd=scratch)
        flags = ["claims.parquet", "--window", "5min"]
        five = [f"--method={method}" for method in FIVE]
        took = race(
            backtest=command("evaluate", *flags, "--truth", "truth.parquet", *five),
            replay=command("replay", *flags, "--out", "out"),
        )
    what = f"A backtest of five methods on {len(made.claims):,} claims, over one `qtf replay`"
    figure = (
        f"{took.backtest / took.replay:.2f} ({took.backtest:.1f} s against {took.replay:.1f} s)"
    )
    return report(what, figure, "at most 2", took.backtest <= 2 * took.replay)


def main():
    parts = {"methods": methods, "hindsight": hindsight, "speed": speed}
    met = [parts[name]() for name in sys.argv[1:] or parts]
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
