"""These tests cover the metrics, sampling, failures and report of `qtf evaluate` and its API."""

import io
import json
import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import qtf_stream as qtf
from qtf_stream.engine.options import BASELINES, METHODS
from qtf_stream.evaluation import diagnostics, metrics
from qtf_stream.evaluation.report import figures
from qtf_stream.evaluation.sampling import Dataset, Sampling
from qtf_stream.evaluation.simulation import simulator
from tests.evaluation.pages import Page
from tests.support import frame, simulated
from tests.support.processes import qtf_command

PAIR = ["median", "mean"]
TIMES = ["cpu_seconds", "cpu_ratio"]


def truths(**by_task):
    return pd.DataFrame({"task": list(by_task), "truth": list(by_task.values())})


def claims_of(**by_task):
    return frame([(task, f"w{i}", x) for task, xs in by_task.items() for i, x in enumerate(xs)])


def scores(claims, truth=None, methods=PAIR, **options):
    return qtf.evaluate(claims, truth, methods=methods, **options).set_index("method")


def dataset_of(claims, truth=None, **sampling):
    answers = None if truth is None else dict(zip(truth.task, truth.truth, strict=True))
    return Dataset.build(pa.table(claims), answers, Sampling(**sampling))


def draws(claims, truth=None, **sampling):
    return list(dataset_of(claims, truth, **sampling).draws(Sampling(**sampling)))


def crowd(scenario="counts", **options):
    claims, truth = simulated(scenario, **{"tasks": 60, "workers": 12} | options)
    return claims, truth.reset_index()


def test_errors_match_a_worked_example():
    claims = claims_of(a=[8, 11, 17], b=[14, 17, 17], zero=[1, 2, 6], unscored=[5])
    table = scores(claims, truths(a=10, b=20, zero=0, unclaimed=7, other=8))
    median, mean = table.loc["median"], table.loc["mean"]  # off by 1, 3, 2 and by 2, 4, 3
    assert table.index.tolist() == ["median", "mean"]
    assert [median.rmse, median.mae, median.mape] == pytest.approx([(14 / 3) ** 0.5, 2, 0.125])
    assert [mean.rmse_ratio, mean.mae_ratio, mean.mape_ratio] == pytest.approx(
        [(29 / 14) ** 0.5, 1.5, 1.6]
    )
    assert mean.cpu_ratio == pytest.approx(mean.cpu_seconds / median.cpu_seconds)
    assert (mean.tasks, mean.zero_truths) == (3, 1) and np.isnan(mean.coverage)
    assert {
        "1 task with no truth: fitted but not scored.",
        "2 truths with no claims: not scored.",
        "MAPE leaves out truths that are 0 (1 of 3).",
    } <= set(table.attrs["notes"])
    assert mean.vs_median == "tied" and "fewer than 10 tasks" in table.attrs["verdict"][1]


def test_scores_are_those_of_fit_with_the_same_options():
    claims, truth = crowd()
    row = scores(claims, truth[:40], ["auto"], level=0.5, offset=30).loc["auto"]
    result = qtf.fit(claims, level=0.5, offset=30)
    found = result.truths.merge(truth[:40], on="task", suffixes=("", "_known"))
    error = (found.truth - found.truth_known).abs().mean()
    medians = claims.groupby("task").value.median()[:40].to_numpy()
    assert row.picked == result.method and row.mae == pytest.approx(error, rel=1e-3)
    assert row.mae_ratio == pytest.approx(row.mae / np.abs(medians - truth.truth[:40]).mean())
    assert row.coverage == found.truth_known.between(found.lower, found.upper).mean()
    assert row.coverage_low < row.coverage < row.coverage_high


def test_halves_round_away_from_zero():
    x = np.array([0.5, 2.5, -2.5, 0.49999999999999994, -1.2, 1e100])
    assert metrics.round_half_away(x).tolist() == [1, 3, -3, 0, -1, 1e100]
    claims, truth = claims_of(a=[2, 3]), truths(a=3)
    assert [scores(claims, truth, round=on).mae["median"] for on in (False, True)] == [0.5, 0]


def test_noise_is_seldom_read_as_a_win_and_a_paired_gain_always_is():
    rng, tasks = np.random.default_rng(0), np.arange(30)
    bootstrap = metrics.Bootstrap(tasks, seed=0)

    def mae(errors):
        found = pd.DataFrame({"truth": errors, "lower": np.nan, "upper": np.nan})
        return bootstrap.scores([metrics.block_losses(found, np.zeros(30), tasks, 30)])["mae"]

    outcomes = [bootstrap.compare(*map(mae, rng.normal(size=(2, 30)))) for _ in range(200)]
    assert 180 <= outcomes.count("tied") < 200
    errors = rng.lognormal(0, 2, 30)
    assert bootstrap.compare(mae(0.99 * errors), mae(errors)) == "better"
    assert bootstrap.compare(mae(errors), mae(0 * errors)) == "worse"
    assert bootstrap.compare(mae(0 * errors), mae(0 * errors)) == "tied"


def test_draws_of_the_same_claims_add_no_certainty():
    once, often = (scores(*crowd(), draws=n).drop(columns=TIMES) for n in (1, 6))
    assert once.mae_ratio_low["mean"] < once.mae_ratio["mean"] < once.mae_ratio_high["mean"]
    pd.testing.assert_frame_equal(once, often)


def test_the_verdict_says_which_to_use_and_why():
    table = scores(*crowd(tasks=300), ["mv", "robust-m", "auto", "auto"], shared_error=0)
    assert table.vs_best.to_dict() == {"robust-m": "tied", "auto": "tied", "mv": "worse"}
    assert table.attrs["verdict"] == [
        f"Use auto: it has the lowest MAE, {table.mae_ratio['auto']:.2f} of the median's.",
        "It is clearly better than the median.",
    ]


def test_the_verdict_advises_only_a_method_that_streams_and_warns_of_narrow_intervals():
    table = scores(*crowd(tasks=300, claims_per_task=3), ["gtm", "qtf-a"])
    advice, *rest = table.attrs["verdict"]
    assert table.index[0] == "gtm" and advice.startswith("Use qtf-a")
    assert rest[-1] == (
        f"Warning: its 90% intervals held {table.coverage['qtf-a']:.0%} of the truths, "
        "so they are too narrow."
    )
    assert "`qtf run` cannot use it" in scores(*crowd(), ["gtm"]).attrs["verdict"][0]


def test_claims_of_zero_stay_in_the_box_plots():
    claims = frame([(task, "ann", value) for task, value in enumerate([0, 0, 0, 4, 5])])
    truth = truths(**dict(zip("01234", [2, 2, 2, 2, 0], strict=True)))
    residuals = diagnostics.residuals(dataset_of(claims.astype({"task": str}), truth))
    assert residuals.ratio.dropna().tolist() == [0, 0, 0, 2]
    _, ratios = figures.worker_errors(residuals)
    assert "1 claim on truths of 0 or less" in ratios.caption


def test_rank_by_orders_the_rows():
    claims, truth = claims_of(a=[0, 0, 10.5], b=[10, 10, 1]), truths(a=0, b=5)
    # The median is off by 0 and 5, and the mean by 3.5 and 2
    assert scores(claims, truth).index[0] == "median"
    assert scores(claims, truth, rank_by="rmse").index[0] == "mean"


@pytest.mark.parametrize("held_out", [False, True])
def test_draws_follow_the_seed_and_not_the_order_of_rows(held_out):
    claims, truth = crowd()

    def run(claims, truth, seed):
        options = {"claims_per_task": 3, "tasks": 30, "draws": 2, "seed": seed}
        return scores(claims, None if held_out else truth, **options).drop(columns=TIMES)

    first = run(claims, truth, 1)
    pd.testing.assert_frame_equal(first, run(claims[::-1], truth[::-1], 1), check_exact=True)
    assert first.mae["mean"] != run(claims, truth, 2).mae["mean"]


def test_a_draw_has_the_sizes_asked_for():
    claims, truth = crowd()
    first, second = draws(claims, truth[:40], claims_per_task=3, tasks=25, draws=2)
    assert first.claims.groupby("task").size().tolist() == [3] * 25
    assert set(first.claims.task) == set(first.targets.task) < set(truth.task[:40])
    assert len(first.claims.merge(claims)) == 75 and len(first.targets.merge(truth)) == 25
    assert set(first.targets.task) != set(second.targets.task)


def test_workers_are_filtered_first_and_anonymous_ones_have_one_claim():
    rows = ["a ann", "a bob", "b ann", "b bob", "c ann", "c cy", "a ", "c "]
    claims = frame([(*row.split(" "), 1.0) for row in rows])
    (draw,) = draws(claims, min_worker_claims=2, min_task_claims=2)
    assert sorted([*draw.claims.task, *draw.targets.task]) == ["a", "a", "b", "b"]


def test_a_superseded_claim_is_never_drawn():
    claims = frame([("a", "ann", 100), ("a", "ann", 4)])
    options = {"claims_per_task": 1, "draws": 8}
    assert scores(claims, truths(a=4), **options).mae["mean"] == 0
    assert scores(claims, truths(a=4), repeats="all").mae["mean"] == 48


def test_held_out_claims_are_unseen():
    (draw,) = draws(claims_of(lone=[1], pair=[2, 3], ten=range(10, 20)))
    assert draw.targets.groupby("task").size().to_dict() == {"pair": 1, "ten": 2}
    assert sorted([*draw.claims.value, *draw.targets.truth]) == [1, 2, 3, *range(10, 20)]
    table = scores(claims_of(a=[1, 5], b=[10, 16]), methods=["median", "robust-a"])
    assert table.mae.tolist() == pytest.approx([5, 5]) and table.coverage.isna().all()
    assert "bias that the whole crowd shares" in table.attrs["notes"][0]


def test_the_median_of_the_other_claims():
    claims = claims_of(a=[9, 1, 4, 2], lone=[3], b=[5, 7, 20])
    medians = diagnostics.median_of_others(claims)
    assert medians.sort_index().tolist() == [2, 4, 2, 4, 13.5, 12.5, 6]


def test_diagnostics_tell_additive_from_multiplicative():
    def diagnose(claims, truth):
        residuals = diagnostics.residuals(dataset_of(claims, truth))
        errors = diagnostics.error_by_truth(residuals).error
        additive, multiplicative, *_ = diagnostics.goodness_of_fit(residuals).passed
        return errors.iloc[-2] / errors.iloc[1], additive - multiplicative

    growth, lead = diagnose(*crowd("counts", tasks=600))
    assert growth > 4 and lead < -6
    growth, lead = diagnose(*crowd("percent", tasks=600))
    assert growth < 1.5 and lead > 6


def test_failing_methods_do_not_lose_the_others(monkeypatch):
    from qtf_stream.baselines.base import Estimate
    from qtf_stream.baselines.methods import crh, mean

    def infinite(claims, _):  # on any number of tasks, as a method's first use is a warm-up
        return Estimate(np.append(np.ones(len(claims.m) - 1), np.inf))

    monkeypatch.setattr(crh, "fit", lambda *_: 1 / 0)
    monkeypatch.setattr(mean, "fit", infinite)
    claims = claims_of(a=[-1, 2, 3], b=[4, 5, 6])
    table = scores(claims, truths(a=1, b=5), ["crh", "mean", "qtf-m", "median"])
    assert table.index[0] == "median" and table.mae["median"] == 0.5
    assert pd.isna(table.error["median"])
    assert table.error[1:].tolist() == [
        "ZeroDivisionError: division by zero",
        "it gave no finite estimate for 1 of 2 targets",
        "it is multiplicative, and some claims are negative",
    ]
    assert table[1:][["rmse", "mae", "mape", "cpu_seconds", "vs_best"]].isna().all(axis=None)


def test_rejected_rows_are_reported():
    with pytest.warns(UserWarning, match="1 rejected: value is not a number"):
        assert scores(claims_of(a=["1", "lots", "3"]), truths(a=1)).mae["mean"] == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"truth": truths(**{"7": 1})}, "claims have ids such as '007'.*truths have .*'7'"),
        ({"truth": truths(**{"007": 1}), "min_task_claims": 3}, "no task with a truth is left"),
        ({"truth": frame([])}, "needs the columns task and truth"),
        ({"claims": frame([])}, "there are no claims"),
        ({"claims": claims_of(a=["lots"])}, "every row was rejected"),
        ({"claims": claims_of(a=[1], b=[2])}, "none can be held out"),
        ({"min_worker_claims": 3}, "no worker has 3 claims; lower the minimum to 2"),
        ({"min_task_claims": 4}, "no task has 4 claims; lower the minimum to 3"),
        ({"methods": ["medain"]}, "unknown method 'medain'"),
        ({"rank_by": "cpu"}, "cannot rank by"),
        ({"draws": 0}, "draws is 0"),
        ({"tasks": 1.5}, "tasks is 1.5"),
        ({"report": "."}, "cannot write the report"),
    ],
)
def test_mistakes_are_explained(options, message):
    with pytest.raises(qtf.InputError, match=message):
        qtf.evaluate(**{"claims": claims_of(**{"007": [1, 2], "b": [1, 2, 3]})} | options)


def test_the_high_quality_rate_changes_only_those_workers():
    people = simulator.Crowd(tasks=2000, workers=10)
    plain, mixed = simulator.counts(people), simulator.counts(people, high_quality=0.4)
    claims = mixed.claims.to_pandas().merge(mixed.truth.to_pandas())
    changed = claims[claims.value != plain.claims["value"].to_numpy()].worker.unique()
    ratios = np.log(claims.value / claims.truth).groupby(claims.worker)
    assert len(changed) == 4 and ratios.mean()[changed].abs().max() < 0.07
    assert (ratios.std()[changed] ** -2).between(26, 40).all()


@pytest.fixture
def files(tmp_path):
    claims, truth = crowd()
    names = {"worker-00": "<script>&", "worker-01": r"$\frac$", "worker-02": "名前"}
    claims = claims.replace({"worker": names}).rename(columns={"value": "count"})
    (tmp_path / "<i>.csv").write_text(claims.to_csv(index=False) + "task-00,ann,lots,\n", "utf-8")
    truth.to_csv(tmp_path / "truth.csv", index=False)
    return tmp_path


def evaluate(folder, *arguments, **options):
    return qtf_command("evaluate", "<i>.csv", "--value", "count", *arguments, cwd=folder, **options)


def test_the_command_prints_every_method_and_writes_a_report(files):
    run = evaluate(files, "--truth", "truth.csv", "--report", "report.html")
    rows = [line.split() for line in run.stdout.split("\n\n")[0].splitlines()[1:]]
    assert sorted(row[0] for row in rows) == sorted(METHODS + BASELINES)
    assert [float(row[1]) for row in rows] == sorted(float(row[1]) for row in rows)
    assert max(map(len, run.stdout.splitlines())) <= 80
    assert "auto picked robust-m." in run.stdout
    assert "1 rejected: value is not a number" in run.stderr

    page = Page(files / "report.html")
    assert page.tags.count("svg") == 7 and not {"script", "i", "img"} & set(page.tags)
    assert all(link.startswith(("#", "data:")) for link in page.links)
    assert {"<script>&", r"$\frac$", "名前", "<i>.csv", *rows[0]} <= set(page.texts)
    assert re.search(r"Use auto: .*", run.stdout)[0] in page.texts


def test_csv_and_json_hold_the_table_that_python_gives(files):
    (files / "qtf.toml").write_text('method = ["mean", "mv"]\nclaims-per-task = 3\nround = true')
    flags = ["--config", "qtf.toml", "--draws", 2, "--seed", 3, "--format"]
    csv, as_json = evaluate(files, *flags, "csv"), evaluate(files, *flags, "json")
    claims = pd.read_csv(files / "<i>.csv")[:-1].rename(columns={"count": "value"})
    table = scores(claims, None, ["mean", "mv"], claims_per_task=3, round=True, draws=2, seed=3)
    records = json.loads(as_json.stdout, parse_constant=pytest.fail)
    for printed in (pd.read_csv(io.StringIO(csv.stdout)), pd.DataFrame(records)):
        assert list(printed.columns) == ["method", *table.columns]
        assert printed.mae.tolist() == pytest.approx(table.mae.tolist())
    assert records[0]["coverage"] is None and "held out" in csv.stderr


def test_the_command_fails_early_and_leaves_no_report(files):
    run = evaluate(files, "--report", "absent/report.html", code=2)
    assert "cannot write the report" in run.stderr and "Read" not in run.stderr
    (files / "truth.csv").write_text("task,truth\nelsewhere,1\n")
    run = evaluate(files, "--truth", "truth.csv", "--report", "report.html", code=2)
    assert "'elsewhere'" in run.stderr and not (files / "report.html").exists()


def test_a_large_report_without_truths_stays_small(tmp_path):
    claims, _ = crowd(tasks=12_000, workers=3000, claims_per_task=3)
    qtf.evaluate(claims, methods="median", report=tmp_path / "report.html")
    page = Page(tmp_path / "report.html")
    assert (tmp_path / "report.html").stat().st_size < 500_000
    assert "Estimates against held-out claim: median" in page.texts


def test_a_report_survives_ties_zeros_and_no_named_workers(tmp_path):
    claims = frame([("a", "", 0), ("a", "", 0)])
    qtf.evaluate(claims, truths(a=0), methods="mean", report=tmp_path / "report.html")
    assert "too few claims" in Page(tmp_path / "report.html").texts


def test_vehicles_under_the_published_protocol(data, real):
    truth = pd.read_csv(data / "vehicles" / "truth.csv").query("truth <= 100")
    sampling = {"min_worker_claims": 40, "tasks": 150, "claims_per_task": 5, "draws": 20}
    table = scores(real("vehicles"), truth, ["qtf-m", "mv"], round=True, rank_by="rmse", **sampling)
    assert table.rmse_ratio["qtf-m"] <= 0.85 and table.rmse_ratio["mv"] > 1
    assert table.vs_median.to_dict() == {"qtf-m": "better", "mv": "worse"}


def test_weather_gives_the_errors_in_the_crh_paper(data, real):
    table = scores(real("weather"), pd.read_csv(data / "weather" / "truth.csv"))
    assert table.mae.round(4).to_dict() == {"mean": 4.7841, "median": 4.9878}
