"""Sorting raw records into valid rows, filtered rows and rejects."""

from collections import Counter
from functools import reduce

import numpy as np
import pyarrow as pa

from qtf_stream.claims.batch import REJECTS, ClaimBatch, Screen
from qtf_stream.claims.cells.arrays import Mask
from qtf_stream.claims.errors import InputError
from qtf_stream.claims.presence import Presence
from qtf_stream.claims.records.base import Records
from qtf_stream.claims.records.mapping import Mapping
from qtf_stream.claims.validation import ValidationResult, validate

NO_REJECTS = REJECTS.empty_table()


class Reader:
    """Applies a mapping to batch after batch, and keeps count of the rows after expansion."""

    def __init__(self, mapping: Mapping, cli: bool = True, service: bool = False) -> None:
        """In a `service`, a file that lacks a column does not end a run that has been working."""
        self.mapping, self._cli, self._service = mapping, cli, service
        self.proven = False  # some input has had every field needed, and given a claim
        self.read = self.filtered = 0
        self.rejected: Counter[str] = Counter()  # by reason
        self._first_origin: dict[str, str] = {}
        self._presence = Presence(mapping, cli)

    def claims(
        self, records: Records, accepts_negative: bool, screen: Screen | None = None
    ) -> tuple[ClaimBatch, pa.Table]:
        """The valid rows, and the rejects."""
        try:
            if records.has_schema:
                self._presence.require(self.mapping.required(True), records)
            verdict = validate(records, self.mapping, False, accepts_negative)
        except InputError as error:
            if not (self._service and self.proven):
                raise
            self.read += len(records)
            reason = str(error).partition(" (")[0].replace(records.source, "its file", 1)
            everything = np.ones(len(records), bool)
            return ClaimBatch.empty(), self.reject(records, everything, {reason: everything})
        # Nobody is there to pass a flag to a service, and a topic's messages have many authors.
        if verdict.doubt and self._cli and not self._service and records.scope:
            raise InputError(verdict.doubt)
        batch, rejects = self._sort(verdict, screen)
        rows = verdict.rows
        unread = len(rows.faults) + len(rows.tombstones)
        if not self.proven and len(rows) > unread:
            self._presence.note(records, rows, len(batch) + len(rejects) - unread)
            self.proven = self._presence.complete and len(batch) > 0
        return batch, rejects

    def retractions(
        self, records: Records, screen: Screen | None = None
    ) -> tuple[ClaimBatch, pa.Table]:
        """As `claims`, where every row is a retraction."""
        if not self.mapping.id:
            needed = [(role, self.mapping.names(role)) for role in ("task", "worker")]
            self._presence.require(needed, records)
        return self._sort(validate(records, self.mapping, True, True), screen)

    def check_fields(self) -> None:
        """Fail if no record so far has had a field that is needed."""
        if not self.proven:
            self._presence.check()

    def explain_rejects(self) -> list[str]:
        """A line for each reason, the commonest first."""
        return [
            f"{count:,} rejected: {reason} (first at {self._first_origin[reason]})"
            for reason, count in self.rejected.most_common()
        ]

    def _sort(
        self, verdict: ValidationResult, screen: Screen | None
    ) -> tuple[ClaimBatch, pa.Table]:
        rows, batch, wanted, problems, _ = verdict
        if not self._cli:  # where there are no flags to pass
            problems = {reason.partition("; pass --")[0]: at for reason, at in problems.items()}
        rejected = wanted & reduce(np.logical_or, problems.values())
        rejected[list(rows.faults)] = True
        valid = wanted & ~rejected
        batch = batch.filter(valid)
        if screen:
            batch, refusals = screen(batch)
            for reason, refused in refusals.items():
                problems[reason] = np.zeros(len(rows), bool)
                problems[reason][valid] = refused
                rejected |= problems[reason]
            batch = batch.filter(~rejected[valid]) if refusals else batch

        rejects = self.reject(rows, rejected, problems)
        self.read += len(rows)
        self.filtered += len(rows) - len(rejects) - len(batch)
        return batch, rejects

    def reject(self, records: Records, rejected: Mask, problems: dict[str, Mask]) -> pa.Table:
        """Count these rows as rejected, each for the first of its problems."""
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
