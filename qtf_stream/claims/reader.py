"""Parsing raw records as claims, and counting what becomes of their rows."""

from collections import Counter
from dataclasses import replace
from functools import reduce

import numpy as np
import pyarrow as pa

from qtf_stream.claims.batch import ClaimBatch
from qtf_stream.claims.errors import InputError, say_once, without_flags
from qtf_stream.claims.parsed import Parsed
from qtf_stream.claims.presence import Presence
from qtf_stream.claims.records import transform
from qtf_stream.claims.records.base import Records
from qtf_stream.claims.records.mapping import Mapping
from qtf_stream.claims.validation import MAY_BE_DATE, NOT_A_NUMBER, ValidationResult, validate

MOST_REASONS = 100  # after these, a new one is counted without what it quotes


class Reader:
    """Applies a mapping to batch after batch. It counts rows after any expansion of records."""

    def __init__(self, mapping: Mapping, cli: bool = True, service: bool = False) -> None:
        """In a `service`, a file that lacks a column does not end a run that has been working."""
        self.mapping, self._cli, self._service = mapping, cli, service
        self.proven = False  # some input has had every field needed, and given a claim
        self.read = self.filtered = self.out_of_bounds = 0
        self.rejected: Counter[str] = Counter()  # by reason
        self._first_origin: dict[str, str] = {}
        self._presence = Presence(mapping, cli)
        if mapping.transform:
            transform.load(mapping.transform)  # so that a mistake shows before anything is read

    def claims(self, records: Records) -> Parsed:
        try:
            records = transform.transformed(records, self.mapping)
            if records.has_schema:
                self._presence.require(self.mapping.required(True), records)
            result = validate(records, self.mapping, retracting=False)
        except InputError as error:
            if not (self._service and self.proven):
                raise
            self.read += len(records)
            reason = str(error).partition(" (")[0].replace(records.source, "its file", 1)
            every = np.ones(len(records), bool)
            return Parsed(records, ClaimBatch.empty(), ~every, every, {reason: every})
        # An ambiguous number or date stops only a one-off run on files. Elsewhere it is rejected.
        if result.doubt and self._cli and not self._service and records.scope:
            raise InputError(result.doubt)
        parsed, rows = self._to_parsed(result), result.rows
        if records.are_deleted:
            return self._as_retractions(parsed)
        unread = len(rows.faults) + len(rows.tombstones)
        is_void = isinstance(records, transform.Transformed) and not any(records.fields)
        if not (self.proven or is_void) and len(rows) > unread:
            unfiltered = int(np.count_nonzero(parsed.valid | parsed.rejected))
            self._presence.note(records, rows, unfiltered - unread)
        return parsed

    def retractions(self, records: Records) -> Parsed:
        """As `claims`, where every row is a retraction."""
        if not self.mapping.id:
            needed = [(role, self.mapping.names(role)) for role in ("task", "worker")]
            self._presence.require(needed, records)
        return self._to_parsed(validate(records, self.mapping, retracting=True))

    def finish(self, parsed: Parsed) -> pa.Table:
        """Take note of a batch that has been through all of its screening. Returns its rejects."""
        self.proven |= self._presence.complete and len(parsed.claims) > 0
        self.count(rejects := parsed.rejects())
        return rejects

    def count(self, rejects: pa.Table) -> None:
        for row in rejects.select(["origin", "reason"]).to_pylist() if rejects else ():
            reason = row["reason"]
            if reason not in self.rejected and len(self.rejected) >= MOST_REASONS:
                reason = reason.partition(":")[0]
            self.rejected[reason] += 1
            self._first_origin.setdefault(reason, row["origin"])

    def check_fields(self) -> None:
        """Fail if no record so far has had a field that is needed."""
        if not self.proven:
            self._presence.check()

    def explain_rejects(self) -> list[str]:
        """A line for each reason, the commonest first."""
        advice = {NOT_A_NUMBER: "; if it is a word for one, pass --value-map"} if self._cli else {}
        return [
            f"{count:,} rejected: {reason} (first at {self._first_origin[reason]})"
            + advice.get(reason, "")
            for reason, count in self.rejected.most_common()
        ]

    def _as_retractions(self, parsed: Parsed) -> Parsed:
        """A deleted row that is no claim was never counted, and so is only filtered out."""
        self.filtered += int(np.count_nonzero(parsed.rejected))
        claims = replace(parsed.claims, retract=np.ones(len(parsed.claims), bool))
        return replace(parsed, claims=claims, rejected=np.zeros_like(parsed.rejected))

    def _to_parsed(self, result: ValidationResult) -> Parsed:
        rows, batch, wanted, problems, _ = result
        if not self._cli:
            if problems.pop(MAY_BE_DATE).any():  # there is no flag to settle it with
                say_once("The times are read as epoch times. If they are dates, give them as such.")
            problems = {without_flags(reason): at for reason, at in problems.items()}
        rejected = wanted & reduce(np.logical_or, problems.values())
        rejected[list(rows.faults)] = True
        self.read += len(rows)
        self.filtered += len(rows) - int(np.count_nonzero(wanted | rejected))
        return Parsed(rows, batch.filter(valid := wanted & ~rejected), valid, rejected, problems)
