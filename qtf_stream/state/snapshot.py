"""The engine's memory in a file, to spare a restart from refitting.

It is only a cache: one that is damaged, or that other code wrote, is passed over for the log.
The file is a line of JSON, then each array's bytes, then a checksum of all that.
"""

import hashlib
import json
import logging
import os
from pathlib import Path

import numpy as np
from crc32c import crc32c

from qtf_stream.engine.estimator import Estimator
from qtf_stream.model.numeric.jit import source_digest
from qtf_stream.state import image

FILE = "snapshot.bin"
log = logging.getLogger("qtf")


def write_snapshot(folder: Path, core: Estimator, epoch: int, revision: int) -> None:
    scalars, arrays = image.capture(core)
    header = {
        "code": source_digest(),
        "known": _digest(core),
        "epoch": epoch,
        "revision": revision,
        "scalars": scalars,
        "bytes": {name: array.nbytes for name, array in arrays.items()},
    }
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


def read_snapshot(folder: Path, core: Estimator, epoch: int, revisions: range) -> int:
    """Restore a new engine, if there is a snapshot of one of these revisions. Returns it, or 0."""
    try:
        with (folder / FILE).open("rb") as file:
            header = json.loads(line := file.readline(1 << 20))
            if (header["code"], header["epoch"]) != (source_digest(), epoch):
                log.info("The snapshot is another version's. Rebuilding from the log.")
                return 0
            if header["known"] != _digest(core):
                log.info("The known answers have changed. Rebuilding from the log.")
                return 0
            if header["revision"] not in revisions:
                # The log was restored from a backup, and could reach this revision another way.
                (folder / FILE).unlink()
                return 0
            if len(line) + sum(header["bytes"].values()) + 4 != os.fstat(file.fileno()).st_size:
                raise ValueError("it has the wrong length")
            arrays, checksum = {}, crc32c(line)
            for name, like in image.capture(core)[1].items():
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
    image.restore(core, header["scalars"], arrays)
    return int(header["revision"])


def _digest(core: Estimator) -> str:
    """Of the known answers, in order, as the tasks refer to them by number."""
    return hashlib.sha256(json.dumps(list(core.options.known.items())).encode()).hexdigest()
