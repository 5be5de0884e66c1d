"""What windows are worth: smoothing, jumps, empty places and workers who drift."""

import numpy as np
import pandas as pd
import pytest

import qtf_stream as qtf
from qtf_stream.model.temporal import kalman
from tests.support.feeds import LIVE, START, WINDOW, beside, cycles, feed, live, reports, rmse


def test_sparse_reports_on_daily_cycles_halve_the_medians_error():
    claims = reports(cycles())
    rows = live(claims, shared_error=0)
    assert rmse(rows) <= 0.5 * rmse(rows, "median")
    assert 0.87 < rows.true.between(rows.lower, rows.upper).mean() < 0.97
    result = qtf.fit(claims, **LIVE)
    assert result.converged and result.truths.final.all()
    assert rmse(beside(result.truths, claims)) <= rmse(rows)


@pytest.mark.parametrize("kind", ["never two at once", "anonymous"])
def test_it_needs_neither_overlap_nor_names(kind):
    claims = reports(cycles(), 1.5 if kind == "anonymous" else 1)
    engine = qtf.Engine(**LIVE)
    feed(engine, claims.assign(worker="") if kind == "anonymous" else claims, windows=4)
    engine.finalize()
    rows = beside(engine.truths(), claims)
    assert rmse(rows) <= 0.5 * rmse(rows, "median")


@pytest.mark.parametrize("share", [1, 0.5])
def test_unrelated_windows_cost_next_to_nothing(share):
    truth, unrelated = cycles(), int(20 * share)
    truth[:unrelated] = np.random.default_rng(0).uniform(0, 100, (unrelated, 288))
    claims, names = reports(truth), [f"place-{place}" for place in range(unrelated)]
    smooth, plain = (live(claims, windows=4, smooth=smooth) for smooth in (True, False))
    assert rmse(smooth[smooth.task.isin(names)]) <= 1.03 * rmse(plain[plain.task.isin(names)])
    if share < 1:  # each place has a rate of its own
        assert rmse(smooth[~smooth.task.isin(names)]) < 0.55 * rmse(plain[~plain.task.isin(names)])


@pytest.mark.parametrize(("before", "after"), [(25, 75), (80, 30)])
def test_a_jump_is_followed_by_the_second_window(before, after):
    truth = np.where(np.arange(110) < 100, float(before), after) * np.ones((10, 1))
    rows = live(reports(truth, 5, workers=50))
    second = rows[rows.window_start == START + 101 * WINDOW]
    assert len(second) == 10 and (second.truth - after).abs().max() < 10


def test_lone_claims_confirm_a_jump_within_a_few_windows():
    truth = np.where(np.arange(110) < 100, 25.0, 75) * np.ones((30, 1))
    rows = live(reports(truth, 1, workers=50), windows=5)
    assert (rows.truth - 75)[rows.window_start == START + 103 * WINDOW].abs().mean() < 10


def test_a_lone_wild_claim_moves_less_than_many_that_agree():
    def after(z, noise, lone):
        bank = np.zeros(1, kalman.BANK)[0]
        kalman.start(bank, 20, 4)
        kalman.update(bank, z, noise, lone, np.zeros(kalman.FILTERS))
        return kalman.moments(bank)

    (lone, _), (many, _) = after(80, 25, lone=True), after(80, 25, lone=False)
    near, variance = after(22, 4, lone=False)
    assert lone < 45 and many == pytest.approx(80, abs=0.01)
    assert (near, variance) == pytest.approx((21, 2), abs=0.02)  # as a Kalman filter has it


@pytest.mark.parametrize("rate", [1.5, 5])
@pytest.mark.parametrize("related", [True, False])
def test_live_counting_beats_the_median_and_an_empty_place_is_empty(rate, related):
    rng = np.random.default_rng(0)
    truth = np.round(6 * cycles(10, 150)) if related else rng.integers(1, 501, (10, 150)) * 1.0
    truth[rng.random(truth.shape) < 0.2] = 0
    rows = live(reports(truth, rate, workers=50, counting=True), windows=2)
    assert rmse(rows) < 0.8 * rmse(rows, "median")
    assert rows.truth[rows.true == 0].max() < 1
    assert (rows.upper > rows.lower).all()


def drifting(noise, jump):
    rng = np.random.default_rng(0)
    truth = rng.uniform(30, 70, (20, 96))
    claims = reports(truth, 5, workers=20)
    who = claims.worker.str[7:].astype(int)
    late = (who == 0) & (claims.time >= START + pd.Timedelta("5h"))
    error = rng.normal(rng.normal(0, 4, 20)[who], noise)
    return claims.assign(value=claims.true + error + jump * late)


def gap_to_the_others(abilities):
    bias = abilities.set_index("worker").bias
    return bias["worker-0"] - bias.drop("worker-0").mean()


@pytest.mark.parametrize(("noise", "jump"), [(5, 20), (1, 40)])
@pytest.mark.parametrize("windows", [True, False])
def test_a_bias_that_jumps_is_followed_within_three_half_lives(noise, jump, windows):
    def followed(**options):
        gaps = []
        for claims in (drifting(noise, 0), drifting(noise, jump)):
            if not windows:
                claims = claims.assign(task=claims.task + claims.window_start.astype(str))
            engine = qtf.Engine("robust-a", **(LIVE if windows else {}), **options)
            feed(engine, claims, windows=3)
            gaps.append(gap_to_the_others(engine.abilities()))
        return (gaps[1] - gaps[0]) / jump

    assert followed(half_life="1h") > 0.75  # a plain decaying mean would have come 7/8 of the way
    assert followed() > 0.5 if windows else followed() < 0.5  # with windows, evidence fades anyway


def test_history_is_judged_by_the_workers_as_they_were():
    """However it is batched: in one go, the early windows must not get the later bias."""
    claims, options = drifting(1, 12), {"method": "robust-a", "half_life": "30min"}
    stepwise, at_once = live(claims, **options), live(claims, windows=96, **options)
    fitted = beside(
        qtf.fit(claims.sample(frac=1, random_state=0), **LIVE, **options).truths, claims
    )
    for rows in (at_once, fitted):
        early = [r[r.window_start < START + pd.Timedelta("5h")] for r in (rows, stepwise)]
        assert rmse(early[0]) < 1.05 * rmse(early[1])


def test_a_bias_far_outside_the_crowd_s_is_reported_and_moves_no_truth():
    claims = drifting(1, 0).assign(task=lambda c: c.task + c.window_start.astype(str))
    result = qtf.fit(
        claims.assign(value=claims.value + 500 * (claims.worker == "worker-0")), "robust-a"
    )
    plain = qtf.fit(claims, "robust-a")
    assert gap_to_the_others(result.abilities) - gap_to_the_others(plain.abilities) == (
        pytest.approx(500, abs=0.5)
    )
    assert (result.truths.truth - plain.truths.truth).abs().mean() < 0.5
