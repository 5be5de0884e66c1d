"""From the claims of some windows to the model's readings, and their weights back to the claims."""

import math

import numpy as np
import pyarrow as pa

from qtf_stream.engine.store.claim_store import ClaimStore
from qtf_stream.engine.store.ids import name_numbers
from qtf_stream.model.feeds.records import READING, WINDOW
from qtf_stream.model.numeric.arrays import Floats, Ints, Table
from qtf_stream.model.numeric.jit import kernel


class Readings:
    """The model's input for the windows in these slots, which are in order of time."""

    def __init__(self, store: ClaimStore, slots: Ints, answers: Floats) -> None:
        self._store, self.slots, a = store, slots, store.arrays
        sizes, places = a.tasks.rows["claims"][slots], a.windows.rows["place"][slots]
        self._claims, workers = np.empty((2, sizes.sum()), np.int32)
        self._values, self._window_of = (
            np.empty(len(workers)),
            np.repeat(np.arange(len(slots)), sizes),
        )
        _gather(a.claims.active, a.tasks.rows, slots, self._claims, workers, self._values)
        self.workers, pairs = workers, _pairs_of(store, workers, places[self._window_of])
        values, self._reading_of = self._values, np.arange(len(workers))
        if store.options.repeats == "all":
            firsts, values, self._reading_of = _medians(self._window_of, pairs, values)
            pairs, sizes = pairs[firsts], np.bincount(self._window_of[firsts])

        self.rows, self.windows = np.zeros(len(values), READING), np.zeros(len(slots), WINDOW)
        self.rows["value"], self.rows["pair"] = values, pairs
        self.windows["place"], self.windows["answer"] = places, answers
        self.windows["number"], self.windows["stop"] = (
            a.windows.rows["number"][slots],
            sizes.cumsum(),
        )
        self.windows["start"], self.longest = self.windows["stop"] - sizes, sizes.max(initial=0)

    def store_results(self) -> None:
        """Give the store each window's truth and interval, and each claim's part in them."""
        a, windows, of = self._store.arrays, self.windows, self._reading_of
        known = ~np.isnan(windows["answer"])
        for name in ("truth", "lower", "upper", "least_width"):
            a.windows.rows[name][self.slots] = np.where(known, windows["answer"], windows[name])
        corrected = self._values - self.rows["h"][of] + windows["shift"][self._window_of]
        weights = self.rows["weight"][of] / np.bincount(of)[of] * ~known[self._window_of]
        a.claims.terms["corrected"][self._claims] = corrected
        a.claims.terms["weight"][self._claims] = weights


def _pairs_of(store: ClaimStore, workers: Ints, places: Ints) -> Ints:
    """Each claim's row among the pairs, adding those that are new. Anonymous claims share row 0."""
    named, pairs = ~store.is_anonymous(workers), np.zeros(len(workers), np.int32)
    pairs[named] = pair_rows(store, store.workers.names(workers[named]), places[named])
    return pairs


def pair_rows(store: ClaimStore, workers: pa.LargeStringArray, places: Ints) -> Ints:
    """The rows of these pairs. New ones are added, and so are their sources."""
    first, slots = store.pairs.size, store.pairs.encode_sparingly(workers, places.astype(np.int64))
    if store.pairs.size > first:
        names = store.pairs.all_names()[first:]
        sources = source_rows(store, names)
        store.arrays.reserve(pairs=store.pairs.size + 1)
        new = store.arrays.feeds.pairs[first + 1 : store.pairs.size + 1]
        new["source"], new["name"] = sources, name_numbers(names)
    return slots + 1


def source_rows(store: ClaimStore, workers: pa.LargeStringArray) -> Ints:
    """The rows of these sources, adding those that are new."""
    slots = store.sources.encode(workers)
    store.arrays.reserve(sources=store.sources.size + 1)
    return slots + 1


def _medians(windows: Ints, pairs: Ints, values: Floats) -> tuple[Ints, Floats, Ints]:
    """One reading for each source in each window, which is the median of its claims there.

    Returns one claim of each reading, the readings' values, and each claim's reading.
    """
    order = np.lexsort((values, pairs, windows))
    is_first = (np.diff(windows[order], prepend=-1) != 0) | (np.diff(pairs[order], prepend=-1) != 0)
    is_first |= pairs[order] == 0
    starts, reading_of = np.flatnonzero(is_first), np.empty(len(order), np.int64)
    twice_middle = starts + np.append(starts[1:], len(order)) - 1
    reading_of[order], values = np.cumsum(is_first) - 1, values[order]
    return (
        order[starts],
        (values[twice_middle // 2] + values[(twice_middle + 1) // 2]) / 2,
        reading_of,
    )


@kernel
def _gather(
    active: Table, tasks: Table, slots: Ints, claims: Ints, workers: Ints, values: Floats
) -> None:
    k = 0
    for t in slots:
        i = tasks[t].head
        while i:
            if not math.isnan(active[i].value):
                claims[k], workers[k], values[k] = i, active[i].worker, active[i].value
                k += 1
            i = active[i].next_in_task
