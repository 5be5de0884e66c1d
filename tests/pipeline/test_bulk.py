"""Many windows at a time: the same rows as one at a time, less those that would not last."""

import json
import signal

import numpy as np
import pandas as pd
import pytest

from tests.pipeline.test_replay import EARLY, published, truths
from tests.support import summary_of
from tests.support.feeds import FLAGS, KEY, START, WINDOW, cycles, reports, tally, tally_of
from tests.support.processes import Run, assign, at_call, patch, qtf_command
from tests.support.topics import consume, new_topic, produce

ONE_AT_A_TIME = ["--speed", 1e9]


@pytest.fixture(scope="module")
def claims():
    """One worker sticks half way through, and one place is silent for a while."""
    rows = reports(cycles(6, 120), 3, workers=30)
    rows.loc[(rows.worker == "worker-3") & (rows.time > START + 10 * WINDOW), "value"] = 500.0
    return rows[
        (rows.task != "place-0") | ~rows.time.between(START + 20 * WINDOW, START + 70 * WINDOW)
    ]


def with_changes(claims):
    """Corrections and retractions, of which some come after their windows are final."""
    rng, claims = np.random.default_rng(0), claims.assign(id=claims.index, op="u")
    changes = claims.sample(40, random_state=0)
    changes["time"] += WINDOW * rng.integers(-2, 4, len(changes))
    changes["op"], changes["value"] = rng.choice(["u", "d"], len(changes)), 7.0
    return pd.concat([claims, changes])


@pytest.mark.parametrize(
    "flags",
    [
        [],
        ["--fill", "1h", "--horizon", "10min", "--known", "known.csv"],
        ["--id", "id", "--retract-when", "op=d"],
        ["--retain", "2h"],
    ],
    ids=["plain", "filled", "corrected", "retained"],
)
def test_a_replay_in_bulk_ends_with_the_rows_of_one_window_at_a_time(claims, tmp_path, flags):
    (with_changes(claims) if "--id" in flags else claims).to_parquet(tmp_path / "in")
    known = claims[::90].drop_duplicates(KEY).rename(columns={"true": "truth"})
    known[[*KEY, "truth"]].to_csv(tmp_path / "known.csv", index=False)
    finals, revisions = [], []
    for name, pace in (("bulk", ["--batch-size", 700]), ("single", ONE_AT_A_TIME)):
        command = ["replay", "in", *FLAGS, *flags, *pace, "--out", name, "--out", "-"]
        rows = pd.DataFrame(
            published(qtf_command(*command, cwd=tmp_path, rig=(assign, EARLY)).stdout)
        )
        revisions.append(rows.revision.nunique())
        rows = rows[rows.final].drop(columns=["epoch", "revision"])
        finals.append(rows.sort_values(KEY, ignore_index=True))
    pd.testing.assert_frame_equal(*finals, rtol=1e-9)
    assert 4 * revisions[0] < revisions[1]
    ours, theirs = (summary_of(tmp_path / name) for name in ("bulk", "single"))
    assert ours["this_run"] == theirs["this_run"] and ours["reasons"] == theirs["reasons"]
    assert bool(ours["rejected"]) == ("--id" in flags)
    ours, theirs = (
        pd.read_parquet(tmp_path / name / "abilities.parquet").set_index("worker").sort_index()
        for name in ("bulk", "single")
    )
    pd.testing.assert_frame_equal(ours, theirs, rtol=1e-9)
    assert ours.flagged_since["worker-3"] < claims.time.max() - 10 * WINDOW


def count_sorted_on_disk():
    def noting(append):
        def wrapper(db, name, *arguments):
            print("saved", name, flush=True)
            return append(db, name, *arguments)

        return wrapper

    patch("qtf_stream.state.database.Database.append", noting)


def with_room(room):
    count_sorted_on_disk()
    assign({"qtf_stream.pipeline.ordering.held_runs.MOST_BYTES": room})
    assign({"qtf_stream.pipeline.feed.RUN_ROWS": 300})


def test_only_what_does_not_fit_in_memory_is_sorted_on_disk(claims, tmp_path):
    with_changes(claims).sample(frac=1, random_state=0).to_parquet(tmp_path / "in")
    command, names = ["run", "in", *FLAGS, "--id", "id", "--batch-size", 100], []
    for name, room in (("memory", 10**6), ("disk", 50_000)):
        shown = qtf_command(*command, "--out", name, cwd=tmp_path, rig=(with_room, room)).stdout
        names.append(set(shown.split()) - {"saved"})
    assert names[0] == {"finals"} and "unsorted" in names[1]
    pd.testing.assert_frame_equal(*(truths(tmp_path / name) for name in ("memory", "disk")))


@pytest.mark.transport
@pytest.mark.parametrize("follow", [False, True])
def test_catching_up_on_a_topic_sends_each_window_once(claims, broker, kafka_client, follow):
    topic, times = new_topic(broker), claims.assign(time=claims.time.astype(str))
    produce(broker, topic, times)
    flags = [*FLAGS, "--batch-size", 100, "--out", broker.url(topic), *["--follow"] * follow]
    run = Run("run", broker.url(topic), *flags, "--out", "-")
    if follow:
        run.until(
            lambda: sum(row["claims"] for row in last_rows(run)) == sum(tally(claims).values())
        )
    run.stop() if follow else run.wait()
    sent = pd.DataFrame(json.loads(message.value) for message in consume(broker, f"{topic}.truths"))
    sent["window_start"] = pd.to_datetime(sent.window_start)
    assert tally_of(sent.drop_duplicates(KEY, keep="last")) == tally(claims)
    recent = sent.window_start > claims.time.max() - 2 * WINDOW  # which are still open
    assert sent.final[~(recent & follow)].all() and not sent[sent.final].duplicated(KEY).any()


def last_rows(run):
    return {(row["task"], row["window_start"]): row for row in published(run.stdout)}.values()


def stop_after(batches):
    def stopping(update):
        calls = []

        def wrapper(*arguments):
            calls.append(None)
            if len(calls) == batches:
                signal.raise_signal(signal.SIGTERM)
            return update(*arguments)

        return wrapper

    patch("qtf_stream.engine.estimator.Estimator.update", stopping)


def test_a_run_that_is_stopped_while_behind_still_publishes_its_open_windows(claims, tmp_path):
    claims.to_parquet(tmp_path / "in")
    command = ["run", "in", *FLAGS, "--state", "state", "--batch-size", 100, "--out", "out"]
    qtf_command(*command, cwd=tmp_path, rig=(stop_after, 3))
    found = truths(tmp_path / "out")
    assert tally_of(found) == tally(claims[:300]) and not found.final.all()


def test_a_fit_does_not_go_over_all_its_windows_at_each_batch(claims, tmp_path):
    """A stream does, to judge a far jump in time, but it has few that are open."""
    claims.assign(time=START + 100 * (claims.time - START)).to_parquet(tmp_path / "in")
    rig = at_call, "qtf_stream.engine.store.claim_store.ClaimStore.open_claims", 2, "before", "die"
    command = ["in", *FLAGS, "--batch-size", 100, "--out", "out"]
    qtf_command("fit", *command, cwd=tmp_path, rig=rig)
    qtf_command("run", *command, cwd=tmp_path, rig=rig, code=-signal.SIGKILL)
