"""Tables that go beside the claims: known answers, with a task and its truth on each row."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from qtf_stream.claims.batch import NO_TIME, TIME
from qtf_stream.claims.cells import columns
from qtf_stream.claims.cells.arrays import plain
from qtf_stream.claims.cells.conventions import Choose
from qtf_stream.claims.cells.dates import to_zone
from qtf_stream.claims.cells.numbers import read_numbers
from qtf_stream.claims.cells.times import read_times
from qtf_stream.claims.errors import InputError
from qtf_stream.claims.inference import chooser, refusal
from qtf_stream.claims.limits import LARGEST_VALUE
from qtf_stream.claims.records.base import Records
from qtf_stream.claims.records.expanded import Expanded, LazyColumn
from qtf_stream.claims.records.mapping import Mapping, listed

Answers: TypeAlias = dict[Any, float]  # by task, or by (task, the start of a window)


def to_answers(batches: Iterable[Records], window: int = 0) -> Answers:
    """A blank truth is no answer. Any other fault is an error, as answers are trusted wholly.

    Given a window's length, a row with a time is the answer for that window alone.
    """
    answers: Answers = {}
    for records in batches:
        for row, fault in records.faults.items():
            raise _bad_row(records, row, fault)
        raw_task, raw_truth = records.lookup(["task"]), records.lookup(["truth"])
        if raw_task is None or raw_truth is None:
            raise InputError(
                f"{records.source} needs the columns task and truth "
                f"(found: {listed(records.fields)}); rename the right ones"
            )
        (task, bad_task), (truth, bad_truth) = columns.text(raw_task), columns.numbers(raw_truth)
        given = ~np.isnan(truth)
        raw_time = records.lookup(["window_start", "time"]) if window else None
        time, bad_time = columns.times(pa.nulls(len(records)) if raw_time is None else raw_time)
        for fault, rows in {
            "the truth is not a number": bad_truth,
            "the time is neither ISO 8601 nor an epoch time": bad_time,
            "the truth is infinite, or beyond 1e100 in size": np.abs(truth) > LARGEST_VALUE,
            "the task is missing, or is not UTF-8 text": given
            & (bad_task | columns.is_empty(task)),
        }.items():
            if rows.any():
                raise _bad_row(records, int(rows.argmax()), fault)
        names, values, times = task.to_pylist(), truth.tolist(), time.tolist()
        for row in np.flatnonzero(given).tolist():
            key = (
                names[row] if times[row] == NO_TIME else (names[row], times[row] // window * window)
            )
            if (first := answers.setdefault(key, values[row])) != values[row]:
                raise _bad_row(records, row, f"{names[row]!r} already has the truth {first:g}")
    return answers


def _bad_row(records: Records, row: int, fault: str) -> InputError:
    (origin,) = records.origins(np.array([row]))
    return InputError(f"{origin}: {fault}. Correct or remove that row")


SHARED_FLAGS = ("timezone", "decimal", "date_order", "encoding")


def for_answers(flags: dict[str, Any], timed: bool) -> Mapping:
    shared = {name: flags[name] for name in SHARED_FLAGS if name in flags}
    return Mapping(worker="", value="truth", time=None if timed else "", **shared)


def tidied(records: Records, mapping: Mapping) -> Records:
    """With truths as numbers and times as timestamps, unless there is a fault to be named."""
    task, truth = records.lookup(["task"]), records.lookup(["truth"])
    if task is None or truth is None or records.faults:
        return records
    if mapping.time is None and records.lookup(["window_start"]) is not None:
        mapping = replace(mapping, time="window_start")

    def choose(role: str, column: pa.Array, flag: str | None) -> Choose:
        """The flags were given for the claims, so they yield to what this file shows."""
        shown = chooser(role, column, records, mapping)
        return lambda: shown() or flag or shown()

    values, bad, doubtful = read_numbers(truth, choose("value", truth, mapping.decimal))
    doubt = refusal("value", truth, doubtful, records)
    fields = {"task": task, "truth": truth if bad.any() else pa.array(values)}
    if (time := records.lookup(mapping.names("time"))) is not None:
        times = read_times(
            time, to_zone(mapping.timezone), choose("time", time, mapping.date_order)
        )
        doubt = doubt or refusal("time", time, times.doubtful, records)
        # An impossible time stands for each that could not be read.
        micros = np.where(times.bad, NO_TIME + 1, times.micros)
        fields["time"] = pa.array(micros, TIME, mask=micros == NO_TIME)
    if doubt:
        raise InputError(doubt)
    rows = np.arange(len(records))
    return Expanded(records, rows, {k: LazyColumn(plain(v), rows) for k, v in fields.items()})
