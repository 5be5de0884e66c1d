"""`done`, `flag`, and the explanation of a truth."""

import json

import numpy as np
import pandas as pd
import pytest

import qtf_stream as qtf
from qtf_stream.evaluation.simulation import city
from tests.support import by_key, frame, simulated, stream
from tests.support.processes import qtf_command

FAULTS = {"worker-00": "stuck", "worker-01": "inverted", "worker-02": "noisy"}


def spoilt(scenario="percent", **crowd):
    claims, truth = simulated(scenario, **crowd)
    true, noise = claims.task.map(truth), np.random.default_rng(0).normal(size=len(claims))
    top = 100 if scenario == "percent" else 1005
    wild = true + 60 * noise if scenario == "percent" else true * np.exp(1.3 * noise)
    for worker, values in zip(FAULTS, (0 * true + 0.4 * top, top - true, wild), strict=True):
        claims["value"] = claims.value.where(claims.worker != worker, values.round())
    return claims


def flags(abilities):
    return abilities.set_index("worker").flag.dropna().to_dict()


@pytest.mark.parametrize(
    ("scenario", "method"), [("percent", "auto"), ("counts", "auto"), ("percent", "qtf-a")]
)
@pytest.mark.parametrize("seed", range(3))
def test_faulty_workers_are_flagged_and_no_others(scenario, method, seed):
    claims = spoilt(scenario, tasks=2000, seed=seed)
    engine = qtf.Engine(method)
    stream(engine, claims, 1000)
    assert flags(qtf.fit(claims, method).abilities) == flags(engine.abilities()) == FAULTS


def test_steady_workers_on_a_steady_truth_are_not_stuck():
    noise = np.random.default_rng(0).normal(0, 5, (200, 3))
    rows = [(t, w, 50 + noise[t, w]) for t in range(200) for w in range(3)]
    assert flags(qtf.fit(frame(rows + [(t, "exact", 50) for t in range(200)])).abilities) == {}


def test_a_retracted_wild_claim_does_not_hide_a_flag():
    claims, engine = spoilt(), qtf.Engine("robust-a")
    engine.update(claims)
    wild = frame([("task-000", "worker-00", 1e90), ("task-001", "worker-01", 1e90)])
    engine.update(wild)
    engine.retract(wild)
    assert flags(engine.abilities()) == FAULTS


def test_flags_outlive_their_windows_and_a_restart(tmp_path):
    day = city.city(city.Crowd(tasks=20, workers=30, claims_per_task=3))
    claims = day.claims.to_pandas().sort_values("time").drop(columns="id")
    claims.loc[claims.worker == "worker-00", "value"] = 40.0
    claims.loc[claims.worker == "worker-01", "value"] = 100 - claims.value
    engine = qtf.Engine("robust-a", window="5min")
    stream(engine, claims, 500)
    engine.save(tmp_path)
    (tmp_path / "snapshot.bin").unlink()
    engine = qtf.Engine.load(tmp_path)
    engine.settle()
    assert flags(engine.abilities()) == {"worker-00": "stuck", "worker-01": "inverted"}


def test_a_half_life_shows_a_sensor_that_sticks_late():
    claims, _ = simulated("percent", tasks=4000, workers=20)
    claims.loc[(claims.worker == "worker-00") & (claims.index > 10_000), "value"] = 40.0
    engine = qtf.Engine("robust-a", half_life="20min")
    stream(engine, claims[:10_000], 500)
    assert flags(engine.abilities()) == {}
    stream(engine, claims[10_000:], 500)
    assert flags(engine.abilities()) == {"worker-00": "stuck"}


def test_done_is_published_as_it_changes():
    claims, _ = simulated("percent", tasks=200)
    engine = qtf.Engine(target_width=22, shared_error=0)
    changes = stream(engine, claims.sample(frac=1, random_state=0), 50)
    last = pd.concat(change.truths for change in changes).groupby("task").last()
    batch = qtf.fit(claims, target_width=22, shared_error=0).truths
    for rows in (last, by_key(engine.truths()), batch):
        assert rows.done.equals(rows.upper - rows.lower <= 22) and rows.done.nunique() == 2
    assert "done" not in qtf.fit(claims).truths
    assert qtf.fit(claims, "median", target_width=22).truths.done.isna().all()


def test_a_lone_claim_is_not_done_under_the_paper_s_methods():
    claims = frame([("lone", "a", 1), ("pinned", "a", 2), ("tied", "a", 3), ("tied", "b", 3)])
    known = pd.DataFrame({"task": ["pinned"], "truth": [2]})
    truths = qtf.fit(claims, "qtf-a", target_width=1, known=known).truths
    assert truths.done.tolist() == [False, True, True]


@pytest.mark.parametrize("width", [0, -1, float("nan"), float("inf"), "wide", "0%", "%", "5%%"])
def test_a_target_width_is_a_positive_number(width):
    with pytest.raises(qtf.InputError, match="above 0"):
        qtf.Engine(target_width=width)


def test_a_new_width_reaches_every_destination(tmp_path):
    simulated("percent", tasks=50)[0].to_parquet(tmp_path / "claims.parquet")
    run = ["run", "claims.parquet", "--state", "state", "--out", "-", "--out", "out"]
    qtf_command(*run, cwd=tmp_path)
    for width, done in ((1000, True), (1, False)):
        lines = qtf_command(*run, "--target-width", width, cwd=tmp_path).stdout.splitlines()
        rows = [row for row in map(json.loads, lines) if row["table"] == "truths"]
        assert len({row["task"] for row in rows}) == 50 and {row["done"] for row in rows} == {done}
        qtf_command("export", "--state", "state", "--out", "export", cwd=tmp_path)
        for folder in ("out", "export"):
            assert set(pd.read_parquet(tmp_path / folder / "truths.parquet").done) == {done}


@pytest.mark.parametrize("method", ["robust-a", "robust-m"])
@pytest.mark.parametrize("kind", ["plain", "many", "tied", "gamed"])
def test_the_weighted_corrected_claims_give_the_truth(method, kind):
    size = 24 if kind == "many" else 5
    claims, truth = simulated("percent", tasks=100, workers=30, claims_per_task=size)
    if kind == "tied":
        claims["value"] = claims.value.where(claims.index % 3 == 0, claims.task.map(truth))
    if kind == "gamed":
        claims.loc[claims.worker == "worker-00", "value"] = 40.0
        copied = claims[::5]
        claims = pd.concat([claims, *(copied.assign(worker=name) for name in "xy")])
    claims["value"] += 50
    engine = qtf.Engine(
        method, offset=0, known=(truth[:30] + 45 + 5 * (kind == "tied")).reset_index()
    )
    engine.update(claims)
    engine.settle()
    scale = np.log if method == "robust-m" else np.asarray
    for task, row in by_key(engine.truths()).iloc[30:40].iterrows():
        parts = engine._estimator.explain(task).to_pandas()
        assert parts.value.tolist() == claims.value[claims.task == task].tolist()
        assert parts.weight.sum() == pytest.approx(1)
        assert parts.weight @ scale(parts.corrected) == pytest.approx(scale(row.truth), rel=1e-4)
    assert engine._estimator.explain("task-00")["weight"].to_numpy().max() == 0
    assert len(engine._estimator.explain("no such task")) == 0
