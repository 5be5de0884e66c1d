"""What a small update costs against a refit, as history grows. Prints a Markdown table.

    python benchmarks/incremental.py [--history 1000000 10000000] [--updates 300]

Exits 1 if `robust-m` with 1,000 workers misses a target.
"""

import argparse
import time
from dataclasses import dataclass

import numpy as np
import pandas as pd

import qtf_stream as qtf
from qtf_stream.evaluation.simulation.simulator import Crowd, counts

CLAIMS_PER_TASK = 5
UPDATE = 1000
LOAD = 100_000
CROWDS = {"1,000 workers": lambda claims: 1000, "100 claims a worker": lambda claims: claims // 100}


@dataclass
class Case:
    engine: qtf.Engine
    updates: list[pd.DataFrame]
    refit_seconds: float
    converged: bool
    bytes_per_claim: float
    gap: float
    seconds: list[float]
    visits: int = 0


def prepare(method: str, history: int, workers: int, updates: int) -> Case:
    """An engine that has streamed the history, unsettled, and the updates that come next."""
    total = history + updates * UPDATE
    claims = counts(Crowd(total // CLAIMS_PER_TASK, workers, CLAIMS_PER_TASK)).claims.to_pandas()
    started = time.perf_counter()
    batch = qtf.fit(claims[:history], method, shared_error=0)
    refit_seconds = time.perf_counter() - started

    engine = qtf.Engine(method, shared_error=0)
    for start in range(0, history, LOAD):
        engine.update(claims[start : min(start + LOAD, history)])
    width = (batch.truths.upper - batch.truths.lower).where(lambda width: width > 0)
    gap = np.sqrt((((engine.truths().truth - batch.truths.truth) / width) ** 2).mean())
    batches = [claims[start : start + UPDATE].copy() for start in range(history, total, UPDATE)]
    size = engine._estimator.store.nbytes / history
    return Case(engine, batches, refit_seconds, batch.converged, size, gap, [])


def time_updates(cases: list[Case]) -> None:
    """In turns, so that the machine's moods fall on all alike. Building the DataFrames counts."""
    for start in range(0, len(cases[0].updates), 10):
        for case in cases:
            work = case.engine._estimator.store.counters
            for batch in case.updates[start : start + 10]:
                visits, started = int(work["visits"]), time.perf_counter()
                changes = case.engine.update(batch)
                _ = changes.truths, changes.abilities
                case.seconds.append(time.perf_counter() - started)
                case.visits += int(work["visits"]) - visits


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--history", type=int, nargs=2, default=[1_000_000, 10_000_000])
    parser.add_argument("--updates", type=int, default=300)
    parser.add_argument("--methods", nargs="+", default=["robust-m", "qtf-m"])
    options = parser.parse_args()
    time_updates([prepare("robust-m", 20_000, 100, 10)])  # loads the kernels

    print("| Method | Crowd | History | Refit | Update, mean | p99 | Visits a claim ", end="")
    print("| Refit / update | Against the shorter history | Bytes a claim | RMS gap |")
    print("|---|---|" + "--:|" * 9)
    missed = False
    for method in options.methods:
        # With few claims a worker, the paper's method takes minutes to fit.
        for crowd, workers in list(CROWDS.items())[: 1 if method.startswith("qtf") else None]:
            cases = [prepare(method, n, workers(n), options.updates) for n in options.history]
            time_updates(cases)
            for history, case in zip(options.history, cases, strict=True):
                mean = np.mean(case.seconds)
                saving, growth = case.refit_seconds / mean, mean / np.mean(cases[0].seconds)
                print(
                    f"| `{method}` | {crowd} | {history:,} "
                    f"| {case.refit_seconds:.1f} s{'' if case.converged else ' (not converged)'} "
                    f"| {1e3 * mean:.1f} ms | {1e3 * np.quantile(case.seconds, 0.99):.0f} ms "
                    f"| {case.visits / (UPDATE * options.updates):.1f} | {saving:,.0f} "
                    f"| {growth:.2f} | {case.bytes_per_claim:.0f} "
                    f"| {f'{case.gap:.1%}' if method.startswith('robust') else ''} |",
                    flush=True,
                )
            if (method, crowd) == ("robust-m", "1,000 workers"):
                missed = saving < 500 or growth > 1.2 or case.bytes_per_claim > 100
    return int(missed)


if __name__ == "__main__":
    raise SystemExit(main())
