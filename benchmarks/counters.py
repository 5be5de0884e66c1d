"""Simulated crowds who count things, with the cheats that a labelling site meets."""

import numpy as np
import pandas as pd

Crowd = tuple[pd.DataFrame, pd.Series]  # claims, and the truths by task
RING = [f"ring{k}" for k in range(4)]


def to_crowd(values: np.ndarray, who: np.ndarray, truth: np.ndarray) -> Crowd:
    """Row t of `values` has the claims on task t, by the workers in that row of `who`."""
    tasks = np.arange(len(truth)).astype(str)
    columns = {
        "task": tasks.repeat(who.shape[1]),
        "worker": np.char.add("w", who.ravel().astype(str)),
    }
    return pd.DataFrame(columns | {"value": values.ravel()}), pd.Series(truth, tasks, float)


def panels(rng: np.random.Generator, tasks: int, workers: int, size: int) -> np.ndarray:
    return rng.permuted(np.tile(np.arange(workers), (tasks, 1)), axis=1)[:, :size]


def counters(seed: int, tasks: int = 1000, workers: int = 100, size: int = 6) -> Crowd:
    """Honest workers: their biases are about 15%, and their noise is from 15% to 45%."""
    rng = np.random.default_rng(seed)
    truth, who = np.round(10 * 100 ** rng.random(tasks)), panels(rng, tasks, workers, size)
    bias, noise = rng.normal(0, 0.15, workers), rng.uniform(0.15, 0.45, workers)
    return to_crowd(np.round(truth[:, None] * rng.lognormal(bias[who], noise[who])), who, truth)


def with_ring(
    claims: pd.DataFrame, truth: pd.Series, bias: float = 0, noise: float = 0.3, jitter: float = 0
) -> Crowd:
    """Four more accounts give one answer, give or take the jitter, on every other task."""
    rng, half = np.random.default_rng(len(truth)), truth[::2]
    shared = half * rng.lognormal(bias, noise, len(half))
    own = (np.round(shared * rng.lognormal(0, jitter, len(half))) for _ in RING)
    ring = (
        pd.DataFrame({"task": half.index, "worker": n, "value": v})
        for n, v in zip(RING, own, strict=True)
    )
    claims = pd.concat([claims, *ring], ignore_index=True)
    return claims.iloc[truth.index.get_indexer(claims.task).argsort(kind="stable")], truth


def alike(seed: int) -> Crowd:
    """An unbiased crowd. Its first 50 tasks all have the truth 30, like a calibration target."""
    rng = np.random.default_rng(seed)
    truth, who = np.append(np.full(50, 30), rng.uniform(20, 80, 950)), panels(rng, 1000, 60, 4)
    return to_crowd(rng.normal(truth[:, None], 3, who.shape), who, truth)


def dated(claims: pd.DataFrame, first: int = 0) -> pd.DataFrame:
    """One claim each second."""
    seconds = pd.to_timedelta(first + np.arange(len(claims)), "s")
    return claims.assign(time=pd.Timestamp("2025-01-01", tz="UTC") + seconds)


def answers(truth: pd.Series) -> pd.DataFrame:
    return truth.rename_axis("task").reset_index(name="truth")
