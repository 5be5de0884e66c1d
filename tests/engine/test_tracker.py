"""The tracker: its final rows depend on the claims that count, and on nothing else."""

import numba
import numpy as np
import pandas as pd
import pytest

import qtf_stream as qtf
from benchmarks.town import FAULTS, WINDOW, town
from qtf_stream.engine.tracking import rounds, tracker
from qtf_stream.engine.windows import lifecycle
from tests.support import assert_same, feeds
from tests.support.processes import qtf_command
from tests.support.sensors import errors, panel, wave

MADE = town(3, FAULTS, places=5, days=3)
MADE.claims = MADE.claims.drop_duplicates(["task", "worker", "time"], ignore_index=True)
OPTIONS = {"window": "15min", "grace": "1h", "known": MADE.truth[::25]}
HALF = len(MADE.claims) // 2


def finish(engine, claims, batches=20):
    for _, rows in claims.groupby(np.arange(len(claims)) * batches // len(claims)):
        assert engine.update(rows).rejects.empty
    engine.finalize()
    return engine


def assert_alike(engine, result):
    ours, theirs = (
        t.sort_values(feeds.KEY, ignore_index=True) for t in (engine.truths(), result.truths)
    )
    pd.testing.assert_frame_equal(ours, theirs, rtol=1e-7)
    assert_same(engine.abilities(), result.abilities)


@pytest.mark.parametrize("batches", [1, 300])
def test_any_batching_gives_the_batch_answer(monkeypatch, batches):
    result = qtf.fit(MADE.claims.sample(frac=1, random_state=0), **OPTIONS)
    monkeypatch.setattr(tracker, "PIECE", 100)
    assert_alike(finish(qtf.Engine(**OPTIONS), MADE.claims, batches), result)


def test_late_claims_corrections_retractions_and_settling_leave_no_trace():
    claims, rng = MADE.claims.assign(id=MADE.claims.index), np.random.default_rng(0)
    wrong, extra = (
        claims[::7].assign(value=5000),
        claims[::11].assign(id=lambda c: -1 - c.id, worker="ghost"),
    )
    engine = qtf.Engine(**OPTIONS)
    arrival = claims.time.dt.floor(WINDOW) + WINDOW * rng.integers(1, 4, len(claims))
    for count, moment in enumerate(arrival.drop_duplicates().sort_values()):
        due = arrival == moment
        engine.update(pd.concat([rows[due[rows.index]] for rows in (wrong, extra)]))
        if count % 40 == 0:
            engine.settle()
        assert engine.retract(extra[due[extra.index]][["id"]]).rejects.empty
        assert engine.update(claims[due]).rejects.empty
    engine.finalize()
    assert_alike(engine, qtf.fit(claims, **OPTIONS))


@pytest.mark.parametrize("mature", [1, 10**9])
def test_a_restart_from_the_log_changes_nothing(tmp_path, monkeypatch, mature):
    monkeypatch.setattr(lifecycle, "MATURE_CLAIMS", mature)
    monkeypatch.setattr(lifecycle, "MATURE_TASKS", mature)
    engine = qtf.Engine(**OPTIONS)
    engine.update(MADE.claims[:HALF])
    engine.save(tmp_path)
    (tmp_path / "snapshot.bin").unlink()
    loaded = qtf.Engine.load(tmp_path)
    assert_same(loaded.abilities(), engine.abilities())
    assert loaded.abilities().copy_of.count() == 1
    assert_alike(finish(loaded, MADE.claims[HALF:]), qtf.fit(MADE.claims, **OPTIONS))


@pytest.mark.parametrize("mature", [1, 10**9])
def test_a_forgotten_source_is_gone_from_the_model(tmp_path, monkeypatch, mature):
    monkeypatch.setattr(lifecycle, "MATURE_CLAIMS", mature)
    monkeypatch.setattr(lifecycle, "MATURE_TASKS", mature)
    engine, original = qtf.Engine(**OPTIONS), "sensor-4-0"
    engine.update(MADE.claims[:HALF])
    assert original in set(engine.abilities().copy_of)
    engine._estimator.forget(original)
    engine.save(tmp_path)
    assert engine.abilities().copy_of.isna().all()
    store = engine._estimator.store
    assert (
        original not in store.sources.all_names().to_pylist() + store.pairs.all_names().to_pylist()
    )

    others = MADE.claims.worker != original
    finish(engine, MADE.claims[HALF:][others[HALF:]])
    never = qtf.fit(MADE.claims[others], **OPTIONS).truths
    both = engine.truths().merge(never, on=feeds.KEY)[-300:]
    gaps = (both.truth_x - both.truth_y).abs() / (both.upper_y - both.lower_y + 1)
    assert gaps.mean() < (0.1 if mature == 1 else 1e-9)


def test_pairs_that_fall_silent_are_freed():
    claims = feeds.reports(feeds.cycles(5, 1500), 3, workers=4)
    claims["worker"] += "-" + (claims.time.rank() // 300).astype(
        str
    )  # a new staff every 20 windows
    engine, sizes = qtf.Engine(**feeds.LIVE), []
    for _, rows in claims.groupby(np.arange(len(claims)) // 500):
        engine.update(rows)
        sizes.append(engine._estimator.store.pairs.size)
    assert (
        max(sizes[-10:]) <= 1.2 * max(sizes[:20]) < claims.groupby(["task", "worker"]).ngroups / 3
    )


def test_with_repeats_all_a_source_counts_once_by_its_median():
    claims = panel(wave(), [0, 1, 2])
    chatty = claims[claims.worker == "s0"]
    more = pd.concat([claims, chatty.assign(value=0), chatty.assign(value=999)])
    np.testing.assert_allclose(errors(more, wave(), repeats="all"), errors(claims, wave()))


def test_a_few_answers_teach_an_offset_and_a_gain_and_follow_a_change():
    truth = wave(1200)
    claims = panel(np.where(np.arange(1200) < 600, 1.3 * truth + 8, 0.9 * truth), [-1, 0, 1])
    known = pd.DataFrame({"task": "lot", "window_start": claims.window_start[::3], "truth": truth})
    rows = qtf.fit(claims, **feeds.LIVE, known=known[::10]).truths.assign(true=truth)
    rows = rows[rows.index % 10 > 0]
    before, after = rows[200:500], rows[-200:]
    assert (before.truth - before.true).abs().mean() < 1.5  # uncorrected, it is 24
    assert (after.truth - after.true).abs().mean() < 5  # the old correction would leave 23
    assert all(part.true.between(part.lower, part.upper).mean() > 0.8 for part in (before, after))


def test_answers_that_are_all_alike_spoil_no_other_place():
    claims = feeds.reports(np.arange(30.0, 70)[:, None] * np.ones(40), 4, workers=60)
    known = pd.DataFrame({"task": ["place-0"], "truth": [30.0]})
    without, given = (
        feeds.live(claims, windows=10, known=answers).query("task != 'place-0'")
        for answers in (None, known)
    )
    assert feeds.rmse(given) < 1.1 * feeds.rmse(without)
    assert given.true.between(given.lower, given.upper).mean() > 0.8


@pytest.mark.parametrize(("kept", "corrected"), [(slice(None), True), (slice(1, None), False)])
def test_saved_calibration_outlasts_more_answers_but_not_fewer(tmp_path, kept, corrected):
    claims = panel(wave(700) + 20, [-1, 0, 1]).drop(columns="window_start")
    known = claims[:1500:30].assign(truth=wave(700)[:500:10])[["task", "time", "truth"]]
    engine = qtf.Engine(**feeds.LIVE, known=known)
    engine.update(claims[:1800])
    engine.save(tmp_path / "state")
    claims[1800:].to_parquet(tmp_path / "more.parquet")
    pd.concat([known[kept], known[:1].assign(task="elsewhere")]).to_csv(tmp_path / "known.csv")
    flags = "--state", "state", "--known", "known.csv", "--out", "out"
    qtf_command("run", "more.parquet", *feeds.FLAGS, *flags, cwd=tmp_path)
    error = (pd.read_parquet(tmp_path / "out/truths.parquet").truth - wave(700))[-50:].mean()
    assert error == pytest.approx(0 if corrected else 20, abs=1.5)


@pytest.mark.parametrize("more", [{}, {"fill": "1h", "horizon": "30min"}])
def test_lanes_change_only_the_rounding_and_threads_not_even_that(monkeypatch, more):
    results = [qtf.fit(MADE.claims, **OPTIONS, **more)]
    monkeypatch.setattr(rounds, "LARGE", 5)  # so that a round that lacks a place is not large
    for threads in (1, 2):
        monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", threads)
        results.append(qtf.fit(MADE.claims, **OPTIONS, **more))
    for name in ("truths", "abilities"):
        whole, in_turn, at_once = (getattr(result, name) for result in results)
        pd.testing.assert_frame_equal(whole, in_turn, rtol=1e-7)
        pd.testing.assert_frame_equal(in_turn, at_once, check_exact=True)
