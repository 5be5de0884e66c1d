"""Freeing what the model knows of what has fallen silent, or is withdrawn."""

import numpy as np
import pyarrow as pa

from qtf_stream.claims.batch import NO_TIME, TEXT
from qtf_stream.engine.store.arrays import FEEDS
from qtf_stream.engine.store.claim_store import ClaimStore
from qtf_stream.engine.store.ids import IdEncoder, name_numbers
from qtf_stream.engine.tracking.steps import has_expired
from qtf_stream.model.feeds.records import LEADS
from qtf_stream.model.numeric.arrays import Bools, Ints

FREED = 0.2  # pairs are looked over after as many readings, and freed once this share has expired


def live_pairs(store: ClaimStore, slots: Ints | slice | None = None) -> Bools:
    """Which of these pairs, or of all, have had a final reading and have not expired since."""
    feeds, slots = store.arrays.feeds, slice(store.pairs.size) if slots is None else slots
    pairs, places = feeds.pairs[1:], store.pairs.arrays["windows"][slots]
    visit, readings = pairs["visit"][slots].copy(), pairs["noise"]["weight"][slots]
    missed = feeds.places["visits"].copy()[places] - visit
    silence = store.counters.absorbed - 1 - pairs["number"][slots]
    return np.asarray((visit > 0) & ~has_expired(missed, silence, readings))


def free_silent_pairs(store: ClaimStore, readings: int) -> None:
    """Free them if that is due, now that there have been so many more final readings."""
    counters, size, feeds = store.counters, store.pairs.size, store.arrays.feeds
    counters.unswept += readings
    if readings and len(flagged := np.flatnonzero(feeds.flags[1:])):
        silent = ~live_pairs(store, flagged) & (feeds.pairs["visit"][flagged + 1] > 0)
        feeds.flags[flagged[silent] + 1] = 0
    if counters.unswept > size:
        counters.unswept, kept = 0, live_pairs(store) | (feeds.flags[1 : size + 1] != 0)
        if np.count_nonzero(~kept & (feeds.pairs["visit"][1 : size + 1] > 0)) > FREED * size:
            _keep_pairs(store, kept)


def forget_source(store: ClaimStore, worker: str) -> None:
    """Leave nothing of a worker but the mark that its readings made on the places' levels."""
    name, feeds = pa.array([worker], TEXT), store.arrays.feeds
    (number,) = name_numbers(name)
    seats, twins = feeds.places["answers"]["seats"], feeds.pairs["twin"] == number
    feeds.places["answers"][(seats == number).any(axis=1)] = 0
    feeds.pairs["twin"][twins] = feeds.pairs["ties"][twins] = feeds.alarms["twin"][twins] = 0
    drop_sources(store, name)


def drop_sources(store: ClaimStore, workers: pa.LargeStringArray) -> None:
    """Their pairs go with them."""
    kept, slots = np.ones(store.sources.size + 1, bool), store.sources.find(workers)
    kept[slots[slots >= 0] + 1] = False
    _keep_pairs(store, kept[store.arrays.feeds.pairs["source"][1 : store.pairs.size + 1]])
    store.arrays.keep("sources", kept)
    store.sources, sources = store.sources.keep(kept[1:]), store.arrays.feeds.pairs["source"]
    sources -= np.cumsum(~kept, dtype=np.int32)[sources]


def drop_places(store: ClaimStore, gone: Bools) -> None:
    """Their pairs go with them, and the others are renumbered in order."""
    if not gone.any():
        return
    _keep_pairs(store, ~gone[store.pairs.arrays["windows"][: store.pairs.size]])
    old, store.pairs = store.pairs, IdEncoder()
    places = old.arrays["windows"][: old.size]
    store.pairs.encode(old.all_names(), places - np.cumsum(gone)[places])
    store.arrays.keep("profiles", ~gone)
    if store.options.looks_ahead:
        store.arrays.keep("leads", np.repeat(~gone, LEADS))


def forget_all(store: ClaimStore) -> None:
    """Go back to before the first window."""
    for name in FEEDS:
        store.arrays.named[name].fill(0)
    store.pairs, store.sources = IdEncoder(), IdEncoder()
    store.counters.absorbed = NO_TIME


def forget_answers(store: ClaimStore) -> None:
    """An answer that was changed or removed may have been wrong, and cannot be unlearnt alone."""
    pooled, places = store.arrays.feeds.pooled, store.arrays.feeds.places
    scales, negatives = places["answers"]["scale"].copy(), pooled["totals"]["negatives"].copy()
    pooled["answers"] = pooled["latest"] = pooled["totals"] = places["answers"] = 0
    places["answers"]["scale"], pooled["totals"]["negatives"] = scales, negatives


def _keep_pairs(store: ClaimStore, kept: Bools) -> None:
    store.arrays.keep("pairs", np.append(True, kept))
    store.pairs = store.pairs.keep(kept)
