"""Tables of true answers: a task and its truth on each row."""

from collections.abc import Iterable
from typing import TypeAlias

import numpy as np

from qtf_stream.claims import columns
from qtf_stream.claims.errors import InputError
from qtf_stream.claims.mapping import listed
from qtf_stream.claims.reader import LARGEST_VALUE
from qtf_stream.claims.records import Records

Answers: TypeAlias = dict[str, float]  # by task


def to_answers(batches: Iterable[Records]) -> Answers:
    """A blank truth is no answer. Any other fault is an error, as answers are trusted wholly."""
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
        for fault, rows in {
            "the truth is not a number": bad_truth,
            "the truth is infinite, or beyond 1e100 in size": np.abs(truth) > LARGEST_VALUE,
            "the task is missing, or is not UTF-8 text": given
            & (bad_task | columns.is_empty(task)),
        }.items():
            if rows.any():
                raise _bad_row(records, int(rows.argmax()), fault)
        names, values = task.to_pylist(), truth.tolist()
        for row in np.flatnonzero(given).tolist():
            if (first := answers.setdefault(names[row], values[row])) != values[row]:
                raise _bad_row(records, row, f"{names[row]!r} already has the truth {first:g}")
    return answers


def _bad_row(records: Records, row: int, fault: str) -> InputError:
    (origin,) = records.origins(np.array([row]))
    return InputError(f"{origin}: {fault}. Correct or remove that row")
