"""The tracker's model, as tables to be saved, and back."""

import json
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from qtf_stream.claims.batch import TEXT, Tables
from qtf_stream.engine.options import Options
from qtf_stream.engine.store.claim_store import ClaimStore
from qtf_stream.engine.store.ids import digest
from qtf_stream.engine.tracking.freeing import forget_answers, live_pairs
from qtf_stream.engine.tracking.readings import pair_rows, source_rows
from qtf_stream.model.numeric.arrays import Ints, Table
from qtf_stream.state import format as fmt


def capture(store: ClaimStore) -> Tables:
    store.arrays.reserve(profiles=store.places.size)
    feeds, pairs = store.arrays.feeds, np.flatnonzero(live_pairs(store))
    sources, places = slice(1, store.sources.size + 1), slice(store.places.size)
    of_pairs = {
        "worker": store.pairs.names(pairs),
        "place": store.places.names(store.pairs.arrays["windows"][pairs]),
    }
    of_sources = {"worker": store.sources.all_names(), "number": feeds.numbers[sources].copy()}
    of_places = {"place": store.places.all_names()} | to_columns(feeds.places[places])
    return {
        fmt.SOURCES: pa.table(of_sources | to_columns(feeds.sources[sources])),
        fmt.PAIRS: pa.table(of_pairs | to_columns(feeds.pairs.take(pairs + 1))).drop_columns(
            "source"
        ),
        fmt.PROFILES: pa.table(of_places | to_columns(feeds.profiles[places], "profile.")),
        fmt.POOLED: pa.table(to_columns(feeds.pooled[:1])),
        fmt.TAUGHT: pa.table({"digest": _digests(store.options)}),
    }


def restore(store: ClaimStore, tables: Tables) -> None:
    a = store.arrays
    fill(a.feeds.pooled, np.arange(1), tables[fmt.POOLED])
    if sources := tables.get(fmt.SOURCES):
        rows = source_rows(store, sources["worker"].combine_chunks())
        fill(a.feeds.sources, rows, sources)
        a.feeds.numbers[rows] = sources["number"]
    if places := tables.get(fmt.PROFILES):
        rows = store.place_slots(places["place"].combine_chunks())
        a.reserve(profiles=store.places.size)
        fill(a.feeds.places, rows, places)
        fill(a.feeds.profiles, rows, places, "profile.")
    if pairs := tables.get(fmt.PAIRS):
        at = store.place_slots(pairs["place"].combine_chunks())
        rows = pair_rows(store, pairs["worker"].combine_chunks(), at)
        fill(a.feeds.pairs, rows, pairs)
        a.feeds.flags[rows] = pairs["flag"]
        fill(a.feeds.alarms, rows, pairs)
    if (taught := tables.get(fmt.TAUGHT)) and not np.isin(
        taught["digest"], _digests(store.options)
    ).all():
        forget_answers(store)


def to_columns(rows: Table, prefix: str = "") -> dict[str, pa.Array]:
    """A column for each field, which is a list where the field is an array."""
    columns = {}
    for name, field in _fields(rows, prefix):
        cells = pa.array(field.flatten())
        columns[name] = (
            pa.FixedSizeListArray.from_arrays(cells, *field.shape[1:]) if field.ndim > 1 else cells
        )
    return columns


def fill(rows: Table, at: Ints, saved: pa.Table, prefix: str = "") -> None:
    for name, field in _fields(rows, prefix):
        if name != "source":  # a slot, which the pair has been given already
            cells = saved[name].combine_chunks()
            field[at] = np.reshape(cells.flatten(), (len(at), -1)) if field.ndim > 1 else cells


def _fields(rows: Table, prefix: str) -> Iterator[tuple[str, Table]]:
    """Views of the innermost fields, by their dotted names."""
    for name in rows.dtype.names:
        if rows[name].dtype.names:
            yield from _fields(rows[name], f"{prefix}{name}.")
        else:
            yield prefix + name, rows[name]


def _digests(options: Options) -> Ints:
    return digest(pa.array(map(json.dumps, options.known.items()), TEXT)).astype(np.int64)
