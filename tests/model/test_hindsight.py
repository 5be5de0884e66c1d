"""`fit` with hindsight, in which each window also uses the claims after it."""

import numpy as np
import pandas as pd
import pytest

import qtf_stream as qtf
from benchmarks import backtest
from tests.support import assert_same
from tests.support.feeds import FLAGS, KEY, LIVE, START, WINDOW, beside, cycles, reports, rmse
from tests.support.processes import qtf_command


def both(claims, **options):
    return (qtf.fit(claims, **LIVE | options, hindsight=on) for on in (False, True))


def test_it_cuts_the_error_on_smooth_cycles_and_its_intervals_hold():
    error, coverage = np.mean([backtest.hindsight_on(seed, 1) for seed in range(6)], axis=0)
    assert error <= 0.85 and 0.85 <= coverage <= 0.95


def test_it_does_not_blur_a_jump_or_smooth_what_is_unrelated():
    jump = np.where(np.arange(120) < 60, 20.0, 70.0) * np.ones((20, 1))
    for truth in (jump, np.random.default_rng(0).uniform(20, 80, (20, 120))):
        live, later = (beside(one.truths, c) for c in [reports(truth, 3)] for one in both(c))
        near = live.window_start.between(START + 57 * WINDOW, START + 62 * WINDOW)
        assert rmse(later[near]) < rmse(live[near]) and rmse(later) < rmse(live)


def test_a_silence_is_filled_from_both_sides_and_forecasts_and_abilities_stay_live():
    claims = reports(np.linspace(10, 90, 80) * np.ones((10, 1)), 4)
    number = (claims.window_start - START) // WINDOW
    claims = claims[~number.between(30, 49) & ((number < 70) | (claims.task == "place-0"))]
    live, later = both(claims, fill="2h", horizon="10min", bounds=(0, 100))
    assert_same(later.abilities, live.abilities)
    kept = [*KEY, "claims", "forecast", "forecast_lower", "forecast_upper"]
    live, later = (one.truths.sort_values(KEY, ignore_index=True) for one in (live, later))
    pd.testing.assert_frame_equal(later[kept], live[kept])
    errors = [
        (r.truth - 10 - 49 * 80 / 79)[r.window_start == START + 49 * WINDOW] for r in (live, later)
    ]
    assert errors[1].abs().mean() < 0.5 * errors[0].abs().mean()
    unheard = (live.window_start >= START + 70 * WINDOW) & (live.claims == 0)
    assert unheard.any() and later[unheard].equals(live[unheard])
    assert (np.diff(later[["lower", "truth", "upper"]].clip(0, 100)) >= 0).all()
    assert later.lower.min() >= 0 and later.upper.max() <= 100


def test_late_answers_correct_early_windows_and_stand_themselves():
    claims = reports(cycles(5, 100), 3)
    claims["value"] += 20
    known = (
        claims[claims.window_start >= START + 90 * WINDOW].groupby(KEY, as_index=False).true.first()
    )
    fits = both(claims, known=known.rename(columns={"true": "truth"}))
    live, later = (beside(one.truths, claims) for one in fits)
    assert rmse(later) < 0.4 * rmse(live)
    assert (later.merge(known).true == later.merge(known)[["lower", "truth", "upper"]].T).all(
        axis=None
    )


def test_the_command_agrees_on_a_cluster(tmp_path):
    (claims := reports(cycles(6, 50), 2)).to_parquet(tmp_path / "claims.parquet")
    known = claims[::40].drop_duplicates(KEY)[[*KEY, "true"]].rename(columns={"true": "truth"})
    known.to_parquet(tmp_path / "known.parquet")
    flags = ["--hindsight", "--known", "known.parquet", "--cluster", "local:2", "--out", "out"]
    qtf_command("fit", "claims.parquet", *FLAGS, *flags, cwd=tmp_path)
    rows = pd.read_parquet(tmp_path / "out/truths.parquet")
    expected = qtf.fit(claims, **LIVE, hindsight=True, known=known).truths
    pd.testing.assert_frame_equal(
        *(r.sort_values(KEY, ignore_index=True) for r in (rows, expected))
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: qtf.Engine(hindsight=True, **LIVE), "a stream has no hindsight"),
        (lambda: qtf.fit(pd.DataFrame(), hindsight=True), "hindsight needs windows"),
        (lambda: qtf.fit(pd.DataFrame(), "qtf-a", hindsight=True, **LIVE), "use auto"),
    ],
)
def test_where_it_cannot_work_it_is_refused(call, message):
    with pytest.raises(qtf.InputError, match=message):
        call()
