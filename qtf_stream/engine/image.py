"""An engine as plain values and arrays, and back."""

from dataclasses import asdict
from typing import Any

import numpy as np

from qtf_stream.claims.batch import ClaimBatch, Tables
from qtf_stream.engine.core import Core
from qtf_stream.model.arrays import Table
from qtf_stream.model.choices import Choices

SCALARS = (
    "iterations",
    "converged",
    "pinned",
    "settled",
    "fitted_claims",
    "rows_to_review",
    "reviewed_negatives",
)
VOCABULARIES = ("tasks", "workers", "ids")


def capture(core: Core) -> tuple[dict[str, Any], dict[str, Table]]:
    """The arrays are the engine's own, not copies."""
    scalars = {name: getattr(core, name) for name in SCALARS} | {"choices": asdict(core.choices)}
    arrays = dict(core.book.store.arrays)
    for name in VOCABULARIES:
        vocabulary = getattr(core.book, name)
        scalars[name] = [vocabulary.size, vocabulary.seed]
        arrays |= {f"{name}.{part}": array for part, array in vocabulary.arrays.items()}
    return scalars, arrays


def restore(core: Core, scalars: dict[str, Any], arrays: dict[str, Table]) -> None:
    for name in SCALARS:
        setattr(core, name, scalars[name])
    core.choices = Choices(**scalars["choices"])
    core.book.store.arrays = {name: arrays[name] for name in core.book.store.arrays}
    for name in VOCABULARIES:
        vocabulary = getattr(core.book, name)
        vocabulary.size, vocabulary.seed = scalars[name]
        vocabulary.arrays = {part: arrays[f"{name}.{part}"] for part in vocabulary.arrays}


def republish(core: Core, changes: Tables) -> None:
    """Make these the last published rows, one for each key."""
    book, truths, abilities = core.book, changes["truths"], changes["abilities"]
    tasks = book.tasks.encode(truths["task"].combine_chunks())
    workers = book.workers.encode(abilities["worker"].combine_chunks())
    book.apply(ClaimBatch.empty())  # makes room for any names that are new
    s = book.store.state
    for name in ("truth", "lower", "upper", "claims"):
        s.truth_rows[name][tasks] = truths[name].fill_null(0).to_numpy()
    for name in ("bias", "precision", "claims"):
        s.ability_rows[name][workers] = abilities[name].fill_null(0).to_numpy()
    s.ability_rows["multiplicative"][workers] = np.asarray(abilities["scale"]) == "multiplicative"
