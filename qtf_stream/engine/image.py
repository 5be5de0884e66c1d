"""An engine as plain values and arrays, and back."""

from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from qtf_stream.claims.batch import ClaimBatch, Tables
from qtf_stream.engine.core import Core
from qtf_stream.engine.state import FINAL
from qtf_stream.engine.tables import FLAG_NAMES
from qtf_stream.model.arrays import Ints, Table
from qtf_stream.model.choices import Choices

SCALARS = {
    "core": ("iterations", "converged", "settled"),
    "chooser": ("pinned", "fitted_claims", "rows_to_review", "reviewed_negatives"),
}
VOCABULARIES = ("tasks", "workers", "ids", "places")


def capture(core: Core) -> tuple[dict[str, Any], dict[str, Table]]:
    """The arrays are the engine's own, not copies."""
    scalars = {name: getattr(owner, name) for owner, name in _scalars(core)}
    scalars["choices"], arrays = asdict(core.choices), dict(core.book.store.arrays)
    for name in VOCABULARIES:
        vocabulary = getattr(core.book, name)
        scalars[name] = [vocabulary.size, vocabulary.seed]
        arrays |= {f"{name}.{part}": array for part, array in vocabulary.arrays.items()}
    return scalars, arrays


def restore(core: Core, scalars: dict[str, Any], arrays: dict[str, Table]) -> None:
    for owner, name in _scalars(core):
        setattr(owner, name, scalars[name])
    core.chooser.choices = Choices(**scalars["choices"])
    core.book.store.arrays = {name: arrays[name] for name in core.book.store.arrays}
    core.book.store.crowd["target_width"] = core.options.target_width or 0.0  # it is adjustable
    for name in VOCABULARIES:
        vocabulary = getattr(core.book, name)
        vocabulary.size, vocabulary.seed = scalars[name]
        vocabulary.arrays = {part: arrays[f"{name}.{part}"] for part in vocabulary.arrays}


def republish(
    core: Core, changes: Tables, finals: Iterable[pa.Table], frontier: int | None
) -> None:
    """Make these the last published rows, one for each key, and close the windows that were."""
    book, truths, abilities = core.book, changes["truths"], changes["abilities"]
    arrays, window = book.store.arrays, core.options.micros.window
    starts = _starts(truths) if window else np.zeros(0, np.int64)
    tasks = book.task_slots(truths["task"].combine_chunks(), starts)
    workers = book.workers.encode(abilities["worker"].combine_chunks())
    book.apply(ClaimBatch.empty())  # makes room for any names that are new
    _fill(arrays["truth_rows"], tasks, truths)
    coded = abilities.drop_columns("flag")
    coded = coded.append_column("flag", pc.index_in(abilities["flag"], FLAG_NAMES))
    coded = coded.append_column("multiplicative", pc.equal(abilities["scale"], "multiplicative"))
    _fill(arrays["ability_rows"], workers, coded)
    for rows in finals:
        places, numbers = book.place_slots(rows["task"].combine_chunks()), _starts(rows) // window
        newer = (numbers >= arrays["places"]["latest"][places]) | (
            arrays["latest_rows"]["claims"][places] == 0
        )
        arrays["places"]["latest"][places[newer]] = numbers[newer]
        _fill(arrays["latest_rows"], places[newer], rows.filter(newer))
    if frontier is not None:
        book.store.counts["frontier"] = frontier // window
        behind = arrays["windows"]["number"][: book.tasks.size] < frontier // window
        arrays["tasks"]["stage"][np.flatnonzero(behind)] = FINAL


def _scalars(core: Core) -> list[tuple[object, str]]:
    owners = {"core": core, "chooser": core.chooser}
    return [(owners[owner], name) for owner, names in SCALARS.items() for name in names]


def _fill(rows: Table, slots: Ints, table: pa.Table) -> None:
    for name in rows.dtype.names:
        rows[name][slots] = np.nan_to_num(table[name].to_numpy())


def _starts(truths: pa.Table) -> Ints:
    return np.asarray(truths["window_start"].cast(pa.int64()))
