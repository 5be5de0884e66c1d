"""A simulated town: places of many sizes, with fixed sensors, passers-by and faults."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

START, WINDOW, A_DAY = pd.Timestamp("2025-03-03", tz="UTC"), pd.Timedelta("15min"), 96
FAULTS = ("frozen", "dead", "drifting", "inverted", "copy")
PEOPLE = 30


@dataclass
class Town:
    claims: pd.DataFrame  # task, worker, value, time
    truth: pd.DataFrame  # task, window_start, truth
    faults: pd.DataFrame  # worker, fault, and the numbers of its first window and its first after


def town(
    seed: int,
    faults: tuple[str, ...] = (),
    sensors: int = 3,
    passers_by: float = 0.3,
    places: int = 10,
    days: int = 5,
    curves: np.ndarray | None = None,
) -> Town:
    """The places take the faults in turn. Each strikes a place's first sensor, after a good spell.

    `passers_by` is the mean number of their claims in one window of one place. `curves` has
    a row for each place, with the share of its capacity that is taken in each window.
    """
    rng, n = np.random.default_rng(seed), days * A_DAY
    habits = rng.lognormal(0, 0.15, PEOPLE), rng.uniform(0.1, 0.3, PEOPLE)
    claims, truths, struck = [], [], []
    for place in range(places):
        task, capacity = f"place-{place}", 40 * 50 ** rng.random()
        truth = np.round(capacity * (_occupancy(rng, n) if curves is None else curves[place]))
        series = {f"sensor-{place}-{k}": _sensor(rng, truth, capacity) for k in range(sensors)}
        start = rng.integers(n // 4, n // 2)
        if faults:
            fault = faults[place % len(faults)]
            struck.append(_strike(series, fault, start, start + n // 3, capacity))
        for worker, values in series.items():
            heard = np.flatnonzero(rng.random(n) > 0.03)
            claims.append(_rows(task, worker, values[heard], heard))
        at = np.repeat(np.arange(n), rng.poisson(passers_by, n))
        who = rng.integers(PEOPLE, size=len(at))
        guesses = np.round(truth[at] * habits[0][who] * rng.lognormal(0, habits[1][who]))
        claims.append(_rows(task, [f"person-{k}" for k in who], guesses, at))
        starts = START + WINDOW * np.arange(n)
        truths.append(pd.DataFrame({"task": task, "window_start": starts, "truth": truth}))
    return Town(
        pd.concat(claims).sort_values("time", kind="stable", ignore_index=True),
        pd.concat(truths, ignore_index=True),
        pd.DataFrame(struck, columns=["worker", "fault", "start", "stop"]),
    )


def with_outages(claims: pd.DataFrame, seed: int) -> pd.DataFrame:
    """Each place is heard for 3 hours on average, and then silent for 2."""
    rng, hours = np.random.default_rng(seed), (claims.time - START) / pd.Timedelta("1h")
    heard = pd.Series(True, claims.index)
    for _, own in hours.groupby(claims.task):
        changes = (0.25 + rng.exponential((3, 2), (int(hours.max()), 2))).cumsum()
        heard[own.index] = changes.searchsorted(own) % 2 == 0
    return claims[heard]


def _occupancy(rng: np.random.Generator, n: int) -> np.ndarray:
    """As a share of the capacity: two peaks a day, on days that are more or less busy."""
    hours = np.arange(n) % A_DAY / 4
    peaks = rng.uniform((7, 15), (12, 20)), rng.uniform(1.5, 3.5, 2), rng.uniform(0.3, 0.6, 2)
    shape = sum(
        height * np.exp(-(((hours - hour) / width) ** 2) / 2)
        for hour, width, height in zip(*peaks, strict=True)
    )
    busy = np.interp(np.arange(n), np.arange(0, n + 12, 12), rng.normal(1, 0.1, -(-n // 12) + 1))
    return np.clip(0.03 + shape * busy, 0, 1)


def _sensor(rng: np.random.Generator, truth: np.ndarray, capacity: float) -> np.ndarray:
    line = rng.normal(1, 0.08) * truth + rng.normal(0, 0.01 * capacity)
    noise = rng.uniform(0.03, 0.12) * (truth + capacity / 10) * rng.standard_t(5, len(truth))
    return np.maximum(np.round(line + noise), 0)


def _strike(
    series: dict[str, np.ndarray], fault: str, start: int, stop: int, capacity: float
) -> tuple[str, str, int, int]:
    worker, values = next(iter(series.items()))
    if fault == "copy":
        series[worker := f"{worker}-relay"], start, stop = values, 0, len(values)
    else:
        failed = {
            "frozen": values[start],
            "dead": 0,
            "drifting": np.round(values[start:stop] + np.linspace(0, capacity / 2, stop - start)),
            "inverted": np.round(np.maximum(capacity - values[start:stop], 0)),
        }
        values[start:stop] = failed[fault]
    return worker, fault, start, stop


def _rows(task: str, worker: object, values: np.ndarray, windows: np.ndarray) -> pd.DataFrame:
    times = START + WINDOW * (windows + 0.5)
    return pd.DataFrame({"task": task, "worker": worker, "value": values, "time": times})
