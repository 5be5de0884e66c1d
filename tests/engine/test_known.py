"""Known answers: pinning, what they reveal, what they cannot harm, and their life in a stream."""

import json

import numpy as np
import pandas as pd
import pytest

import qtf_stream as qtf
from qtf_stream.engine.solver import known as known_module
from tests.support import (
    METHODS,
    assert_same,
    by_key,
    frame,
    gaps,
    one_task,
    rms,
    simulated,
    stream,
    summary_of,
)
from tests.support.processes import qtf_command


def some(truth, count, seed=0):
    return truth.sample(count, random_state=seed).reset_index()


def judged(result, truth, known):
    """The MAE and the coverage on the tasks that were not known."""
    rest = truth.drop(known.task)
    found = by_key(result.truths).loc[rest.index]
    return (found.truth - rest).abs().mean(), rest.between(found.lower, found.upper).mean()


def sensors(places, seed=0):
    """Each place has one sensor, which shares no task with another."""
    rng = np.random.default_rng(seed)
    bias, truth = rng.normal(0, 5, places), rng.uniform(20, 80, (places, 40))
    rows = [
        (f"{p}/{t}", f"s{p}", z + bias[p] + rng.normal(0, 0.5), z)
        for (p, t), z in np.ndenumerate(truth)
    ]
    claims = frame(rows, "truth")
    return claims.drop(columns="truth"), claims.set_index("task").truth, bias


@pytest.mark.parametrize("method", [*METHODS, "median", "sureal"])
def test_known_tasks_are_pinned_exactly(method):
    claims, truth = simulated(tasks=100, workers=10)
    known = some(truth + 0.1, 10)
    absent = pd.DataFrame({"task": ["absent", "task-00"], "truth": [3, None]})
    result = qtf.fit(claims, method, known=pd.concat([known, absent]))
    assert result.truths.task.tolist() == truth.index.tolist()
    rows = by_key(result.truths).loc[known.task]
    for column in ("truth", "lower", "upper"):
        assert rows[column].tolist() == known.truth.tolist()
    assert set(rows.claims) == {5}


@pytest.mark.parametrize("method", ["auto", "qtf-m"])
@pytest.mark.parametrize("distort", [lambda x: 0.7 * x, lambda x: 2 * x**0.8])
def test_a_bias_or_slope_that_everyone_shares_is_removed(method, distort):
    claims, truth = simulated()
    known = some(truth, 60)
    unbiased, _ = judged(qtf.fit(claims, method), truth, known)
    claims["value"] = distort(claims.value)
    assert judged(qtf.fit(claims, method), truth, known)[0] > 2 * unbiased
    error, covered = judged(qtf.fit(claims, method, known=known), truth, known)
    assert error < 1.15 * unbiased
    assert 0.85 < covered < 0.97


def test_the_shared_bias_is_the_workers():
    claims, truth = simulated("percent")
    claims["value"] += 20
    before = qtf.fit(claims, "robust-a").abilities
    after = qtf.fit(claims, "robust-a", known=some(truth, 100)).abilities
    np.testing.assert_allclose(after.bias - before.bias, 20, atol=1.5)
    np.testing.assert_allclose(after.precision, before.precision)


@pytest.mark.parametrize("count", [1, 2, 3, 8])
def test_a_few_answers_do_no_harm_to_a_sound_crowd(count):
    claims, truth = simulated("percent", tasks=300, workers=30)
    plain = qtf.fit(claims, "robust-a")
    ratios = []
    for seed in range(25):
        known = some(truth, count, seed)
        result = qtf.fit(claims, "robust-a", known=known)
        ratios.append(judged(result, truth, known)[0] / judged(plain, truth, known)[0])
    assert np.mean(ratios) < 1.03


@pytest.mark.parametrize("count", [1, 2, 10])
@pytest.mark.parametrize("wrong", [-5, 0, 1e5, 1e100])
def test_one_wrong_answer_spoils_only_its_own_task(count, wrong):
    claims, truth = simulated(tasks=300, workers=30)
    known = some(truth, count)
    known.loc[0, "truth"] = wrong
    plain, result = qtf.fit(claims), qtf.fit(claims, known=known)
    assert judged(result, truth, known)[0] < 1.15 * judged(plain, truth, known)[0]
    assert np.isfinite(result.truths[["truth", "lower", "upper"]].to_numpy()).all()


def test_intervals_widen_when_the_crowd_errs_together():
    claims, truth = simulated("percent")
    truth += np.random.default_rng(0).normal(0, 12, len(truth))
    known = some(truth, 200)
    for level in (0.5, 0.9):
        assert judged(qtf.fit(claims, level=level, shared_error=0), truth, known)[1] < 0.7 * level
        covered = judged(qtf.fit(claims, level=level, known=known), truth, known)[1]
        assert covered == pytest.approx(level, abs=0.06)


def test_each_lone_sensor_is_calibrated_by_its_own_answers():
    claims, truth, bias = sensors(20)
    known = truth[truth.index.str.match(r"\d/1")].reset_index()  # 11 at each of places 0 to 9
    result = qtf.fit(claims, "robust-a", known=known)
    found = by_key(result.abilities).bias.loc[[f"s{place}" for place in range(20)]].to_numpy()
    np.testing.assert_allclose(found[:10], bias[:10], atol=1.5)
    assert np.ptp(found[10:]) < 1e-9
    rest = by_key(result.truths).drop(known.task)
    seen = rest.index.str.match(r"\d/")
    assert truth[rest.index].between(rest.lower, rest.upper)[~seen].mean() > 0.8


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("values", [[7], [0, 0, 0], [5, 5, 5], [1e100, 1e-300], [1e-300, 2e-300]])
@pytest.mark.parametrize("answer", [0, 5, 1e100])
def test_degenerate_input_stays_finite(method, values, answer):
    claims = pd.concat([one_task(values), one_task(values).assign(task="other")])
    result = qtf.fit(claims, method, known=pd.DataFrame({"task": ["t"], "truth": [answer]}))
    assert result.truths.truth[0] == answer
    assert np.isfinite(result.truths[["truth", "lower", "upper"]].to_numpy()).all()
    assert np.isfinite(result.abilities[["bias", "precision"]].to_numpy()).all()


@pytest.mark.parametrize("scenario", ["counts", "sensors"])
@pytest.mark.parametrize("free", [0, 10_000])
def test_a_stream_follows_the_batch_answer(monkeypatch, scenario, free):
    monkeypatch.setattr(known_module, "FREE_CLAIMS", free)
    claims, truth = simulated() if scenario == "counts" else sensors(30)[:2]
    known = some(1.3 * truth, 40 if scenario == "counts" else 300)
    # The known tasks come after the last doubling, so that no refit brings in what they say.
    late = claims.task.isin(known.task)
    claims = pd.concat([claims[~late], claims[late]])
    method = "robust-m" if scenario == "counts" else "robust-a"
    engine, batch = qtf.Engine(method, known=known), qtf.fit(claims, method, known=known)
    changes = [engine.update(claims[: -late.sum()]), *stream(engine, claims[-late.sum() :], 7)]
    while len((idle := engine.update(claims[:0])).truths):
        changes.append(idle)
    if free:
        assert rms(gaps(engine.truths(), batch.truths).drop(known.task)) < 0.07
    published = pd.concat([change.truths for change in changes]).groupby("task").last()
    assert published.truth.equals(by_key(engine.truths()).truth)
    engine.settle()
    assert_same(engine.truths(), batch.truths)
    assert_same(engine.abilities(), batch.abilities)


def test_what_answers_said_goes_when_their_claims_are_retracted():
    claims, truth = simulated()
    known = some(2 * truth, 30)
    engine, pinned = qtf.Engine("robust-m", known=known), claims.task.isin(known.task)
    engine.update(claims)
    engine.retract(claims[pinned])
    plain = qtf.fit(claims[~pinned], "robust-m")
    assert rms(gaps(engine.truths(), plain.truths)) < 0.07
    engine.settle()
    assert_same(engine.truths(), plain.truths)


def test_answers_are_saved_with_the_state_and_can_be_changed(tmp_path):
    claims, truth = simulated(tasks=200, workers=20)
    first, second = some(1.5 * truth, 20), some(0.5 * truth, 30, seed=1)
    (folder := tmp_path / "in").mkdir()
    claims[:500].to_parquet(folder / "1.parquet")
    first.to_csv(tmp_path / "first.csv", index=False)
    second.to_parquet(tmp_path / "second.parquet")

    def run(*flags):
        done = qtf_command("run", "in", "--state", "state", "--out", "out", *flags, cwd=tmp_path)
        return pd.read_parquet(tmp_path / "out" / "truths.parquet"), done.stderr

    found, said = run("--known", "first.csv")
    assert_same(found, qtf.fit(claims[:500], known=first).truths)
    assert "of 20 known answers matched" in said and "% low" in said
    claims[500:].to_parquet(folder / "2.parquet")
    assert_same(run()[0], qtf.fit(claims, known=first).truths)
    summary = summary_of(tmp_path / "out")["known"]
    assert (summary["answers"], summary["with_claims"]) == (20, 20)
    assert summary["bias"] == pytest.approx(-np.log(1.5), abs=0.15)
    assert_same(run("--known", "second.parquet")[0], qtf.fit(claims, known=second).truths)
    assert_same(run("--known", "")[0], qtf.fit(claims).truths)


@pytest.mark.parametrize("snapshot", [True, False])
def test_a_loaded_engine_knows_what_the_saved_one_did(tmp_path, snapshot):
    claims, truth = simulated(tasks=200, workers=20)
    known = some(1.5 * truth, 20)
    engine = qtf.Engine(known=known)
    engine.update(claims[:600])
    engine.save(tmp_path)
    if not snapshot:
        (tmp_path / "snapshot.bin").unlink()
    loaded, batch = qtf.Engine.load(tmp_path), qtf.fit(claims, known=known)
    loaded.update(claims[600:])
    assert rms(gaps(loaded.truths(), batch.truths).drop(known.task)) < 0.07
    loaded.settle()
    assert_same(loaded.truths(), batch.truths)


def test_a_file_of_answers_beside_the_claims_is_not_read_as_claims(tmp_path):
    frame([("007", "a", 1), ("7", "a", 2)]).to_csv(tmp_path / "claims.csv", index=False)
    (tmp_path / "known.csv").write_text("Task;Truth\n007;9\n")
    for source in (".", "*.csv"):
        shown = qtf_command(
            "fit", source, "--known", "known.csv", "--out", "-", cwd=tmp_path
        ).stdout
        rows = [row for row in map(json.loads, shown.splitlines()) if row["table"] == "truths"]
        assert [(row["task"], row["truth"] == 9) for row in rows] == [("007", True), ("7", False)]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("task,answer\nt,1\n", "needs the columns task and truth (found: task, answer)"),
        ("task,truth\nt,1\nu,many\n", "row 3: the truth is not a number"),
        ("task,truth\nt,inf\n", "infinite"),
        ("task,truth\n,1\n", "the task is missing"),
        ("task,truth\nt,1\nt,1\nt,2\n", "row 4: 't' already has the truth 1"),
        ("task,truth\nt,1,2\n", "row 2: not the header's 2 cells"),
        ("task,truth\n", "has no answers"),
        (None, "known.csv"),
    ],
)
def test_a_bad_file_of_answers_is_refused_before_any_work(tmp_path, text, cause):
    one_task([1, 2]).to_csv(tmp_path / "claims.csv", index=False)
    if text:
        (tmp_path / "known.csv").write_text(text)
    flags = ["--known", "known.csv", "--state", "state", "--out", "out"]
    assert cause in qtf_command("run", "claims.csv", *flags, cwd=tmp_path, code=2).stderr
    assert not (tmp_path / "state").exists()


@pytest.mark.parametrize("method", ["auto", "median"])
def test_answers_that_match_no_task_are_pointed_out(method):
    claims, known = one_task([1, 2]), pd.DataFrame({"task": ["T"], "truth": [1]})
    with pytest.warns(UserWarning, match="spelt alike"):
        assert_same(qtf.fit(claims, method, known=known).truths, qtf.fit(claims, method).truths)
    with pytest.raises(TypeError, match="columns task and truth"):
        qtf.fit(claims, method, known={"t": 1})
