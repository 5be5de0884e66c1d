"""The published rows, as Arrow tables."""

import numpy as np
import pyarrow as pa

from qtf_stream.claims.batch import CHANGES, TEXT, Tables, last_rows, schema_of
from qtf_stream.engine.results.changes import report_abilities, report_truths
from qtf_stream.engine.store.claim_store import ClaimStore
from qtf_stream.engine.store.schema import FINAL
from qtf_stream.model.health import FLAGS
from qtf_stream.model.numeric.arrays import Bools, Floats, Ints, Table

SCALES = pa.array(["additive", "multiplicative"], TEXT)
FLAG_NAMES = pa.array(FLAGS, TEXT)


def report(book: ClaimStore, quantiles: Floats, known: Floats, exact: bool) -> Tables:
    """The rows that have moved enough or, if `exact`, at all."""
    s = book.store.state
    tasks, workers = np.empty(len(s.tasks), np.int32), np.empty(len(s.workers), np.int32)
    return {
        "truths": _truths_table(book, tasks[: report_truths(s, quantiles, known, exact, tasks)]),
        "abilities": _abilities_table(book, workers[: report_abilities(s, exact, workers)]),
    }


def results(book: ClaimStore) -> Tables:
    s = book.store.state
    tasks = np.flatnonzero((s.truth_rows["claims"] > 0) & (s.tasks["stage"] != FINAL))
    tables = (
        _truths_table(book, tasks),
        _abilities_table(book, np.flatnonzero(s.ability_rows["claims"])),
    )
    return {
        name: table.drop_columns("deleted") for name, table in zip(CHANGES, tables, strict=True)
    }


def _truths_table(book: ClaimStore, slots: Ints) -> pa.Table:
    s = book.store.state
    final = s.tasks["stage"][slots] == FINAL if book.options.window else None
    return _truths(s.truth_rows.take(slots), book.task_columns(slots), final)


def latest(book: ClaimStore) -> pa.Table:
    """Each place's newest row."""
    s, rows = book.store.state, results(book)["truths"]
    if not book.options.window:
        return rows
    slots = np.flatnonzero(s.latest_rows["claims"])
    names = {"task": book.places.names(slots), **book.window_columns(s.places["latest"], slots)}
    finals = _truths(s.latest_rows.take(slots), names, np.ones(len(slots), bool))
    rows = pa.concat_tables([finals.drop_columns("deleted"), rows.sort_by("window_start")])
    return last_rows(rows, ["task"])


def _abilities_table(book: ClaimStore, slots: Ints) -> pa.Table:
    rows = book.store.arrays["ability_rows"].take(slots)
    columns = {"worker": book.workers.names(slots), **_numbers(rows, "bias", "precision")}
    columns["scale"] = SCALES.take(rows["multiplicative"].astype(np.int8))
    columns["flag"] = FLAG_NAMES.take(rows["flag"])
    return _table(CHANGES["abilities"], columns, rows)


def _truths(rows: Table, names: dict[str, pa.Array], final: Bools | None) -> pa.Table:
    columns = names | _numbers(rows, "truth", "lower", "upper")
    if final is not None:
        columns["final"] = pa.array(final)
    return _table(schema_of("truths", final is not None), columns, rows)


def _numbers(rows: Table, *names: str) -> dict[str, pa.Array]:
    deleted = rows["claims"] == 0
    mask = deleted if deleted.any() else None
    return {name: pa.array(rows[name], mask=mask) for name in names}


def _table(schema: pa.Schema, columns: dict[str, pa.Array], rows: Table) -> pa.Table:
    columns |= {"claims": pa.array(rows["claims"]), "deleted": pa.array(rows["claims"] == 0)}
    return pa.Table.from_arrays([columns[name] for name in schema.names], schema=schema)
