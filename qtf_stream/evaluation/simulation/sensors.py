"""A simulated city's car parks have sizes, names and positions, and three fixed sensors each.

A loop counts cars, a sign counts free spaces, and a camera gives percent. Now and then a place's
sensors all fall silent, and at some places one of them fails for a while.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from qtf_stream.claims.batch import TIME
from qtf_stream.model.numeric.arrays import Bools, Floats, Ints

NAMES = (
    *("Airport", "Castle Street", "Central Station", "Harbour", "Hospital", "Market Square"),
    *("Museum", "Old Town", "Riverside", "Stadium", "University", "Zoo"),
)
KINDS = {"loop": "count", "sign": "free", "camera": "percent"}  # and their units
CENTRE, RADIUS = (52.0, -1.0), 0.03  # in degrees
CYCLE = 288  # windows, after which the outages and faults come round again
OUTAGE, FAULT = (12, 36), 72  # how many windows they last
FAULTS, FAULT_PERIOD = (1, 3, 5), 7  # of so many places, these have one frozen, dead and drifting


class Sensors:
    def __init__(self, tasks: Sequence[str], seed: int) -> None:
        rng, n = np.random.default_rng([seed, 1]), len(tasks)
        self._rng, self._tasks = rng, pa.array(tasks)
        self.capacities: Floats = np.round(40 * 30 ** rng.random(n), -1)
        self._positions = (CENTRE + rng.uniform(-RADIUS, RADIUS, (n, 2))).round(4)
        self._workers = pa.array([f"{task} {kind}" for task in tasks for kind in KINDS])
        self._gain, self._noise = rng.normal(1, 0.05, (n, 3)), rng.uniform(1, 4, (n, 3))
        self._outage = rng.integers(CYCLE // 8, CYCLE, n), rng.integers(*OUTAGE, n)
        self._fault = rng.integers(CYCLE // 3, CYCLE - FAULT // 2, n), rng.integers(3, size=n)

    def places(self) -> pa.Table:
        """A table of tasks."""
        rounds = (divmod(k, len(NAMES)) for k in range(len(self._tasks)))
        names = [f"{NAMES[k]} {again + 1}" if again else NAMES[k] for again, k in rounds]
        columns = {"task": self._tasks, "name": names, "capacity": self.capacities}
        return pa.table(
            columns | dict(zip(("latitude", "longitude"), self._positions.T, strict=True))
        )

    def sources(self, reporters: Sequence[str]) -> pa.Table:
        """A table of workers, which has the people who report in percent too."""
        units = [*KINDS.values()] * len(self._tasks) + ["percent"] * len(reporters)
        return pa.table({"worker": [*self._workers.to_pylist(), *reporters], "unit": units})

    def are_silent(self, place: Ints, window: Ints) -> Bools:
        start, length = self._outage
        return np.asarray(
            (window >= start[place]) & ((window - start[place]) % CYCLE < length[place])
        )

    def claims(self, place: Ints, window: Ints, times: Ints, percent: Floats) -> pa.Table:
        """What the sensors say in these windows, counted from the first, of places this full."""
        heard = np.flatnonzero(~self.are_silent(place, window)).repeat(len(KINDS))
        place, window, kind = place[heard], window[heard], np.arange(len(heard)) % len(KINDS)
        seen = self._rng.normal(self._gain[place, kind] * percent[heard], self._noise[place, kind])
        age = (window - self._fault[0][place]) % CYCLE
        failing = (
            (window >= self._fault[0][place]) & (age < FAULT) & (kind == self._fault[1][place])
        )
        faults = [failing & (place % FAULT_PERIOD == fault) for fault in FAULTS]
        seen = np.clip(np.select(faults, [80, 0, seen + 50 * age / FAULT], seen), 0, 100)
        cars = np.round(seen * self.capacities[place] / 100)
        columns = {
            "task": self._tasks.take(place),
            "worker": self._workers.take(len(KINDS) * place + kind),
            "value": np.choose(kind, [cars, self.capacities[place] - cars, seen.round()]),
            "time": pa.array(times[heard], TIME),
        }
        return pa.table(columns)
