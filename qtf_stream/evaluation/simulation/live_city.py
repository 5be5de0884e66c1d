"""The live city reports on its car parks in real time and without end, for `qtf demo --serve`."""

import time

import numpy as np
import pyarrow as pa

from qtf_stream.claims.batch import TIME
from qtf_stream.claims.records.base import TableRecords
from qtf_stream.engine.durations import now
from qtf_stream.evaluation.simulation.simulator import names
from qtf_stream.model.numeric.arrays import Floats, Ints
from qtf_stream.pipeline.protocols import Deliveries, Delivery, Positions

PLACES = (
    *("Airport", "Castle Street", "Central Station", "Harbour", "Hospital", "Market Square"),
    *("Museum", "Old Town", "Riverside", "Stadium", "University", "Zoo"),
)
REPORTERS = 60
STUCK, INVERTED, NOISY = [7, 38], [19, 52], [26, 44]
RATE = 10  # claims a second, in all
MISTYPED = 0.003  # the share that are ten times too high, and so mostly out of bounds
HISTORY = 1_200_000_000  # microseconds
CYCLE_SECONDS = 480, 1200
POLL_SECONDS = 0.05
TICK = 500_000  # microseconds between deliveries


class LiveCity:
    """This is a `Source` whose first delivery holds some history."""

    def __init__(self, seed: int) -> None:
        rng = self._rng = np.random.default_rng(seed)
        low, high = (35, 15, CYCLE_SECONDS[0], 0), (65, 30, CYCLE_SECONDS[1], 1)
        self._cycles = rng.uniform(low, high, (len(PLACES), 4))
        self._bias, self._noise = rng.normal(0, 6, REPORTERS), rng.uniform(3, 9, REPORTERS)
        self._noise[NOISY] = 35
        self._start, self._sent = now(), 0

    def deliveries(self, size: int, positions: Positions) -> Deliveries:
        reached = self._start - HISTORY
        while True:
            if now() - reached < TICK:
                time.sleep(POLL_SECONDS)
                yield Delivery(None, {}, backlog=())
                continue
            start, reached = max(reached, now() - HISTORY), now()  # the machine may have slept
            claims = self._claims(start, reached)
            numbers = self._sent + 1 + np.arange(len(claims))
            self._sent += len(claims)
            records = TableRecords(claims, "the simulated city", numbers) if claims else None
            yield Delivery(records, {}, backlog=())

    def progress(self) -> None:
        return None

    def _claims(self, start: int, end: int) -> pa.Table:
        rng = self._rng
        times = np.sort(rng.integers(start, end, rng.poisson(RATE * (end - start) / 1e6)))
        place, who = rng.integers((len(PLACES), REPORTERS), size=(len(times), 2)).T
        value = self._truth(place, times) + rng.normal(self._bias[who], self._noise[who])
        value = np.where(np.isin(who, INVERTED), 100 - value, value)
        value = np.where(np.isin(who, STUCK), 50, np.clip(value, 0, 100).round())
        value[(rng.random(len(times)) < MISTYPED) & (value > 10)] *= 10
        columns = {"task": pa.array(PLACES).take(place), "value": value}
        columns |= {"worker": names("reporter", REPORTERS).take(who), "time": pa.array(times, TIME)}
        return pa.table(columns)

    def _truth(self, place: Ints, times: Ints) -> Floats:
        level, amplitude, seconds, phase = self._cycles[place].T
        turns = (times - self._start) / 1e6 / seconds + phase
        return np.asarray(level + amplitude * np.sin(2 * np.pi * turns))
