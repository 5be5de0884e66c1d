"""What the benchmarks of time share."""

import sys

from qtf_stream.evaluation.simulator import Crowd, counts

QTF = [sys.executable, "-m", "qtf_stream"]


def claims(size):
    """5 a task, from 1,000 workers, with text ids."""
    return counts(Crowd(size // 5, 1000)).claims


def report(what, figure, target, met):
    print(f"| {what} | {figure} | {target} |", flush=True)
    return met
