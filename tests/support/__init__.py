"""What several test files need."""

import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from qtf_stream.evaluation.simulation import simulator

ROOT = Path(__file__).parents[2]
QTF = str(Path(sys.executable).with_name("qtf"))

METHODS = ["auto", "robust-a", "robust-m", "qtf-a", "qtf-m"]
REAL_SETS = {
    "bird-flocks": "robust-m",
    "birds": "robust-m",
    "dots": "robust-m",
    "flu-forecasts": "robust-m",
    "leaf-severity": "robust-a",
    "movie-reviews": "robust-a",
    "occupancy": "robust-a",
    "queue-people": "robust-m",
    "vehicles": "robust-m",
    "weather": "robust-a",
}


def unavailable(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def tool(name):
    return shutil.which(name) or unavailable(f"{name} is not on the PATH")


def frame(rows, *extra):
    return pd.DataFrame(rows, columns=["task", "worker", "value", *extra])


def one_task(values):
    return frame([("t", f"w{i}", value) for i, value in enumerate(values)])


def simulated(scenario="counts", **crowd):
    simulation = getattr(simulator, scenario)(simulator.Crowd(**crowd))
    return simulation.claims.to_pandas(), simulation.truth.to_pandas().set_index("task").truth


def stream(engine, claims, size):
    return [engine.update(claims[start : start + size]) for start in range(0, len(claims), size)]


def by_key(table):
    return table.set_index(table.columns[0]).sort_index()


def gaps(truths, batch):
    """Each task's gap to its batch truth, over its batch interval's width."""
    truths, batch = by_key(truths), by_key(batch)
    assert truths.claims.equals(batch.claims)
    return (truths.truth - batch.truth).abs() / (batch.upper - batch.lower)


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


def assert_same(table, other, rtol=1e-6):
    pd.testing.assert_frame_equal(by_key(table), by_key(other), rtol=rtol, atol=rtol / 10)


def timeless(abilities):
    """Without the one column that depends on how the claims of a crowd were batched."""
    return abilities.drop(columns="flagged_since")


def summary_of(folder):
    summary = json.loads((folder / "summary.json").read_text())
    parts = ("accepted", "filtered", "repeated", "retracted", "rejected")
    assert summary["read"] == sum(summary[part] for part in parts)
    return summary
