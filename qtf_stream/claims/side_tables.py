"""Reads tables of known answers, which have a task and its truth on each row."""

import math
import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from qtf_stream.claims.batch import NO_TIME
from qtf_stream.claims.cells import arrays, epochs
from qtf_stream.claims.cells.conventions import GetConvention
from qtf_stream.claims.cells.dates import to_zone
from qtf_stream.claims.cells.numbers import read_numbers
from qtf_stream.claims.cells.times import read_times
from qtf_stream.claims.errors import InputError, say_once, without_flags
from qtf_stream.claims.grid import Grid
from qtf_stream.claims.inference import ambiguity_error, convention_of
from qtf_stream.claims.limits import LARGEST_VALUE
from qtf_stream.claims.records.base import Records
from qtf_stream.claims.records.mapping import Mapping, find_field, listed
from qtf_stream.claims.records.paths import fold
from qtf_stream.claims.records.reshape import column_of

Answers: TypeAlias = dict[Any, float]  # by task, or by (task, the start of a window)

SHARED_FLAGS = ("timezone", "decimal", "date_order", "encoding", "time_format")
WINDOW_START = ("window_start", "window start", "window-start", "windowstart")
TIME_WORDS = "time|date|day|start|window|when"


def for_answers(flags: dict[str, Any], timed: bool) -> Mapping:
    """Return the mapping of a table of answers, given the flags of the claims."""
    shared = {name: flags[name] for name in SHARED_FLAGS if name in flags}
    return Mapping(worker="", value="truth", time=None if timed else "", **shared)


def to_answers(
    batches: Iterable[Records], grid: Grid | None = None, mapping: Mapping | None = None
) -> Answers:
    """Read known answers. A blank truth is skipped, and any other fault is an error.

    Given windows, a row with a time is the answer for that window alone.
    """
    answers: Answers = {}
    for records in batches:
        rows = _read(records, mapping or for_answers({}, bool(grid)), cli=mapping is not None)
        for row, (task, truth, time) in enumerate(rows):
            key = (task, int(grid.floor(time))) if grid and time != NO_TIME else task
            if not math.isnan(truth) and (first := answers.setdefault(key, truth)) != truth:
                raise bad_row(records, row, f"{task!r} already has the truth {first:g}")
    return answers


def _read(records: Records, mapping: Mapping, cli: bool) -> Iterable[tuple[str, float, int]]:
    """Return the task, truth and time of each row, or raise an error for the first bad one."""
    for row, fault in records.faults.items():
        raise bad_row(records, row, fault)
    raw_task, raw_truth = records.lookup(["task"]), records.lookup(["truth"])
    if raw_task is None or raw_truth is None:
        raise InputError(
            f"{records.source} needs the columns task and truth "
            f"(found: {listed(records.fields)}); rename the right ones"
        )
    if mapping.time is None:
        mapping = replace(mapping, time=_time_field(records))

    def convention(role: str, column: pa.Array, flag: str | None) -> GetConvention:
        # The flags were given for the claims, so they yield to what this table shows.
        shown = convention_of(role, column, records, mapping)
        return lambda: shown() or flag or shown()

    (task, bad_task), raw_time = arrays.text(raw_task), column_of(mapping.names("time"), records)
    truth, bad, doubtful = read_numbers(raw_truth, convention("value", raw_truth, mapping.decimal))
    order = convention("time", raw_time, mapping.date_order)
    time = read_times(raw_time, to_zone(mapping.timezone), order)
    suspicion = epochs.suspect(raw_time, time.micros)
    if mapping.time_format:  # it is for the claims, so it is used where this table needs it
        spelt = read_times(raw_time, to_zone(mapping.timezone), order, mapping.time_format)
        is_needed = (
            suspicion.rows is not None
            or time.bad.any()
            or not mapping.time_format.startswith("epoch")
        )
        time = spelt if is_needed and not spelt.bad.any() else time
    elif suspicion.rows is not None and cli:
        raise bad_row(
            records, int(suspicion.rows.argmax()), "the time could be a date or an epoch time"
        )
    else:
        suspicion.warn(records.source)
    for role, column, rows in (("value", raw_truth, doubtful), ("time", raw_time, time.doubtful)):
        if message := ambiguity_error(role, column, rows, records):
            raise InputError(message if cli else without_flags(message))
    no_task = ~np.isnan(truth) & (bad_task | arrays.is_empty(task))
    for fault, rows in {
        "the truth is not a number": bad,
        "the time is neither ISO 8601 nor an epoch time": time.bad,
        "the truth is infinite, or beyond 1e100 in size": np.abs(truth) > LARGEST_VALUE,
        "the task is missing, or is not UTF-8 text": no_task,
    }.items():
        if rows.any():
            raise bad_row(records, int(rows.argmax()), fault)
    return zip(task.to_pylist(), truth.tolist(), time.micros.tolist(), strict=True)


def _time_field(records: Records) -> str | None:
    """With none, each truth is that of all its place's windows, which may not be meant."""
    if found := find_field(WINDOW_START, records.fields, records.source):
        return found
    others = [field for field in records.fields if fold(field) not in ("task", "truth")]
    if records.lookup(["time"]) is None and any(re.search(TIME_WORDS, fold(f)) for f in others):
        say_once(
            f"{records.source} has no column window_start or time, so each truth counts for all "
            f"windows. If one of {listed(others)} has their times, rename it."
        )
    return None


def bad_row(records: Records, row: int, fault: str) -> InputError:
    (origin,) = records.origins(np.array([row]))
    return InputError(f"{origin}: {fault}. Correct or remove that row")
