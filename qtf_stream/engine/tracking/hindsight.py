"""A batch fit in which each window also uses the claims after it.

The model is run through the windows backward, then afresh forward, and the two are smoothed.
Abilities and forecasts are those of the forward pass.
"""

import numpy as np

from qtf_stream.claims.batch import NO_TIME
from qtf_stream.claims.grid import DAY, MONDAY
from qtf_stream.engine.tracking import freeing
from qtf_stream.engine.tracking.readings import Readings
from qtf_stream.engine.tracking.tracker import Tracker
from qtf_stream.model.numeric.arrays import Ints
from qtf_stream.model.temporal.smoother import Estimates, Pass, smooth

SUNDAY = MONDAY - DAY  # a week that is mirrored about its start keeps its weekend


class Hindsight(Tracker):
    def _absorb(self, changed: Ints) -> Ints:
        store, rows = self._store, self._arrays.windows.rows
        if store.counters.absorbed >= store.counters.frontier:
            return super()._absorb(changed)
        slots = self._with_a_future(self._between(NO_TIME))[::-1].copy()
        numbers = rows["number"][slots]
        self._learn(slots, self._mirrored(numbers), self._read_mirrored)
        known = self._known_numbers(slots)
        backward = self._pass(slots, len(known) - known.searchsorted(numbers))
        freeing.forget_all(store)
        heard = super()._absorb(changed)
        forward = self._pass(slots, known.searchsorted(numbers, "right"))
        for name, column in smooth(forward, backward)._asdict().items():
            rows[name][slots] = column
        return heard

    def _with_a_future(self, slots: Ints) -> Ints:
        """Leave out the silent windows after a place's last claim."""
        places, numbers = (self._arrays.windows.rows[name][slots] for name in ("place", "number"))
        heard = self._arrays.tasks.rows["claims"][slots] > 0
        last = np.full(self._store.places.size, NO_TIME)
        np.maximum.at(last, places[heard], numbers[heard])
        return np.asarray(slots[numbers <= last[places]])

    def _mirrored(self, numbers: Ints) -> Ints:
        return np.asarray(2 * self._store.counters.frontier - numbers)

    def _read_mirrored(self, slots: Ints) -> Readings:
        readings = self._read(slots)
        readings.windows["number"] = self._mirrored(readings.windows["number"])
        readings.windows["clock"] = 2 * SUNDAY - readings.windows["clock"]
        return readings

    def _known_numbers(self, slots: Ints) -> Ints:
        """Of the windows on all shards that an answer or a reference has made exact, in order."""
        rows = self._arrays.windows.rows
        exact = slots[rows["lower"][slots] == rows["upper"][slots]]
        return np.sort(self._store.peers.allreduce(rows["number"][exact], np.concatenate))

    def _pass(self, slots: Ints, answers: Ints) -> Pass:
        """What the model has just made of these windows."""
        a, (claims, starts) = self._arrays, self._store.rows_of(slots)
        window_of, sizes = np.repeat(np.arange(len(slots)), np.diff(starts)), np.diff(starts)
        own = np.bincount(window_of, a.claims.terms["weight"][claims], len(slots))
        estimates = Estimates(*(a.windows.rows[name][slots] for name in Estimates._fields))
        return Pass(estimates, np.where(sizes, np.clip(own, 0, 1), 1.0), answers)
