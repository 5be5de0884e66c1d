"""From the claims of some windows to the model's readings, and their weights back to the claims."""

import math

import numpy as np
import pyarrow as pa

from qtf_stream.engine.store.claim_store import ClaimStore
from qtf_stream.engine.store.ids import name_numbers
from qtf_stream.model.crowds.voices import REFERENCE
from qtf_stream.model.feeds.records import READING, WINDOW
from qtf_stream.model.intervals import within
from qtf_stream.model.numeric.arrays import Bools, Floats, Ints, Table
from qtf_stream.model.numeric.jit import kernel


class Readings:
    """The model's input for the windows in these slots, which are in order of time."""

    def __init__(self, store: ClaimStore, slots: Ints, answers: Floats) -> None:
        self._store, self.slots, a = store, slots, store.arrays
        sizes, places = a.tasks.rows["claims"][slots], a.windows.rows["place"][slots]
        self._claims, self.workers = np.empty((2, sizes.sum()), np.int32)
        self._values = np.empty(len(self.workers))
        self._window_of = np.repeat(np.arange(len(slots)), sizes)
        _gather(a.claims.active, a.tasks.rows, slots, self._claims, self.workers, self._values)
        self.windows = _windows(store, slots, answers)
        workers, named = self.workers, ~store.is_anonymous(self.workers)
        if store.options.worker_table:
            workers, named = self._take_references(named)
        pairs, values = np.zeros(len(workers), np.int32), self._values  # anonymous claims share 0
        names = store.workers.names(workers[named])
        pairs[named] = pair_rows(store, names, places[self._window_of[named]])
        self._reading_of, window_of = np.arange(len(workers)), self._window_of
        if store.options.repeats == "all":
            firsts, values, self._reading_of = _medians(window_of, pairs, values)
            pairs, workers, window_of = pairs[firsts], workers[firsts], window_of[firsts]

        self.rows, sizes = np.zeros(len(values), READING), np.bincount(window_of, None, len(slots))
        self.rows["value"], self.rows["pair"] = values, pairs
        if store.options.worker_table:
            self.rows["belief"][pairs > 0] = a.workers.beliefs.take(workers[pairs > 0])
        self.windows["stop"] = sizes.cumsum()
        self.windows["start"], self.longest = self.windows["stop"] - sizes, sizes.max(initial=0)

    def _take_references(self, named: Bools) -> tuple[Ints, Bools]:
        """Make the references' claims answers. Returns the workers and `named` of what is left.

        In a window with no other claims they stay, as anonymous readings, for the filters.
        """
        a, windows, of = self._store.arrays, self.windows, self._window_of
        reference = a.workers.rows["roles"][self.workers] & REFERENCE > 0
        counts = np.bincount(of[reference], None, len(windows))
        totals = np.bincount(of[reference], self._values[reference], len(windows))
        wanted = (counts > 0) & np.isnan(windows["answer"])
        windows["answer"][wanted] = totals[wanted] / counts[wanted]
        windows["checks"] = np.bincount(of[~reference], None, len(windows)) > 0
        a.claims.terms[self._claims[reference]] = 0
        a.claims.terms["corrected"][self._claims[reference]] = self._values[reference]
        kept = ~(reference & windows["checks"][of])
        self._claims, self._values, self._window_of = (
            self._claims[kept],
            self._values[kept],
            of[kept],
        )
        return self.workers[kept], (named & ~reference)[kept]

    def store_results(self) -> None:
        """Give the store each window's truth and interval, and each claim's part in them."""
        a, of = self._store.arrays, self._reading_of
        _store_windows(self.windows, self.slots, a.windows.rows)
        claims = self._claims, self._values, self._window_of, of
        _store_terms(self.windows, self.rows, np.bincount(of), *claims, a.claims.terms)


def _windows(store: ClaimStore, slots: Ints, answers: Floats) -> Table:
    options, held = store.options, store.arrays.windows.rows
    windows, numbers = np.zeros(len(slots), WINDOW), held["number"][slots]
    windows["place"], windows["number"] = held["place"][slots], numbers
    windows["clock"] = options.grid.clock(numbers)
    if ahead := options.micros.horizon // options.micros.window:
        windows["later_clock"] = options.grid.clock(numbers + ahead)
    capacities = store.capacities(slots) if options.task_table else np.nan
    windows["low"], windows["high"] = within(*options.limits, capacities)
    windows["percent"] = np.nan_to_num(100 / capacities, nan=1.0)
    windows["answer"], windows["checks"] = answers, True
    return windows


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


@kernel
def _store_windows(windows: Table, slots: Ints, stored: Table) -> None:
    for k, window in enumerate(windows):
        row = stored[slots[k]]
        if math.isnan(window.answer):
            row.truth, row.lower, row.upper = window.truth, window.lower, window.upper
            row.least_width = window.least_width
        else:
            row.truth = row.lower = row.upper = window.answer
            row.least_width = 0.0
        ahead, found = row.ahead, window.ahead
        ahead.forecast = found.forecast
        ahead.forecast_lower, ahead.forecast_upper = found.forecast_lower, found.forecast_upper


@kernel
def _store_terms(
    windows: Table,
    readings: Table,
    sizes: Ints,
    claims: Ints,
    values: Floats,
    window_of: Ints,
    reading_of: Ints,
    terms: Table,
) -> None:
    """The claims behind one reading, of which there are `sizes`, share its weight."""
    for k, i in enumerate(claims):
        window, reading, term = windows[window_of[k]], readings[reading_of[k]], terms[i]
        term.corrected, term.flag = values[k] - reading.h + window.shift, reading.flag
        term.weight = reading.weight / sizes[reading_of[k]] * math.isnan(window.answer)
