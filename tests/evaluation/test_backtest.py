"""`evaluate` with a window: what would have been published then, and which settings to run."""

import io
import shlex

import numpy as np
import pandas as pd
import pytest

import qtf_stream as qtf
from qtf_stream.api.columns import Columns
from qtf_stream.api.keywords import to_options
from qtf_stream.api.loading import fit_all
from qtf_stream.engine.options import ALL_METHODS
from qtf_stream.evaluation.backtest import runs
from qtf_stream.evaluation.backtest.replay import ClaimLog
from tests.evaluation.pages import Page
from tests.support import frame
from tests.support.browser import chromium
from tests.support.feeds import FLAGS, KEY, LIVE, START, WINDOW, at, cycles, reports
from tests.support.processes import qtf_command

FIVE = ["auto", "last", "ewma", "icrh", "dynatd"]


def city(places=6, windows=60, seed=0, rate=1.5, **more):
    levels = cycles(places, windows, seed)
    place, window = np.indices(levels.shape).reshape(2, -1)
    truth = {"task": [f"place-{p}" for p in place], "window_start": START + window * WINDOW}
    claims = reports(levels, rate, seed, **{"workers": 12} | more)
    return claims.drop(columns="true"), pd.DataFrame(truth | {"truth": levels.ravel()})


def scores(claims, truth=None, methods=FIVE, **options):
    return qtf.evaluate(claims, truth, methods=methods, **LIVE | options).set_index("method")


def published(claims, methods, **keywords):
    """The final rows that the backtest scores, by method."""
    options, _ = to_options(**LIVE | keywords)
    log = fit_all(ClaimLog(options), claims, Columns(id="id" in claims), "")["claims"]
    auto = runs.attempt(log, options)
    trials = {method: runs.trial_of(method, log, auto, options) for method in methods}
    return {method: in_order(one.tables["truths"].to_pandas()) for method, one in trials.items()}


def in_order(rows):
    return rows.sort_values(KEY, ignore_index=True)[[*KEY, "truth", "lower", "upper", "claims"]]


def medians(claims):
    return claims.drop_duplicates([*KEY, "worker"], keep="last").groupby(KEY).value.median()


@pytest.mark.parametrize(
    ("method", "corrected"), [("auto", False), ("auto", True), ("qtf-a", True)]
)
def test_the_rows_are_those_that_replay_publishes(method, corrected, tmp_path):
    claims, truth = city(windows=40)
    claims, known = claims.assign(id=claims.index), truth[::17]
    if corrected:  # some in time, and some after their windows are final
        again = claims[::9].assign(value=3.0)
        again["time"] += np.resize([10, 100, 900], len(again)).astype("m8[s]")
        claims = pd.concat([claims, again])
    claims.to_parquet(tmp_path / "claims.parquet")
    known.to_parquet(tmp_path / "known.parquet")
    fill = {"fill": "20min"} if method == "auto" else {}
    flags = ["--method", method, "--id", "id", "--known", "known.parquet", "--out", "out"]
    flags += ["--fill", "20min"] if fill else []
    qtf_command("replay", "claims.parquet", *FLAGS, *flags, cwd=tmp_path)
    replayed = in_order(pd.read_parquet(tmp_path / "out/truths.parquet"))
    ours = published(claims, [method], known=known, **fill)[method]
    pd.testing.assert_frame_equal(ours, replayed, rtol=1e-9)

    row = scores(claims, truth, [method], known=known, id="id", **fill).loc[method]
    both = replayed[replayed.claims > 0].merge(truth.drop(known.index), on=KEY)
    assert row.tasks == len(both)
    assert row.mae == pytest.approx((both.truth_x - both.truth_y).abs().mean())
    assert row.coverage == pytest.approx(both.truth_y.between(both.lower, both.upper).mean())


@pytest.mark.parametrize("seed", range(4))
def test_no_later_claim_or_answer_changes_an_earlier_final_row(seed):
    rng, (claims, truth) = np.random.default_rng(seed), city(4, 24, seed, 3)
    methods = [*FIVE, "robust-m", "qtf-a", "crh", "gtm", "median"]
    claims, known = claims.assign(id=claims.index), truth.sample(15, random_state=seed)
    end = START + rng.integers(4, 20) * WINDOW
    is_later = claims.time >= end + pd.Timedelta(LIVE["grace"])
    later = claims[is_later].sample(frac=0.8, random_state=seed)
    later = later.assign(
        value=rng.uniform(0, 1000, len(later)), worker=rng.permutation(later.worker)
    )
    if seed % 2:  # and they try to correct earlier claims
        later.iloc[:5, later.columns.get_loc("id")] = claims.id[claims.time < end].sample(5).array
    other = known.assign(truth=known.truth + 500 * (known.window_start > end))
    options = {"half_life": "1h"} if seed % 3 else {"fill": "15min", "horizon": "10min"}
    before = published(claims, methods, known=known, **options)
    after = published(pd.concat([claims[~is_later], later]), methods, known=other, **options)
    for method in methods:
        one, two = (rows[method][rows[method].window_start < end] for rows in (before, after))
        assert len(one) and not before[method].equals(after[method])
        pd.testing.assert_frame_equal(*(r.reset_index(drop=True) for r in (one, two)), obj=method)


def test_every_method_runs_on_a_short_history_and_the_columns_are_the_released_ones():
    claims, truth = city(3, 8, rate=4)
    table = qtf.evaluate(claims, truth, **LIVE)
    assert sorted(table.method) == sorted(ALL_METHODS) and table.error.isna().all()
    crowd = qtf.evaluate(claims, truth.drop_duplicates("task"), methods="mean")
    assert table.dtypes.to_dict() == crowd.dtypes.to_dict()
    errors = (medians(claims) - truth.set_index(KEY).truth).abs()
    assert table.set_index("method").mae["median"] == pytest.approx(errors.mean())
    alone = [qtf.fit(own, "crh", **LIVE).truths for _, own in claims.groupby("window_start")]
    assert published(claims, ["crh"])["crh"].truth.tolist() == pytest.approx(
        in_order(pd.concat(alone)).truth.tolist()
    )


def test_baselines_see_the_claims_as_counts_and_within_the_bounds():
    claims = pd.DataFrame([at("09:00", 100, worker="loop"), at("09:01", 300, worker="sign")])
    claims.loc[2] = at("09:02", 5000, worker="wild")
    tables = {
        "task_table": pd.DataFrame({"task": ["lot"], "capacity": 400}),
        "worker_table": pd.DataFrame({"worker": ["sign"], "unit": "free"}),
    }
    table = scores(claims, pd.DataFrame({"task": ["lot"], "truth": 101}), **tables)
    assert table.mae.tolist() == pytest.approx([1] * 5)
    assert "1 rejected: value is outside 0 to its task's capacity." in table.attrs["notes"]


def test_without_truths_each_source_is_held_out_in_turn():
    claims, _ = city(rate=3, workers=3)
    table = scores(claims, methods=["median", "auto"])
    counted, errors = claims.drop_duplicates([*KEY, "worker"], keep="last"), []
    for worker, own in counted.groupby("worker"):
        rest = medians(counted[counted.worker != worker])
        errors += (own.set_index(KEY).value - rest).abs().dropna().tolist()
    assert table.mae["median"] == pytest.approx(np.mean(errors)) and table.coverage.isna().all()
    assert "each source is held out" in (note := table.attrs["notes"][0]) and "cannot see" in note


def test_ratios_have_wider_intervals_where_windows_or_places_err_together():
    def width(shape):
        """The mean is off by these, and the median by 1."""
        errors = np.broadcast_to(np.random.default_rng(0).uniform(1, 3, shape), (12, 12, 12))
        rows = [
            (f"place-{p}", worker, value, START + w * WINDOW)
            for (p, w), error in np.ndenumerate(errors.reshape(12, -1))
            for worker, value in zip("abc", (1, 1, 3 * error - 2), strict=True)
        ]
        truth = pd.DataFrame({"task": [f"place-{p}" for p in range(12)], "truth": 0})
        row = scores(frame(rows, "time"), truth, ["mean"]).loc["mean"]
        assert row.mae_ratio_low < row.mae_ratio < row.mae_ratio_high
        return row.mae_ratio_high - row.mae_ratio_low

    assert min(width((1, 12, 1)), width((12, 1, 1))) > 4 * width((12, 12, 12))


def test_silent_windows_and_forecasts_are_scored_against_naive_values():
    claims, truth = city(2, 2016 + 100, rate=0.5)
    options = {"fill": "30min", "horizon": "15min"}
    row = (table := scores(claims, truth, ["auto", "ewma"], **options)).loc["auto"]
    rows, true = (
        qtf.fit(claims, **LIVE, **options).truths.set_index(KEY),
        truth.set_index(KEY).truth,
    )
    plain = medians(claims).reindex(true.index)

    def earlier(series, windows):
        return series.reindex(true.index).groupby("task").shift(windows)

    last = plain.groupby("task").ffill()
    for kind, ours, naive in (
        ("fill", rows.truth[rows.claims == 0], last),
        ("forecast", earlier(rows.forecast, 3), earlier(last, 3)),
    ):
        errors = (ours - true).abs().dropna()
        assert (row[f"{kind}_scored"], row[f"{kind}_mae"]) == pytest.approx(
            (len(errors), errors.mean())
        )
        for name, values in (("last", naive), ("week", earlier(plain, 2016))):
            theirs = (values - true).abs()[errors.index].dropna()
            expected = errors[theirs.index].mean() / theirs.mean()
            assert row[f"{kind}_{name}_ratio"] == pytest.approx(expected)
    assert np.isnan(table.fill_mae["ewma"])


def test_settings_are_chosen_on_the_earlier_part_and_reported_on_the_later():
    claims, truth = city(8, 90, rate=3)
    grid = {"smooth": [False, True], "half-life": [None, "1d"]}
    table = qtf.evaluate(claims, truth, grid=grid, **LIVE)
    assert len(table) == 4 and table.earlier_mae.is_monotonic_increasing
    rows = qtf.fit(claims, smooth=False, half_life="1d", **LIVE).truths.merge(truth, on=KEY)
    errors = (rows.truth_x - rows.truth_y).abs().groupby(rows.window_start >= START + 60 * WINDOW)
    row = table.set_index("settings").loc["smooth=False, half_life=1d"]
    assert [row.earlier_mae, row.mae] == pytest.approx(errors.mean().tolist())

    # Later truths that favour no smoothing change the report, and not the choice.
    theirs = rows[rows.window_start >= START + 60 * WINDOW].rename(columns={"truth_x": "truth"})
    truth = pd.concat([truth[truth.window_start < START + 60 * WINDOW], theirs[[*KEY, "truth"]]])
    again = qtf.evaluate(claims, truth, grid=grid, **LIVE)
    assert again.settings.equals(table.settings) and again.mae.min() == pytest.approx(0)
    assert any("did clearly better" in line for line in again.attrs["verdict"])


def test_the_command_that_is_printed_gives_the_chosen_rows_and_a_cluster_agrees(tmp_path):
    claims, truth = city()
    claims.rename(columns={"value": "per cent"}).to_parquet(tmp_path / "my claims.parquet")
    truth.to_csv(tmp_path / "truth.csv", index=False)
    flags = ["my claims.parquet", "--value", "per cent", "--truth", "truth.csv", "--format", "csv"]
    flags += ["--try", "window=5min,10min", "--try", "smooth=off,on", "--try", "half-life=2h"]
    here = qtf_command("evaluate", *flags, cwd=tmp_path)
    there = qtf_command("evaluate", *flags, "--cluster", "local:2", cwd=tmp_path)
    table, other = (pd.read_csv(io.StringIO(run.stdout)) for run in (here, there))
    pd.testing.assert_frame_equal(*(t.filter(regex="^(?!cpu)") for t in (table, other)))
    window = table.settings[0].split(",")[0].removeprefix("window=")
    assert table.settings[0] == f"window={window}, smooth=on, half_life=2h"
    qtf_command(*shlex.split(here.stderr.splitlines()[-1])[1:], cwd=tmp_path)
    expected = qtf.fit(claims, window=window, half_life="2h").truths
    pd.testing.assert_frame_equal(
        in_order(pd.read_parquet(tmp_path / "results/truths.parquet")), in_order(expected)
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"grid": {"colour": [1]}}, "'colour' cannot be tried; choose from method"),
        ({"grid": {"half_life": []}}, "no values to try"),
        ({"grid": {"half_life": ["soon"]}}, "half_life is 'soon'"),
        ({"grid": {"smooth": ["maybe"]}}, "try true or false"),
        ({"grid": {"window": ["5min", None]}}, "needs windows"),
        ({"grid": {"offset": range(201)}}, "at most 200"),
        ({"grid": {"method": ["auto"]}, "methods": ["last"]}, "both listed and tried"),
        ({"grid": {"half_life": ["1h"]}, "window": None}, "needs windows; add one"),
        ({"methods": ["ewma"], "window": None, "truth": None}, "ewma needs windows"),
        ({"bounds": (0, 100), "window": None, "truth": None}, "bounds is for a backtest"),
        ({"claims_per_task": 3}, "drop claims_per_task"),
        ({"claims": frame([("a", "ann", 1)])}, "every row was rejected.*time"),
        ({"claims": frame([], "time")}, "no claim is in a window"),
        ({"claims": pd.DataFrame([at("09:00")]), "truth": None}, "claims by two sources"),
        ({"claims": pd.DataFrame([at("09:00")])}, "claims have ids such as 'lot'"),
        ({"claims": pd.DataFrame([at("09:00", task="place-0")])}, "period and time zone"),
    ],
)
def test_mistakes_are_explained(options, message):
    claims, truth = city(2, 4)
    with pytest.raises(qtf.InputError, match=message):
        qtf.evaluate(**{"claims": claims, "truth": truth, "window": "5min"} | options)


def test_the_report_shows_the_backtest_and_fits_a_phone(tmp_path):
    claims, truth = (rows.replace({"task": {"place-0": "<i>$x$"}}) for rows in city(windows=30))
    options = LIVE | {"fill": "1h", "horizon": "10min", "calendar": "Asia/Kolkata"}
    qtf.evaluate(claims, truth, methods=FIVE, report=tmp_path / "all.html", **options)
    qtf.evaluate(
        claims, grid={"method": FIVE, "half_life": ["1h"]}, report=tmp_path / "try.html", **LIVE
    )
    page = Page(tmp_path / "all.html")
    titles = {
        "Error over time",
        "Error by place",
        "Coverage over time",
        "Silent windows",
        "Forecasts",
    }
    assert titles | {"<i>$x$", "Claims", "Estimate", "Interval", "Truth"} <= set(page.texts)
    assert "i" not in page.tags and "Coverage over time" not in Page(tmp_path / "try.html").texts
    is_whole = (
        "cell => cell.scrollWidth <= cell.clientWidth && cell.getBoundingClientRect().right <= 360"
    )
    with chromium() as browser:
        phone = browser.new_page(viewport={"width": 360, "height": 700})
        for name in ("all.html", "try.html"):
            phone.set_content((tmp_path / name).read_text())
            assert phone.locator("td, th").evaluate_all(f"cells => cells.every({is_whole})")
            assert phone.evaluate("document.documentElement.scrollWidth") == 360
