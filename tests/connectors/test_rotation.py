"""A file is known by its content, so every row counts once through any rotation."""

import json
import os
import random
import shutil
import sqlite3
import time
from contextlib import closing
from itertools import islice

import pytest

from qtf_connectors.files.source import FileSource
from qtf_stream.claims.errors import InputError
from qtf_stream.claims.reader import Reader
from qtf_stream.claims.records.mapping import Mapping
from qtf_stream.pipeline.protocols import RunContext
from tests.connectors.test_following import COMMAND, HEADER, Service
from tests.support import summary_of
from tests.support.processes import qtf_command
from tests.support.reading import read


class Log:
    """A writer that numbers its rows, and a reader whose ledger passes through JSON."""

    def __init__(self, folder, name="claims.csv"):
        self.path, self.written, self.seen = folder / name, 0, []
        self.ledger, self.header = {}, HEADER * name.endswith(".csv")
        self.start()

    def start(self):
        self.path.write_text(self.header)

    def append(self, rows=2):
        line = "t,w,%d\n" if self.header else '{"task": "t", "worker": "w", "value": %d}\n'
        with self.path.open("a") as file:
            file.writelines(line % (self.written + k) for k in range(rows))
        self.written += rows

    def poll(self, deliveries=None, after_each=lambda: None):
        """It stops dead after so many deliveries."""
        reader, source = Reader(Mapping()), FileSource([str(self.path.parent)], RunContext())
        for delivery in islice(source.deliveries(1000, dict(self.ledger)), deliveries):
            if delivery.records is not None:
                parsed = reader.claims(delivery.records)
                assert not reader.finish(parsed)
                self.seen += parsed.claims.value.tolist()
            saved = json.loads(json.dumps(self.ledger | delivery.positions))
            self.ledger = {key: entry for key, entry in saved.items() if entry}
            after_each()


@pytest.mark.parametrize("name", ["claims.csv", "claims.jsonl"])
@pytest.mark.parametrize("pattern", ["{stem}-{n}{suffix}", "{stem}_{n}{suffix}", "old/{n}{suffix}"])
@pytest.mark.parametrize("seed", range(4))
def test_every_row_is_read_once_through_rotations(tmp_path, name, pattern, seed):
    rng, log = random.Random(seed), Log(tmp_path, name)
    (tmp_path / "old").mkdir()

    def maybe_poll():
        if rng.random() < 0.6:
            log.poll()

    for n in range(12):
        for _ in range(rng.randint(1, 3)):
            log.append(rng.randint(1, 3))
            maybe_poll()
        rotated = tmp_path / pattern.format(stem=log.path.stem, n=n, suffix=log.path.suffix)
        if rng.random() < 0.5:
            log.path.rename(rotated)
            maybe_poll()
        else:
            shutil.copy(log.path, rotated)
            if pattern.startswith("{stem}"):  # under any other name, a copy is a new file
                log.poll()
        log.start()
    log.append()
    log.poll()
    assert sorted(log.seen) == list(range(log.written))


@pytest.mark.parametrize("suffix", ["", ".csv"])
def test_numbered_files_that_move_up_keep_their_last_rows(tmp_path, suffix):
    log = Log(tmp_path)
    for _ in range(5):
        log.append()
        log.poll()
        log.append()
        for n in (3, 2, 1):
            if (old := tmp_path / f"claims.csv.{n}{suffix}").exists():
                old.rename(tmp_path / f"claims.csv.{n + 1}{suffix}")
        log.path.rename(tmp_path / f"claims.csv.1{suffix}")
        log.start()
    log.append()
    log.poll()
    assert log.seen == list(range(log.written))


def shift(log, how):
    """As logrotate does. Each step has a later date, however coarse the file system's clock."""
    for old in sorted(log.path.parent.glob("*.[0-9]"), reverse=True):
        old.rename(old.with_suffix(f".{int(old.suffix[1:]) + 1}"))
    how(log.path, f"{log.path}.1")
    os.utime(f"{log.path}.1", (moment := time.time() + 2 * log.written, moment))
    log.start()
    os.utime(log.path, (moment + 1, moment + 1))


@pytest.mark.parametrize("name", ["claims.csv", "claims.jsonl"])
@pytest.mark.parametrize("how", [os.rename, shutil.copy])
@pytest.mark.parametrize("crash", range(1, 9))
def test_rotations_between_polls_lose_nothing_even_with_a_crash(tmp_path, name, how, crash):
    """The numbered files are not among the sources, and one was there before the first poll."""
    log = Log(tmp_path, name)
    (tmp_path / f"{name}.1").write_text("too old to count\n")
    os.utime(tmp_path / f"{name}.1", (0, 0))
    log.append()
    log.poll()
    for _ in range(3):
        log.append()
        shift(log, how)
    log.append()
    log.poll(deliveries=crash)
    log.poll()
    assert log.seen == list(range(log.written))


def test_a_writer_that_is_slow_to_let_go_of_a_rotated_file_loses_nothing(tmp_path):
    log = Log(tmp_path, "claims.jsonl")
    log.append()
    log.poll()
    log.path = (first := log.path).rename(tmp_path / "claims.jsonl.1")
    first.touch()
    log.poll()
    log.append()
    log.path = first
    log.append()
    log.poll()
    assert log.seen == list(range(6))


@pytest.mark.parametrize("refill", [0, 40_000])
def test_a_truncation_in_the_middle_of_a_read_loses_nothing(tmp_path, refill):
    log = Log(tmp_path, "claims.jsonl")
    log.append(30_000)

    def rotate():
        if log.written == 30_000:
            shift(log, shutil.copy)
            log.append(refill + 1)

    with pytest.raises(InputError, match="truncated while it was being read"):
        log.poll(after_each=rotate)
    log.poll()
    assert log.seen == list(range(log.written))


def test_a_file_that_is_rotated_out_of_sight_frees_its_name(tmp_path):
    log = Log(tmp_path)
    for _ in range(3):
        log.append()
        log.poll()
        log.start()
    assert log.seen == list(range(6))


def test_like_rows_in_another_partition_are_other_rows(tmp_path):
    ledger = {"other": None}
    for site in "ab":
        shutil.rmtree(tmp_path / "task=a", ignore_errors=True)
        (folder := tmp_path / f"task={site}").mkdir()
        (folder / "part.csv").write_text("worker,value\nw,1\n")
        assert read(tmp_path, positions=ledger).claims == [(site, "w", 1)]


def entries(folder):
    with closing(sqlite3.connect(folder / "state/state.sqlite")) as db:
        return db.execute("SELECT count(*) FROM facts WHERE key LIKE 'file:%'").fetchone()[0]


def test_with_retain_the_ledger_has_only_the_files_that_exist(tmp_path):
    (inbox := tmp_path / "in").mkdir()
    for n in range(20):
        (inbox / f"{n}.csv").write_text(f"{HEADER}t,w,{n}\n")
    qtf_command(*COMMAND, cwd=tmp_path)
    shutil.rmtree(inbox)
    inbox.mkdir()
    (inbox / "new.csv").write_text(f"{HEADER}t,w,99\n")
    qtf_command(*COMMAND, cwd=tmp_path)
    assert entries(tmp_path) == 21
    qtf_command(*COMMAND, "--retain", "1h", cwd=tmp_path)
    assert entries(tmp_path) == 1 and summary_of(tmp_path / "out")["read"] == 21


def test_a_second_run_may_not_write_to_the_same_folder(tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/a.csv").write_text(f"{HEADER}a,w,1\n")
    service = Service(tmp_path)
    service.expect({"a": 1})
    refused = qtf_command("run", "in", "--out", "out", cwd=tmp_path, code=2)
    assert "another run is writing to out" in refused.stderr
    (tmp_path / "in/b.csv").write_text(f"{HEADER}b,w,1\n")
    service.expect({"a": 1, "b": 1})
    service.kill()
    qtf_command("run", "in", "--out", "out", cwd=tmp_path)
