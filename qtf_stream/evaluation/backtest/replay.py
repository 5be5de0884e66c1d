"""A history of rows, taken through the engine as `qtf replay` takes it."""

from collections import Counter
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from qtf_stream.claims.batch import (
    END_OF_TIME,
    EXPLAINED,
    NO_TIME,
    TIME,
    ClaimBatch,
    Tables,
    concatenate,
)
from qtf_stream.claims.limits import BATCH_SIZE
from qtf_stream.claims.reader import Reader
from qtf_stream.claims.records.base import TableRecords
from qtf_stream.claims.records.mapping import Condition, Mapping
from qtf_stream.engine.batch import ClaimList
from qtf_stream.engine.estimator import Estimator
from qtf_stream.engine.options import Options
from qtf_stream.pipeline.feed import Feed, Plan
from qtf_stream.pipeline.protocols import Delivery
from qtf_stream.pipeline.step import process
from qtf_stream.state.spill import SpillStore


class ClaimLog(ClaimList):
    """Publishes every row as it came, since what a correction does depends on when it comes."""

    def __init__(self, options: Options) -> None:
        """It refuses the rows that no window can take, and leaves the other checks to each run."""
        timing = {name: getattr(options, name) for name in ("window", "calendar", "max_skew")}
        super().__init__(Options(repeats=options.repeats, **timing))
        self._tables = [_to_table(ClaimBatch.empty())]

    def update(
        self, batch: ClaimBatch, watermark: int | None = None, behind: bool = False
    ) -> Tables:
        self._tables.append(_to_table(batch))
        return super().update(batch)

    def results(self) -> Tables:
        return {"claims": concatenate(self._tables)}


class Replay(NamedTuple):
    tables: Tables  # the final `truths`, the last `abilities`, and the `claims` that counted
    summary: dict[str, object]
    rejected: Counter[str]


def replay(log: pa.Table, options: Options) -> Replay:
    """Only `auto`, which refuses no claim that another method takes, lists the claims."""
    engine, spill, has_ids = Estimator(options), SpillStore(), "id" in log.column_names
    engine.explains_finals = options.method == "auto"
    retracts = (Condition("retract", "true", True),)
    reader = Reader(Mapping(id=("id",) * has_ids, retract_when=retracts), cli=False)
    records = TableRecords(log, "claims", range(len(log)))
    deliveries = (
        Delivery(records[at : at + BATCH_SIZE], {}) for at in range(0, len(log), BATCH_SIZE)
    )
    plan = Plan(sort=True, replay=True)
    finals = []
    for step in Feed(reader, engine, spill, plan, BATCH_SIZE).steps(deliveries, {}):
        spill.keep(0, step.tables)
        if step.parsed is not None:
            parsed, changes, _ = process(engine, step.parsed, step.watermark_of, step.behind)
            reader.finish(parsed)
            finals.append(_finals(changes))
    finals.append(_finals(engine.settle(None, END_OF_TIME)))
    names = {name for part in finals for name in part}
    tables = {n: pa.concat_tables(part[n] for part in finals if n in part) for n in names}
    tables["abilities"] = engine.results()["abilities"]
    return Replay(tables, engine.describe(), reader.rejected)


def _finals(changes: Tables) -> Tables:
    finals = {"claims": changes[EXPLAINED]} if EXPLAINED in changes else {}
    if (truths := changes.get("truths")) is not None:
        finals["truths"] = truths.filter(pc.and_not(truths["final"], truths["deleted"]))
    return finals


def _to_table(batch: ClaimBatch) -> pa.Table:
    columns = {name: column for name, column in batch.columns().items() if name != "partition"}
    columns["value"] = pa.array(batch.value, mask=np.isnan(batch.value))
    columns["time"] = pa.array(batch.time, TIME, mask=batch.time == NO_TIME)
    return pa.table(columns)
