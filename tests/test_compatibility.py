"""The two promises: what a release offered is still there, and the state that it saved opens.

Nothing in `released/` may be changed or removed. `python -m tests.release` adds to it.
"""

import json
import tarfile
from contextlib import closing

import pandas as pd
import pytest

import qtf_stream as qtf
from qtf_stream.state.format import VERSION
from tests.release import RELEASED, TOPIC, interface, send_lines
from tests.support import assert_same, gaps, rms, summary_of
from tests.support.processes import qtf_command
from tests.support.states import edit_fact
from tests.support.topics import new_topic

FROM_FILES = sorted(RELEASED.glob("*.tar.gz"))
FROM_KAFKA = sorted(RELEASED.glob("kafka/*.tar.gz"))


def test_the_interface_has_lost_nothing_and_is_all_on_record():
    released, present = set((RELEASED / "interface.txt").read_text().splitlines()), interface()
    assert released - present == set(), "programs that use these would break"
    assert present - released == set(), "if these are meant to be public, run tests.release"


def test_the_package_shows_only_its_api():
    assert [name for name in dir(qtf) if not name.startswith("_")] == sorted(qtf.__all__)


def test_there_is_a_state_in_every_format():
    for states in (FROM_FILES, FROM_KAFKA):
        versions = {path.name.partition("-")[0] for path in states}
        assert versions == {f"v{n + 1}" for n in range(VERSION)}


def each_of(states):
    names = [str(path.relative_to(RELEASED)) for path in states]
    return pytest.mark.parametrize("saved", states, ids=names, indirect=True)


@pytest.fixture
def saved(request, tmp_path):
    with tarfile.open(request.param) as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


def table(folder, name="truths"):
    rows = pd.read_parquet(folder / f"{name}.parquet")
    if "window_start" in rows:
        rows["task"] += rows.window_start.astype(str)
    return rows


@each_of(FROM_FILES + FROM_KAFKA)
def test_a_released_state_opens_whole(saved):
    has_snapshot = (saved / "state/snapshot.bin").exists()
    qtf_command("export", "--state", "state", "--out", "now", cwd=saved)
    qtf_command("export", "--state", "state", "--claims", "--out", "now", cwd=saved)
    for name in ("truths", "abilities", "claims"):
        then, now = table(saved / "then", name), table(saved / "now", name)
        if name == "claims" and has_snapshot:  # which had them by task, and the log has not
            then, now = (rows.sort_values("id", ignore_index=True) for rows in (then, now))
        pd.testing.assert_frame_equal(now[then.columns], then)
    assert (saved / "now/rejects.jsonl").read_text() == (saved / "then/rejects.jsonl").read_text()
    then = table(saved / "then", "abilities")
    assert_same(qtf.Engine.load(saved / "state").abilities()[then.columns], then)


@each_of(FROM_FILES)
def test_a_run_carries_on_from_it_as_that_release_did(saved):
    (saved / "next.csv").rename(saved / "in/next.csv")
    qtf_command(*json.loads((saved / "command.json").read_text()), "--out", "now", cwd=saved)
    assert_as_released(saved)


@each_of(FROM_KAFKA)
def test_a_run_carries_on_from_its_offsets(saved, broker):
    command = json.loads((saved / "command.json").read_text())
    command[1] = broker.url(new_topic(broker, 2, TOPIC))
    for name in ("first.jsonl", "next.jsonl"):
        send_lines(broker, saved / name)
    refused = qtf_command(*command, "--out", "now", cwd=saved, code=2)
    assert "it has been recreated" in refused.stderr

    with closing(broker.admin()) as admin:
        adopt_topic_id(saved / "state", str(admin.describe_topics([TOPIC])[0]["topic_id"]))
        qtf_command(*command, "--out", "now", cwd=saved)
        admin.delete_topics([TOPIC])
    assert_as_released(saved)


def adopt_topic_id(state, topic_id):
    """A broker chooses its topics' ids, so the state has to be told that this is the same topic."""
    edit_fact(state, f"kafka:{TOPIC}", lambda text: json.dumps(json.loads(text) | {"id": topic_id}))


def assert_as_released(saved):
    ours, theirs = summary_of(saved / "now"), summary_of(saved / "later")
    for name in ("this_run", "reasons"):
        assert ours[name].items() >= theirs[name].items()
    for name in ("read", "repeated", "retracted", "claims", "tasks", "workers", "method"):
        assert ours[name] == theirs[name]
    now, later = table(saved / "now"), table(saved / "later")
    # Windows were estimated by another model in format 1, which had no `intervals`.
    assert rms(gaps(now, later).dropna()) < (
        0.05 if "intervals" in theirs or "final" not in now else 0.1
    )


@each_of([path for path in FROM_FILES if "windowed" in path.name])
def test_a_released_state_takes_the_newer_options(saved):
    command, then = json.loads((saved / "command.json").read_text()), table(saved / "then")
    (saved / "places.csv").write_text("task,capacity\ncar-park-0,200\n")
    (saved / "sources.csv").write_text("worker,role,bias\nworker-01,reference,\nworker-02,,3\n")
    command += ["--task-table", "places.csv", "--worker-table", "sources.csv", "--fill", "1h"]
    command += ["--horizon", "30min", "--calendar", "Europe/London", "--out", "now"]
    if "copy_of" in table(saved / "then", "abilities"):  # from format 2 on, it has daily profiles
        qtf_command("rebuild", "--state", "state", "--calendar", "Europe/London", cwd=saved)
    rows = pd.read_csv(saved / "next.csv")
    rows[(rows.task != "car-park-0") | (rows.index > 150)].to_csv(
        saved / "in/next.csv", index=False
    )
    qtf_command(*command, cwd=saved)
    now = table(saved / "now")
    silent, old = now[now.claims == 0], now.merge(then[then.final][["task", "truth"]])
    assert len(silent) > 4 and silent.truth.between(1, 99).all() and silent.forecast.notna().all()
    assert silent.percent.notna().equals(silent.task.str.startswith("car-park-0"))
    assert len(old) > 50 and old.forecast.isna().all()


@each_of([RELEASED / "faulty/v1-year-zero.tar.gz"])
def test_a_state_with_a_window_that_could_not_be_published_opens(saved):
    """Release 6851377 committed a claim dated 0001-01-01, whose window starts before that."""
    run = ["run", "-", "--window", "7d", "--state", "state", "--finalize"]
    for command in (["export", "--state", "state"], run, run):
        sent = map(json.loads, qtf_command(*command, "--out", "-", cwd=saved).stdout.splitlines())
        assert all(40 <= row["truth"] <= 41 for row in sent if "truth" in row)
    rows = qtf_command("export", "--state", "state", "--out", "-", cwd=saved).stdout
    assert rows.count('"final":true') == 2 and "0001-01-01T00:00:00Z" in rows
