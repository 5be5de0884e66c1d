"""Windowed `run`, `fit` and `replay` against pandas' median by place and window.

    python -m benchmarks.bulk [speed] [growth]

Prints Markdown tables. Exits 1 if a target is missed.
"""

import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import pyarrow.parquet as pq

from benchmarks.timing import QTF, cost_of, race, report
from qtf_stream.evaluation.simulation.city import city
from qtf_stream.evaluation.simulation.simulator import Crowd

PANDAS = (
    "import pandas as pd; claims = pd.read_parquet('claims.parquet');"
    "windows = claims.groupby(['task', claims.time.dt.floor('5min')]);"
    "windows.value.median().to_frame().to_parquet('median.parquet')"
)
TARGETS = {"run": 3, "fit": 3, "replay": 4}
# Places, windows, the mean claims in a window, and the factor on the targets.
SHAPES = [(1000, 1000, 3, 1), (20, 100_000, 1.5, 2), (1000, 2000, 1.5, 1)]


def write_city(folder, places, windows, rate=1.5, workers=200):
    """In another process, as a child's peak memory starts from its parent's size."""
    with ProcessPoolExecutor(1) as pool:
        pool.submit(_write_city, folder, places, windows, rate, workers).result()


def _write_city(folder, places, windows, rate, workers):
    claims = city(Crowd(places, workers, rate), windows).claims
    pq.write_table(claims, folder / "claims.parquet")


def windowed(folder, command, *flags):
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        arguments = command, folder / "claims.parquet", "--window", "5min", "--out", "out"
        return cost_of(*QTF, *arguments, *flags, cwd=scratch)


def speed(folder):
    print("| Places | Windows | pandas | `run` | `fit` | `replay` | Targets |")
    print("|--:|--:|--:|--:|--:|--:|--:|")
    for places, windows, rate, factor in SHAPES:
        write_city(folder, places, windows, rate)
        runs = {command: partial(windowed, folder, command) for command in TARGETS}
        pandas = partial(cost_of, sys.executable, "-c", PANDAS, cwd=folder)
        took = vars(race(3, pandas=pandas, **runs))
        ratios = {command: took[command] / took["pandas"] for command in TARGETS}
        cells = [f"{places:,}", f"{windows:,}", f"{took['pandas']:.2f} s"]
        cells += [f"{ratio:.1f} ({took[command]:.1f} s)" for command, ratio in ratios.items()]
        cells += [", ".join(str(factor * target) for target in TARGETS.values())]
        print(f"| {' | '.join(cells)} |", flush=True)
        yield all(ratios[command] <= factor * target for command, target in TARGETS.items())


def growth(folder):
    print("| Measure | Result | Target |\n|---|--:|--:|")
    base, costs = {"places": 1000, "windows": 400, "workers": 200}, {}
    for name in (None, *base):
        write_city(folder, **base | ({name: 10 * base[name]} if name else {}))
        costs[name] = min(windowed(folder, "run") for _ in range(2))
    for name in base:
        time, memory = (
            ours / theirs for ours, theirs in zip(costs[name], costs[None], strict=True)
        )
        what = f"Time, and peak memory, at ten times the {name}"
        yield report(what, f"{time:.1f}; {memory:.2f}", "at most 12", max(time, memory) <= 12)


def main(names):
    met = []
    with tempfile.TemporaryDirectory() as scratch:
        for part in (part for part in (speed, growth) if part.__name__ in names or not names):
            met += part(Path(scratch))
            print()
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
