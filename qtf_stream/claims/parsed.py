"""A batch of records on its way in: the claims that still stand, and why the other rows fell."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import pyarrow as pa

from qtf_stream.claims.batch import NO_TIME, REJECTS, TIME, ClaimBatch, Refusals
from qtf_stream.claims.cells.arrays import Mask
from qtf_stream.claims.records.base import Records, Rows, TableRecords

NO_REJECTS = REJECTS.empty_table()


@dataclass(frozen=True)
class Parsed:
    records: Records
    claims: ClaimBatch  # one for each record that is `valid`
    valid: Mask
    rejected: Mask  # a record that is neither was filtered out
    problems: Refusals  # over the records, the gravest first

    @classmethod
    def of(cls, claims: ClaimBatch, source: str, positions: Rows) -> "Parsed":
        """Claims that have been parted from their records, and so stand for them in a reject."""
        time = pa.array(claims.time, TIME, mask=claims.time == NO_TIME)
        fields = {name: part for name, part in claims.columns().items() if name != "time"}
        records = TableRecords(pa.table(fields | {"time": time}), source, positions)
        return cls(records, claims, np.ones(len(claims), bool), np.zeros(len(claims), bool), {})

    @classmethod
    @cache
    def empty(cls) -> "Parsed":
        return cls.of(ClaimBatch.empty(), "", np.zeros(0, np.int64))

    def without(self, refusals: Refusals) -> "Parsed":
        """The same, with these of its claims rejected."""
        if not (refusals := {reason: rows for reason, rows in refusals.items() if rows.any()}):
            return self
        problems, rejected = dict(self.problems), self.rejected.copy()
        for reason, rows in refusals.items():
            problems[reason] = problems.get(reason, np.zeros_like(rejected)).copy()
            problems[reason][self.valid] |= rows
            rejected[self.valid] |= rows
        claims = self.claims.filter(~rejected[self.valid])
        return Parsed(self.records, claims, self.valid & ~rejected, rejected, problems)

    def filtered(self, kept: Mask) -> "Parsed":
        """The same, with only these of its claims. The others are filtered out."""
        if kept.all():
            return self
        valid = self.valid.copy()
        valid[self.valid] = kept
        return replace(self, claims=self.claims.filter(kept), valid=valid)

    def rejects(self) -> pa.Table:
        """The rejected records, each with the first of its problems."""
        if not len(rows := np.flatnonzero(self.rejected)):
            return NO_REJECTS
        names, faults = list(self.problems), self.records.faults
        first = np.argmax([mask[rows] for mask in self.problems.values()], axis=0)
        reasons = [faults.get(row) or names[k] for row, k in zip(rows.tolist(), first, strict=True)]
        columns = [self.records.origins(rows), reasons, self.records.raw(rows)]
        return pa.table(columns, schema=REJECTS)
