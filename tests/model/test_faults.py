"""Sources that fail: they are flagged, left out, and taken back."""

import numpy as np
import pandas as pd
import pytest

import qtf_stream as qtf
from benchmarks.feeds import delays, flags_by_window
from benchmarks.town import FAULTS, town
from tests.service.car_parks import FROZEN, car_parks
from tests.support import by_key
from tests.support.feeds import LIVE, START, WINDOW, cycles, feed, reports
from tests.support.sensors import errors, panel, wave

GOOD, FAILING, AFTER = 1500, 150, 150  # windows
TRUTH = wave(GOOD + FAILING + AFTER)


def test_faults_in_a_town_are_flagged_soon_and_sound_sources_are_not():
    made = town(5, FAULTS, places=20)
    waits = delays(made, flags := flags_by_window(made))
    assert waits[["frozen", "dead"]].notna().all() and waits[["frozen", "dead"]].median() <= 8
    assert all(waits[fault].notna().mean() >= 0.5 for fault in FAULTS)
    assert flags.drop(columns=made.faults.worker).notna().to_numpy().mean() < 0.01


@pytest.mark.parametrize(
    ("flag", "failure", "within"),
    [
        ("stuck", lambda values: values[0], 8),
        ("stuck", lambda values: 0, 8),
        ("drifting", lambda values: values + np.arange(FAILING) / 4, 30),
        ("inverted", lambda values: 110 - values, 70),
    ],
    ids=["frozen", "dead", "drifting", "inverted"],
)
def test_a_failure_after_a_long_good_record_is_flagged_left_out_and_forgiven(flag, failure, within):
    claims = panel(TRUTH, [1, 0, -1])
    own = claims.index[claims.worker == "s0"][GOOD : GOOD + FAILING]
    claims.loc[own, "value"] = failure(claims.value[own].to_numpy())
    engine, failing = qtf.Engine(**LIVE), claims.time < START + (GOOD + FAILING) * WINDOW
    engine.update(claims[failing])
    flags = by_key(engine.abilities())
    assert flags.flag.dropna().to_dict() == {"s0": flag} and flags.flagged_since.count() == 1
    assert 0 <= (flags.flagged_since["s0"] - START) / WINDOW - GOOD <= within
    weights = engine._estimator.explain("lot").to_pandas().groupby("worker").weight.last()
    assert weights["s0"] == 0 < weights["s1"]

    engine.update(claims[~failing])
    assert engine.abilities()[["flag", "flagged_since"]].isna().all(axis=None)
    assert engine._estimator.explain("lot").to_pandas().groupby("worker").weight.last()["s0"] > 0
    assert np.abs(engine.truths().truth - TRUTH)[GOOD:].mean() < 1


def test_a_copy_names_its_original_and_has_no_second_vote():
    claims = panel(wave(), [4, 0, -1])
    relay = claims[claims.worker == "s0"].assign(worker="s0-relay")
    result = qtf.fit(pd.concat([claims, relay]), **LIVE)
    flagged = by_key(result.abilities).dropna(subset="flag")
    assert flagged[["flag", "copy_of"]].to_dict("index") == {
        "s0-relay": {"flag": "copy", "copy_of": "s0"}
    }
    assert abs((result.truths.truth - wave() - errors(claims, wave()))[100:].mean()) < 0.3


def test_one_dead_channel_of_two_is_left_out():
    claims = panel(wave(), [0, 0])
    claims.loc[claims.worker == "s1", "value"] = 0
    result = qtf.fit(claims, **LIVE)
    assert by_key(result.abilities).flag.dropna().to_dict() == {"s1": "stuck"}
    assert (result.truths.truth - wave())[30:].abs().mean() < 1.5


def test_an_empty_place_at_night_is_not_a_dead_sensor():
    truth = np.maximum(wave(600) - 50, 0)
    claims = panel(truth, [0, 0, 0], noise=2)
    claims["value"] = claims.value.round().clip(0) * np.repeat(truth > 0, 3)
    engine = qtf.Engine(**LIVE)
    assert all(changes.abilities.flag.isna().all() for changes in feed(engine, claims, windows=3))
    assert not engine.truths().truth[truth == 0].any()


def test_a_visitor_who_says_the_same_everywhere_is_flagged():
    claims = reports(cycles(40, 60), 4, workers=30)
    claims.loc[claims.worker == "worker-0", "value"] = 50
    assert by_key(qtf.fit(claims, **LIVE).abilities).flag.dropna().to_dict() == {
        "worker-0": "stuck"
    }


def test_without_windows_a_flag_dates_from_the_claims_that_raised_it():
    claims = panel(wave(60), [0, 0, 0]).assign(task=lambda rows: rows.time.astype(str))
    claims.loc[claims.worker == "s0", "value"] = 50
    engine = qtf.Engine()
    raised = pd.concat(c.abilities for c in feed(engine, claims)).dropna(subset="flag")
    assert (
        raised.flagged_since.nunique() == 1 and raised.flagged_since.iloc[0] < claims.time.median()
    )
    untimed = qtf.fit(claims.drop(columns="time")).abilities
    assert untimed.flag.count() == 1 and untimed.flagged_since.isna().all()


def test_a_source_that_froze_far_off_is_not_flagged_again_once_it_has_recovered(tmp_path):
    claims = car_parks(tmp_path).query("task == 'place-2'")
    engine, flags = qtf.Engine(window="5min"), []
    for _, batch in claims.groupby(claims.time.rank(method="dense") // 4):
        engine.update(batch)
        flags.append(engine.abilities().set_index("worker").flag["roving"])
    assert "stuck" in flags and pd.isna(flags[FROZEN.stop // 4 + 1 :]).all()
