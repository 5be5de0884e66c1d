"""Bringing a state in format 1 to the present format, in one transaction.

In format 1, abilities have no `flagged_since` or `copy_of`, and truths no `least_width`. Of their
evicted windows, the robust methods kept only each worker's bias and precision and each place's
level. Those start the tracker's model, with little enough weight that it soon sheds what they had
wrong.
"""

import math
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from qtf_stream.claims.batch import NO_TIME, TIME, Tables, schema_of
from qtf_stream.claims.cells.times import EARLIEST
from qtf_stream.claims.grid import Grid
from qtf_stream.engine.options import Options
from qtf_stream.model.feeds import records
from qtf_stream.model.feeds.noise import MOST_GROWTH
from qtf_stream.model.numeric.arrays import Floats, Table
from qtf_stream.model.temporal import kalman
from qtf_stream.model.temporal.profile import PROFILE
from qtf_stream.model.temporal.running import SHORT, add, add_moments
from qtf_stream.state import format as fmt
from qtf_stream.state.database import Database, pack
from qtf_stream.state.evicted import Facts
from qtf_stream.state.run_metadata import Header
from qtf_stream.state.tracked import to_columns

MOST_READINGS = 30  # that a worker's past counts as


def upgrade(db: Database, options: Options, header: Header) -> None:
    with db.transaction():
        if header.frontier is not None:
            header.watermark = header.frontier
            header.logged_since = header.frontier if db.facts(fmt.EVICTED) else None
            db.put_facts(fmt.HEADER, {fmt.HEADER: fmt.to_saved(fmt.HEADER_FIELDS, header)})
        for part, name in (
            ("abilities", "abilities"),
            ("truths", "truths"),
            (fmt.FINALS, "truths"),
        ):
            db.rewrite(part, partial(_with_new_columns, name))
        facts = db.facts(fmt.EVICTED)
        for name in (fmt.WORKERS, fmt.PLACES) if facts else ():
            db.rewrite(name, partial(_with_last_claims, facts[fmt.NEWEST]))
        if options.tracking and facts:
            chosen, old = facts[fmt.HYPERPARAMETERS], {}
            for name in (fmt.WORKERS, fmt.PLACES):
                if parts := list(db.merged_parts(name, 0)):
                    old[name] = pa.concat_tables(parts)
            newest = options.grid.numbers(facts[fmt.NEWEST])
            for name, rows in _first_model(_Scale(chosen), old, newest, options.grid).items():
                db.append(name, header.compacted, pack(rows), None)
            db.put_facts(
                fmt.EVICTED, {fmt.ABSORBED: int(NO_TIME), fmt.SCALE: chosen["multiplicative"]}
            )
        db.mark_upgraded()


def _with_new_columns(name: str, rows: pa.Table) -> pa.Table:
    empty = schema_of(name, rows.column_names).empty_table()
    if "window_start" in rows.column_names:  # format 1 could save one that cannot be published
        starts = pa.array(np.maximum(rows["window_start"].cast(pa.int64()), EARLIEST), TIME)
        rows = rows.set_column(rows.column_names.index("window_start"), "window_start", starts)
    return pa.concat_tables([empty, rows], promote_options="default")


def _with_last_claims(newest: int, rows: pa.Table) -> pa.Table:
    """Format 1 did not say when a worker or a place was last heard, so each is taken as recent."""
    return rows.append_column(fmt.LAST, pa.array(np.full(len(rows), newest)))


class _Scale:
    """The scale that the old model worked on."""

    def __init__(self, chosen: Facts) -> None:
        self.multiplicative, self.offset = chosen["multiplicative"], chosen["offset"]
        self.s0: float = chosen["s0"]

    def level(self, y: Floats) -> Floats:
        return np.exp(y) - self.offset if self.multiplicative else y

    def slope(self, y: Floats) -> Floats:
        """Of the level, against y."""
        return np.exp(y) if self.multiplicative else np.ones(len(y))


def _first_model(scale: _Scale, old: Tables, newest: int, grid: Grid) -> Tables:
    pooled, tables, noise = np.zeros(1, records.POOLED), {}, scale.s0
    add(pooled[0].recent.growth, MOST_GROWTH * scale.multiplicative, MOST_READINGS, 1.0)
    if fmt.WORKERS in old and (workers := _named(old[fmt.WORKERS])):
        noise = float(np.median(1 / np.asarray(workers["lam"])))
        tables[fmt.SOURCES] = _sources(scale, workers, noise, newest)
    if fmt.PLACES in old and (
        places := old[fmt.PLACES].filter(np.asarray(old[fmt.PLACES]["variance"]) > 0)
    ):
        tables[fmt.PROFILES] = _places(scale, places, noise, pooled, grid)
    return tables | {fmt.POOLED: pa.table(to_columns(pooled))}


def _named(workers: pa.Table) -> pa.Table:
    """One row for each named worker with evidence, of which shards saved one each."""
    firsts = [(name, "first") for name in ("h", "lam", "group")]
    rows = workers.group_by("worker", use_threads=False).aggregate(
        [*firsts, ("n", "sum"), ("y", "sum")]
    )
    rows = rows.rename_columns([name.partition("_")[0] for name in rows.column_names])
    return rows.filter((pc.field("worker") != "") & (pc.field("n") > 0))


def _sources(scale: _Scale, workers: pa.Table, noise: float, newest: int) -> pa.Table:
    """Each group's biases are centred on their median, which a wild worker cannot have moved."""
    h, lam, group, n, y = (
        np.asarray(workers[name]).copy() for name in ("h", "lam", "group", "n", "y")
    )
    for members in np.split(order := group.argsort(), np.flatnonzero(np.diff(group[order])) + 1):
        h[members] -= np.median(h[members])
    truths, readings = y / n - h, np.minimum(n, MOST_READINGS)
    levels, rows = scale.level(truths), np.zeros(len(h), records.SOURCE).view(np.recarray)
    weights = readings / (noise * scale.slope(truths) ** 2)
    add_moments(rows["line"].view(np.recarray), levels, scale.level(y / n) - levels, weights)
    add(rows.noise, 1 / (lam * noise), readings, 1.0)
    return pa.table(
        {"worker": workers["worker"], "number": np.full(len(h), newest)} | to_columns(rows)
    )


def _places(scale: _Scale, places: pa.Table, noise: float, pooled: Table, grid: Grid) -> pa.Table:
    z, variance = np.asarray(places["z"]), np.asarray(places["variance"])
    rows: Table = np.zeros(len(z), records.PLACE)
    rows["number"], rows["visits"], rows["fused"] = places["number"], SHORT, scale.level(z)
    rows["heard"], rows["clock"] = rows["number"], grid.clock(rows["number"])
    for place, slope, doubt in zip(rows, scale.slope(z), variance, strict=True):
        kalman.start(place.bank, place.fused, doubt * slope**2)
        add(place.magnitude, abs(place.fused), 1.0, 1.0)
        add(place.noise, math.log(noise * slope**2), 1.0, 1.0)
        origin, deviation = place.origin, math.sqrt(noise) * slope
        origin.number, origin.truth, origin.level = place.number, place.fused, place.fused
        origin.size, origin.step = abs(place.fused) or deviation, deviation
        origin.half_width = 2 * math.sqrt(doubt) * slope
    pooled["totals"]["negatives"] = np.count_nonzero(rows["fused"] < 0)
    rows["origin"]["positive"] = not pooled["totals"]["negatives"][0]
    profiles = to_columns(np.zeros(len(z), PROFILE), "profile.")
    return pa.table({"place": places["place"]} | to_columns(rows) | profiles)
