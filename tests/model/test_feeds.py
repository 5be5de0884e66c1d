"""Sensor feeds: the anchor, bad starts, scale, and accuracy on real and simulated ones."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import qtf_stream as qtf
from benchmarks import feeds
from benchmarks.town import FAULTS, town
from tests.support.feeds import KEY, LIVE, START, WINDOW, cycles, live, reports
from tests.support.sensors import DAY, errors, panel, wave


def test_real_feeds_are_no_worse_than_the_median_and_known_answers_make_them_better(data):
    plain, known = np.array(
        [feeds.real_scores(data / "feeds" / name, range(4)) for name in feeds.FEEDS]
    ).transpose(1, 2, 0)
    assert np.exp(np.log(plain[0]).mean()) <= 0.98 and plain[0].max() <= 1.02
    assert plain[1].mean() >= 0.6
    assert np.exp(np.log(known[0]).mean()) <= 0.62
    assert ((known[1] >= 0.85) & (known[1] <= 0.97)).all()


@pytest.mark.parametrize("faults", [(), FAULTS])
def test_a_town_beats_the_median_with_honest_intervals(faults):
    made = town(7, faults)
    error, coverage = feeds.score(made.claims, made.truth, "15min", by_size=True, shared_error=0)
    assert error < 0.75 and 0.85 <= coverage <= 0.96


@pytest.mark.parametrize("bias", [30, -40, 1e4, 1e12])
@pytest.mark.parametrize(("sound", "biased"), [(2, 1), (3, 2)])
def test_no_minority_moves_the_level(bias, sound, biased):
    claims = panel(wave(), [0] * sound + [bias] * biased)
    assert abs(errors(claims, wave()).mean()) < 0.4


def test_visitors_outvote_a_lone_biased_sensor():
    truth = cycles(4, 200)
    people = reports(truth, 3, workers=20)
    sensor = panel(truth[0], [300]).assign(task="place-0")
    rows = qtf.fit(pd.concat([people, sensor]), **LIVE).truths.query("task == 'place-0'")
    rows = rows.sort_values("window_start")
    assert abs((rows.truth - truth[0])[50:].mean()) < 4


def test_ordinary_biases_are_averaged():
    """Their median is 2 from the truth, and their mean is on it."""
    assert abs(errors(panel(wave(), [-5, -4, 2, 3, 4], noise=8), wave()).mean()) < 1


def test_a_gain_is_learnt_for_each_place_and_used_when_the_others_fall_silent():
    claims = []
    for task, gain in (("north", 1.3), ("south", 0.7)):
        own = panel(wave(), [0, 0, 0]).assign(task=task)
        own.loc[own.worker == "s0", "value"] *= gain
        claims.append(own[(own.worker == "s0") | (own.time < START + 200 * WINDOW)])
    rows = qtf.fit(pd.concat(claims), **LIVE).truths
    for _, own in rows.groupby("task"):
        assert (own.truth - wave())[200:230].abs().mean() < 2  # uncorrected, it would be about 15


@settings(max_examples=20)
@given(
    factor=st.sampled_from([1e-9, 0.3, 7.0, 1e12]),
    seed=st.integers(0, 99),
    sensors=st.integers(0, 4),
    known=st.booleans(),
)
def test_multiplying_the_claims_multiplies_the_truths(factor, seed, sensors, known):
    made = town(seed, FAULTS[:4] * (sensors > 0), sensors, passers_by=1, places=4, days=1)
    found = []
    for by in (1, factor):
        answers = made.truth[::20].assign(truth=lambda rows, by=by: rows.truth * by)
        claims = made.claims.assign(value=made.claims.value * by)
        rows = qtf.fit(claims, window="15min", known=answers if known else None).truths
        found.append(rows.truth / by)
    np.testing.assert_allclose(*found, rtol=1e-6, atol=1e-6)


@settings(max_examples=60)
@given(
    constant=st.one_of(st.floats(0, 110), st.floats(-1e30, 1e30)),
    sources=st.integers(3, 6),
    seed=st.integers(0, 99),
    start=st.integers(0, DAY // 2),
)
def test_a_constant_source_costs_at_most_a_third_more_than_none(constant, sources, seed, start):
    claims = panel(wave(), np.random.default_rng(seed).normal(0, 1, sources), noise=2, seed=seed)
    failed = (claims.worker == "s0") & (claims.time >= START + start * WINDOW)
    removed = np.abs(errors(claims[~failed], wave())).mean()
    replaced = np.abs(errors(claims.assign(value=claims.value.mask(failed, constant)), wave()))
    assert replaced.mean() <= 4 / 3 * removed


@pytest.mark.parametrize("night", ["zeros", "nearly empty", "wild"])
def test_a_bad_start_leaves_no_mark(night):
    day = reports(cycles(30, 140), 4, workers=40)
    early, later = day.time < START + 12 * WINDOW, START + 90 * WINDOW
    rng = np.random.default_rng(0)
    first = {
        "zeros": 0,
        "nearly empty": rng.integers(0, 3, len(day)),
        "wild": day.value * np.where(day.time < START + WINDOW, 1e9, 1),
    }
    rows, usual = (
        live(claims, windows=10, shared_error=0).query(
            "window_start >= @later", local_dict={"later": later}
        )
        for claims in (day.assign(value=day.value.mask(early, first[night])), day[~early])
    )
    assert (rows.truth - rows.true).abs().mean() < 1.1 * (usual.truth - usual.true).abs().mean()
    assert 0.85 < rows.true.between(rows.lower, rows.upper).mean() < 0.98


def test_the_first_frost_is_followed():
    truth = np.linspace(5, 40, 30)[:, None] * np.ones(60)
    mild = reports(truth, 5, workers=40, counting=True)
    engine = qtf.Engine(**LIVE)
    engine.update(mild)
    assert engine.method == "robust-m" and engine._estimator.store.counters.evicting
    cold = mild.assign(time=mild.time + 60 * WINDOW)
    cold["value"] = np.random.default_rng(0).normal(-2, 1.5, len(cold))
    assert engine.update(cold).rejects.empty and engine.method == "robust-a"
    assert (engine.latest().truth + 2).abs().mean() < 0.6


def test_a_far_larger_place_joins_without_harm_to_it_or_the_rest():
    made = town(1, places=6)
    large = made.claims.task == "place-0"
    claims = made.claims[~large | (made.claims.time > made.claims.time.median())]
    found = []
    for factor in (1, 100):
        scaled = claims.assign(value=claims.value.mask(large, claims.value * factor))
        rows = qtf.fit(scaled, window="15min").truths.merge(made.truth, on=KEY)
        error = (
            rows.truth_x.mask(rows.task == "place-0", rows.truth_x / factor) - rows.truth_y
        ).abs()
        found.append(error.groupby(rows.task == "place-0").mean())
    assert (found[1] < 1.1 * found[0]).all()


def test_sources_that_agree_exactly_are_followed_exactly():
    claims = panel(wave().round(), [0, 0, 0], noise=0)
    assert not errors(claims, wave().round()).any()


def test_a_daily_pattern_is_learnt():
    """A lone, noisy source, at a place that opens and shuts at the same times every day."""
    truth = np.tile(np.where(np.arange(48) % 6 < 3, 30.0, 70.0), 12)
    claims = panel(truth, [0, 0], noise=10)
    claims["time"] = START + (claims.time - START) * 6 - pd.Timedelta("15min")
    rows = qtf.fit(claims, window="30min").truths
    error = (rows.truth - truth).abs()
    assert error[-96:].mean() < 0.9 * error[:48].mean()


def test_shared_error_widens_the_intervals_and_moves_no_truth():
    claims = panel(wave(), [-2, 0, 3])
    for options in (LIVE, {}):
        given = claims if options else claims.assign(task=claims.time.astype(str))
        none, some, more = (qtf.fit(given, shared_error=s, **options).truths for s in (0, 0.5, 2))
        assert none.truth.equals(more.truth)
        assert (none.upper < some.upper).all() and (some.upper < more.upper).all()
    with pytest.raises(qtf.InputError, match="shared error is -1; give a number from 0"):
        qtf.Engine(shared_error=-1)
