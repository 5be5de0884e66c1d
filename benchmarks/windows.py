"""What smoothing gains, and whether memory grows with the windows. Prints Markdown.

    python -m benchmarks.windows [--windows 400]

Exits 1 if a target is missed.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

import qtf_stream as qtf
from qtf_stream.evaluation.simulation.city import CROWD, city

SEEDS = range(5)
LIVE = {"window": "5min", "grace": "1min", "bounds": (0, 100)}
FLAGS = ["--window", "5min", "--grace", "1min", "--bounds", "0,100", "--id", "id"]
PLACES = 1000  # in the memory test


def errors(seed: int, events: float, shuffled: bool, smooth: bool) -> tuple[float, float, float]:
    """The RMSE of the final rows and of the median, and the coverage, a window at a time."""
    simulation = city(replace(CROWD, seed=seed), events=events)
    claims, truth = simulation.claims.to_pandas().drop_duplicates(), simulation.truth.to_pandas()
    claims["window_start"] = claims.time.dt.floor("5min")
    if shuffled:  # each place's windows change places, so that they are unrelated
        rng = np.random.default_rng(seed)
        moves = truth.groupby("task").window_start.transform(
            lambda t: t.iloc[rng.permutation(len(t))].array
        )
        claims = claims.merge(truth.assign(moved=moves).drop(columns="truth"))
        claims["time"] += claims.moved - claims.window_start
        claims["window_start"], truth["window_start"] = claims.moved, moves
    engine = qtf.Engine(**LIVE, smooth=smooth, shared_error=0)
    for _, rows in claims.groupby("window_start"):
        engine.update(rows)
    engine.finalize()
    medians = claims.groupby(["task", "window_start"]).value.median().reset_index()
    rows = engine.truths().merge(medians).merge(truth.rename(columns={"truth": "true"}))
    ours, theirs = (np.sqrt(((rows[name] - rows.true) ** 2).mean()) for name in ("truth", "value"))
    return ours, theirs, rows.true.between(rows.lower, rows.upper).mean()


def peak_memory(*arguments: object) -> tuple[int, float]:
    """Of a whole `qtf` process: its largest resident size, and its seconds."""
    started = time.perf_counter()
    command = [Path(sys.executable).with_name("qtf"), *map(str, arguments)]
    process = subprocess.Popen(command, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{command} failed")
    return usage.ru_maxrss * 1024, time.perf_counter() - started


def memory(windows: int) -> float:
    print(f"| Command | {windows:,} windows | {10 * windows:,} windows | Growth |")
    print("|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as scratch:
        folders = [Path(scratch, str(count)) for count in (windows, 10 * windows)]
        for folder in folders:
            peak_memory(
                "simulate", "city", "--tasks", PLACES, "--windows", folder.name, "--out", folder
            )
        worst = 0.0
        for command, state in (("run", False), ("replay", True)):
            peaks = []
            for folder in folders:
                flags = [*FLAGS, "--out", folder / command, *["--state", folder / "state"] * state]
                peaks.append(peak_memory(command, folder / "claims.parquet", *flags))
            cells = " | ".join(f"{size / 1e6:.0f} MB, {seconds:.0f} s" for size, seconds in peaks)
            worst = max(worst, growth := peaks[1][0] / peaks[0][0])
            print(f"| `qtf {command}{' --state' * state}` | {cells} | {growth:.2f} |", flush=True)
    return worst


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--windows", type=int, default=400)
    windows = parser.parse_args().windows
    growth = memory(windows)  # first, as a child's peak starts from its parent's size
    print("\n| Truths | RMSE / the median's | With `--no-smooth` | 90% intervals cover |")
    print("|---|--:|--:|--:|")
    ratios = {}
    for name, events, shuffled in (
        ("Daily cycles", 0, False),
        ("Cycles, and a sudden event a day at each place", 1, False),
        ("Unrelated from window to window", 0, True),
    ):
        (ours, median, covered), (plain, _, _) = (
            np.mean([errors(seed, events, shuffled, smooth) for seed in SEEDS], axis=0)
            for smooth in (True, False)
        )
        ratios[events, shuffled] = ours / (plain if shuffled else median)
        print(
            f"| {name} | {ours / median:.3f} | {plain / median:.3f} | {covered:.0%} |", flush=True
        )
    return int(growth > 1.2 or ratios[0, False] > 0.5 or ratios[0, True] > 1.03)


if __name__ == "__main__":
    raise SystemExit(main())
