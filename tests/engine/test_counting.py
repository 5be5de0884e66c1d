"""A counting project: targets, the next task to show, answers that come later, and closing."""

import json
import signal

import numpy as np
import pandas as pd
import pytest

import qtf_stream as qtf
from benchmarks import crowds
from benchmarks.counters import RING, answers, counters, dated, with_ring
from qtf_stream.engine.windows import lifecycle
from qtf_stream.pipeline import assignment
from tests.state.test_crashes import HURRY
from tests.support import METHODS, assert_same, by_key, frame, gaps, rms, stream, summary_of
from tests.support.feeds import LIVE, cycles, reports
from tests.support.processes import Run, assign, at_call, qtf_command
from tests.support.serving import drop, serve

EARLY = {"qtf_stream.engine.windows.lifecycle.MATURE_TASKS": 50}


@pytest.fixture
def early(monkeypatch):
    monkeypatch.setattr(lifecycle, "MATURE_TASKS", 50)


def at(seconds, *rows):
    return frame(rows).assign(
        time=pd.Timestamp("2025-01-01", tz="UTC") + pd.Timedelta(seconds, "s")
    )


def visits(engine):
    return int(engine._estimator.store.counters["visits"])


def test_a_target_in_percent_is_relative_to_each_estimate():
    claims, _ = counters(0, tasks=300)
    engine = qtf.Engine(target_width="45%", shared_error=0)
    changes = pd.concat(
        one.truths for one in stream(engine, claims.sample(frac=1, random_state=0), 100)
    )
    assert list(changes.columns[-3:]) == ["done", "deleted", "needed"]
    for rows in (changes, qtf.fit(claims, target_width=" 45.0 %", shared_error=0).truths):
        assert rows.done.equals(rows.upper - rows.lower <= 0.45 * rows.truth)
        assert rows.done.nunique() == 2 and (rows.needed == 0).equals(rows.done)
    assert "needed" not in qtf.fit(claims).truths


def test_about_as_many_claims_as_are_needed_reach_the_target():
    claims, _ = counters(0, size=20)
    options, rank = {"target_width": "35%", "shared_error": 0}, claims.groupby("task").cumcount()
    needed = by_key(qtf.fit(claims[rank < 4], **options).truths).needed
    assert needed.notna().all() and 2 < needed.median() < 8
    for share, low, high in ((0.3, 0, 0.45), (1, 0.5, 0.9), (2, 0.75, 1)):
        more = claims[rank < 4 + share * claims.task.map(needed)]
        assert low <= by_key(qtf.fit(more, **options).truths).done[needed > 0].mean() <= high


def test_a_target_that_only_known_answers_could_reach_is_pointed_out_once(caplog):
    claims, truth = counters(0, tasks=300)
    engine = qtf.Engine(target_width="30%")
    stream(engine, claims, 300)
    assert engine.truths().needed.isna().all() and not engine.truths().done.any()
    (said,) = caplog.messages
    assert "--known" in said and "--shared-error 0" in said
    engine.add_known(answers(truth[:100]))
    assert engine.truths().needed.notna().mean() > 0.9
    qtf.fit(claims, target_width="30%", shared_error=0)
    assert len(caplog.messages) == 1


def test_the_remedy_works_on_a_saved_state_with_no_new_claims(tmp_path):
    counters(0, tasks=100)[0].to_parquet(tmp_path / "in.parquet")
    run = ["run", "in.parquet", "--state", "state", "--target-width", "45%", "--out", "out"]
    assert qtf_command(*run, cwd=tmp_path).stderr.count("--shared-error 0") == 1
    assert "--shared-error" not in qtf_command(*run, "--shared-error", 0, cwd=tmp_path).stderr
    assert pd.read_parquet(tmp_path / "out/truths.parquet").needed.notna().all()


def test_windows_have_needed_too():
    rows = qtf.fit(reports(cycles(5, 60), 3), window="5min", target_width=12, shared_error=0).truths
    assert (rows.needed == 0).equals(rows.done) and (rows.needed > 0).any()


@pytest.mark.parametrize("method", METHODS)
def test_the_next_tasks_are_the_least_sure_that_are_open_to_the_worker(method):
    claims, truth = counters(0, tasks=100, workers=20, size=12)
    claims["value"] = 500 + claims.value / claims.task.map(truth) * 100
    claims = claims[(claims.task.astype(int) >= 10) | (claims.groupby("task").cumcount() < 3)]
    engine = qtf.Engine(method, target_width=35, shared_error=0, known=answers(truth[:1] * 0 + 600))
    engine.update(claims)
    rows, worker = engine.truths(), claims.worker.iloc[3]
    offered = engine.next_tasks(worker, 1000)
    closed = set(claims.task[claims.worker == worker]) | set(rows.task[rows.done])
    assert set(offered.task) == set(rows.task) - closed and {"0", "1"} <= closed
    assert_same(offered, rows[rows.task.isin(offered.task)], 0)
    assert offered.claims[0] == 3 and engine.next_tasks(worker, 3).task.equals(offered.task[:3])


def test_workers_who_ask_at_once_are_spread_out_until_their_offers_lapse(monkeypatch):
    engine = qtf.Engine()
    engine.update(counters(0, tasks=50, size=3)[0])
    firsts = [engine.next_tasks(name).task[0] for name in range(1000, 1010)]
    assert len(set(firsts)) == 10 and engine.next_tasks("1000").task[0] == firsts[0]
    monkeypatch.setattr(assignment, "LAPSE_SECONDS", 0)
    assert len({engine.next_tasks(name).task[0] for name in range(1000, 1010)}) <= 2
    assert {engine.next_tasks(name).task[0] for name in "abc"} == {firsts[0]}


def test_asking_needs_a_name_and_a_number_but_no_claims():
    engine = qtf.Engine(target_width=1)
    assert list(engine.next_tasks("a")) == list(engine.truths()) and engine.next_tasks("a").empty
    for worker, n in (("", 1), (None, 1), ("a", -1), ("a", 1.5)):
        with pytest.raises(qtf.InputError, match="give"):
            engine.next_tasks(worker, n)


def test_with_windows_only_open_ones_are_offered():
    engine = qtf.Engine(**LIVE)
    engine.update(reports(cycles(5, 20), 3))
    rows = engine.next_tasks("newcomer", 100)
    assert 0 < len(rows) == (~engine.truths().final).sum() and not rows.final.any()


@pytest.mark.long
def test_routing_reaches_the_error_of_five_answers_with_four_and_a_half():
    ours, fixed = np.mean([crowds.routed(seed) for seed in range(2)], axis=0)
    assert ours <= fixed


def test_answers_that_are_added_give_what_they_would_have_from_the_start():
    claims, truth = counters(0)
    claims["value"] *= 0.7
    engine, batch = qtf.Engine(), qtf.fit(claims, known=answers(truth[:60]))
    assert engine.add_known(answers(truth[:5])).truths.empty
    engine.update(claims)
    engine.add_known(answers(truth[5:30] * 9))
    changed = by_key(engine.add_known(answers(truth[5:60])).truths)
    assert len(changed) > 900 and changed.truth["59"] == changed.upper["59"] == truth["59"]
    assert rms(gaps(engine.truths(), batch.truths)[truth.index[60:]]) < 0.07
    engine.settle()
    assert_same(engine.truths(), batch.truths)
    assert_same(engine.abilities(), batch.abilities)


def test_one_more_answer_costs_what_it_changes(tmp_path):
    claims, truth = counters(0, tasks=30_000, workers=40)
    engine = qtf.Engine(known=answers(truth[:300]), bounds=(0, 1e5))
    engine.update(claims)
    engine.settle()
    before, changes = visits(engine), engine.add_known(answers(truth[300:301]))
    assert changes.truths.task.tolist() == ["300"] and visits(engine) - before < 100
    with pytest.raises(qtf.InputError, match="outside the bounds"):
        engine.add_known(answers(pd.Series({"301": 5, "302": -1})))
    engine.save(tmp_path)
    assert (qtf.Engine.load(tmp_path).truths().eval("lower == upper")).sum() == 301


def test_an_answer_for_an_open_window_corrects_it():
    claims, engine = reports(cycles(5, 40), 3), qtf.Engine(**LIVE)
    engine.update(claims)
    row = engine.latest().iloc[[0]]
    changes = engine.add_known(row[["task", "window_start"]].assign(truth=12.5)).truths
    assert changes.merge(row[["task", "window_start"]]).truth.tolist() == [12.5]


def test_a_followed_file_of_answers_is_taken_up_and_a_bad_one_is_not(tmp_path):
    claims, truth = counters(0, tasks=100, workers=10)
    drop(tmp_path, claims.assign(value=claims.value * 0.6))
    (file := tmp_path / "known.csv").write_text("task,truth\n")
    client = serve(tmp_path, "--known", "known.csv", "--state", "state").until_read(600)

    def ratio():
        return (by_key(client.frame("truths")).truth / truth)[truth.index[30:]].median()

    assert ratio() < 0.7
    answers(truth[:30]).to_csv(file, index=False)
    client.run.until(lambda: 0.9 < ratio() < 1.1)
    file.write_text("task,truth\n0,lots\n")
    client.run.until("stay as they were")
    assert 0.9 < ratio() < 1.1
    answers(truth[1:30]).to_csv(file, index=False)
    client.run.until(lambda: client.column("truths", "upper", task="0") != [truth["0"]])
    client.run.kill()
    assert (qtf.Engine.load(tmp_path / "state").truths().eval("lower == upper")).sum() == 29


def test_the_service_hands_out_tasks_and_explains_closed_ones(tmp_path):
    claims = counters(0, tasks=200, workers=20)[0]
    claims["time"] = pd.date_range("2025-01-01", periods=len(claims), freq="h")
    flags = ["--close-after", "300h", "--target-width", "45%", "--shared-error", 0]
    drop(tmp_path, claims)
    client = serve(tmp_path, *flags, rig=(assign, EARLY)).until_read(len(claims))
    client.run.until(lambda: client.get("/api/truths", final="true")["total"] == 150)
    rows, answered = client.frame("truths"), set(claims.task[claims.worker == "w0"])
    offered = client.frame("next", worker="w0")
    assert set(offered.task) == set(rows.task[~rows.done & ~rows.final]) - answered != set()
    assert offered.needed.min() >= 1
    assert len({client.column("next", "task", worker=name)[0] for name in "abcd"}) == 4
    assert client.get("/api/explanation", task="3")["total"] == 6
    assert client.get("/api/status")["options"]["target_width"] == "45%"
    for query in ({}, {"worker": ""}, {"worker": "a", "limit": 0}):
        client.get("/api/next", 400, **query)


@pytest.mark.parametrize("method", METHODS)
def test_a_quiet_task_is_published_as_final_and_takes_no_more_claims(method):
    engine = qtf.Engine(method, close_after="1min")
    engine.update(at(0, ("quiet", "a", 5), ("quiet", "b", 7), ("busy", "a", 9)))
    assert not engine.update(at(59, ("busy", "b", 9))).truths.final.any()
    closed = engine.update(at(60, ("new", "a", 3))).truths.query("final")
    assert closed.task.tolist() == ["quiet"] and "quiet" not in set(engine.next_tasks("c", 9).task)
    late = engine.update(at(61, ("quiet", "c", 99), ("busy", "c", 9)))
    assert late.rejects.reason.tolist() == ["late: its task is final"]
    assert (
        engine.retract(frame([("quiet", "a", 5)])).rejects.reason.tolist()
        == late.rejects.reason.tolist()
    )
    assert "no time" in engine.update(frame([("busy", "d", 9)])).rejects.reason[0]
    assert engine.finalize().truths.final.all()
    assert by_key(engine.latest()).claims.to_dict() == {"busy": 3, "new": 1, "quiet": 2}
    assert by_key(engine.truths()).truth["quiet"] == closed.truth.iloc[0]


def test_closing_is_not_for_windows_and_a_fit_closes_everything():
    with pytest.raises(qtf.InputError, match="without windows"):
        qtf.Engine(window="1h", close_after="1h")
    claims = dated(counters(0, tasks=50)[0])
    for method in ("auto", "median"):
        rows = qtf.fit(claims, method, close_after="1s").truths
        assert rows.final.all()
        assert_same(rows.drop(columns="final"), qtf.fit(claims, method).truths)


@pytest.mark.parametrize("anonymous", [0, 2])
def test_memory_is_flat_and_the_evidence_stays_with_the_workers(anonymous):
    claims, truth = counters(0, tasks=30_000, workers=40)
    claims = dated(
        claims.assign(worker=claims.worker.mask(claims.index % 6 < anonymous, ""), id=claims.index)
    )
    engine, sizes, finals = qtf.Engine(close_after="10min"), [], []
    for start in range(0, len(claims), 1000):
        finals.append(engine.update(claims[start : start + 1000]).truths.query("final"))
        sizes.append(engine._estimator.store.nbytes)
    assert max(sizes[18:]) <= 1.2 * max(sizes[:18]) and sizes[-1] < 1e6
    finals, batch = pd.concat([*finals, engine.finalize().truths]), qtf.fit(claims)
    assert_same(finals.drop(columns="deleted"), engine.truths(), 0)
    errors = [crowds.error_of(by_key(rows).truth, truth, True) for rows in (finals, batch.truths)]
    assert errors[0] <= 1.02 * errors[1]
    ours, theirs = by_key(engine.abilities()), by_key(batch.abilities)
    assert ours.claims.equals(theirs.claims) and rms(ours.bias - theirs.bias) < 0.02
    assert engine._estimator.describe()["claims"] == len(claims)
    assert len(engine.update(claims[:6]).rejects) == 6


def test_a_ring_is_found_though_few_tasks_are_open_at_once_and_cleared_when_it_stops(early):
    honest, truth = counters(0, tasks=1500, workers=20)
    gamed, _ = with_ring(honest[600:2400], truth[100:400], bias=0.3)
    reformed, _ = with_ring(honest[2400:], truth[400:], noise=0, jitter=0.3)
    claims, engine = (
        dated(pd.concat([honest[:600], gamed, reformed])),
        qtf.Engine(close_after="15s"),
    )
    stream(engine, claims[:3000], 25)
    assert sorted(engine.abilities().query("flag == 'copy'").worker) == RING
    stream(engine, claims[3000:], 25)
    assert engine.abilities().flag.isna().all()


@pytest.mark.parametrize("snapshot", [True, False])
def test_a_loaded_engine_carries_on(tmp_path, early, snapshot):
    claims, truth = with_ring(*counters(0, tasks=600, workers=20))
    claims = dated(claims.assign(value=claims.value * 0.7, worker=claims.worker.replace("w0", "")))
    engine = qtf.Engine(close_after="1min", known=answers(truth[:40]), target_width="50%")
    stream(engine, claims[:3003], 100)
    engine.save(tmp_path)
    if not snapshot:
        (tmp_path / "snapshot.bin").unlink()
    loaded = qtf.Engine.load(tmp_path)
    assert_same(loaded.truths(), engine.truths(), 0)
    for one in (engine, loaded):
        assert len(one.update(claims[:2000]).rejects) == 2000
        assert sorted(one.abilities().query("flag == 'copy'").worker) == RING
        stream(one, claims[3003:], 100)
        one.finalize()
    assert rms(gaps(loaded.truths(), engine.truths())[truth.index[40:]]) < 0.03


def test_nobody_is_left_as_the_copy_of_a_forgotten_worker(tmp_path, early):
    claims, _ = with_ring(*counters(0, tasks=300, workers=20, size=4))
    engine = qtf.Engine(close_after="1min")
    stream(engine, dated(claims[~claims.worker.isin(RING[2:])]), 100)
    assert by_key(engine.abilities()).copy_of["ring0"] == "ring1"
    engine.save(tmp_path)
    qtf_command("forget", "ring1", "--state", tmp_path)
    abilities = qtf.Engine.load(tmp_path).abilities()
    assert "ring1" not in set(abilities.worker) and abilities.flag.isna().all()


def test_a_negative_claim_cannot_change_a_scale_that_evicted_evidence_is_on(early):
    engine = qtf.Engine(close_after="1min")
    stream(engine, dated(counters(0, tasks=200)[0]), 100)
    assert "negative" in engine.update(at(1200, ("new", "w0", -1))).rejects.reason[0]
    assert engine.method == "robust-m"


STEPS = {
    "never": None,
    "updated": ("qtf_stream.engine.estimator.Estimator.update", 12, "after"),
    "names noted": ("qtf_stream.state.database.Database.add_names", 9, "after"),
    "committed": ("qtf_stream.state.journal.Journal.commit", 20, "after"),
    "compacted": ("qtf_stream.state.database.Database.shrink", 2, "before"),
}


@pytest.mark.parametrize("snapshot", [True, False])
@pytest.mark.parametrize("step", STEPS)
def test_a_killed_run_closes_each_task_once(tmp_path, step, snapshot):
    claims = dated(counters(0, tasks=400, workers=20)[0])
    late = dated(claims[:12], len(claims))
    pd.concat([claims, late]).sample(frac=1, random_state=0).to_parquet(tmp_path / "in.parquet")
    run = ["run", "in.parquet", "--state", "state", "--close-after", "2min", "--batch-size", 100]
    run += ["--out", "out", "--out", "-", "--repeats", "all"]
    rig = (at_call, *STEPS[step], "die", HURRY | EARLY) if STEPS[step] else (assign, HURRY | EARLY)
    first = Run(*run, cwd=tmp_path, rig=rig).wait(-signal.SIGKILL if STEPS[step] else 0)
    if not snapshot:
        (tmp_path / "state/snapshot.bin").unlink(missing_ok=True)
    second = qtf_command(*run, "--finalize", cwd=tmp_path, rig=(assign, EARLY))
    rows = pd.read_parquet(tmp_path / "out/truths.parquet")
    assert len(rows) == rows.task.nunique() == 400 and rows.final.all() and set(rows.claims) == {6}
    assert summary_of(tmp_path / "out")["reasons"] == {"late: its task is final": 12}
    sent = pd.DataFrame(map(json.loads, (first.stdout + second.stdout).splitlines()))
    sent = sent[(sent.table == "truths") & (sent.final == True)]  # noqa: E712
    assert sent.task.nunique() == 400 and (sent.groupby("task").truth.nunique() == 1).all()
    qtf_command("export", "--state", "state", "--out", "export", cwd=tmp_path)
    assert_same(pd.read_parquet(tmp_path / "export/truths.parquet"), rows, 0)


def test_retention_drops_old_rows_but_their_tasks_stay_final(early):
    claims, engine = (
        dated(counters(0, tasks=600)[0]),
        qtf.Engine(close_after="1min", retain="10min"),
    )
    stream(engine, claims, 60)
    assert 100 <= len(engine.truths()) <= 130
    assert len(engine.update(dated(claims[:6], 3600)).rejects) == 6
