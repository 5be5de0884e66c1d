"""Error on simulated counts, and a stream's distance from the batch answer. Prints Markdown.

python benchmarks/accuracy.py
"""

import os
import sys
from pathlib import Path

import numpy as np
import pandas as pd

import qtf_stream as qtf
from qtf_stream.evaluation.simulator import Crowd, counts

SEEDS = range(20)
BATCHES = (3, 23, 170)
DATA = Path(os.environ.get("QTF_DATA", Path(__file__).resolve().parents[2] / "shared" / "data"))


def against_the_median(method: str, gross_errors: float) -> str:
    ours, medians, covered = [], [], []
    for seed in SEEDS:
        simulation = counts(Crowd(gross_errors=gross_errors, seed=seed))
        truth = simulation.truth.to_pandas().set_index("task").truth
        claims = simulation.claims.to_pandas()
        found = qtf.fit(claims, method).truths.set_index("task")
        ours.append((found.truth / truth - 1).abs().mean())
        medians.append((claims.groupby("task").value.median() / truth - 1).abs().mean())
        covered.append(truth.between(found.lower, found.upper).mean())
    return f"{np.mean(ours) / np.mean(medians):.3f} | {np.mean(covered):.0%}"


def gaps(engine: qtf.Engine, batch: pd.DataFrame) -> pd.Series:
    gap = engine.truths().set_index("task").truth - batch.truth
    return gap.abs() / (batch.upper - batch.lower)


def against_the_batch(claims: pd.DataFrame) -> str:
    batch = qtf.fit(claims)
    orders = [
        claims.sample(frac=1, random_state=0),
        claims.sort_values("time" if "time" in claims else "task", kind="stable"),
        claims.sort_values("worker", kind="stable"),
    ]
    before, after = [], []
    for ordered in orders:
        reference = qtf.fit(ordered).truths.set_index("task")  # order decides between repeats
        for batches in BATCHES:
            engine, size = qtf.Engine(batch.method), 1 + len(claims) // batches
            for start in range(0, len(claims), size):
                engine.update(ordered[start : start + size])
            before.append(np.sqrt((gaps(engine, reference) ** 2).mean()))
            engine.settle()
            after.append(gaps(engine, reference).max())
    return f"`{batch.method}` | {batch.iterations} | {max(before):.1%} | {max(after):.1%}"


def main() -> None:
    print(
        "| Method | Gross errors | MAPE / the median's | 90% intervals cover |\n|---|--:|--:|--:|"
    )
    for method in ("robust-m", "qtf-m"):
        for share in (0, 0.03):
            print(f"| `{method}` | {share:.0%} | {against_the_median(method, share)} |")

    if not DATA.is_dir():
        print(f"Skipping the real sets: they are not in {DATA}; set QTF_DATA.", file=sys.stderr)
        sys.exit(bool(os.environ.get("CI")))
    print("\n| Set | `auto` picks | Sweeps | RMS gap before settling | Largest gap after |")
    print("|---|---|--:|--:|--:|")
    for path in sorted(DATA.glob("*/claims.parquet")):
        print(f"| `{path.parent.name}` | {against_the_batch(pd.read_parquet(path))} |", flush=True)


if __name__ == "__main__":
    main()
