"""What the benchmarks of time share."""

import os
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from qtf_stream.evaluation.simulation.simulator import Crowd, counts

QTF = [sys.executable, "-m", "qtf_stream"]
ROUNDS = 5
ROOT, FIRST_RELEASE = Path(__file__).parents[1], "6851377"


def claims(size):
    """5 a task, from 1,000 workers, with text ids."""
    return counts(Crowd(size // 5, 1000)).claims


def check_out(commit, folder):
    archive = subprocess.check_output(["git", "archive", commit], cwd=ROOT)
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)


def python_on(code, *arguments, cwd):
    """Run Python on the copy of the project in the folder `code`. Returns what it prints."""
    paths = os.pathsep.join((str(code), str(Path(code, "connectors"))))
    command, environment = [sys.executable, "-P", *arguments], os.environ | {"PYTHONPATH": paths}
    return subprocess.run(command, cwd=cwd, env=environment, check=True, capture_output=True).stdout


def cost_of(*command, cwd, env=None):
    """A whole process's seconds, and its peak memory in bytes."""
    started, settings = time.perf_counter(), {"cwd": cwd, "env": os.environ | (env or {})}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **settings) as process:
        log, (_, status, usage) = process.stderr.read(), os.wait4(process.pid, 0)
    if status:
        raise SystemExit(log)
    return time.perf_counter() - started, 1024 * usage.ru_maxrss


def timed(*arguments, cwd):
    """The seconds of a `qtf` command."""
    return cost_of(*QTF, *arguments, cwd=cwd)[0]


def race(rounds=ROUNDS, **runners):
    """Each one's median time. They take turns, so that the machine's moods fall on all alike."""
    times = {name: [] for name in runners}
    for _ in range(rounds):
        for name, run in runners.items():
            started = time.perf_counter()
            run()
            times[name].append(time.perf_counter() - started)
    return SimpleNamespace(**{name: np.median(seconds) for name, seconds in times.items()})


def report(what, figure, target, met):
    print(f"| {what} | {figure} | {target} |", flush=True)
    return met
