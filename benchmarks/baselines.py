"""Each baseline's time and memory through `qtf.fit`, on simulated counts. Prints Markdown.

    python benchmarks/baselines.py [--claims 250000 1000000] [--methods mv kdem]

Times are at the larger size. Memory is the peak that Python and NumPy allocate during the fit,
which leaves out the input and Arrow's buffers. Exits 1 if it grows faster than the claims.
"""

import argparse
import time
import tracemalloc

import pandas as pd

import qtf_stream as qtf
from qtf_stream.engine.options import BASELINES
from qtf_stream.evaluation.simulation.simulator import Crowd, counts

CLAIMS_PER_TASK = 5
WORKERS = 1000
SLACK = 1.25  # arrays grow in steps, so bytes a claim may differ by this factor


def simulate(claims: int) -> pd.DataFrame:
    return counts(Crowd(claims // CLAIMS_PER_TASK, WORKERS, CLAIMS_PER_TASK)).claims.to_pandas()


def pandas_seconds(claims: pd.DataFrame) -> float:
    started = time.perf_counter()
    claims.groupby("task").value.median()
    return time.perf_counter() - started


def peak_bytes(claims: pd.DataFrame, method: str) -> int:
    tracemalloc.start()
    qtf.fit(claims, method)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--claims", type=int, nargs=2, default=[250_000, 1_000_000])
    parser.add_argument("--methods", nargs="+", choices=BASELINES, default=BASELINES)
    options = parser.parse_args()
    small, large = map(simulate, sorted(options.claims))

    print("| Method | Sweeps | Time | Against pandas' median ", end="")
    print(f"| Peak at {len(small):,} | Peak at {len(large):,} | Growth in bytes a claim |")
    print("|---|" + "--:|" * 6)
    missed = False
    for method in options.methods:
        qtf.fit(small[:100], method)  # loads the kernels
        yardstick = min(pandas_seconds(large) for _ in range(3))  # afresh, as machines have moods
        started = time.perf_counter()
        result = qtf.fit(large, method)
        seconds = time.perf_counter() - started
        low, high = peak_bytes(small, method), peak_bytes(large, method)
        growth = (high / len(large)) / (low / len(small))
        missed |= growth > SLACK
        print(
            f"| `{method}` | {result.iterations}{'' if result.converged else ' (not converged)'} "
            f"| {seconds:.1f} s | {seconds / yardstick:.0f} "
            f"| {low / 1e6:.0f} MB | {high / 1e6:.0f} MB | {growth:.2f} |",
            flush=True,
        )
    return int(missed)


if __name__ == "__main__":
    raise SystemExit(main())
