"""Tables of true answers: a task and its truth on each row."""

from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from qtf_stream.claims import columns
from qtf_stream.claims.batch import NO_TIME
from qtf_stream.claims.errors import InputError
from qtf_stream.claims.limits import LARGEST_VALUE
from qtf_stream.claims.mapping import listed
from qtf_stream.claims.records import Records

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
