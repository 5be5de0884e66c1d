"""An engine as plain values and arrays, and back."""

from dataclasses import asdict
from typing import Any

from qtf_stream.engine.estimator import Estimator
from qtf_stream.model.hyperparameters import Hyperparameters
from qtf_stream.model.numeric.arrays import Table

SCALARS = {
    "core": ("iterations", "converged", "settled"),
    "chooser": ("pinned", "fitted_claims", "rows_to_review", "reviewed_negatives"),
}
VOCABULARIES = ("tasks", "workers", "ids", "places")


def capture(core: Estimator) -> tuple[dict[str, Any], dict[str, Table]]:
    """The arrays are the engine's own, not copies."""
    scalars = {name: getattr(owner, name) for owner, name in _scalars(core)}
    scalars["choices"], arrays = asdict(core.choices), dict(core.book.store.arrays)
    for name in VOCABULARIES:
        vocabulary = getattr(core.book, name)
        scalars[name] = [vocabulary.size, vocabulary.seed]
        arrays |= {f"{name}.{part}": array for part, array in vocabulary.arrays.items()}
    return scalars, arrays


def restore(core: Estimator, scalars: dict[str, Any], arrays: dict[str, Table]) -> None:
    for owner, name in _scalars(core):
        setattr(owner, name, scalars[name])
    core.chooser.choices = Hyperparameters(**scalars["choices"])
    core.book.store.arrays = {name: arrays[name] for name in core.book.store.arrays}
    core.book.store.crowd["target_width"] = core.options.target_width or 0.0  # it is adjustable
    for name in VOCABULARIES:
        vocabulary = getattr(core.book, name)
        vocabulary.size, vocabulary.seed = scalars[name]
        vocabulary.arrays = {part: arrays[f"{name}.{part}"] for part in vocabulary.arrays}


def _scalars(core: Estimator) -> list[tuple[object, str]]:
    owners = {"core": core, "chooser": core.chooser}
    return [(owners[owner], name) for owner, names in SCALARS.items() for name in names]
