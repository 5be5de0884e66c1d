"""Sorting raw records into valid rows, filtered rows and rejects."""

from collections import Counter
from collections.abc import Sequence
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from qtf_stream.claims import columns
from qtf_stream.claims.batch import NO_TIME, REJECTS, TEXT, ClaimBatch, Screen
from qtf_stream.claims.columns import Mask
from qtf_stream.claims.errors import InputError
from qtf_stream.claims.mapping import Condition, Mapping, missing_field, spellings
from qtf_stream.claims.records import Records

LARGEST_VALUE = 1e100
LONGEST_NAME = 10_000  # bytes; a name is in the key and the value of a Kafka message
PATIENCE = 200  # JSON records in which a field may be absent before it is called missing

Needed = Sequence[tuple[str, tuple[str, ...]]]  # flags, and the names that each field may have

NO_REJECTS = REJECTS.empty_table()
BAD_TIME = "time is neither ISO 8601 nor an epoch time; pass --time '' to do without it"


class Reader:
    """Applies a mapping to batch after batch, and keeps count."""

    def __init__(self, mapping: Mapping, cli: bool = True, service: bool = False) -> None:
        """In a `service`, a file that lacks a column does not end a run that has been working."""
        self.mapping, self._cli, self._service = mapping, cli, service
        self.proven = False  # some input has had every field needed, and given a claim
        self.read = self.filtered = 0
        self.rejected: Counter[str] = Counter()  # by reason
        self._first_origin: dict[str, str] = {}
        self._loose_fields: dict[str, None] = {}  # of the records that have no schema
        self._loose_records = 0

    def claims(
        self, records: Records, accepts_negative: bool, screen: Screen | None = None
    ) -> tuple[ClaimBatch, pa.Table]:
        """The valid rows, and the rejects."""
        filtered = self.filtered
        try:
            if records.has_schema:
                self._require(self.mapping.required(), records.fields, records.source)
            retract = np.zeros(len(records), bool)
            for condition in self.mapping.retract_when:
                retract |= _holds(condition, records)
            batch, rejects = self._sort(records, retract, accepts_negative, screen)
        except InputError as error:
            if not (self._service and self.proven):
                raise
            self.read += len(records)
            reason = str(error).partition(" (")[0].replace(records.source, "its file", 1)
            everything = np.ones(len(records), bool)
            return ClaimBatch.empty(), self._rejects(records, everything, {reason: everything})
        if not (records.has_schema or self.proven):
            unread = len(records.faults) + len(records.tombstones) + self.filtered - filtered
            self._loose_fields |= dict.fromkeys(records.fields)
            self._loose_records += len(records) - unread
            if self._loose_records >= PATIENCE:
                self.check_fields()
        if len(batch) and not self.proven:
            fields = records.fields if records.has_schema else list(self._loose_fields)
            self.proven = _first_missing(self.mapping.required(), fields) is None
        return batch, rejects

    def retractions(
        self, records: Records, screen: Screen | None = None
    ) -> tuple[ClaimBatch, pa.Table]:
        """As `claims`, where every row is a retraction."""
        if not self.mapping.id:
            needed = [(role, self.mapping.names(role)) for role in ("task", "worker")]
            self._require(needed, records.fields, records.source)
        return self._sort(records, np.ones(len(records), bool), True, screen)

    def check_fields(self) -> None:
        """Fail if no JSON record so far has had a field that is needed."""
        if self._loose_records and not self.proven:
            self._require(self.mapping.required(), list(self._loose_fields), "the input")

    def explain_rejects(self) -> list[str]:
        """A line for each reason, the commonest first."""
        return [
            f"{count:,} rejected: {reason} (first at {self._first_origin[reason]})"
            for reason, count in self.rejected.most_common()
        ]

    def _require(self, needed: Needed, fields: list[str], source: str) -> None:
        if missing := _first_missing(needed, fields):
            raise missing_field(*missing, fields, source, self._cli)

    def _sort(
        self, records: Records, retract: Mask, accepts_negative: bool, screen: Screen | None
    ) -> tuple[ClaimBatch, pa.Table]:
        mapping, size = self.mapping, len(records)
        task, bad_task = columns.text(_column(mapping.names("task"), records))
        worker, bad_worker = columns.text(_column(mapping.names("worker"), records))
        raw_value = _column(mapping.names("value"), records)
        value, bad_value = columns.numbers(raw_value)
        time, bad_time = np.full(size, NO_TIME), np.zeros(size, bool)
        if (raw_time := records.lookup(mapping.names("time"))) is not None:
            time, bad_time = columns.times(raw_time)
        claim_id, bad_id = _identity(mapping.id, records)
        tombstone = np.zeros(size, bool)
        if records.tombstones:
            tombstone[list(records.tombstones)] = True
            retract = retract | tombstone
            if claim_id is not None:
                keys, _ = columns.text(pa.array(records.tombstones.values(), pa.binary()))
                claim_id = pc.replace_with_mask(claim_id, pa.array(tombstone), keys)

        upsert = ~retract
        by_id = retract & ~columns.is_empty(claim_id) if claim_id is not None else np.False_
        problems = {
            "a tombstone, which retracts only with --id and a key": tombstone & ~by_id,
            "no task": columns.is_empty(task) & ~by_id,
            "task, worker or id is not UTF-8 text": bad_task | bad_worker | bad_id,
            "task or worker is over 10,000 bytes long": (
                np.maximum(columns.lengths(task), columns.lengths(worker)) > LONGEST_NAME
            ),
            "value is not a number": bad_value & upsert,
            "value is missing": np.isnan(value) & upsert,
            "value is infinite": np.isinf(value) & upsert,
            "value is beyond 1e100 in size": (np.abs(value) > LARGEST_VALUE) & upsert,
            "value is negative, and the model is multiplicative": (
                (value < 0) & upsert & (not accepts_negative)
            ),
            BAD_TIME if self._cli else BAD_TIME.partition(";")[0]: bad_time & upsert,
        }
        wanted = np.ones(size, bool)
        for condition in mapping.where:
            wanted &= _holds(condition, records) | tombstone
        if mapping.missing:
            wanted &= retract | ~_is_one_of(mapping.missing, raw_value, value)
        rejected = wanted & reduce(np.logical_or, problems.values())
        rejected[list(records.faults)] = True
        valid = wanted & ~rejected
        batch = ClaimBatch(
            task, worker, value, time, retract, claim_id, partition=records.partitions
        )
        batch = batch.filter(valid)
        if screen:
            batch, refusals = screen(batch)
            for reason, refused in refusals.items():
                problems[reason] = np.zeros(size, bool)
                problems[reason][valid] = refused
                rejected |= problems[reason]
            batch = batch.filter(~rejected[valid]) if refusals else batch

        rejects = self._rejects(records, rejected, problems)
        self.read += size
        self.filtered += size - len(rejects) - len(batch)
        return batch, rejects

    def _rejects(self, records: Records, rejected: Mask, problems: dict[str, Mask]) -> pa.Table:
        rows = np.flatnonzero(rejected)
        if not len(rows):
            return NO_REJECTS
        names, faults = list(problems), records.faults
        first = np.argmax([mask[rows] for mask in problems.values()], axis=0)
        reasons = [faults.get(row) or names[k] for row, k in zip(rows.tolist(), first, strict=True)]
        origins = records.origins(rows)
        table = pa.table([origins, reasons, records.raw(rows)], schema=REJECTS)
        self.rejected.update(reasons)
        for reason, origin in zip(reasons, origins, strict=True):
            self._first_origin.setdefault(reason, origin)
        return table


def _column(names: Sequence[str], records: Records) -> pa.Array:
    column = records.lookup(names)
    return pa.nulls(len(records), TEXT) if column is None else column


def _first_missing(needed: Needed, fields: list[str]) -> tuple[str, str] | None:
    for flag, names in needed:
        if not any(spellings(name, fields) for name in names):
            return flag, names[0]
    return None


def _holds(condition: Condition, records: Records) -> Mask:
    cells, _ = columns.text(_column([condition.field], records))
    return np.asarray(np.asarray(pc.equal(cells, condition.value)) == condition.equal)


def _is_one_of(spellings: Sequence[str], column: pa.Array, value: NDArray[np.float64]) -> Mask:
    """Numbers match by value, so that -1 is -1.0; anything else matches as text."""
    marks = pa.array(spellings, TEXT)
    found = np.isin(value, columns.numbers(marks)[0])
    rest = np.flatnonzero(np.isnan(value))
    found[rest] = np.asarray(pc.is_in(columns.text(column.take(rest))[0], marks))
    return found


def _identity(fields: Sequence[str], records: Records) -> tuple[pa.LargeStringArray | None, Mask]:
    """The claims' ids. A compound one joins its parts with |, and needs them all."""
    if not fields:
        return None, np.zeros(len(records), bool)
    parts, bad = zip(*(columns.text(_column([field], records)) for field in fields), strict=True)
    if len(parts) == 1:
        return parts[0], bad[0]
    escaped = [pc.replace_substring_regex(part, r"([|\\])", r"\\\1") for part in parts]
    joined = pc.binary_join_element_wise(*escaped, pa.scalar("|", TEXT))
    partial = np.any([columns.is_empty(part) for part in parts], axis=0)
    return pc.if_else(partial, pa.scalar("", TEXT), joined), np.any(bad, axis=0)
