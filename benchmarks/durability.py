"""What `--state` costs, and a restart. Prints a Markdown table.

    python -m benchmarks.durability

Exits 1 if a target is missed.
"""

import sys
import tempfile
from functools import partial
from pathlib import Path

import pyarrow.parquet as pq

from benchmarks.bulk import windowed, write_city
from benchmarks.timing import QTF, claims, cost_of, race, report

HISTORY, ROUNDS = 10_000_000, 3


def durability(folder):
    pq.write_table(claims(HISTORY), folder / "history.parquet")
    run = partial(cost_of, *QTF, "run", "history.parquet", "--out", "out", cwd=folder)
    states = [f"state-{k}" for k in range(ROUNDS)]
    fresh, again = iter(states), iter(states)
    took = race(
        ROUNDS,
        plain=run,
        durable=lambda: run("--state", next(fresh)),
        restart=lambda: run("--state", next(again)),
    )
    plain, durable, restart, state = took.plain, took.durable, took.restart, folder / states[0]
    size = sum(file.stat().st_size for file in state.iterdir()) / HISTORY
    (state / "snapshot.bin").unlink()
    rebuild, _ = run("--state", state)
    rows = [
        (
            f"Slowing by `--state`, on {HISTORY:,} claims from Parquet",
            f"{durable / plain - 1:.0%} ({durable:.1f} s against {plain:.1f} s)",
            "at most 20%",
            durable / plain <= 1.2,
        ),
        (
            "Restarting on them, against ingesting them",
            f"{restart / durable:.0%} ({restart:.1f} s)",
            "at most 25%",
            restart / durable <= 0.25,
        ),
        ("The same with no snapshot", f"{rebuild / durable:.0%} ({rebuild:.1f} s)", "", True),
        ("The state folder's size", f"{size:.0f} bytes a claim", "", True),
    ]
    return all([report(*row) for row in rows])  # noqa: C419


def with_windows(folder):
    write_city(folder, 1000, 1000, 3)
    run = partial(windowed, folder, "run")
    took = race(ROUNDS, plain=run, durable=partial(run, "--state", "state"))
    figure = (
        f"{took.durable / took.plain - 1:.0%} ({took.durable:.1f} s against {took.plain:.1f} s)"
    )
    what = "Slowing by `--state` with windows, on 3,000,000 claims"
    return report(what, figure, "at most 20%", took.durable <= 1.2 * took.plain)


if __name__ == "__main__":
    print("| Measure | Result | Target |\n|---|--:|--:|")
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(not durability(Path(scratch)) & with_windows(Path(scratch)))
