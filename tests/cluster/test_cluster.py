"""Shards on a real Dask cluster of separate processes give what one process gives."""

import gc
import json
import os
import signal
import tracemalloc

import dask
import numpy as np
import pandas as pd
import pytest
from distributed import LocalCluster

import qtf_stream as qtf
from benchmarks.counters import RING, answers, counters, dated, with_ring
from benchmarks.town import FAULTS, town
from qtf_stream.evaluation.simulation.city import city
from qtf_stream.evaluation.simulation.simulator import Crowd
from tests.broker import HOST, free_port
from tests.pipeline.test_retention import turnover
from tests.support import assert_same, by_key, frame, rms, simulated, summary_of
from tests.support.processes import Run, assign, patch, qtf_command
from tests.support.serving import drop, serve

SHARDS, LOST_WORKER_TIMEOUT = 4, "distributed.deploy.lost-worker-timeout"
COUNTS = ["read", "accepted", "filtered", "repeated", "retracted", "rejected", "reasons"]
COUNTS += ["claims", "anonymous_claims", "tasks", "workers", "method", "converged"]
CITY = ["--window", "5min", "--grace", "1min", "--bounds", "0,100", "--id", "id"]
COMPACT_OFTEN = {"qtf_stream.state.journal.SLACK": -(10**9)}
WHOLE_WINDOWS = {"qtf_stream.pipeline.ordering.cuts.GROWTH": 0}
SMALL_PAGES = {"qtf_stream.cluster.spool.HELD_BYTES": 10_000}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    # Dask would retire a killed worker's nanny if the worker were absent again 15 s later.
    with (
        dask.config.set({LOST_WORKER_TIMEOUT: "1 day"}),
        LocalCluster(
            n_workers=SHARDS,
            threads_per_worker=1,
            processes=True,
            local_directory=tmp_path_factory.mktemp("dask"),
            host=HOST,
            protocol="tcp",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": f"{HOST}:0"},
        ) as started,
    ):
        yield started


@pytest.fixture
def on_dask(cluster):
    cluster.wait_for_workers(SHARDS, 120)
    return ["--cluster", cluster.scheduler_address]


def read(folder, name):
    rows = pd.read_parquet(folder / f"{name}.parquet")
    key = list(rows.columns.intersection(["task", "worker", "window_start"]))
    assert not rows.duplicated(key).any()
    return rows.set_index(key).sort_index()


def assert_alike(folder, reference, typical=1e-3, worst=0.01):
    """Gaps are shares of an interval's width, or of a worker's noise."""
    ours, theirs = summary_of(folder), summary_of(reference)
    assert {name: ours[name] for name in COUNTS} == {name: theirs[name] for name in COUNTS}
    ours, theirs = read(folder, "truths"), read(reference, "truths")
    assert ours.claims.equals(theirs.claims)
    width = np.maximum(theirs.upper - theirs.lower, 1e-6)
    for column in ("truth", "lower", "upper"):
        gaps = (ours[column] - theirs[column]).abs() / width
        assert rms(gaps) <= typical and gaps.max() <= worst, (column, rms(gaps), gaps.max())
    ours, theirs = read(folder, "abilities"), read(reference, "abilities")
    assert ours.claims.equals(theirs.claims)
    assert rms((ours.bias - theirs.bias) * np.sqrt(theirs.precision)) <= 3 * typical
    assert worst > 0.01 or ours.flag.equals(theirs.flag)


def compare(folder, on_dask, command, claims, *flags, rig=None, **tolerances):
    claims.to_parquet(folder / "claims.parquet")
    run = [command, "claims.parquet", *flags]
    qtf_command(*run, "--out", "one", cwd=folder)
    sharded = qtf_command(*run, *on_dask, "--out", "many", cwd=folder, rig=rig)
    assert_alike(folder / "many", folder / "one", **tolerances)
    return sharded


def mixed_crowd():
    """Two crowds that share no task, with anonymous claims, a stuck worker and lone tasks."""
    first, truth = simulated(tasks=600, workers=30, gross_errors=0.02)
    first.loc[::7, "worker"] = ""
    first.loc[first.worker == "worker-03", "value"] = 400.0
    second, _ = simulated(tasks=60, workers=4, claims_per_task=3, seed=1)
    second = second.assign(task="b" + second.task, worker="b" + second.worker)
    nameless = simulated(tasks=20, seed=2)[0].assign(task=lambda c: "c" + c.task, worker="")
    return pd.concat([first, second, nameless]).sample(frac=1, random_state=0), truth


@pytest.mark.parametrize("command", ["fit", "run"])
def test_a_mixed_crowd_with_known_answers(tmp_path, on_dask, command):
    claims, truth = mixed_crowd()
    known = pd.concat([0.8 * truth[:40], pd.Series({"btask-01": 50, "ctask-01": 50})])
    known.rename_axis("task").rename("truth").to_csv(tmp_path / "known.csv")
    flags = ["--known", "known.csv", "--batch-size", 1000, "--target-width", 150]
    compare(tmp_path, on_dask, command, claims, *flags, rig=(assign, SMALL_PAGES))
    assert read(tmp_path / "many", "abilities").flag["worker-03"] == "stuck"
    assert summary_of(tmp_path / "many")["known"]["with_claims"] == 42


def test_a_ring_and_the_lessons_of_known_answers(tmp_path, on_dask):
    claims, truth = with_ring(*counters(0, tasks=600, workers=12))
    shared = claims.task.map(
        pd.Series(np.random.default_rng(0).lognormal(0, 0.4, 600), truth.index)
    )
    claims["value"] *= shared.where(claims.worker > "w3", 1)  # so the others deserve more weight
    answers(truth[:150]).to_csv(tmp_path / "known.csv", index=False)
    compare(tmp_path, on_dask, "fit", claims, "--known", "known.csv")
    assert list(read(tmp_path / "many", "abilities").copy_of.dropna().index) == RING
    plain = by_key(qtf.fit(claims).abilities).precision
    assert (read(tmp_path / "many", "abilities").precision / plain).max() > 1.3


@pytest.mark.long
def test_closed_tasks_move_between_a_cluster_and_one_process(tmp_path, on_dask):
    claims = dated(with_ring(*counters(0, tasks=2400, workers=20))[0].replace("w0", ""))
    run = ["run", "in", "--close-after", "5min", "--batch-size", 800]
    for part in range(3):
        drop(tmp_path, claims[6400 * part : 6400 * (part + 1)])
        last = ["--finalize"] * (part == 2)
        qtf_command(*run, *last, "--state", "a", "--out", "one", cwd=tmp_path)
        flags = [*last, *on_dask * (part != 1), "--state", "b", "--out", "many"]
        qtf_command(*run, *flags, cwd=tmp_path, rig=(assign, COMPACT_OFTEN))
    assert_alike(tmp_path / "many", tmp_path / "one", typical=0.025, worst=0.15)
    assert list(read(tmp_path / "many", "abilities").copy_of.dropna().index) == RING


def test_a_served_cluster_hands_out_tasks_and_follows_its_answers(tmp_path, on_dask):
    claims, truth = counters(0, tasks=60, workers=10)
    drop(tmp_path, claims)
    (tmp_path / "known.csv").write_text("task,truth\n")
    client = serve(tmp_path, *on_dask, "--known", "known.csv").until_read(len(claims))
    unanswered = set(claims.task) - set(claims.task[claims.worker == "w0"])
    assert set(client.column("next", "task", worker="w0", limit=100)) == unanswered
    answers(truth[:10]).to_csv(tmp_path / "known.csv", index=False)
    client.run.until(lambda: client.column("truths", "upper", task="3") == [truth["3"]])
    client.run.stop()


def test_the_paper_s_method(tmp_path, on_dask):
    claims, _ = simulated(tasks=300, workers=20, claims_per_task=10)
    compare(tmp_path, on_dask, "fit", claims, "--method", "qtf-m")


def test_fewer_tasks_than_shards(tmp_path, on_dask):
    compare(tmp_path, on_dask, "run", frame([("t", "a", 1), ("t", "b", 3), ("t", "", 2)]))


def test_corrections_and_retractions_find_their_claims(tmp_path, on_dask):
    claims = simulated(tasks=200, workers=1000)[0].assign(id=lambda c: c.index, op="add")
    moved = claims[::9].assign(task=lambda c: "moved-" + c.task)
    back, by_name = claims[::18], claims[1::50].assign(id=None, op="undo")
    by_id = claims[::27].assign(task=None, worker=None, op="undo")
    rows = pd.concat([claims, claims[::40], moved, back, by_id, by_name]).astype({"id": "Int64"})
    flags = ["--id", "id", "--retract-when", "op=undo", "--batch-size", 350]
    compare(tmp_path, on_dask, "run", rows, *flags)


def test_each_shard_holds_about_its_share(tmp_path, on_dask):
    claims, _ = simulated(tasks=220_000, workers=50, claims_per_task=2)  # and sends many pages
    claims.to_parquet(tmp_path / "claims.parquet")
    flags = ["--batch-size", 250_000, "--out", "out"]
    qtf_command("fit", "claims.parquet", *on_dask, *flags, cwd=tmp_path)
    engine = qtf.Engine()
    engine.update(claims)
    shards = summary_of(tmp_path / "out")["shards"]
    assert len(shards) == SHARDS and sum(shard["claims"] for shard in shards) == len(claims)
    assert max(shard["bytes"] for shard in shards) <= 0.35 * engine._estimator.store.nbytes
    assert read(tmp_path / "out", "truths").claims.sum() == len(claims)


def weigh_messages():
    """In the coordinator: before each round, print the bytes still held from earlier ones."""

    def wrap(ask):
        def wrapper(hosts, messages):
            tracemalloc.start()
            print(tracemalloc.get_traced_memory()[0], flush=True)
            return ask(hosts, messages)

        return wrapper

    gc.disable()  # large batches make few objects, so in a real run it seldom comes
    patch("qtf_stream.cluster.hosts.Hosts.ask", wrap)


def test_the_coordinator_keeps_no_claims(tmp_path, on_dask):
    claims, _ = simulated(tasks=800, workers=20)
    claims.assign(task=claims.task.str.pad(9000, fillchar="x")).to_parquet(
        tmp_path / "claims.parquet"
    )
    flags = ["--batch-size", 200, "--out", "out"]
    run = qtf_command(
        "fit", "claims.parquet", *on_dask, *flags, cwd=tmp_path, rig=(weigh_messages,)
    )
    assert summary_of(tmp_path / "out")["claims"] == len(claims)
    assert max(map(int, run.stdout.split())) < 9000 * len(claims) / 2


def day(windows):
    claims = city(Crowd(12, 60, 5), windows).claims.to_pandas()
    claims.loc[claims.id.str.endswith("7"), "worker"] = ""
    return claims


def test_windows_in_batch(tmp_path, on_dask):
    compare(tmp_path, on_dask, "fit", day(20), *CITY)


def test_windows_whose_state_moves_between_one_process_and_shards(tmp_path, on_dask):
    """The middle runs are sharded, and save and restore the evidence of departed windows."""
    claims = day(90).sort_values("time")
    run = ["run", "in", *CITY, "--half-life", "8h", "--batch-size", 600]
    (tmp_path / "in").mkdir()
    for k, (start, stop) in enumerate([(0, 3400), (3400, 4200), (4200, 5000), (5000, None)]):
        claims[start:stop].to_parquet(tmp_path / f"in/{k}.parquet")
        for name, where in (("one", []), ("many", on_dask if k in (1, 2) else [])):
            flags = ["--state", f"{name}-state", "--out", name, *where]
            qtf_command(*run, *flags, cwd=tmp_path, rig=(assign, COMPACT_OFTEN))
        assert_alike(tmp_path / "many", tmp_path / "one", typical=1e-6, worst=1e-6)


@pytest.mark.parametrize(
    "flags", [CITY[:4], pytest.param(["--close-after", "10min"], marks=pytest.mark.long), []]
)
def test_shards_drop_the_same_silent_names(tmp_path, on_dask, flags):
    claims = turnover(16, places=100, fresh_tasks="--window" not in flags)
    flags = [*flags, "--retain", "20min"]
    claims.to_parquet(tmp_path / "claims.parquet")
    for name, where in (("one", []), ("many", on_dask)):
        run = ["replay", "claims.parquet", *flags, *where, "--out", name]
        qtf_command(*run, cwd=tmp_path, rig=(assign, WHOLE_WINDOWS))
    assert_alike(tmp_path / "many", tmp_path / "one", typical=0.05, worst=0.15)
    assert not read(tmp_path / "many", "abilities").index.str.startswith("w0").any()


def test_flags_and_known_answers_on_shards(tmp_path, on_dask):
    made = town(0, FAULTS, places=5, days=2)
    made.truth[::20].to_csv(tmp_path / "known.csv", index=False)
    claims = made.claims[made.claims.time < made.claims.time.quantile(0.55)]
    compare(
        tmp_path, on_dask, "run", claims, "--window", "15min", "--known", tmp_path / "known.csv"
    )
    flags = [by_key(pd.read_parquet(path)) for path in tmp_path.glob("*/abilities.parquet")]
    assert {"stuck", "copy"} <= set(flags[0].flag)
    assert_same(*(rows.reset_index() for rows in flags))


def kill_a_worker_at(calls):
    """In the coordinator: just before the nth round of a shard method, SIGKILL a Dask worker."""
    seen = []

    def wrap(ask):
        def wrapper(hosts, messages):
            seen.append(getattr(messages.get(0), "method", seen[-1] if seen else None))
            if (seen[-1], seen.count(seen[-1])) in calls:
                kill_last_worker(hosts)
            return ask(hosts, messages)

        return wrapper

    assign(COMPACT_OFTEN | {"qtf_stream.pipeline.runner.FLUSH_SECONDS": 0})
    patch("qtf_stream.cluster.hosts.Hosts.ask", wrap)


@pytest.mark.long
def test_killed_workers_lose_nothing(tmp_path, on_dask):
    claims = simulated(tasks=400, workers=25)[0].sample(frac=1, random_state=0)
    flags = ["--repeats", "all", "--batch-size", 400, "--out", "-"]  # a double would show
    rig = (kill_a_worker_at, [("update", 60), ("settle", 9)])
    run = compare(tmp_path, on_dask, "run", claims, *flags, rig=rig)
    assert run.stderr.count("A Dask worker was lost") == 2
    lines = pd.DataFrame(map(json.loads, run.stdout.splitlines())).query("table == 'truths'")
    last = lines.sort_values("revision", kind="stable").groupby("task").truth.last()
    assert last.tolist() == read(tmp_path / "many", "truths").truth.tolist()


@pytest.mark.long
def test_a_worker_killed_between_rounds_changes_no_window(tmp_path, on_dask):
    rig = (kill_a_worker_at, [("update", 70)])
    flags = *CITY, "--batch-size", 400
    run = compare(tmp_path, on_dask, "run", day(30), *flags, rig=rig, typical=1e-6, worst=1e-6)
    assert run.stderr.count("A Dask worker was lost") == 1


@pytest.mark.long
@pytest.mark.parametrize("method", ["update", "stages"])
def test_a_worker_killed_late_in_a_batch_has_every_piece_applied_again(tmp_path, on_dask, method):
    """With a half-life, qtf-a cuts this one batch into ten pieces, each screened in its turn."""
    dense = city(Crowd(8, 15, 10), 30)  # on sparser claims, qtf-a takes thousands of sweeps
    dense.claims.to_pandas().to_parquet(tmp_path / "claims.parquet")
    run = ["run", "claims.parquet", *CITY, "--method", "qtf-a", "--half-life", "2h", *on_dask]
    qtf_command(*run, "--out", "whole", cwd=tmp_path)
    rig = kill_a_worker_at_call, method, 8
    killed = qtf_command(*run, "--out", "killed", cwd=tmp_path, rig=rig)
    assert killed.stderr.count("A Dask worker was lost") == 1
    # The counts must be equal. The estimates may differ a little, as one shard fewer is left.
    assert_alike(tmp_path / "killed", tmp_path / "whole", typical=0.025, worst=0.1)


def kill_a_worker_at_call(method, number):
    """As `kill_a_worker_at`, counting the calls of a method and not the rounds within them."""
    calls = []

    def wrap(ask):
        def wrapper(hosts, messages):
            if getattr(messages.get(0), "method", None) == method:
                calls.append(method)
                if len(calls) == number:
                    kill_last_worker(hosts)
            return ask(hosts, messages)

        return wrapper

    patch("qtf_stream.cluster.hosts.Hosts.ask", wrap)


def kill_last_worker(hosts, number=signal.SIGKILL):
    os.kill(hosts._client.run(os.getpid)[hosts.addresses[-1]], number)


def test_a_local_cluster_is_served_stopped_and_carried_on_from(tmp_path):
    from tests.support.serving import drop, serve

    claims, _ = simulated(tasks=50, workers=10)
    drop(tmp_path, claims)
    client = serve(tmp_path, "--state", "state", "--cluster", "local:2").until_read(len(claims))
    assert client.get("/api/explanation", task="task-07")["total"] == 5
    client.run.stop(signal.SIGINT)
    assert "2 shards" in client.run.stderr and "lost" not in client.run.stderr
    engine = qtf.Engine.load(tmp_path / "state")
    assert sorted(engine.truths().truth) == sorted(read(tmp_path / "out", "truths").truth)


PAPER_WITH_DECAY = ["--method", "qtf-a", "--window", "1h", "--half-life", "1d"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--cluster", "local:0"], "give local:N"),
        (["--cluster", "lots"], "give local:N"),
        (["--cluster", "local:2", "--method", "median"], "cannot be sharded"),
        (["--cluster", "local:2", *PAPER_WITH_DECAY], "use `qtf run`"),
    ],
)
def test_mistakes(tmp_path, flags, message):
    assert message in qtf_command("fit", "-", "--out", tmp_path, *flags, code=2).stderr


def test_a_scheduler_that_is_not_there(tmp_path):
    flags = ["--cluster", f"{HOST}:{free_port()}", "--timeout", 3]
    assert "no Dask scheduler answered" in Run("run", "-", "--out", tmp_path, *flags).wait(1).stderr
