"""The engine's memory in a file, to spare a restart from refitting.

It is only a cache: one that is damaged, or that other code wrote, is passed over for the log.
The file is a line of JSON, then each array's bytes, then a checksum of all that.
"""

import hashlib
import json
import os
from dataclasses import asdict
from pathlib import Path

import numpy as np
from crc32c import crc32c

from qtf_stream.claims.errors import log
from qtf_stream.engine.estimator import Estimator
from qtf_stream.engine.solver.crowd import Crowd
from qtf_stream.engine.store.claim_store import ENCODERS
from qtf_stream.model.hyperparameters import Hyperparameters
from qtf_stream.model.numeric.arrays import Table
from qtf_stream.model.numeric.jit import source_digest

FILE = "snapshot.bin"


def write_snapshot(folder: Path, estimator: Estimator, epoch: int, revision: int) -> None:
    arrays = _arrays(estimator)
    scalars = {key: getattr(owner, name) for key, (owner, name) in _scalars(estimator).items()}
    header = {
        "code": source_digest(),
        "known": _digest(estimator),
        "epoch": epoch,
        "revision": revision,
        "scalars": scalars,
        "bytes": {name: array.nbytes for name, array in arrays.items()},
    }
    if isinstance(model := estimator.model, Crowd):
        header["hyperparameters"] = asdict(model.selector.current)
    draft, checksum = folder / f"{FILE}.tmp", 0
    try:
        with draft.open("wb") as file:
            line = json.dumps(header).encode() + b"\n"
            for data in (line, *(array.view(np.uint8) for array in arrays.values())):
                file.write(data)
                checksum = crc32c(data, checksum)
            file.write(checksum.to_bytes(4))
        # Not synced, as the checksum shows a torn one. Renaming over a file would force a sync.
        (folder / FILE).unlink(missing_ok=True)
        draft.rename(folder / FILE)
    except OSError as error:
        draft.unlink(missing_ok=True)
        log.warning("No snapshot could be written (%s); a restart will take longer.", error)


def read_snapshot(folder: Path, estimator: Estimator, epoch: int, revisions: range) -> int:
    """Restore a new engine, if there is a snapshot of one of these revisions. Returns it, or 0."""
    try:
        with (folder / FILE).open("rb") as file:
            header = json.loads(line := file.readline(1 << 20))
            if (header["code"], header["epoch"]) != (source_digest(), epoch):
                log.info("The snapshot is another version's. Rebuilding from the log.")
                return 0
            if header["known"] != _digest(estimator):
                log.info("The known answers or the settings have changed. Rebuilding from the log.")
                return 0
            if header["revision"] not in revisions:
                # The log was restored from a backup, and could reach this revision another way.
                (folder / FILE).unlink()
                return 0
            if len(line) + sum(header["bytes"].values()) + 4 != os.fstat(file.fileno()).st_size:
                raise ValueError("it has the wrong length")
            arrays, checksum = {}, crc32c(line)
            for name, like in _arrays(estimator).items():
                arrays[name] = np.empty(header["bytes"][name] // like.itemsize, like.dtype)
                file.readinto(data := arrays[name].view(np.uint8).data)
                checksum = crc32c(data, checksum)
            if file.read() != checksum.to_bytes(4):
                raise ValueError("it fails its checksum")
    except FileNotFoundError:
        return 0
    except (OSError, ValueError, KeyError, TypeError) as error:
        log.warning("The snapshot is damaged (%s). Rebuilding from the log.", error)
        return 0
    for key, (owner, name) in _scalars(estimator).items():
        setattr(owner, name, header["scalars"][key])
    for prefix, named in _owners(estimator).items():
        named |= {name: arrays[f"{prefix}/{name}"] for name in named}
    if isinstance(model := estimator.model, Crowd):
        model.selector.current = Hyperparameters(**header["hyperparameters"])
    estimator.configure()  # as some options are adjustable
    return int(header["revision"])


def _scalars(estimator: Estimator) -> dict[str, tuple[object, str]]:
    """Each plain value that is saved, as its owner and its name."""
    owners: dict[str, tuple[object, str]] = {
        "estimator": (estimator, "settled behind"),
        **{name: (getattr(estimator.store, name), "size seed") for name in ENCODERS},
    }
    if isinstance(model := estimator.model, Crowd):
        owners["model"] = model, "iterations converged"
        owners["selector"] = model.selector, "fitted_claims rows_to_review saw_negatives"
    return {f"{k}/{n}": (owner, n) for k, (owner, names) in owners.items() for n in names.split()}


def _owners(estimator: Estimator) -> dict[str, dict[str, Table]]:
    store = estimator.store
    return {"store": store.arrays.named} | {name: getattr(store, name).arrays for name in ENCODERS}


def _arrays(estimator: Estimator) -> dict[str, Table]:
    """The estimator's own arrays, not copies."""
    owners = _owners(estimator).items()
    return {f"{prefix}/{name}": array for prefix, named in owners for name, array in named.items()}


def _digest(estimator: Estimator) -> str:
    """A hash of what may change between runs, and is worked into the arrays.

    The known answers are in order, as the tasks refer to them by number.
    """
    options = estimator.options
    workers = options.worker_table and options.worker_table.rows
    fixed = [list(options.known.items()), options.half_life, workers, options.looks_ahead]
    return hashlib.sha256(json.dumps(fixed).encode()).hexdigest()
