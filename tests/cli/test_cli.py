"""The `qtf` command, each time in a process of its own."""

import io
import json
import os
import pty
import re
import shlex
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import qtf_stream as qtf
from tests.support import QTF, assert_same, by_key, simulated, summary_of, timeless
from tests.support.processes import qtf_command

MESSY = """\
id,task,worker,value,status
1,a,ann,10,ok
2,a,bob,12,ok
3,a,ann,11,ok
4,b,ann,lots,ok
5,,bob,7,ok
6,b,bob,-1,ok
7,b,,20,ok
8,b,cy,21,spam
9,c,cy,-5,ok
10,c,ann,5,ok
10,,,,deleted
"""
MESSY_FLAGS = shlex.split("--id id --where status!=spam --missing -1 --retract-when status=deleted")


@pytest.fixture
def claims_file(tmp_path):
    simulated()[0].to_parquet(tmp_path / "claims.parquet")
    return tmp_path / "claims.parquet"


def json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


@pytest.mark.parametrize("name", ["flu-forecasts", "vehicles", "occupancy"])
def test_run_on_real_claims(data, real, tmp_path, name):
    done = qtf_command("run", data / name / "claims.parquet", "--out", tmp_path)
    expected = qtf.fit(real(name))
    assert_same(pd.read_parquet(tmp_path / "truths.parquet"), expected.truths)
    assert_same(
        *map(timeless, (pd.read_parquet(tmp_path / "abilities.parquet"), expected.abilities))
    )
    assert summary_of(tmp_path)["accepted"] == len(real(name))
    assert f"{expected.method} converged" in done.stderr and "auto chose it because" in done.stderr
    assert done.stdout == "" and "Compiling" not in done.stderr


@pytest.mark.parametrize("command", ["run", "fit"])
def test_bad_rows_are_accounted_for(tmp_path, command):
    (tmp_path / "in.csv").write_text(MESSY)
    flags = [*MESSY_FLAGS, "--method", "robust-m", "--format", "csv", "--batch-size", "3"]
    done = qtf_command(command, "in.csv", "--out", "out", *flags, cwd=tmp_path)
    out = tmp_path / "out"
    assert sorted(path.name for path in out.iterdir()) == [
        "abilities.csv",
        "rejects.jsonl",
        "summary.json",
        "truths.csv",
    ]
    assert list(summary_of(out).values())[:6] == [11, 4, 2, 1, 1, 3]
    assert [
        (r["origin"], r["reason"]) for r in json_lines((out / "rejects.jsonl").read_text())
    ] == [
        ("in.csv, row 5", "value is not a number"),
        ("in.csv, row 6", "no task"),
        ("in.csv, row 10", "value is negative, and the model is multiplicative"),
    ]
    assert "1 rejected: no task (first at in.csv, row 6)" in done.stderr
    assert by_key(pd.read_csv(out / "truths.csv")).claims.to_dict() == {"a": 2, "b": 1}


def test_claims_shows_what_counts():
    done = qtf_command("claims", "-", *MESSY_FLAGS, stdin=MESSY.encode())
    assert done.stdout.splitlines() == [
        "task,worker,value,time,id",
        "a,ann,11,,3",
        "a,bob,12,,2",
        "b,,20,,7",
        "c,cy,-5,,9",
    ]


def test_claims_survive_a_round_trip_through_each_output(tmp_path):
    given = {
        "place": ['a "b", c', "é\nf", "007"],
        "who": ["x|y", "x", "x"],
        "n": [0.1, 1e-7, 3],
        "at": ["2024-05-14T09:00:10.250000Z", "2024-05-14T09:00:10Z", None],
        "k": ["z", "y|z", "1"],
    }
    pd.DataFrame(given).to_parquet(tmp_path / "in.parquet")
    flags = shlex.split("in.parquet --task place --worker who --value n --time at --id who --id k")
    first = qtf_command("claims", *flags, cwd=tmp_path).stdout
    shown = pd.read_csv(io.StringIO(first), dtype={"task": str})
    assert shown.task.tolist() == given["place"] and shown.value.tolist() == given["n"]
    assert shown.time[:2].tolist() == given["at"][:2] and shown.id.is_unique

    lines = qtf_command("claims", *flags, "--out", "-", "--out", "out", cwd=tmp_path).stdout
    for stdin in (first.encode(), lines.encode(), (tmp_path / "out/claims.parquet").read_bytes()):
        assert qtf_command("claims", "-", "--id", "id", stdin=stdin).stdout == first


def test_stdout_carries_the_changes_that_make_the_files(claims_file, tmp_path):
    done = qtf_command("run", claims_file, "--out", "-", "--out", tmp_path, "--batch-size", 500)
    rows = pd.DataFrame(json_lines(done.stdout))
    assert rows.epoch.nunique() == 1 and rows.revision.is_monotonic_increasing
    assert rows.revision.nunique() == 11
    for table, key in (("truths", "task"), ("abilities", "worker")):
        saved = by_key(pd.read_parquet(tmp_path / f"{table}.parquet")).select_dtypes("number")
        last = rows[rows.table == table].groupby(key).last()
        np.testing.assert_array_equal(last[saved.columns], saved)


def test_a_pipe_is_answered_as_it_arrives():
    with subprocess.Popen(
        [QTF, "run", "-", "--out", "-"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as process:
        process.stdin.write(b'{"task": "a", "worker": "w", "value": 3}\n')
        process.stdin.flush()
        assert json.loads(process.stdout.readline())["truth"] == 3
        process.communicate()
    assert process.returncode == 0


def test_a_closed_pipe_or_a_full_disk_is_no_crash(claims_file):
    done = subprocess.run(
        f"{QTF} run {claims_file} --out - | true", shell=True, capture_output=True
    )
    assert done.stderr == b""
    if os.path.exists("/dev/full"):  # noqa: PTH110
        command = f"{QTF} claims {claims_file} > /dev/full"
        done = subprocess.run(command, shell=True, capture_output=True, text=True)
        assert done.returncode == 1
        assert done.stderr.startswith("Error:") and "No space left" in done.stderr


@pytest.mark.parametrize(
    ("content", "flags", "message"),
    [
        ("task,user,value\na,b,1", [], "no column 'worker' (found: task, user, value)"),
        ("task,worker,value\na,b,1", ["--time", "at"], "--time"),
        ("task,worker,value\na,b,x", [], "1 rejected: value is not a number"),
        ("task,worker,value\na,b,1", ["--where", "task=z"], "1 filtered out"),
        ("task,worker,value\n", [], "no rows"),
        ("", [], "no rows"),
        ("", ["nowhere.csv"], "no file or folder matches nowhere.csv"),
        ("", ["--level", "90"], "between 0 and 1"),
        ("", ["--where", "task"], "FIELD=VALUE"),
        ("", ["--method", "best"], "robust-m"),
        ("", ["--out", "results.csv"], "--out takes a folder"),
        ("", ["--out", "in.csv/results"], "cannot be made a folder"),
    ],
)
def test_a_mistake_exits_2_and_keeps_earlier_results(tmp_path, content, flags, message):
    (tmp_path / "in.csv").write_text(content)
    (tmp_path / "out").mkdir()
    (tmp_path / "out/truths.parquet").write_text("earlier")
    done = qtf_command("run", "in.csv", "--out", "out", *flags, cwd=tmp_path, code=2)
    assert message in done.stderr
    assert (tmp_path / "out/truths.parquet").read_text() == "earlier"
    assert not list(tmp_path.rglob("*.tmp"))


def test_other_events_do_not_make_a_field_look_missing():
    lines = b'{"type": "ping"}\n' * 300 + b'{"type": "c", "task": "a", "worker": "w", "value": 1}'
    done = qtf_command("claims", "-", "--where", "type=c", "--batch-size", 100, stdin=lines)
    assert done.stdout.splitlines()[1:] == ["a,w,1,"]


@pytest.mark.parametrize("out", ["results", "."])
def test_results_inside_the_source_folder_are_not_read(claims_file, tmp_path, out):
    for _ in range(2):
        qtf_command("fit", ".", "--out", out, cwd=tmp_path)
        assert summary_of(tmp_path / out)["read"] == 5000


def test_a_config_file_takes_the_flags_names(tmp_path):
    (tmp_path / "in.csv").write_text(MESSY)
    config = tmp_path / "qtf.toml"
    config.write_text(
        'source = "in.csv"\nout = "out"\nmethod = "qtf-a"\nbatch-size = 2\nmissing = [-1, -5]'
    )
    qtf_command("run", "--config", config, "--method", "qtf-m", cwd=tmp_path)
    summary = summary_of(tmp_path / "out")
    assert (summary["method"], summary["filtered"]) == ("qtf-m", 2)
    for text, message in (("methd = 1", "'methd'"), ("level = [1, 2]", "one value"), ("=", "TOML")):
        config.write_text(text)
        assert message in qtf_command("run", "--config", config, code=2).stderr


def test_simulate_is_seeded_and_follows_the_paper(tmp_path):
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        qtf_command("simulate", "counts", "--out", tmp_path / name, "--seed", seed)
    a, b, c = (pd.read_parquet(tmp_path / name / "claims.parquet") for name in "abc")
    assert a.equals(b) and not a.equals(c)

    truth = pd.read_csv(tmp_path / "a/truth.csv").set_index("task").truth
    assert len(truth) == 1000 and truth.between(5, 1000).all() and 470 < truth.mean() < 535
    assert (a.groupby("task").worker.nunique() == 5).all() and a.worker.nunique() == 100
    errors = np.log(a.value / a.task.map(truth)).groupby(a.worker)
    assert errors.mean().std() == pytest.approx(12**-0.5, rel=0.2)  # h is uniform on +-0.5
    assert (1 / errors.var()).median() == pytest.approx(19, rel=0.2)  # lambda, on 3 to 35

    done = qtf_command("simulate", "percent", "--out", tmp_path, "--workers", 3, code=2)
    assert "raise --workers" in done.stderr


def test_demo_leaves_nothing_behind(tmp_path):
    done = qtf_command("demo", cwd=tmp_path)
    assert done.stdout.startswith("Simulated data") and "car-park-00" in done.stdout
    ours, median = (float(n) for n in re.findall(r"(?:the time|The median) +(\S+)", done.stderr))
    assert ours < 0.5 * median
    assert not list(tmp_path.iterdir())


def test_a_terminal_shows_progress(claims_file, tmp_path):
    ours, theirs = pty.openpty()
    command = [QTF, "run", claims_file, "--out", tmp_path]
    with subprocess.Popen(command, stderr=theirs, env=os.environ | {"TERM": "xterm"}):
        os.close(theirs)
        shown = b""
        while b"Results are in" not in shown:
            shown += os.read(ours, 4096)
    os.close(ours)
    assert b"Reading" in shown and b"Settling" in shown


def test_help_loads_nothing_heavy():
    code = "import sys, qtf_stream.cli.main; print({'numpy', 'pandas'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_one_answer_for_many_windows_is_counted_as_one(tmp_path):
    rows = "".join(f"p,a,5,2025-01-01T0{hour}:00:00Z\n" for hour in range(3))
    (tmp_path / "claims.csv").write_text("task,worker,value,time\n" + rows)
    (tmp_path / "known.csv").write_text("task,truth\np,5\n")
    flags = ["--window", "5min", "--known", "known.csv", "--out", "out"]
    done = qtf_command("fit", "claims.csv", *flags, cwd=tmp_path)
    assert "1 known answer matched 3 windows in all" in done.stderr
