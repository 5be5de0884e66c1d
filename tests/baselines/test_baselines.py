"""Each baseline is checked against a plain-loop twin, a worked example or its authors' package."""

import json
import math
from itertools import islice
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import qtf_stream as qtf
from qtf_stream.baselines.base import Claims, Sweeps
from qtf_stream.baselines.densities import Densities
from qtf_stream.baselines.methods import catd, invest, tbp, truthfinder
from qtf_stream.engine.options import BASELINES
from tests.support import assert_same, by_key, frame, one_task, simulated, summary_of, twins
from tests.support.processes import qtf_command


def ragged():
    """Make tasks of 1 to 20 claims, with ties, outliers, negatives and workers twice on a task."""
    rng, rows = np.random.default_rng(0), []
    for j in range(40):
        for i in rng.integers(0, 12, 1 + j % 20):
            error = rng.normal(0, 0.5 + i / 4) * (j % 7 > 0) + 60 * (rng.random() < 0.05)
            rows.append((f"t{j}", f"w{i}", float(round(j - 10 + error))))
    return frame([*rows, ("t19", "seen once", 11.0)])


CROWDS = {
    "counts": simulated(tasks=60, workers=10, gross_errors=0.03)[0],
    "percent": simulated("percent", tasks=40, workers=12, claims_per_task=8)[0],
    "ragged": ragged(),
}
crowds = pytest.mark.parametrize("claims", CROWDS.values(), ids=CROWDS)


def truths(result):
    return result.truths.set_index("task").truth.to_dict()


def arrays(claims):
    """Tasks are coded in order of appearance, which is the twins' order too."""
    return Claims(claims.task.factorize()[0], claims.worker.factorize()[0], claims.value.to_numpy())


@crowds
@pytest.mark.parametrize("method", sorted(set(BASELINES) - {"median", "mean", "tbp"}))
def test_against_the_twin(method, claims):
    expected, sweeps = getattr(twins, method)(twins.Crowd(claims))
    result = qtf.fit(claims, method, repeats="all")
    assert truths(result) == pytest.approx(expected, rel=1e-6, abs=1e-6)
    assert result.iterations == sweeps


@crowds
@pytest.mark.parametrize("method", ["median", "mean"])
def test_against_pandas(method, claims):
    expected = claims.groupby("task").value.agg(method).to_dict()
    assert truths(qtf.fit(claims, method, repeats="all")) == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize(
    ("method", "setting"), [(catd, {"count": 4}), (truthfinder, {"reach": 2})], ids=["catd", "tf"]
)
def test_settings_against_the_twin(method, setting):
    claims, twin = CROWDS["percent"], getattr(twins, method.__name__.rpartition(".")[2])
    found = method.fit(arrays(claims), Sweeps(), **setting).truth
    assert found == pytest.approx(list(twin(twins.Crowd(claims), **setting)[0].values()))
    assert found != pytest.approx(method.fit(arrays(claims), Sweeps()).truth)


@pytest.mark.parametrize(("name", "levels"), [("counts", 3), ("percent", 2), ("ragged", 2)])
def test_tbp_against_the_twin(name, levels):
    claims = CROWDS[name]
    result = qtf.fit(claims, "tbp", repeats="all")
    expected, objective = twins.tbp(twins.Crowd(claims), levels, result.iterations)
    assert truths(result) == pytest.approx(expected, rel=1e-6, abs=1e-6)
    *_, (_, ours) = islice(tbp.em_steps(arrays(claims), levels), result.iterations)
    assert ours - len(claims) * math.log(math.tau) / 2 == pytest.approx(objective)


@crowds
@pytest.mark.parametrize("levels", [1, 2, 3])
def test_the_objective_of_tbp_never_falls(claims, levels):
    gains = np.diff(
        [objective for _, objective in islice(tbp.em_steps(arrays(claims), levels), 100)]
    )
    assert gains[0] > 0 and gains.min() > -1e-9


def test_against_the_sureal_package():
    from sureal.dataset_reader import RawDatasetReader  # here, as it is slow to import
    from sureal.subjective_model import SubjectMLEModelProjectionSolver

    # Dense enough that no variance falls to the floor, which only our precisions include.
    claims, _ = simulated("percent", tasks=80, workers=40, claims_per_task=32)
    scores = claims.pivot(index="task", columns="worker", values="value").to_numpy()
    dataset = SimpleNamespace(
        ref_videos=[{"content_id": 0, "content_name": "all", "path": ""}],
        dis_videos=[
            {"content_id": 0, "asset_id": j, "os": list(row), "path": ""}
            for j, row in enumerate(scores)
        ],
    )
    theirs = SubjectMLEModelProjectionSolver(RawDatasetReader(dataset)).run_modeling()
    result = qtf.fit(claims, "sureal", level=0.95)
    found, abilities = by_key(result.truths), by_key(result.abilities)
    assert (result.iterations, result.converged) == (theirs["num_iter"], True)
    np.testing.assert_allclose(found.truth, theirs["quality_scores"], atol=1e-9)
    np.testing.assert_allclose(abilities.bias, theirs["observer_bias"], atol=1e-9)
    np.testing.assert_allclose(abilities.precision**-0.5, theirs["observer_inconsistency"])
    half_widths = [found.truth - found.lower, found.upper - found.truth]
    np.testing.assert_allclose(half_widths, theirs["quality_scores_ci95"], rtol=1e-5)


def test_fast_densities_are_the_sums_over_all_pairs():
    rng = np.random.default_rng(0)
    x, weight = np.sort(3 * rng.standard_cauchy(600)), rng.dirichlet(np.ones(600))
    found = Densities(x, np.array([0, 600])).at_points(weight)
    np.testing.assert_allclose(found, np.exp(-((x[:, None] - x) ** 2)) @ weight, rtol=0, atol=1e-14)


@pytest.mark.parametrize(
    ("method", "values", "truth"),
    [
        ("mv", [9, 4, 9, 4, 1], 4),
        ("avglog", [1, 7, 7], 7),  # nobody has any trust
        ("truthfinder", [0.7, 0.1, 0.3, 0.5], 0.3),  # the middle two tie, but for rounding
        ("truthfinder", [5] * 200 + [6] * 201, 6),  # both confidences are 1
        ("gtm", [10] * 20 + [1000], 10),
    ],
)
def test_worked_examples(method, values, truth):
    assert truths(qtf.fit(one_task(values), method)) == {"t": truth}


def test_investment_stops_before_a_stake_underflows(monkeypatch):
    monkeypatch.setattr(invest, "SWEEPS", 200)
    result = qtf.fit(one_task([1, 7, 7, 7]), "invest")
    assert 20 < result.iterations < 200
    assert truths(result) == {"t": 7}


@pytest.mark.parametrize(
    ("method", "converged"),
    [("median", True), ("crh", True), ("gtm", True), ("kdem", True), ("catd", False)],
)
def test_convergence_is_reported(method, converged):
    assert qtf.fit(CROWDS["percent"], method).converged is converged


def test_running_out_of_sweeps_is_reported():
    result = qtf.fit(simulated()[0], "lca")
    assert (result.iterations, result.converged) == (100, False)


@pytest.mark.parametrize(("method", "mae"), [("median", 4.9878), ("mean", 4.7841)])
def test_the_errors_on_weather_are_those_of_the_crh_paper(data, real, method, mae):
    truth = by_key(pd.read_csv(data / "weather" / "truth.csv", dtype={"task": str})).truth
    found = by_key(qtf.fit(real("weather"), method).truths).truth
    assert (found - truth).abs().mean() == pytest.approx(mae, abs=5e-5)


def test_a_stream_refuses_a_baseline(tmp_path):
    with pytest.raises(qtf.InputError, match=r"'mv' is batch only.*qtf\.fit"):
        qtf.Engine("mv")
    flags = "--method", "mv", "--out", tmp_path / "out", "--state", tmp_path / "state"
    done = qtf_command("run", "-", *flags, code=2)
    assert "batch only" in done.stderr and "qtf fit" in done.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("form", ["parquet", "csv"])
def test_the_command_writes_nulls_and_follows_retractions(tmp_path, form):
    rows = ["1,gone,cy,9,", "2,a,ann,1,", "3,a,,2,", "4,a,bob,50,", "4,a,bob,6,", "1,,,,yes"]
    (tmp_path / "in.csv").write_text("\n".join(["id,task,worker,value,undo", *rows, ""]))
    flags = "--id", "id", "--retract-when", "undo=yes", "--method", "mean", "--format", form
    done = qtf_command("fit", tmp_path / "in.csv", *flags, "--out", tmp_path / "out", "--out", "-")
    row, *workers = map(json.loads, done.stdout.splitlines())
    assert (row["task"], row["truth"], row["lower"], row["deleted"]) == ("a", 3, None, False)
    assert [(one["worker"], one["bias"]) for one in workers] == [("ann", None), ("bob", None)]
    found = getattr(pd, f"read_{form}")(tmp_path / "out" / f"truths.{form}")
    assert_same(found.astype({"truth": float}), qtf.fit(frame([("a", None, 3)] * 3), "mean").truths)
    summary = summary_of(tmp_path / "out")
    assert (summary["method"], summary["settled"], summary["tasks"]) == ("mean", True, 1)
