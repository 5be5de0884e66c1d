"""`fit`, `run` and start-up against a median and other peers. Prints Markdown tables.

    python -m benchmarks.speed [fit] [profile] [shuffled] [sureal] [run] [start] [first]

Exits 1 if a target is missed.
"""

import io
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, redirect_stdout
from pathlib import Path
from pkgutil import resolve_name
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pandas as pd
import polars as pl
import pyarrow.parquet as pq

import qtf_stream as qtf
from benchmarks.plain import robust_m
from benchmarks.timing import QTF, ROUNDS, claims, cost_of, race, report
from qtf_stream.evaluation.simulation.city import CROWD, city
from qtf_stream.evaluation.simulation.simulator import Crowd, counts
from tests.support.processes import compilers_of

SIZE, SUREAL_SIZE, FIRST_SIZE = 10_000_000, 10_000, 4000
STAGES = {
    "encoding ids and storing claims": "qtf_stream.engine.estimator.Estimator.load",
    "laying them out by task": "qtf_stream.engine.solver.sweep.Sweeper.__init__",
    "the sweeps": "qtf_stream.engine.solver.iterate.Solver.converge",
    "intervals and tables": "qtf_stream.engine.results.tables.changed_rows",
}
PANDAS = (
    "import pandas as pd; claims = pd.read_parquet('{}');"
    "claims.groupby('task').value.median().to_frame().to_parquet('median.parquet')"
)


def command(*arguments, cwd):
    return lambda: subprocess.run(arguments, cwd=cwd, check=True, capture_output=True)


def ratio(what, ours, theirs, most=None):
    times = f"{ours / theirs:,.{2 if ours < 100 * theirs else 0}f}"
    figure = f"{times} ({ours:.3g} s against {theirs:.3g} s)"
    return report(
        what, figure, f"at most {most}" if most else "", ours <= (most or np.inf) * theirs
    )


def untimed(size):
    return claims(size).drop_columns("time")


def against_medians(frame, title, most, **others):
    polars = pl.from_pandas(frame)
    took = race(
        ours=lambda: qtf.fit(frame, "robust-m"),
        pandas=lambda: frame.groupby("task").value.median(),
        polars=lambda: polars.group_by("task").agg(pl.col("value").median()),
        **others,
    )
    met = ratio(f"{title}, over pandas' median", took.ours, took.pandas, most)
    return met & ratio(f"{title}, over Polars' median", took.ours, took.polars), took


def fit(_):
    frame, found = untimed(SIZE).to_pandas(), []
    met, took = against_medians(frame, "`fit`", 2, plain=lambda: found.append(robust_m(frame)))
    ours, theirs = took.ours, took.plain
    (plain, sweeps), result = found[0], qtf.fit(frame, "robust-m", shared_error=0)
    gaps = (result.truths.truth - plain.truth).abs() / (plain.upper - plain.lower)
    figure = f"{theirs / ours:.3g} ({theirs:.3g} s in {sweeps} sweeps, against {result.iterations})"
    met &= report("The NumPy version, over `fit`", figure, "at least 5", theirs >= 5 * ours)
    gap = gaps.quantile(0.99)
    return met & report(
        "Their gap, in interval widths: p99", f"{gap:.3%}", "at most 1%", gap <= 0.01
    )


def profile(_):
    """Where `fit`'s time goes. The system's part is mostly the first touch of fresh memory."""
    frame, spent = untimed(SIZE).to_pandas(), {title: np.zeros(2) for title in STAGES}

    def clocked(title, function):
        def wrapper(*arguments):
            before = np.array([time.perf_counter(), os.times().system])
            result = function(*arguments)
            spent[title] += (time.perf_counter(), os.times().system) - before
            return result

        return wrapper

    with ExitStack() as stack:
        for title, name in STAGES.items():
            stack.enter_context(patch(name, clocked(title, resolve_name(name))))
        race(ours=lambda: qtf.fit(frame, "robust-m"), pause=lambda: time.sleep(3))
    for title, (wall, system) in spent.items():
        figure = f"{wall / ROUNDS:.2f} s ({system / ROUNDS:.2f} s of system CPU)"
        report(f"In `fit`: {title}", figure, "", True)
    return True


def shuffled(_):
    frame = untimed(SIZE).to_pandas().sample(frac=1, random_state=0, ignore_index=True)
    return against_medians(frame, "`fit` on shuffled rows", 3)[0]


def sureal(_):
    """It holds a cell for every task and worker, so it cannot be run at full size."""
    from sureal.dataset_reader import RawDatasetReader
    from sureal.subjective_model import SubjectMLEModelProjectionSolver

    frame = untimed(SUREAL_SIZE).to_pandas()

    def solve():
        scores = np.log(frame.pivot(index="task", columns="worker", values="value").to_numpy())
        videos = [
            {"content_id": 0, "asset_id": k, "os": list(row), "path": ""}
            for k, row in enumerate(scores)
        ]
        sources = [{"content_id": 0, "content_name": "all", "path": ""}]
        reader = RawDatasetReader(SimpleNamespace(ref_videos=sources, dis_videos=videos))
        with redirect_stdout(io.StringIO()), np.errstate(all="ignore"):
            SubjectMLEModelProjectionSolver(reader).run_modeling()

    theirs, ours = race(1, solve=solve).solve, race(fit=lambda: qtf.fit(frame, "robust-m")).fit
    return ratio(f"`sureal` over `fit`, on {SUREAL_SIZE:,} claims", theirs, ours)


def run(folder):
    for name, size in (("large", SIZE), ("small", SIZE // 10)):
        pq.write_table(untimed(size), folder / f"{name}.parquet")
    took = race(
        3,
        large=command(*QTF, "run", "large.parquet", "--out", "out", cwd=folder),
        small=command(*QTF, "run", "small.parquet", "--out", "out", cwd=folder),
        pandas=command(sys.executable, "-c", PANDAS.format("large.parquet"), cwd=folder),
    )
    met = ratio("`qtf run` over pandas, from Parquet to Parquet", took.large, took.pandas, 6)
    return met & ratio(
        "Its time a million claims: at 10M over 1M", took.large / 10, took.small, 1.5
    )


def start(folder):
    took = race(
        11,
        help=command(*QTF, "--help", cwd=folder),
        numpy=command(sys.executable, "-c", "import numpy", cwd=folder),
    )
    return ratio("`qtf --help` over `import numpy`", took.help, took.numpy, 3)


def first(folder):
    """An empty cache of kernels is all that sets a fresh install apart."""
    pq.write_table(counts(Crowd(FIRST_SIZE // 5)).claims, folder / "crowd.parquet")
    pq.write_table(claims(FIRST_SIZE), folder / "sparse.parquet")
    pq.write_table(city(CROWD, FIRST_SIZE // 30).claims, folder / "city.parquet")

    def fresh(*arguments):
        def run():
            with tempfile.TemporaryDirectory() as cache, compilers_of(cache):
                cost_of(*arguments, cwd=folder, env={"NUMBA_CACHE_DIR": cache})

        return run

    fit = *QTF, "fit", "--out", "out"
    took = race(
        pandas=command(sys.executable, "-c", "import pandas", cwd=folder),
        crowd=fresh(*fit, "crowd.parquet"),
        sparse=fresh(*fit, "sparse.parquet"),
        city=fresh(*fit, "city.parquet", "--window", "5min"),
        later=command(*QTF, "run", "crowd.parquet", "--out", "out", cwd=folder),
    )
    what = f"A first `qtf fit` of {FIRST_SIZE:,} claims, over `import pandas`"
    met = ratio(what, took.crowd, took.pandas, 10)
    ratio("The same from 1,000 workers, and not 100", took.sparse, took.pandas)
    ratio("The same with windows", took.city, took.pandas)
    ratio("`qtf run` of the first of those, once the kernels are compiled", took.later, took.pandas)
    return met


def main(names):
    print("| Measure | Result | Target |\n|---|--:|--:|")
    qtf.fit(pd.DataFrame({"task": ["a"], "worker": ["b"], "value": [1]}))  # loads the kernels
    parts = fit, profile, shuffled, sureal, run, start, first
    parts = [part for part in parts if part.__name__ in names or not names]
    with tempfile.TemporaryDirectory() as scratch:
        return int(not all([part(Path(scratch)) for part in parts]))  # noqa: C419


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
