"""Settings that change on a saved state: by `qtf run`, by an edited table, and by `qtf rebuild`."""

import json
import random
import shutil
import signal
import time

import pandas as pd
import pytest

from tests.state.test_crashes import HURRY
from tests.support import simulated, summary_of
from tests.support.feeds import FLAGS, KEY, cycles, reports
from tests.support.processes import Run, assign, at_call, qtf_command
from tests.support.serving import drop, serve

EVICT = HURRY | {"qtf_stream.engine.windows.lifecycle.MATURE_CLAIMS": 100}
NEW = ["--calendar", "Asia/Kolkata", "--fill", "20min", "--horizon", "15min", "--repeats", "mean"]
TABLES = ["--task-table", "places.csv", "--worker-table", "sources.csv"]
CLAIMS = reports(cycles(4, 120), 1.2, workers=12).drop(columns=["window_start", "true"])


@pytest.fixture
def folder(tmp_path):
    return prepared(tmp_path)


def prepared(folder):
    folder.mkdir(exist_ok=True)
    (folder / "places.csv").write_text("task,capacity\nplace-0,100\nplace-1,200\nplace-2,100\n")
    (folder / "sources.csv").write_text(
        "worker,unit,role,bias\nworker-0,percent,,\nworker-1,,reference,\nworker-2,,ignore,\nworker-3,,,5\n"
    )
    return folder


def run(folder, *flags, claims=None, rig=None, code=0):
    """Returns the rows that went to stdout."""
    if claims is not None:
        drop(folder, claims)
    command = ["run", "in", "--state", "state", "--out", "out", "--out", "-", "--batch-size", 50]
    done = qtf_command(*command, *flags, cwd=folder, rig=rig and (assign, rig), code=code)
    rows = [row for row in map(json.loads, done.stdout.splitlines()) if "truth" in row]
    return done.stderr if code else pd.DataFrame(rows)


def rebuild(folder, *flags, code=0, **options):
    return qtf_command(
        "rebuild", "--state", "state", *flags, cwd=folder, code=code, **options
    ).stderr


def truths(folder, name="out"):
    rows = pd.read_parquet(folder / name / "truths.parquet")
    return rows.sort_values([key for key in KEY if key in rows], ignore_index=True)


def exported(folder):
    qtf_command("export", "--state", "state", "--out", "export", cwd=folder)
    return truths(folder, "export")


def assert_a_consumer_has(sent, rows):
    """One that keeps each key's last row, and drops the deleted ones."""
    held = pd.concat(sent).drop_duplicates(KEY, keep="last")
    held = held[~held.deleted].assign(window_start=lambda r: pd.to_datetime(r.window_start))
    held = held.sort_values(KEY, ignore_index=True)
    assert held[KEY].to_numpy().tolist() == rows[KEY].to_numpy().tolist()
    assert list(held.truth) == pytest.approx(list(rows.truth))


@pytest.mark.parametrize("sharded", [False, pytest.param(True, marks=pytest.mark.long)])
def test_adjustable_settings_apply_from_then_on(folder, sharded, request):
    cluster = request.getfixturevalue("two_shards") if sharded else []
    sent = [run(folder, *FLAGS, claims=CLAIMS[:300], rig=EVICT)]
    before = truths(folder)
    changed = [*FLAGS, *TABLES, "--fill", "1h", "--horizon", "5min", "--half-life", "1h"]
    sent.append(run(folder, *changed, "--level", "0.5", "--bounds", "0,90", *cluster))
    now = truths(folder)
    still_open = now[~now.final].merge(before, on=KEY, suffixes=("", "_old"))
    assert (still_open.upper - still_open.lower < still_open.upper_old - still_open.lower_old).all()
    assert now.forecast.isna().equals(now.final) and len(now[~now.final]) > len(still_open)
    sent.append(run(folder, *changed, *cluster, claims=CLAIMS[300:450]))
    assert (truths(folder).claims == 0).any()
    sent.append(run(folder, *FLAGS, *cluster))
    last = truths(folder)
    assert "forecast" not in last and "percent" in last and last.claims[~last.final].all()
    finals = before[before.final].reset_index(drop=True)
    pd.testing.assert_frame_equal(finals[KEY].merge(last)[before.columns], finals)
    assert_a_consumer_has(sent, last)


def test_a_new_level_reaches_a_crowds_rows_without_a_settling(folder):
    run(folder, claims=simulated(tasks=40)[0])
    before = truths(folder)
    client = serve(folder, "--state", "state", "--level", "0.89").until_ready()
    now = client.frame("truths").sort_values("task", ignore_index=True)
    assert (now.upper - now.lower < before.upper - before.lower).all()


def test_an_edited_table_is_taken_up_while_the_service_runs(folder):
    client = serve(folder, *FLAGS, *TABLES, "--state", "state", "--grace", "1h")
    drop(folder, CLAIMS[:200])
    client.until_read(200)
    (folder / "places.csv").write_text("task,capacity\nplace-1,lots\n")
    client.run.until("The table of tasks stays as it was: places.csv, row 2")
    (folder / "places.csv").write_text("task;name;capacity;latitude\nplace-1;Zoo;400;51,5\n")

    def open_rows_have_the_new_capacity():
        rows = client.frame("truths", task="place-1", final="false")
        return list(rows.percent) == pytest.approx(list(rows.truth / 4))

    client.run.until(open_rows_have_the_new_capacity)
    now = client.frame("truths", task="place-1", sort="window_start")
    assert not now.final.all() and now.final[:10].all()
    assert list(now.percent[:10]) == pytest.approx(list(now.truth[:10] / 2))
    (row,) = client.get("/api/places")["rows"]
    assert row == {
        "task": "place-1",
        "name": "Zoo",
        "capacity": 400,
        "latitude": 51.5,
        "longitude": None,
    }
    client.run.kill()
    assert list(exported(folder).query("task == 'place-1'").percent) == list(
        now.sort_values(KEY).percent
    )


@pytest.mark.parametrize(
    ("first", "then"),
    [
        (FLAGS, ["--window", "15min", "--grace", "1min", *NEW]),
        ([*FLAGS, "--method", "qtf-a"], [*FLAGS, "--method", "robust-a", "--repeats", "first"]),
        ([], FLAGS),
    ],
)
def test_a_rebuilt_state_goes_on_as_if_it_had_always_had_the_options(tmp_path, first, then):
    ours, fresh = prepared(tmp_path / "ours"), prepared(tmp_path / "fresh")
    sent = [run(ours, *first, claims=CLAIMS[:300])]
    assert "`qtf rebuild --state state --" in run(ours, *then, code=2)
    assert "Could not" not in rebuild(ours, *then)
    sent = [*sent[: bool(first)], run(ours, *then, "--finalize", claims=CLAIMS[300:])]
    run(fresh, *then, "--finalize", claims=CLAIMS)
    pd.testing.assert_frame_equal(truths(ours), truths(fresh))
    assert summary_of(ours / "out")["read"] == len(CLAIMS)  # so no file was read again
    assert_a_consumer_has(sent, truths(ours))


@pytest.mark.parametrize(
    "then",
    [["--window", "1min"], ["--window", "1d", "--calendar", "Asia/Tokyo"], ["--method", "qtf-a"]],
)
def test_rows_whose_claims_have_gone_stay_and_are_named(folder, then):
    sent = [run(folder, *FLAGS, claims=CLAIMS[:400], rig=EVICT)]
    before, said = truths(folder), rebuild(folder, *then)
    sent.append(run(folder, *FLAGS, *then, "--finalize", claims=CLAIMS[400:]))
    now = truths(folder)
    kept = before[before.final].merge(now)
    end = kept.window_end.max().strftime("%Y-%m-%dT%H:%M:%SZ")
    assert (
        f"Could not recompute {len(kept)} final rows, of the windows from " in said and end in said
    )
    assert ("cannot use what was learnt" in said) == ("qtf-a" in then) and len(kept) > 100
    assert ("lacks its earliest claims" in said) == ("1d" in then)
    assert not now.duplicated(KEY).any() and not summary_of(folder / "out")["rejected"]
    assert_a_consumer_has(sent, now)
    assert "Nothing was changed" in rebuild(
        folder, "--without", "window", "--without", "calendar", code=2
    )
    pd.testing.assert_frame_equal(exported(folder), now)


def test_claims_that_new_options_refuse_become_rejects(folder):
    claims = simulated(tasks=30)[0]
    run(folder, claims=claims.assign(time=claims.time.where(claims.index > 4)))
    assert "qtf rebuild --half-life" in run(folder, "--half-life", "1d", code=2)
    assert "would reject every claim" in rebuild(folder, "--bounds", "-2,-1", code=2)
    assert "5 rejected: no time" in rebuild(folder, "--close-after", "30s")
    run(folder, "--close-after", "30s")
    assert summary_of(folder / "out")["rejected"] == 5 and 20 < truths(folder).final.sum() < 29
    rebuild(folder, "--without", "close-after")
    run(folder, claims=claims[:10])
    assert truths(folder).claims.sum() == len(claims) and "final" not in truths(folder)


def test_a_forgotten_worker_leaves_the_saved_table_too(folder):
    run(folder, *FLAGS, *TABLES, claims=CLAIMS[:200])
    qtf_command("forget", "worker-3", "--state", "state", cwd=folder)
    run(folder, *FLAGS)
    held = b"".join(file.read_bytes() for file in (folder / "state").iterdir())
    assert b"worker-3" not in held and b"worker-2" in held


KILLS = [
    ("qtf_stream.pipeline.rebuilding.Rebuild._replay", 1, "after"),
    ("qtf_stream.state.database.Database.rewrite", 1, "after"),
    ("qtf_stream.state.database.Database.drop", 1, "after"),
    ("qtf_stream.state.journal.Journal.rewrite", 1, "after"),
    ("qtf_stream.pipeline.rebuilding.Rebuild._save", 1, "after"),
    ("qtf_stream.state.database.Database.shrink", 1, "before"),
]


def test_a_kill_inside_rebuild_leaves_the_old_state_or_the_new(folder):
    then = ["--window", "15min", *NEW]
    run(folder, *FLAGS, claims=CLAIMS[:400], rig=EVICT)
    old, original = exported(folder), shutil.copytree(folder / "state", folder / "original")
    rebuild(folder, *then)
    new = exported(folder)
    for kill in KILLS:
        shutil.rmtree(folder / "state")
        shutil.copytree(original, folder / "state")
        rebuild(folder, *then, rig=(at_call, *kill, "die"), code=-signal.SIGKILL)
        done = kill is KILLS[-1]
        pd.testing.assert_frame_equal(exported(folder), new if done else old)
        run(folder, *FLAGS, *then * done)


def test_kills_change_nothing_with_every_new_option_on(tmp_path, two_shards):
    def start(folder, *more):
        command = [
            "run",
            "in",
            "--state",
            "state",
            "--out",
            "out",
            "--batch-size",
            20,
            "--finalize",
        ]
        return Run(*command, *FLAGS, *NEW, *TABLES, *more, cwd=folder, rig=(assign, EVICT))

    folders = [prepared(tmp_path / name) for name in ("calm", "cluster", "0", "1", "2", "3")]
    for folder in folders:
        drop(folder, CLAIMS)
    began = time.monotonic()
    start(folders[0]).wait()
    seconds, rng, kills = time.monotonic() - began, random.Random(0), 0
    start(folders[1], *two_shards).wait()
    for folder in folders[2:]:
        for _ in range(4):
            process = start(folder)
            time.sleep(rng.uniform(0.1, 0.5) * seconds)
            process.kill()
            kills += process.wait((0, -signal.SIGKILL)).code != 0
        start(folder).wait()
    assert kills >= 6 and summary_of(folders[0] / "out")["filtered"]
    for folder in folders[1:]:
        pd.testing.assert_frame_equal(truths(folder), truths(folders[0]), rtol=1e-7)


def test_a_service_fills_a_total_silence(folder):
    client = serve(folder, "--window", "1s", "--grace", "1s", "--fill", "3s").until_ready()
    drop(folder, CLAIMS[:1].assign(time=pd.Timestamp.now("UTC")))
    client.run.until(lambda: client.column("truths", "final") == [True] * 4)
    assert client.column("truths", "claims", sort="window_start") == [1, 0, 0, 0]
