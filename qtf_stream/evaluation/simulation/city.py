"""This scenario simulates a day of reports on how full a city's car parks are."""

import numpy as np
import pyarrow as pa

from qtf_stream.claims.batch import TIME
from qtf_stream.evaluation.simulation import simulator
from qtf_stream.evaluation.simulation.sensors import Sensors
from qtf_stream.evaluation.simulation.simulator import START, Crowd, Simulation, names
from qtf_stream.model.numeric.arrays import Floats

WINDOW = np.timedelta64(5 * 60_000_000, "us")
WINDOWS_A_DAY = 288
EVENTS_A_DAY = 0.25  # at each place
LATE, MEAN_DELAY = 0.03, 2 * WINDOW  # the share of claims that are held up, and for how long
REPEATED = 0.02  # the share that are delivered twice
CROWD = Crowd(tasks=20, workers=200, claims_per_task=1.5)


def city(crowd: Crowd, windows: int = WINDOWS_A_DAY, events: float = EVENTS_A_DAY) -> Simulation:
    """Simulate reports in arrival order. A task is a place, and `claims_per_task` is a mean."""
    rng = np.random.default_rng(crowd.seed)
    truth = _occupancy(crowd.tasks, windows, events, rng)
    cells = np.repeat(np.arange(truth.size), rng.poisson(crowd.claims_per_task, truth.size))
    place, window = np.unravel_index(cells, truth.shape)
    who = rng.integers(crowd.workers, size=len(place))
    value = np.round(simulator.percent_reporters(crowd, rng)(truth[place, window], who))
    time = START + ((window + rng.random(len(place))) * WINDOW).astype("timedelta64[s]")

    twice = np.flatnonzero(rng.random(len(place)) < REPEATED)
    sent = np.concatenate((np.arange(len(place)), twice))
    delay = rng.exponential(size=len(sent)) * MEAN_DELAY * (rng.random(len(sent)) < LATE)
    sent = sent[np.argsort(time[sent] + delay, kind="stable")]
    places = names("car-park", crowd.tasks)
    claims = {
        "task": places.take(place),
        "worker": names("worker", crowd.workers).take(who),
        "value": value,
        "time": pa.array(time.astype("datetime64[us]"), TIME),
        "id": names("claim", len(place)),
    }
    place, window = np.indices(truth.shape).reshape(2, -1)
    starts = pa.array(START + window * WINDOW, TIME)
    truths = {"task": places.take(place), "window_start": starts, "truth": truth.ravel().round(1)}
    return Simulation.of(pa.table(claims).take(sent), pa.table(truths))


def equip(simulation: Simulation, seed: int) -> dict[str, pa.Table]:
    """Add fixed sensors to a city. Returns their claims and its tables, by the names of files."""
    truth = simulation.truth
    tasks, starts = truth["task"].combine_chunks().dictionary_encode(), truth["window_start"]
    sensors, place = Sensors(tasks.dictionary.to_pylist(), seed), np.asarray(tasks.indices)
    window, percent = (np.asarray(starts) - START) // WINDOW, np.asarray(truth["truth"])
    times = (np.asarray(starts) + WINDOW // 2).astype(np.int64)
    claims = sensors.claims(place, window, times, percent).sort_by("time")
    cars = pa.array(np.round(percent * sensors.capacities[place] / 100, 1))
    return {
        "sensors.parquet": claims.append_column("id", names("reading", len(claims))),
        "places.csv": sensors.places(),
        "sources.csv": sensors.sources(sorted(simulation.claims["worker"].unique().to_pylist())),
        "cars.csv": truth.set_column(truth.column_names.index("truth"), "truth", cars),
    }


def _occupancy(places: int, windows: int, events: float, rng: np.random.Generator) -> Floats:
    """Return percentages with a daily cycle, and sudden shifts that last one to three hours."""
    day = np.arange(windows) / WINDOWS_A_DAY
    level, amplitude, peak = rng.uniform((40, 15, 0.4), (60, 35, 0.8), (places, 3)).T[:, :, None]
    truth = level + amplitude * np.cos(2 * np.pi * (day - peak))
    for _ in range(rng.poisson(events * places * windows / WINDOWS_A_DAY)):
        row, start = truth[rng.integers(places)], rng.integers(windows)
        row[start : start + rng.integers(12, 37)] += rng.uniform(25, 50) * np.sign(50 - row[start])
    return np.asarray(np.clip(truth, 0, 100))
