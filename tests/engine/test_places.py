"""Rows for silent windows, forecasts, and the mean of a worker's repeats."""

import numpy as np
import pandas as pd
import pytest

import qtf_stream as qtf
from benchmarks import places
from qtf_stream.api import stream
from qtf_stream.engine.windows import lifecycle
from tests.support import assert_same, frame, unavailable
from tests.support.feeds import KEY, LIVE, START, WINDOW, at, cycles, feed, reports
from tests.support.sensors import DAY, panel, wave

AHEAD = LIVE | {"fill": "30min", "horizon": "15min"}


def in_order(rows):
    return rows.sort_values(KEY, ignore_index=True)


def expected_keys(claims, windows):
    """Each window with claims, and so many after it, up to the last that has any."""
    heard = set(zip(claims.task, claims.window_start, strict=True))
    later = {(task, start + k * WINDOW) for task, start in heard for k in range(windows + 1)}
    return {key for key in later if key[1] <= claims.window_start.max()}


@pytest.mark.parametrize("seed", range(4))
def test_filled_rows_are_the_same_however_the_claims_come(seed, monkeypatch, tmp_path):
    monkeypatch.setattr(lifecycle, "MATURE_CLAIMS", 40)
    claims, rng = reports(cycles(5, 150), 0.2, seed, workers=9), np.random.default_rng(seed)
    batch = in_order(qtf.fit(claims, **AHEAD).truths)
    assert set(zip(batch.task, batch.window_start, strict=True)) == expected_keys(claims, 6)
    engine, published = qtf.Engine(**AHEAD), []
    for part in np.split(np.arange(len(claims)), np.sort(rng.choice(len(claims), 30))):
        if len(part):
            published.append(engine.update(claims.iloc[part]).truths)
        if rng.random() < 0.3:
            engine.save(tmp_path)
            if rng.random() < 0.5:
                (tmp_path / "snapshot.bin").unlink()
            engine = qtf.Engine.load(tmp_path)
    published = pd.concat([*published, engine.finalize().truths])
    pd.testing.assert_frame_equal(in_order(engine.truths()), batch, rtol=1e-9)
    assert len(published[published.final]) == len(batch) and not published.deleted.any()


def test_filled_rows_and_forecasts_teach_nothing():
    claims = reports(cycles(5, 150), 0.4, workers=9)
    plain, filled = qtf.fit(claims, **LIVE), qtf.fit(claims, **AHEAD)
    heard = in_order(filled.truths[filled.truths.claims > 0])
    pd.testing.assert_frame_equal(heard[plain.truths.columns], in_order(plain.truths), rtol=0)
    assert_same(filled.abilities, plain.abilities, rtol=0)


def test_a_silent_place_follows_its_pattern_with_a_widening_interval():
    truth = 50 + 30 * np.sin(2 * np.pi * np.arange(4 * DAY) / DAY)
    claims, gap = panel(truth, [0, 0, 0]), slice(3 * DAY + 90, 3 * DAY + 150)
    claims = claims[~claims.index.isin(range(3 * gap.start, 3 * gap.stop))]
    rows = qtf.fit(claims, "robust-a", **LIVE, fill="6h", horizon="2h", shared_error=0).truths
    assert not rows.claims[gap].any() and np.abs(rows.truth - truth)[gap].max() < 4
    assert (np.diff((rows.upper - rows.lower)[gap.start - 1 : gap.stop]) > 0).all()
    assert np.abs(rows.forecast[:-24] - truth[24:])[2 * DAY :].mean() < 1.5


def test_a_daily_pattern_keeps_to_the_local_clock():
    """The place is busy from 9 to 17, and falls silent on the morning after the clock changes."""
    times = pd.date_range("2025-03-17", "2025-03-31 12:00", freq="30min", tz="Europe/London")
    busy = np.where((times.hour >= 9) & (times.hour < 17), 90, 10)
    claims = panel(busy, [0, 0, 0]).assign(time=times.repeat(3)).drop(columns="window_start")
    claims = claims[(claims.time < "2025-03-31 07:00+01:00") | (claims.time == times[-1])]

    def at_half_past_nine(**calendar):
        return qtf.fit(claims, window="30min", fill="6h", **calendar).truths.truth.iloc[-6]

    assert at_half_past_nine(calendar="Europe/London") > 70 > 40 > at_half_past_nine()


def test_time_alone_fills_and_closes_rows_until_the_fill_runs_out(monkeypatch):
    clock = [(START + pd.Timedelta("9h")).value // 1000]
    monkeypatch.setattr(stream, "now", lambda: clock[0])
    engine, seen = qtf.Engine(**LIVE, fill="15min"), []
    engine.update(pd.DataFrame([at("09:00")]))
    for _ in range(6):
        clock[0] += 300_000_000
        rows = engine.update(pd.DataFrame()).truths.sort_values("window_start")
        seen.append([(row.window_start.minute, row.claims, row.final) for row in rows.itertuples()])
    assert seen == [
        [(5, 0, False)],
        [(0, 1, True), (10, 0, False)],
        [(5, 0, True), (15, 0, False)],
        [(10, 0, True)],
        [(15, 0, True)],
        [],
    ]
    assert engine.latest().loc[0, ["truth", "claims"]].tolist() == [50, 0]
    assert engine.update(pd.DataFrame([at("09:21")])).rejects.empty


def test_claims_replace_filled_rows_and_retractions_take_them_away():
    engine = qtf.Engine(window="5min", grace="1h", fill="10min")
    engine.update(pd.DataFrame([at("09:00"), at("09:20", task="other")]))

    def claims_by_minute(changes):
        rows = changes.truths[changes.truths.task == "lot"]
        return {r.window_start.minute: None if r.deleted else r.claims for r in rows.itertuples()}

    late = pd.DataFrame([at("09:10", 80)])
    assert claims_by_minute(engine.update(late)) == {10: 1, 15: 0, 20: 0}
    assert claims_by_minute(engine.retract(late)) == {10: 0, 15: None, 20: None}
    assert claims_by_minute(engine.retract(pd.DataFrame([at("09:00")]))) == dict.fromkeys(
        (0, 5, 10)
    )


@pytest.mark.parametrize("seed", [*range(12), 22, 32, 98, 157])  # the last four are the wildest
def test_filled_rows_and_forecasts_are_finite_and_within_the_capacity(seed):
    rng, claims = np.random.default_rng(seed), reports(cycles(3, 200), 0.7, seed, workers=3)
    odd = rng.choice([0, 1e-100, 1e100, -1e100, 7], len(claims))
    claims["value"] = np.where(
        rng.random(len(claims)) < [0.02, 0.3, 1][seed % 3], odd, claims.value
    )
    table = pd.DataFrame({"task": ["place-0"], "capacity": 60})
    rows = qtf.fit(claims, **AHEAD, task_table=table, out_of_bounds="allow").truths
    for names in (["lower", "truth", "upper"], ["forecast_lower", "forecast", "forecast_upper"]):
        assert np.isfinite(rows[names]).all(axis=None) and (np.diff(rows[names]) >= 0).all()
        assert rows[names][rows.task == "place-0"].stack().between(0, 60).all()


@pytest.mark.parametrize(
    ("curves", "errors", "most"),
    [("real_curves", 1, [0.5, 0.7]), ("random_walks", 0.02, [1.05, 1.05])],
)
def test_silent_windows_and_forecasts_against_the_last_value(curves, errors, most):
    if curves == "real_curves" and not (places.DATA / "curves").is_dir():
        unavailable("the sets curves/pedestrians and curves/car-parks are missing; set QTF_DATA")
    scores = pd.DataFrame(
        places.score(seed, getattr(places, curves), errors) for seed in range(4)
    ).mean()
    assert (scores.iloc[[0, 2]] <= most).all() and scores.iloc[3] < 1
    assert scores.iloc[[1, 4]].between(0.85, 0.95).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fill": "1h"}, "fill needs windows"),
        ({"calendar": "UTC"}, "calendar needs windows"),
        (LIVE | {"calendar": "Europe/Atlantis"}, "no time zone .*--calendar"),
        (LIVE | {"horizon": "7min"}, "whole number of windows of 5min"),
        (LIVE | {"fill": "1min"}, "at least one window"),
        (LIVE | {"fill": "100w"}, "at most 100,000 windows"),
        (LIVE | {"fill": "1h", "method": "qtf-a"}, "qtf-a does not follow places"),
    ],
)
def test_options_that_cannot_work_are_refused(options, message):
    with pytest.raises(qtf.InputError, match=message):
        qtf.Engine(**options)


@pytest.mark.filterwarnings("ignore:the column `id`")  # some of its retractions have none
@pytest.mark.parametrize("seed", range(5))
def test_repeats_count_as_their_mean_through_corrections_and_restarts(seed, tmp_path):
    rng, engine, held = np.random.default_rng(seed), qtf.Engine("robust-a", repeats="mean"), {}
    for step in range(150):
        key, row = (
            f"c{rng.integers(40)}",
            (f"t{rng.integers(3)}", f"w{rng.integers(2)}", rng.random()),
        )
        if (chance := rng.random()) < 0.7:
            held[key] = row
            engine.update(frame([(*row, key)], "id"))
        elif key in held:
            named = frame([(*held.pop(key), key)], "id")
            engine.retract(named if chance < 0.85 else named.drop(columns="id"))
        if step % 40 == 39:
            engine._estimator.compact()
            engine.save(tmp_path)
            (tmp_path / "snapshot.bin").unlink()
            engine = qtf.Engine.load(tmp_path)
    means = frame(list(held.values())).groupby(["task", "worker"], as_index=False).value.mean()
    engine.settle()
    assert_same(engine.truths(), qtf.fit(means, "robust-a").truths, rtol=1e-3)


def test_a_fast_sensors_readings_leave_memory_with_their_windows(monkeypatch):
    monkeypatch.setattr(lifecycle, "MATURE_CLAIMS", 2000)
    slow, engine = panel(wave(200), [0]), qtf.Engine(**LIVE, repeats="mean")
    fast = slow.loc[slow.index.repeat(300)]
    fast = fast.assign(value=fast.value + np.tile([-9, 9], len(fast) // 2))
    feed(engine, fast)
    assert len(engine._estimator.store.arrays.claims.superseded) < 5000
    engine.finalize()
    pd.testing.assert_frame_equal(engine.truths(), qtf.fit(slow, **LIVE).truths, rtol=1e-6)
