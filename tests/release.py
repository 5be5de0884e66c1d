"""Put today's interface and state format on record, for later versions to honour.

python -m tests.release
"""

import inspect
import json
import os
import shutil
import tarfile
import tempfile
from contextlib import chdir
from dataclasses import fields, is_dataclass
from functools import partial
from pathlib import Path

import click
import pandas as pd

import qtf_stream as qtf
from qtf_stream.cli.main import qtf as commands
from qtf_stream.evaluation.simulation.city import city
from qtf_stream.evaluation.simulation.simulator import Crowd
from qtf_stream.service.http.routes import OWN, ROUTES
from qtf_stream.state import snapshot
from qtf_stream.state.format import VERSION
from tests.broker import Broker
from tests.support import ROOT, frame, simulated
from tests.support.processes import assign, qtf_command
from tests.support.topics import new_topic, produce

RELEASED = ROOT / "tests" / "released"
TOPIC = "released-claims"
# This keeps the archives small.
EARLY_EVICTION = {"qtf_stream.engine.windows.lifecycle.MATURE_CLAIMS": 300}


def interface():
    return {*_python(), *_flags(), *_routes(), *_columns()}


def _python():
    for name in qtf.__all__:
        thing = getattr(qtf, name)
        yield f"python {name}"
        if inspect.isfunction(thing) or thing is qtf.Engine:
            yield from _arguments(name, thing)
        members = [field.name for field in fields(thing)] if is_dataclass(thing) else vars(thing)
        for member in (member for member in members if not member.startswith("_")):
            yield f"python {name}.{member}"
            if callable(method := getattr(thing, member, None)):
                yield from _arguments(f"{name}.{member}", method)


def _arguments(name, function):
    for place, one in enumerate(inspect.signature(function).parameters.values()):
        default = "" if one.default is one.empty else f"={one.default!r}"
        if one.name != "self":
            position = "" if one.kind is one.KEYWORD_ONLY else f" at {place}"
            yield f"python {name}({one.name}{default}){position}"


def _flags():
    for name, command in commands.commands.items():
        for param in command.params:
            flags = " ".join(param.opts + param.secondary_opts)
            yield f"qtf {name} {flags}"
            if isinstance(param.type, click.Choice) and (param.name != "method" or name == "fit"):
                yield from (f"qtf {name} {flags} {choice}" for choice in param.type.choices)


def _routes():
    for method_and_path, route in ROUTES.items():
        if method_and_path.startswith(OWN):
            continue
        yield method_and_path
        yield from (f"{method_and_path}?{name}" for name in route.parameters)


def _columns():
    claims = frame([("t", "a", 1, "2024-01-01T00:00:00Z")], "time")
    changes = qtf.Engine(window="1h", target_width=1).update(claims)
    for name in ("truths", "abilities", "rejects"):
        yield from (f"column {name}.{column}" for column in getattr(changes, name))


def _plain():
    """With corrections, retractions, superseded and anonymous claims, rejects and answers."""
    claims, truth = simulated(tasks=60, workers=10)
    claims = claims.assign(id=claims.index, op="add").astype({"value": object})
    claims.loc[::23, "worker"], claims.loc[5::97, "value"] = "", "lots"
    again = claims[:200:11].assign(id=lambda c: c.id + 1000, value=300)
    rows = [claims[:200], again, claims[:200:17].assign(value=9), claims[:200:29].assign(op="undo")]
    later = [claims[200:], claims[:20], again[:5].assign(op="undo")]
    truth[:10].rename("truth").to_csv("known.csv")
    return (
        pd.concat(rows),
        pd.concat(later),
        ["--retract-when", "op=undo"],
        ["--known", "known.csv"],
    )


def _windowed():
    """Long enough for windows to have left memory, and the log to have been compacted."""
    claims = city(Crowd(4, 20, 5), 60).claims.to_pandas().sort_values("time")
    flags = ["--window", "5min", "--grace", "1min", "--bounds", "0,100", "--half-life", "8h"]
    return claims[:-200], claims[-200:], [*flags, "--retain", "3h", "--batch-size", "100"], []


def _save(scenario, path, keep_snapshot=False):
    """`then` has what the state holds, and `later` what came of giving it `next.csv`.

    A later version must pass over a snapshot that is kept, and come to no harm.
    """
    first, second, flags, once = scenario()
    command = ["run", "in", "--state", "state", "--id", "id", "--target-width", "20", *flags]
    Path("command.json").write_text(json.dumps(command))
    Path("in").mkdir()
    for name, rows in (("in/first.csv", first), ("next.csv", second)):
        rows.to_csv(name, index=False)
        os.utime(name, (1_700_000_000, 1_700_000_000))  # a date that an archive keeps exactly

    run = partial(qtf_command, cwd=Path.cwd())
    run(*command, *once, "--out", "first", rig=(assign, EARLY_EVICTION))
    if not keep_snapshot:
        Path("state", snapshot.FILE).unlink()  # only the code that wrote it would read it
    run("export", "--state", "state", "--out", "then")
    run("export", "--state", "state", "--claims", "--out", "then")
    with tarfile.open(path, "w:gz") as archive:
        for name in ("command.json", "in", "next.csv", "state", "then"):
            archive.add(name, filter=_ownerless)
        shutil.move("next.csv", "in")
        run(*command, "--out", "later")
        archive.add("later", filter=_ownerless)


def _save_from_kafka(scenario, path):
    """As `_save`, with a snapshot, and with the claims in two partitions of a topic."""
    first, second, flags, once = scenario()
    command = ["run", "TOPIC", "--state", "state", "--id", "id", *flags]
    Path("command.json").write_text(json.dumps(command))
    for name, rows in (("first.jsonl", first), ("next.jsonl", second)):
        rows.to_json(name, orient="records", lines=True, date_format="iso")
    Path("broker").mkdir()
    broker = Broker(Path("broker").absolute())
    broker.start()
    try:
        command[1] = broker.url(new_topic(broker, 2, TOPIC))
        run = partial(qtf_command, cwd=Path.cwd())
        send_lines(broker, Path("first.jsonl"))
        run(*command, *once, "--out", "first")
        run("export", "--state", "state", "--out", "then")
        run("export", "--state", "state", "--claims", "--out", "then")
        with tarfile.open(path, "w:gz") as archive:
            for name in ("command.json", "first.jsonl", "next.jsonl", "state", "then"):
                archive.add(name, filter=_ownerless)
            send_lines(broker, Path("next.jsonl"))
            run(*command, "--out", "later")
            archive.add("later", filter=_ownerless)
    finally:
        broker.kill()


def send_lines(broker, path):
    """A claim's id picks its partition, so that every broker gives the lines the same offsets."""
    lines = path.read_bytes().splitlines()
    for partition in (0, 1):
        own = [line for line in lines if json.loads(line)["id"] % 2 == partition]
        produce(broker, TOPIC, own, partition=partition)


def _ownerless(member):
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


def main():
    record = RELEASED / "interface.txt"
    lines = interface() | set(record.read_text().splitlines() if record.exists() else ())
    record.write_text("".join(f"{line}\n" for line in sorted(lines)))
    archives = {
        f"v{VERSION}-plain.tar.gz": partial(_save, _plain),
        f"v{VERSION}-windowed.tar.gz": partial(_save, _windowed),
        f"v{VERSION}-snapshot.tar.gz": partial(_save, _windowed, keep_snapshot=True),
        f"kafka/v{VERSION}-plain.tar.gz": partial(_save_from_kafka, _plain),
    }
    for name, save in archives.items():
        if not (path := RELEASED / name).exists():
            path.parent.mkdir(exist_ok=True)
            with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
                save(path)


if __name__ == "__main__":
    main()
