"""Error on simulated counts, and a stream's distance from the batch answer. Prints Markdown.

python -m benchmarks.accuracy
"""

import numpy as np
import pandas as pd

import qtf_stream as qtf
from benchmarks.data import real_sets
from qtf_stream.evaluation.simulation.simulator import Crowd, counts

SEEDS = range(20)
BATCHES = (3, 23, 170)


def against_the_median(method: str, claims_per_task: int, gross_errors: float) -> str:
    ours, medians, covered = [], [], []
    for seed in SEEDS:
        simulation = counts(
            Crowd(claims_per_task=claims_per_task, gross_errors=gross_errors, seed=seed)
        )
        truth = simulation.truth.to_pandas().set_index("task").truth
        claims = simulation.claims.to_pandas()
        found = qtf.fit(claims, method, shared_error=0).truths.set_index("task")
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
        # The order decides between repeats.
        reference = qtf.fit(ordered, shared_error=0).truths.set_index("task")
        for batches in BATCHES:
            engine, size = qtf.Engine(batch.method, shared_error=0), 1 + len(claims) // batches
            for start in range(0, len(claims), size):
                engine.update(ordered[start : start + size])
            before.append(np.sqrt((gaps(engine, reference) ** 2).mean()))
            engine.settle()
            after.append(gaps(engine, reference).max())
    return f"`{batch.method}` | {batch.iterations} | {max(before):.1%} | {max(after):.1%}"


def main() -> None:
    print("| Method | Claims a task | Gross errors | MAPE / the median's | 90% intervals cover |")
    print("|---|--:|--:|--:|--:|")
    for method in ("robust-m", "qtf-m"):
        for size, share in ((3, 0), (5, 0), (10, 0), (5, 0.03)):
            print(
                f"| `{method}` | {size} | {share:.0%} | {against_the_median(method, size, share)} |"
            )

    folders = real_sets()
    print("\n| Set | `auto` picks | Sweeps | RMS gap before settling | Largest gap after |")
    print("|---|---|--:|--:|--:|")
    for folder in folders:
        claims = pd.read_parquet(folder / "claims.parquet")
        print(f"| `{folder.name}` | {against_the_batch(claims)} |", flush=True)


if __name__ == "__main__":
    main()
