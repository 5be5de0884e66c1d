"""Files of true answers, given the same tolerance as files of claims."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from qtf_stream.claims.arrays import plain
from qtf_stream.claims.batch import NO_TIME, TIME
from qtf_stream.claims.conventions import Choose
from qtf_stream.claims.dates import to_zone
from qtf_stream.claims.errors import InputError
from qtf_stream.claims.expanded import Expanded, Spread
from qtf_stream.claims.mapping import Mapping
from qtf_stream.claims.numerals import read_numbers
from qtf_stream.claims.records import Records
from qtf_stream.claims.surveying import chooser, refusal
from qtf_stream.claims.times import read_times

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
    return Expanded(records, rows, {k: Spread(plain(v), rows) for k, v in fields.items()})
