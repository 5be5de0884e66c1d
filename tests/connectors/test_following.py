"""Following a folder: faults 10 to 12, and stopping cleanly."""

import gzip
import io
import json
import os
import signal
import subprocess
import time

import pandas as pd
import pytest

from tests.support import QTF, assert_same, frame, simulated, summary_of
from tests.support.processes import Run, assign, qtf_command

COMMAND = ["run", "in", "--state", "state", "--out", "out", "--repeats", "all"]
HEADER = "task,worker,value\n"


class Service(Run):
    def __init__(self, folder, timeout=3):
        self.folder = folder
        quick = (assign, {"qtf_stream.pipeline.runner.FLUSH_SECONDS": 0.1})
        super().__init__(*COMMAND, "--follow", "--timeout", timeout, cwd=folder, rig=quick)

    def expect(self, claims, rejected=0):
        """Wait for the published claims, by task, to be these."""

        def published():
            out = self.folder / "out"
            if not (out / "summary.json").exists() or summary_of(out)["rejected"] != rejected:
                return None
            # By its path, Arrow could take one version's length and the next one's bytes.
            whole = io.BytesIO((out / "truths.parquet").read_bytes())
            return pd.read_parquet(whole).set_index("task").claims.to_dict()

        self.until(lambda: published() == claims)

    def rejects(self):
        return [
            json.loads(line)
            for line in (self.folder / "out/rejects.jsonl").read_text().splitlines()
        ]


@pytest.fixture
def inbox(tmp_path):
    (tmp_path / "in").mkdir()
    return tmp_path / "in"


def parquet(task):
    return frame([(task, "w", 1)]).to_parquet()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGKILL])
def test_each_file_is_read_once_across_restarts(inbox, number):
    service = Service(inbox.parent)
    (inbox / "a.csv").write_text(HEADER + "a,w,1\na,w,x\n")
    service.expect({"a": 1}, rejected=1)
    service.stop(number, code=-number if number == signal.SIGKILL else 0)
    (inbox / "b.parquet").write_bytes(parquet("b"))
    service = Service(inbox.parent)
    service.expect({"a": 1, "b": 1}, rejected=1)
    service.stop()
    assert len(service.rejects()) == 1

    updates = pd.read_parquet(inbox.parent / "out/updates/truths").sort_values("revision")
    last = updates.drop_duplicates("task", keep="last").iloc[:, :5]
    assert_same(last, pd.read_parquet(inbox.parent / "out/truths.parquet"), rtol=0)


def test_fault_10_half_written_files_are_retried_and_strays_ignored(inbox):
    whole = {"a.parquet": parquet("a"), "z.csv.gz": gzip.compress(f"{HEADER}z,w,1\n".encode())}
    for name, content in whole.items():
        (inbox / name).write_bytes(content[:-15])
    for stray in ("_SUCCESS", ".b.csv", "b.csv.tmp", "b.parquet.crc", "b.csv.part"):
        (inbox / stray).write_text(HEADER + "stray,w,1\n")
    (inbox / "c.csv").write_text(HEADER + "c,w,1\nd,w,12")
    service = Service(inbox.parent, timeout=30)
    service.expect({"c": 1})
    for name, content in whole.items():
        (inbox / name).write_bytes(content)
    with (inbox / "c.csv").open("a") as file:
        file.write("3\n")
    service.expect({"a": 1, "c": 1, "d": 1, "z": 1})
    service.stop()
    shown = qtf_command("export", "--state", "state", "--claims", "--out", "-", cwd=inbox.parent)
    assert '"task":"d","worker":"w","value":123.0' in shown.stdout


def test_fault_10_a_file_that_stays_broken_is_set_aside_until_it_changes(inbox):
    (inbox / "a.parquet").write_bytes(parquet("a")[:-15])
    (inbox / "b.csv").write_text(HEADER + "b,w,1")  # and it will never get its line end
    service = Service(inbox.parent)
    service.expect({"b": 1}, rejected=1)
    assert service.rejects()[0]["origin"] == "in/a.parquet" and "set aside" in service.stderr
    (inbox / "a.parquet").write_bytes(parquet("a"))
    with (inbox / "b.csv").open("a") as file:
        file.write("5\nc,w,1\n")
    service.expect({"a": 1, "b": 1, "c": 1}, rejected=2)
    assert service.rejects()[1]["reason"] == "a row was read before it was whole"
    service.stop()


def test_fault_11_each_file_is_validated_on_its_own(inbox):
    frame([("a", "w", 1)]).to_parquet(inbox / "a.parquet")
    frame([("b", "w", 1)]).rename(columns={"worker": "user"}).to_parquet(inbox / "b.parquet")
    frame([(2**62 + 1, 7, "1.5", "x")], "extra").iloc[:, ::-1].to_parquet(inbox / "c.parquet")
    service = Service(inbox.parent)
    service.expect({"a": 1, str(2**62 + 1): 1}, rejected=1)
    service.stop()
    (reject,) = service.rejects()
    assert reject["reason"] == "its file has no column 'worker'"
    assert json.loads(reject["record"]) == {"task": "b", "user": "w", "value": 1}


def test_fault_12_old_dates_do_not_hide_a_file_and_an_overwrite_is_reported(inbox):
    (inbox / "m.csv").write_text(HEADER + "m,w,1\n")
    service = Service(inbox.parent)
    service.expect({"m": 1})
    (inbox / "m.csv").touch()
    (inbox / "deep").mkdir()
    (draft := inbox / "deep/.a").write_bytes(parquet("a"))
    os.utime(draft, (0, 0))
    draft.rename(inbox / "deep/a.parquet")
    service.expect({"m": 1, "a": 1})

    (draft := inbox / ".m").write_text(HEADER + "n,w,2\nm,w,1\n")
    draft.rename(inbox / "m.csv")
    service.expect({"m": 1, "a": 1}, rejected=1)
    service.stop()
    assert "in/m.csv has been overwritten" in service.stderr
    assert service.rejects()[0]["origin"] == "in/m.csv"


def test_a_stop_in_the_middle_of_a_file_is_carried_on_from(inbox):
    simulated(tasks=2000)[0].to_csv(inbox / "a.csv")
    run = Run(*COMMAND, "--out", "-", "--batch-size", 20, cwd=inbox.parent)
    run.until(lambda: run.stdout)
    assert "stopped before settling" in run.stop().stderr
    assert 0 < summary_of(inbox.parent / "out")["read"] < 10_000
    qtf_command(*COMMAND, cwd=inbox.parent)
    assert summary_of(inbox.parent / "out")["claims"] == 10_000


def test_a_moved_file_is_not_read_again(inbox):
    (inbox / "a.csv").write_text(HEADER + "a,w,1\n")
    service = Service(inbox.parent)
    service.expect({"a": 1})
    (inbox / "done").mkdir()
    (inbox / "a.csv").rename(inbox / "done/a.csv")
    (inbox / "z.csv").write_text(HEADER + "z,w,1\n")
    service.expect({"a": 1, "z": 1})
    service.stop()
    (inbox / "done").rename(inbox / "archive")
    qtf_command(*COMMAND, cwd=inbox.parent)
    assert summary_of(inbox.parent / "out")["read"] == 2


def test_half_a_line_of_utf_16_waits_too(inbox):
    (inbox / "a.csv").write_bytes(f"{HEADER}a,w,1\nb,w,1".encode("utf-16"))
    service = Service(inbox.parent, timeout=30)
    service.expect({"a": 1})
    with (inbox / "a.csv").open("ab") as file:
        file.write("05\n".encode("utf-16")[2:])
    service.expect({"a": 1, "b": 1})
    service.stop()
    assert pd.read_parquet(inbox.parent / "out/truths.parquet").truth.round().tolist() == [1, 105]


def test_a_quiet_pipe_is_flushed_and_can_be_stopped(tmp_path):
    command = [QTF, "run", "-", "--follow", "--out", tmp_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as process:
        process.stdin.write(b'{"task": "a", "worker": "w", "value": 3}\n')
        process.stdin.flush()
        while not (tmp_path / "summary.json").exists() or not summary_of(tmp_path)["read"]:
            assert process.poll() is None
            time.sleep(0.1)
        process.terminate()
        assert process.wait(20) == 0
