"""The published rows, as Arrow tables."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from qtf_stream.claims.batch import (
    CHANGES,
    FORECAST_COLUMNS,
    KEYS,
    LEAST_WIDTH,
    NO_TIME,
    TEXT,
    TIME,
    Tables,
    key_of,
    last_rows,
    schema_of,
)
from qtf_stream.engine import listed
from qtf_stream.engine.options import Options
from qtf_stream.engine.results.changes import update_abilities, update_truths
from qtf_stream.engine.store.claim_store import ClaimStore
from qtf_stream.engine.store.schema import FINAL
from qtf_stream.model.health import FLAGS
from qtf_stream.model.numeric.arrays import Bools, Floats, Ints, Table
from qtf_stream.model.scales import SCALES

SCALE_NAMES, FLAG_NAMES = pa.array(SCALES, TEXT), pa.array(FLAGS, TEXT)


def changed_rows(store: ClaimStore, quantiles: Floats, known: Floats, exact: bool) -> Tables:
    """Publish the rows that have moved enough or, if `exact`, at all."""
    a, published = store.arrays, store.arrays.published
    tasks, workers = np.empty(store.tasks.size, np.int32), np.empty(store.workers.size, np.int32)
    parts = a.graph, a.windows, a.calibration, published, a.settings, a.priors
    tasks = tasks[: update_truths(*parts, quantiles, known, exact, tasks)]
    if store.options.fill:  # or the silent windows would all come after the others
        tasks = tasks[np.argsort(a.windows.rows["number"][tasks], kind="stable")]
    scale, newest = a.settings.multiplicative, a.counters.newest
    about = a.workers, a.calibration, published.abilities
    count = update_abilities(*about, scale, a.priors.s2, newest, exact, workers)
    return {"truths": truths_of(store, tasks), "abilities": _abilities_of(store, workers[:count])}


def results(store: ClaimStore) -> Tables:
    """The last published row of every worker, and of every task that is not final."""
    published, stages = store.arrays.published, store.arrays.tasks.rows["stage"]
    truths = truths_of(store, np.flatnonzero(published.truths["shown"] & (stages != FINAL)))
    abilities = _abilities_of(store, np.flatnonzero(published.abilities["claims"]))
    tables = {"truths": truths, "abilities": abilities}
    return {name: table.drop_columns("deleted") for name, table in tables.items()}


def latest(store: ClaimStore) -> pa.Table:
    """Each place's newest row."""
    rows, published = results(store)["truths"], store.arrays.published
    slots, numbers = (
        np.flatnonzero(published.latest["shown"]),
        store.arrays.windows.places["latest"],
    )
    names = {"task": store.places.names(slots), **store.window_columns(numbers, slots)}
    held = published.latest.take(slots), published.latest_forecasts.take(slots)
    finals = _truths(store.options, names | {"final": pa.repeat(True, len(slots))}, *held)
    finals = finals.drop_columns("deleted")
    return last_rows(pa.concat_tables([finals, rows.sort_by("window_start")]), ["task"])


def coverage(checked: float, covered: float) -> dict[str, float | None]:
    """For a summary: the known answers that intervals were tested on, and the share they held."""
    return {"checked": int(checked), "coverage": float(covered / checked) if checked else None}


def no_changes(options: Options) -> Tables:
    return {name: schema_of(name, options.columns).empty_table() for name in KEYS}


def merge(changes: list[Tables]) -> Tables:
    """Successive changes as one, in which each key has its last row."""
    if len(changes) == 1:
        return changes[0]
    merged = {}
    for name in dict.fromkeys(name for part in changes for name in part):
        rows = pa.concat_tables(part[name] for part in changes if name in part)
        merged[name] = last_rows(rows, key_of(name, rows.column_names)) if name in KEYS else rows
    return merged


def truths_of(store: ClaimStore, slots: Ints) -> pa.Table:
    a, columns = store.arrays, store.task_columns(slots)
    if store.options.closes:
        columns["final"] = pa.array(a.tasks.rows["stage"][slots] == FINAL)
    forecasts = a.published.forecasts.take(slots) if store.options.horizon else None
    return _truths(store.options, columns, a.published.truths.take(slots), forecasts)


def percent(options: Options, tasks: pa.LargeStringArray, truths: Floats) -> pa.Array:
    """Of each task's capacity; null where there is none, or no truth."""
    capacities = listed.capacities(options, tasks)
    return pa.array(100 * truths / np.where(capacities > 0, capacities, np.nan), from_pandas=True)


def _abilities_of(store: ClaimStore, slots: Ints) -> pa.Table:
    rows = store.arrays.published.abilities.take(slots)
    deleted = rows["claims"] == 0
    columns = {"worker": store.workers.names(slots), **_numbers(rows, deleted, "bias", "precision")}
    columns["scale"] = SCALE_NAMES.take(rows["multiplicative"].astype(np.int8))
    columns["flag"] = FLAG_NAMES.take(rows["flag"])
    undated = (rows["flag"] == 0) | (rows["since"] == NO_TIME)
    columns["flagged_since"] = pa.array(rows["since"], TIME, mask=undated)
    columns["copy_of"] = pa.nulls(len(rows), TEXT)
    if rows["twin"].any():
        known = pa.array(store.arrays.workers.rows["name"][: store.workers.size])
        twins = pa.array(rows["twin"], mask=rows["twin"] == 0)
        columns["copy_of"] = store.workers.names(pc.index_in(twins, known))
    return _table(CHANGES["abilities"], columns, rows, deleted)


def _truths(options: Options, keys: dict[str, pa.Array], rows: Table, forecasts: Table) -> pa.Table:
    deleted = ~rows["shown"]
    columns = keys | _numbers(rows, deleted, "truth", "lower", "upper", LEAST_WIDTH)
    if options.horizon:
        columns |= _numbers(forecasts, deleted, *FORECAST_COLUMNS)
    if options.task_table:
        columns["percent"] = percent(
            options, keys["task"], np.where(deleted, np.nan, rows["truth"])
        )
    return _table(schema_of("truths", columns), columns, rows, deleted)


def _numbers(rows: Table, deleted: Bools, *names: str) -> dict[str, pa.Array]:
    mask = deleted if deleted.any() else None
    return {name: pa.array(rows[name], mask=mask) for name in names}


def _table(
    schema: pa.Schema, columns: dict[str, pa.Array], rows: Table, deleted: Bools
) -> pa.Table:
    columns |= {"claims": pa.array(rows["claims"].astype(np.int64)), "deleted": pa.array(deleted)}
    return pa.Table.from_arrays([columns[name] for name in schema.names], schema=schema)
