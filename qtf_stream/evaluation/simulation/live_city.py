"""The live city reports on its car parks in real time and without end, for `qtf demo --serve`."""

import time

import numpy as np
import pyarrow as pa

from qtf_stream.claims.batch import TIME
from qtf_stream.claims.records.base import TableRecords
from qtf_stream.engine.durations import now
from qtf_stream.evaluation.simulation.sensors import NAMES, Sensors
from qtf_stream.evaluation.simulation.simulator import names
from qtf_stream.model.numeric.arrays import Floats, Ints
from qtf_stream.pipeline.protocols import Deliveries, Delivery, Positions

PLACES = NAMES
REPORTERS = 60
STUCK, INVERTED, NOISY = [7, 38], [19, 52], [26, 44]
RATE = 10  # the reporters' claims a second, in all
WINDOW = 10_000_000  # microseconds between a sensor's readings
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
        self._sensors = Sensors(PLACES, seed)

    def tables(self) -> dict[str, pa.Table]:
        """By the names of their files."""
        sources = self._sensors.sources(names("reporter", REPORTERS).to_pylist())
        return {"places.csv": self._sensors.places(), "sources.csv": sources}

    def deliveries(self, size: int, positions: Positions) -> Deliveries:
        reached = self._start - HISTORY
        while True:
            if now() - reached < TICK:
                time.sleep(POLL_SECONDS)
                yield Delivery(None, {}, backlog=())
                continue
            start, reached = max(reached, now() - HISTORY), now()  # the machine may have slept
            parts = self._reports(start, reached), self._readings(start, reached)
            claims = pa.concat_tables(parts).sort_by("time")
            numbers = self._sent + 1 + np.arange(len(claims))
            self._sent += len(claims)
            records = TableRecords(claims, "the simulated city", numbers) if claims else None
            yield Delivery(records, {}, backlog=())

    def progress(self) -> None:
        return None

    def _reports(self, start: int, end: int) -> pa.Table:
        rng = self._rng
        times = np.sort(rng.integers(start, end, rng.poisson(RATE * (end - start) / 1e6)))
        place, who = rng.integers((len(PLACES), REPORTERS), size=(len(times), 2)).T
        value = self._truth(place, times) + rng.normal(self._bias[who], self._noise[who])
        value = np.where(np.isin(who, INVERTED), 100 - value, value)
        value = np.where(np.isin(who, STUCK), 50, np.clip(value, 0, 100).round())
        value[(rng.random(len(times)) < MISTYPED) & (value > 10)] *= 10
        columns = {"task": pa.array(PLACES).take(place)}
        columns |= {"worker": names("reporter", REPORTERS).take(who), "value": value}
        reports = pa.table(columns | {"time": pa.array(times, TIME)})
        return reports.filter(~self._sensors.are_silent(place, self._window(times)))

    def _readings(self, start: int, end: int) -> pa.Table:
        ticks = np.arange(-(-start // WINDOW) * WINDOW, end, WINDOW)
        place, times = np.tile(np.arange(len(PLACES)), len(ticks)), ticks.repeat(len(PLACES))
        return self._sensors.claims(place, self._window(times), times, self._truth(place, times))

    def _window(self, times: Ints) -> Ints:
        return times // WINDOW - (self._start - HISTORY) // WINDOW

    def _truth(self, place: Ints, times: Ints) -> Floats:
        level, amplitude, seconds, phase = self._cycles[place].T
        turns = (times - self._start) / 1e6 / seconds + phase
        return np.asarray(level + amplitude * np.sin(2 * np.pi * turns))
