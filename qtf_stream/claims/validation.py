"""Reading each row as a claim, and finding what is wrong with it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from qtf_stream.claims import repeated_hour
from qtf_stream.claims.batch import NO_TIME, TEXT, ClaimBatch
from qtf_stream.claims.cells import arrays, columns, epochs
from qtf_stream.claims.cells.arrays import Floats, Mask
from qtf_stream.claims.cells.conventions import GetConvention
from qtf_stream.claims.cells.dates import to_zone
from qtf_stream.claims.cells.numbers import read_numbers
from qtf_stream.claims.cells.times import Times, read_times
from qtf_stream.claims.inference import AMBIGUITIES, ambiguity_error, convention_of
from qtf_stream.claims.limits import LARGEST_VALUE, LONGEST_NAME
from qtf_stream.claims.records.base import Records
from qtf_stream.claims.records.mapping import Mapping
from qtf_stream.claims.records.paths import fold
from qtf_stream.claims.records.reshape import column_of, holds, shape

TOTALS = r"(?i)^((grand |sub-?)?totals?|sum|average|mean|median):?$"
BAD_TIME = (
    "time is neither a date nor an epoch time; pass --time '' to do without it, or --time-format "
    "to say how it is written"
)
MAY_BE_DATE = (
    "time is a number that could be a date or an epoch time; pass --time-format, such as "
    "epoch-days, epoch-s or %Y%m%d%H"
)
NOT_A_NUMBER = "value is not a number"
SHIFTED = "time is in an hour that a change of the clocks skips or repeats; give it an offset"


class ValidationResult(NamedTuple):
    rows: Records
    claims: ClaimBatch  # one for each row, valid or not
    wanted: Mask  # not filtered out
    problems: dict[str, Mask]  # by reason, the gravest first
    doubt: str | None  # about a cell that has two meanings, if any has


def validate(records: Records, given: Mapping, retracting: bool) -> ValidationResult:
    rows, mapping = shape(records, given)
    size = len(rows)

    def choose(role: str, flag: str | None, column: pa.Array) -> GetConvention:
        return (lambda: flag) if flag else convention_of(role, column, records, given)

    task, bad_task = arrays.text(column_of(mapping.names("task"), rows))
    worker, bad_worker = arrays.text(column_of(mapping.names("worker"), rows))
    raw_value = column_of(mapping.names("value"), rows)
    mark = choose("value", mapping.decimal, raw_value)
    value, bad_value, doubtful_value = read_numbers(raw_value, mark)
    is_missing = _is_one_of(mapping.missing, raw_value, value) if mapping.missing else None
    if mapping.value_map:
        words = _numbers_of_words(dict(mapping.value_map), raw_value)
        unmapped = np.isnan(words)
        value = np.where(unmapped, value, words)
        bad_value, doubtful_value = bad_value & unmapped, doubtful_value & unmapped
    none = may_be_date = np.zeros(size, bool)
    time = Times(np.full(size, NO_TIME), none, none, none)
    if (raw_time := rows.lookup(mapping.names("time"))) is not None:
        order = choose("time", mapping.date_order, raw_time)
        time = read_times(raw_time, to_zone(mapping.timezone), order, mapping.time_format)
        time = repeated_hour.settle(time, records, given, order)
        may_be_date = none if mapping.time_format else _may_be_dates(raw_time, time, records)
    claim_id, bad_id = _identity(mapping.id, rows)

    tombstone = none.copy()
    tombstone[list(rows.tombstones)] = True
    retract = tombstone | retracting
    for condition in mapping.retract_when:
        retract |= holds(condition, column_of((condition.field,), rows))
    upsert = ~retract
    by_id = retract & ~arrays.is_empty(claim_id) if claim_id is not None else none
    problems = {
        "a tombstone, which retracts only with --id and a key": tombstone & ~by_id,
        "no task": arrays.is_empty(task) & ~by_id,
        "task, worker or id is not UTF-8 text": bad_task | bad_worker | bad_id,
        "task or worker is over 10,000 bytes long": _too_long(task) | _too_long(worker),
        "id is over 10,000 bytes long": none if claim_id is None else _too_long(claim_id),
        "a total or an average, not a claim": (
            _are_totals(task, worker, given.wide) if rows.is_sheet else none
        ),
        "; ".join(AMBIGUITIES["value"]): doubtful_value & upsert,
        NOT_A_NUMBER: bad_value & upsert,
        "value is missing": np.isnan(value) & upsert,
        "value is infinite": np.isinf(value) & upsert,
        "value is beyond 1e100 in size": (np.abs(value) > LARGEST_VALUE) & upsert,
        "; ".join(AMBIGUITIES["time"]): time.doubtful & upsert,
        SHIFTED: time.shifted & upsert,
        BAD_TIME: time.bad & upsert,
        MAY_BE_DATE: may_be_date & upsert,
    }

    wanted = np.ones(size, bool) if rows.vacant is None else retract | ~rows.vacant
    for condition in mapping.where:
        column = column_of((condition.field,), rows)
        # A retraction may have little but its id, and is not to be lost for that.
        excused = tombstone | (retract & arrays.is_blank(column)) if retract.any() else none
        wanted &= holds(condition, column) | excused
    if is_missing is not None:
        wanted &= retract | ~is_missing
    counted = wanted & upsert
    doubt = ambiguity_error("value", raw_value, doubtful_value & counted, rows)
    doubt = doubt or ambiguity_error("time", raw_time, time.doubtful & counted, rows)
    for origin in rows.origins(np.flatnonzero(may_be_date & counted)[:1]):
        doubt = doubt or f"{origin}: the {MAY_BE_DATE}"
    claims = ClaimBatch(task, worker, value, time.micros, retract, claim_id, rows.partitions)
    return ValidationResult(rows, claims, wanted, problems, doubt)


def _may_be_dates(column: pa.Array, times: Times, records: Records) -> Mask:
    """Find the epoch times that the user has to settle, and warn of any others in 1970."""
    scope, none = records.scope, np.zeros(len(column), bool)
    if scope and scope.counts_from_zero:
        return none
    found = epochs.suspect(column, times.micros)
    if scope:
        scope.counts_from_zero = found.counts_from_zero
    found.warn(records.source)
    return none if found.rows is None else found.rows


def _numbers_of_words(numbers: dict[str, float], column: pa.Array) -> Floats:
    """NaN for a cell that is none of these words."""
    distinct = arrays.text(column)[0].dictionary_encode()
    found = [numbers.get(fold(word), np.nan) for word in distinct.dictionary.to_pylist()]
    return np.asarray(np.array(found, float)[distinct.indices.to_numpy()])


def _too_long(names: pa.LargeStringArray) -> Mask:
    # Such a name would make some block of them longer still, and that is cheaper to rule out.
    ends = arrays.offsets(names)
    if np.diff(ends[::64], append=ends[-1]).max() <= LONGEST_NAME:
        return np.zeros(len(names), bool)
    return arrays.lengths(names) > LONGEST_NAME


def _are_totals(task: pa.LargeStringArray, worker: pa.LargeStringArray, wide: bool) -> Mask:
    """A wide table may have a row or a column of them. In a long one, the other name is blank."""
    found = np.zeros(len(task), bool)
    for names, others in ((task, worker), (worker, task)):
        if (likely := arrays.is_empty(others) | wide).any():
            distinct = names.filter(likely).dictionary_encode()
            totals = np.asarray(pc.match_substring_regex(distinct.dictionary, TOTALS))
            found[likely] |= totals[distinct.indices.to_numpy()]
    return found


def _is_one_of(spellings: Sequence[str], column: pa.Array, value: Floats) -> Mask:
    """Numbers match by value, so that -1 is -1.0; anything else matches as text."""
    marks = pa.array(spellings, TEXT)
    found = np.isin(value, columns.numbers(marks)[0])
    rest = np.flatnonzero(np.isnan(value))
    cells = pc.utf8_trim_whitespace(arrays.text(column.take(rest))[0])
    found[rest] = np.asarray(pc.is_in(cells, marks))
    return found


def _identity(fields: Sequence[str], rows: Records) -> tuple[pa.LargeStringArray | None, Mask]:
    """The claims' ids. A compound one joins its parts with |, and needs them all."""
    if not fields:
        return None, np.zeros(len(rows), bool)
    parts, bad = zip(*(arrays.text(column_of((field,), rows)) for field in fields), strict=True)
    ids = parts[0]
    if len(parts) > 1:
        escaped = [pc.replace_substring_regex(part, r"([|\\])", r"\\\1") for part in parts]
        joined = pc.binary_join_element_wise(*escaped, pa.scalar("|", TEXT))
        partial = np.any([arrays.is_empty(part) for part in parts], axis=0)
        ids = pc.if_else(partial, pa.scalar("", TEXT), joined)
    if rows.tombstones:  # whose id, unless its fields are in the key, is the whole key
        keys = pa.array(map(rows.tombstones.get, range(len(rows))), pa.binary())
        ids = pc.if_else(arrays.is_empty(ids), arrays.text(keys)[0], ids)
    return ids, np.any(bad, axis=0)
