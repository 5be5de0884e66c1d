"""The two promises: what a release offered is still there, and the state that it saved opens.

Nothing in `released/` may be changed or removed. `python -m tests.release` adds to it.
"""

import json
import tarfile

import pandas as pd
import pytest

import qtf_stream as qtf
from qtf_stream.state.database import FORMAT
from tests.processes import qtf_command
from tests.release import RELEASED, interface
from tests.support import assert_same, gaps, rms, summary_of

STATES = sorted(RELEASED.glob("*.tar.gz"))


def test_the_interface_has_lost_nothing_and_is_all_on_record():
    released, present = set((RELEASED / "interface.txt").read_text().splitlines()), interface()
    assert released - present == set(), "programs that use these would break"
    assert present - released == set(), "if these are meant to be public, run tests.release"


def test_the_package_shows_only_its_api():
    assert [name for name in dir(qtf) if not name.startswith("_")] == sorted(qtf.__all__)


def test_there_is_a_state_in_every_format():
    assert {path.name.partition("-")[0] for path in STATES} == {f"v{n + 1}" for n in range(FORMAT)}


@pytest.fixture(params=STATES, ids=lambda path: path.name)
def saved(request, tmp_path):
    with tarfile.open(request.param) as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


def table(folder, name="truths"):
    rows = pd.read_parquet(folder / f"{name}.parquet")
    if "window_start" in rows:
        rows["task"] += rows.window_start.astype(str)
    return rows


def test_a_released_state_opens_whole(saved):
    qtf_command("export", "--state", "state", "--out", "now", cwd=saved)
    qtf_command("export", "--state", "state", "--claims", "--out", "now", cwd=saved)
    for name in ("truths", "abilities", "claims"):
        then = table(saved / "then", name)
        pd.testing.assert_frame_equal(table(saved / "now", name)[then.columns], then)
    assert (saved / "now/rejects.jsonl").read_text() == (saved / "then/rejects.jsonl").read_text()
    then = table(saved / "then", "abilities")
    assert_same(qtf.Engine.load(saved / "state").abilities()[then.columns], then)


def test_a_run_carries_on_from_it_as_that_release_did(saved):
    (saved / "next.csv").rename(saved / "in/next.csv")
    qtf_command(*json.loads((saved / "command.json").read_text()), "--out", "now", cwd=saved)
    ours, theirs = summary_of(saved / "now"), summary_of(saved / "later")
    for name in ("this_run", "reasons"):
        assert ours[name].items() >= theirs[name].items()
    for name in ("read", "repeated", "retracted", "claims", "tasks", "workers", "method"):
        assert ours[name] == theirs[name]
    assert rms(gaps(table(saved / "now"), table(saved / "later")).dropna()) < 0.05
