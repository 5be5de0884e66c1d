"""The tracker's model, as tables to be saved, and back."""

import json
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from qtf_stream.claims.batch import NO_TIME, TEXT, Tables
from qtf_stream.claims.grid import Grid
from qtf_stream.engine.options import Options
from qtf_stream.engine.store.claim_store import ClaimStore
from qtf_stream.engine.store.ids import digest
from qtf_stream.engine.tracking.freeing import forget_answers, live_pairs
from qtf_stream.engine.tracking.readings import pair_rows, source_rows
from qtf_stream.engine.tracking.rounds import lead_rows
from qtf_stream.model.feeds.records import LEADS
from qtf_stream.model.numeric.arrays import Ints, Table
from qtf_stream.state import format as fmt


def capture(store: ClaimStore) -> Tables:
    leads = LEADS * store.places.size * store.options.looks_ahead
    store.arrays.reserve(profiles=store.places.size, leads=leads)
    feeds, pairs = store.arrays.feeds, np.flatnonzero(live_pairs(store))
    sources, places = slice(1, store.sources.size + 1), slice(store.places.size)
    of_pairs = {
        "worker": store.pairs.names(pairs),
        "place": store.places.names(store.pairs.arrays["windows"][pairs]),
    }
    of_sources = {"worker": store.sources.all_names(), "number": feeds.numbers[sources].copy()}
    of_sources |= to_columns(feeds.verdicts[sources])
    of_places = {"place": store.places.all_names()} | to_columns(feeds.places[places])
    of_leads = {"place": store.places.names(np.arange(leads) // LEADS)}
    return {
        fmt.SOURCES: pa.table(of_sources | to_columns(feeds.sources[sources])),
        fmt.PAIRS: pa.table(of_pairs | to_columns(feeds.pairs.take(pairs + 1))).drop_columns(
            "source"
        ),
        fmt.PROFILES: pa.table(of_places | to_columns(feeds.profiles[places], "profile.")),
        fmt.LEADS: pa.table(of_leads | to_columns(feeds.leads[:leads])),
        fmt.POOLED: pa.table(to_columns(feeds.pooled[:1])),
        fmt.TAUGHT: pa.table({"digest": _digests(store.options)}),
    }


def restore(store: ClaimStore, tables: Tables) -> None:
    a = store.arrays
    fill(a.feeds.pooled, np.arange(1), tables[fmt.POOLED])
    if sources := tables.get(fmt.SOURCES):
        rows = source_rows(store, sources["worker"].combine_chunks())
        fill(a.feeds.sources, rows, sources)
        if "since" in sources.column_names:
            fill(a.feeds.verdicts, rows, sources)
        a.feeds.numbers[rows] = sources["number"]
    if places := tables.get(fmt.PROFILES):
        rows = store.place_slots(places["place"].combine_chunks())
        a.reserve(profiles=store.places.size)
        fill(a.feeds.places, rows, places)
        fill(a.feeds.profiles, rows, places, "profile.")
    if store.options.looks_ahead and (leads := tables.get(fmt.LEADS)):
        rows = lead_rows(
            store.place_slots(leads["place"].combine_chunks())[::LEADS].astype(np.int64)
        )
        a.reserve(leads=LEADS * store.places.size)
        fill(a.feeds.leads, rows, leads)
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


def change_grid(store: ClaimStore, old: Grid) -> None:
    """Renumber the windows in a model that was restored from a state with other ones."""
    new, a, feeds = store.options.grid, store.arrays, store.arrays.feeds
    if (old.length, old.calendar) == (new.length, new.calendar):
        return
    places, pairs, absorbed = feeds.places, feeds.pairs, int(a.counters.absorbed)
    for numbers in (
        *(places[name] for name in ("number", "heard", "born")),
        *(part["number"] for part in (places["origin"], places["answers"], pairs)),
        *(pairs["since"], feeds.alarms["since"], feeds.verdicts["since"], feeds.numbers),
    ):
        numbers[numbers != 0] = new.numbers(old.starts(numbers[numbers != 0]))
    a.counters.absorbed = absorbed if absorbed == NO_TIME else new.numbers(old.starts(absorbed))
    places["clock"] = new.clock(places["number"])
    if old.length != new.length:  # a lead is a number of windows
        feeds.leads.fill(0)
    if old.calendar != new.calendar:  # and a profile is by the local clock
        feeds.profiles.fill(0)
        places["held"] = 0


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
