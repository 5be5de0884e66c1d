"""`qtf run` on Dask workers, against one process. Prints Markdown tables.

    python -m benchmarks.cluster [crowd] [windows]

Exits 1 if a target is missed.
"""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import psutil
import pyarrow.parquet as pq
from distributed import Client

import qtf_stream as qtf
from benchmarks.bulk import write_city
from benchmarks.timing import QTF, claims, report
from qtf_stream.cluster.connecting import local_cluster

SHARDS, SIZE, BATCH = 4, 10_000_000, 500_000
PLACE_WINDOWS = 2_000_000
FEW, SMALL_BATCH = 100_000, 1000


class Cost(NamedTuple):
    seconds: float
    cpu: float
    memory: int  # the peak
    log: str


def memory_of(process):
    """Without mapped files, which the system can take back."""
    held = process.memory_info()
    return held.rss - held.shared


def run(folder, source, name, *flags, watch=lambda: None, state=True):
    """Under `--repeats all`, a claim that was taken twice would show."""
    command = [*QTF, "run", f"{source}.parquet", "--repeats", "all", "--batch-size", str(BATCH)]
    command += [*["--state", f"{name}/state"] * state, "--out", name, *map(str, flags)]
    started, cpu, memory = time.perf_counter(), 0.0, 0
    with psutil.Popen(command, cwd=folder, stderr=subprocess.PIPE, text=True) as process:
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                memory, cpu = max(memory, memory_of(process)), sum(process.cpu_times()[:2])
            watch()
            time.sleep(0.05)
        log = process.stderr.read()
    if process.returncode:
        raise SystemExit(log)
    return Cost(time.perf_counter() - started, cpu, memory, log)


def size_of(state):
    with suppress(FileNotFoundError):
        return sum(file.stat().st_size for file in state.glob("state.sqlite*"))
    return 0


def killer(client, state, at):
    """Kills a worker once the log has reached a size."""
    victims = list(client.run(os.getpid).values())[:1]
    return lambda: victims and size_of(state) > at and os.kill(victims.pop(), signal.SIGKILL)


def difference(folder, name):
    """From one process: the largest gap in interval widths, and the claims lost or doubled."""
    ours, theirs = (
        pd.read_parquet(folder / one / "truths.parquet").set_index("task") for one in (name, "one")
    )
    gaps = (ours.truth - theirs.truth).abs() / (theirs.upper - theirs.lower)
    return gaps.max(), int(ours.claims.sub(theirs.claims, fill_value=0).abs().sum())


def costs(folder, client, on_dask):
    print("| Run | Claims | Time | CPU | Memory | All shards' CPU | A shard's memory |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    workers, seen = list(map(psutil.Process, client.run(os.getpid).values())), []
    for name, size, flags in (
        ("one", SIZE, []),
        ("less", SIZE // 4, on_dask),
        ("many", SIZE, on_dask),
    ):
        before = sum(client.run(time.process_time).values())
        cost = run(folder, size, name, *flags, watch=lambda: seen.extend(map(memory_of, workers)))
        cpu = sum(client.run(time.process_time).values()) - before
        theirs = f"{cpu:.1f} s | {max(seen) / 1e6:,.0f} MB" if flags else "|"
        title = f"{SHARDS} shards" if flags else "One process"
        print(
            f"| {title} | {size:,} | {cost.seconds:.0f} s | {cost.cpu:.1f} s | "
            f"{cost.memory / 1e6:,.0f} MB | {theirs} |",
            flush=True,
        )


def checks(folder, client, on_dask, start_up):
    print("\n| Measure | Result | Target |\n|---|--:|--:|")
    gap, amiss = difference(folder, "many")
    met = report(
        "Largest gap to one process", f"{gap:.1g}", "at most 0.01", gap <= 0.01 and not amiss
    )

    shards = json.loads((folder / "many/summary.json").read_text())["shards"]
    most = max(shard["bytes"] for shard in shards)
    whole = qtf.Engine.load(folder / "one/state")._estimator.store.nbytes
    figure = f"{most / whole:.0%} ({most / 1e6:.0f} MB of {whole / 1e6:.0f} MB)"
    met &= report(
        "The largest shard's share of its state", figure, "at most 35%", most <= 0.35 * whole
    )

    slow = run(folder, FEW, "small", *on_dask, "--batch-size", SMALL_BATCH)
    each = (slow.seconds - start_up.seconds) / (FEW / SMALL_BATCH - 1)
    report("The fixed cost of a batch", f"{1e3 * each:.0f} ms", "", True)

    logged = size_of(folder / "many/state")
    report("The coordinator's log", f"{logged / SIZE:.0f} bytes a claim", "", True)

    watch = killer(client, folder / "killed/state", logged // 3)
    killed = run(folder, SIZE, "killed", *on_dask, watch=watch)
    gap, amiss = difference(folder, "killed")
    figure = f"{amiss} (largest gap {gap:.1g}, in {killed.seconds:.0f} s)"
    whole = "was lost" in killed.log and not amiss and gap <= 0.01
    return met & report(
        "Claims lost or doubled when a worker is killed mid-stream", figure, "0", whole
    )


def crowd():
    with (
        tempfile.TemporaryDirectory() as scratch,
        local_cluster(SHARDS) as address,
        Client(address) as client,
    ):
        folder, on_dask = Path(scratch), ["--cluster", address]
        for size in (FEW, SIZE // 4, SIZE):
            pq.write_table(claims(size), folder / f"{size}.parquet")
        run(folder, FEW, "warm", *on_dask)  # the workers load their kernels
        start_up = run(folder, FEW, "whole", *on_dask)
        costs(folder, client, on_dask)
        return checks(folder, client, on_dask, start_up)


def windows():
    """Two shards. The cities have as many claims each, so the times differ by the windows' cost."""
    print(
        "| Places | Windows | One process | Two shards | Their coordinator's CPU | Their own CPU |"
    )
    print("|--:|--:|--:|--:|--:|--:|")
    with (
        tempfile.TemporaryDirectory() as scratch,
        local_cluster(2) as address,
        Client(address) as client,
    ):
        folder, flags = Path(scratch), ["--window", "5min", "--repeats", "last"]
        write_city(folder, 1000, 10)
        run(folder, "claims", "warm", *flags, "--cluster", address)
        for places in (1000, 10_000, 100_000):
            write_city(folder, places, PLACE_WINDOWS // places)
            one = run(folder, "claims", f"one-{places}", *flags, state=False)
            before = sum(client.run(time.process_time).values())
            two = run(folder, "claims", f"two-{places}", *flags, "--cluster", address, state=False)
            cpu = sum(client.run(time.process_time).values()) - before
            times = (f"{seconds:.1f} s" for seconds in (one.seconds, two.seconds, two.cpu, cpu))
            print(f"| {places:,} | {PLACE_WINDOWS // places:,} | {' | '.join(times)} |", flush=True)
    return True


def main(names):
    parts = [part for part in (crowd, windows) if part.__name__ in names or not names]
    return int(not all([part() for part in parts]))  # noqa: C419


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
