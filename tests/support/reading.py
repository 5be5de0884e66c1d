"""Reading files in this process, as a command would."""

import io
import json
import zipfile
from typing import NamedTuple

from qtf_connectors.files.source import FileSource
from qtf_stream.claims.batch import NO_TIME
from qtf_stream.claims.reader import Reader
from qtf_stream.claims.records.mapping import Condition, Mapping
from qtf_stream.pipeline.protocols import RunContext


class Read(NamedTuple):
    claims: list  # of (task, worker, value)
    times: list  # in seconds
    rejects: list
    filtered: int

    values = property(lambda self: [value for _, _, value in self.claims])
    reasons = property(lambda self: [reject["reason"] for reject in self.rejects])


def to_mapping(**flags):
    for name in flags.keys() & {"where", "retract_when"}:
        flags[name] = tuple(map(Condition.parse, flags[name]))
    return Mapping(**flags)


def read(*places, size=1000, positions=None, service=False, **flags):
    mapping, claims, times, rejects = to_mapping(**flags), [], [], []
    reader = Reader(mapping, service=service)
    source = FileSource(list(map(str, places)), RunContext(), (), mapping)
    for delivery in source.deliveries(size, positions or {}):
        if delivery.records is not None:
            assert 0 < len(set(delivery.records.positions)) <= size
            parsed = reader.claims(delivery.records)
            batch, rejected = parsed.claims, reader.finish(parsed)
            claims += zip(
                batch.task.to_pylist(), batch.worker.to_pylist(), batch.value, strict=True
            )
            times += [None if time == NO_TIME else time / 1e6 for time in batch.time]
            rejects += rejected.to_pylist()
    reader.check_fields()
    assert reader.read == len(claims) + len(rejects) + reader.filtered
    return Read(claims, times, rejects, reader.filtered)


def write(path, content):
    """Bytes, text, or a list of records as JSON Lines."""
    if isinstance(content, list):
        content = "".join(json.dumps(record) + "\n" for record in content)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def zipped(members):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return packed.getvalue()
