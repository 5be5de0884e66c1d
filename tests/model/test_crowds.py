"""A crowd's truths are safe against the median, and hard to game."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import gmean

import qtf_stream as qtf
from benchmarks import crowds
from benchmarks.counters import RING, alike, answers, counters, panels, to_crowd, with_ring
from tests.support import assert_same, by_key, frame, gaps, one_task, rms, stream, timeless


def over_median(claims, truth, **options):
    found, medians = (
        by_key(qtf.fit(claims, **options).truths),
        claims.groupby("task").value.median(),
    )
    return (found.truth - truth).abs().mean() / (medians - truth).abs().mean()


def flagged(abilities, flag):
    return sorted(abilities.worker[abilities.flag == flag])


@pytest.mark.parametrize(
    ("size", "known", "mean", "worst", "cover"),
    [
        (5, False, 0.945, 1.02, (0.85, 1)),
        (None, False, 0.96, 1.03, (0.85, 1)),
        pytest.param(5, True, 0.86, 1.02, (0.87, 0.93), marks=pytest.mark.long),
        pytest.param(None, True, 0.77, 1.07, (0.87, 0.95), marks=pytest.mark.long),
    ],
)
def test_on_the_eleven_real_crowds(data, size, known, mean, worst, cover):
    errors, covered = np.array([crowds.score(data / s, size, known) for s in crowds.SETS]).T
    assert gmean(errors) <= mean and errors.max() <= worst
    assert cover[0] <= covered.mean() <= cover[1]


@pytest.mark.parametrize("name", crowds.SETS)
def test_nobody_in_a_real_crowd_is_taken_for_a_copier(data, name):
    assert flagged(qtf.fit(crowds.read(data / name)[0]).abilities, "copy") == []


def mostly_exact(seed, size=7):
    """Small counts. A worker is right 50% to 95% of the time, and else usually counts too few."""
    rng = np.random.default_rng(seed)
    truth, who = rng.integers(2, 60, 600), panels(rng, 600, 30, size)
    slips = rng.choice([-1, -1, 1], who.shape) * rng.integers(1, 2 + truth[:, None] // 8, who.shape)
    wrong = rng.random(who.shape) > rng.uniform(0.5, 0.95, 30)[who]
    return to_crowd(truth[:, None] + slips * wrong, who, truth)


@pytest.mark.parametrize("method", ["robust-a", "robust-m"])
def test_where_most_workers_are_exactly_right_so_is_the_truth(method):
    claims, truth = mostly_exact(0)
    result = qtf.fit(claims, method)
    right = (claims.value == claims.task.map(truth)).groupby(claims.task).mean() > 0.5
    assert (
        by_key(result.truths)
        .truth[right]
        .equals(truth.sort_index()[right].rename("truth").rename_axis("task"))
    )
    assert over_median(claims, truth, method=method) <= 1.02
    assert flagged(result.abilities, "copy") == []
    assert qtf.fit(one_task([7, 7, 7, 9]), method).truths.truth[0] == 7


def test_ties_on_a_coarse_scale_are_not_taken_for_exact_answers():
    rng = np.random.default_rng(0)
    truth, who = rng.uniform(1, 10, 800), panels(rng, 800, 30, 5)
    ratings = np.round(rng.normal(truth[:, None] + rng.normal(0, 0.4, 30)[who], 0.6))
    assert over_median(*to_crowd(ratings, who, truth)) < 0.7


def test_known_answers_can_show_that_ties_are_not_exact():
    claims, truth = mostly_exact(0)
    assert over_median(claims, truth + 3, known=answers(truth[:40] + 3)) < 0.2


@pytest.mark.parametrize("size", [40, 150])
def test_skewed_biases_do_not_pull_a_task_with_many_claims(size):
    rng = np.random.default_rng(0)
    truth, who = rng.uniform(100, 200, 60), panels(rng, 60, 300, size)
    bias = rng.exponential(20, 300)
    values = rng.normal(truth[:, None] + (bias - np.median(bias))[who], 3)
    assert over_median(*to_crowd(values, who, truth)) <= 1.02


@pytest.mark.parametrize("offset", [8, 1e3, -1e6])
def test_one_offset_sensor_of_three_does_not_move_the_level(offset):
    rng = np.random.default_rng(0)
    truth, who = rng.uniform(-5, 45, 500), panels(rng, 500, 3, 3)
    assert (
        over_median(*to_crowd(rng.normal(truth[:, None] + offset * (who == 0)), who, truth)) < 0.7
    )


RINGS = [{}, {"bias": 0.4, "noise": 0.5}, {"jitter": 0.02}, {"noise": 2}, {"bias": 0.5, "noise": 0}]


@pytest.mark.parametrize("ring", RINGS)
def test_a_ring_counts_as_one_voice_and_is_flagged(ring):
    assert crowds.cost_of_ring(0, **ring) <= 1.05
    abilities = qtf.fit(with_ring(*counters(0), **ring)[0]).abilities
    assert flagged(abilities, "copy") == RING
    twins = by_key(abilities).copy_of.dropna()
    assert sorted(twins.index) == RING and set(twins) <= set(RING) and (twins != twins.index).all()


@pytest.mark.parametrize("name", ["vehicles", "dots", "more-crowds/election-polls"])
def test_a_ring_in_a_real_crowd(data, name):
    claims, truth = crowds.read(data / name)
    six = claims.sample(frac=1, random_state=0).groupby("task").head(6)
    gamed, _ = with_ring(six, truth, bias=0.3, noise=0.4)
    assert over_median(gamed, truth) < 1 and set(RING) <= set(
        flagged(qtf.fit(gamed).abilities, "copy")
    )
    errors = [(by_key(qtf.fit(c).truths).truth - truth).abs().mean() for c in (gamed, six)]
    assert errors[0] <= 1.1 * errors[1]


def test_the_members_of_a_large_ring_are_found_though_few_meet_often():
    claims, truth = counters(0, size=5)
    ring = claims.worker.str.endswith(("0", "5"))
    agreed = np.round(truth * np.random.default_rng(1).lognormal(0.4, 0.5, len(truth)))
    found = qtf.fit(claims.assign(value=claims.value.mask(ring, claims.task.map(agreed))))
    caught = set(flagged(found.abilities, "copy"))
    assert caught <= set(claims.worker[ring]) and len(caught) >= 18


@pytest.mark.parametrize("noise", [0, 0.02])
@pytest.mark.parametrize("seed", range(3))
def test_workers_who_agree_because_they_are_right_are_not_flagged(seed, noise):
    claims, truth = with_ring(*counters(seed), noise=0, jitter=noise)
    result = qtf.fit(claims)
    assert flagged(result.abilities, "copy") == []
    assert (by_key(result.truths).truth / truth - 1)[truth.index[::2]].abs().mean() < 0.015


def test_precise_sensors_with_like_biases_are_not_flagged():
    rng = np.random.default_rng(0)
    truth, who = rng.uniform(0, 100, 500), panels(rng, 500, 8, 8)
    bias = np.array([-9, -6, -2, 0, 3, 8, 8.05, 12])
    claims, _ = to_crowd(rng.normal(truth[:, None] + bias[who], 0.1), who, truth)
    assert flagged(qtf.fit(claims).abilities, "copy") == []


@pytest.mark.parametrize("order", ["task", "worker", "random"])
def test_a_stream_finds_a_ring_and_settles_on_the_batch_answer(order):
    claims, _ = with_ring(*counters(0, tasks=400, workers=30))
    claims = claims.sample(frac=1, random_state=0)
    claims = claims if order == "random" else claims.sort_values(order, kind="stable")
    engine, batch = qtf.Engine(shared_error=0), qtf.fit(claims, shared_error=0)
    stream(engine, claims, 50)
    assert flagged(engine.abilities(), "copy") == RING
    assert rms(gaps(engine.truths(), batch.truths)) < 0.07
    engine.settle()
    assert_same(engine.truths(), batch.truths)
    assert_same(timeless(engine.abilities()), timeless(batch.abilities))


def test_a_ring_that_joins_a_long_history_is_found_soon_and_cleared_when_it_is_withdrawn():
    claims, truth = counters(0, tasks=30_000, workers=40)
    gamed, _ = with_ring(claims[-600:], truth[-100:])
    engine = qtf.Engine()
    engine.update(claims[:-600])
    stream(engine, gamed, 20)
    assert flagged(engine.abilities(), "copy") == RING
    engine.retract(gamed[gamed.worker.isin(RING[1:])])
    assert flagged(engine.abilities(), "copy") == []


@pytest.mark.parametrize(
    ("flag", "spam"), [("stuck", lambda *_: 50), ("noisy", np.random.default_rng(0).uniform)]
)
def test_constant_and_random_answers_are_muted(flag, spam):
    claims, truth = counters(0, size=5)
    spammed = claims.worker.str.endswith(("0", "5"))
    gamed = claims.assign(value=claims.value.mask(spammed, spam(1, 1000, len(claims))))
    assert flagged(qtf.fit(gamed).abilities, flag) == sorted(set(claims.worker[spammed]))
    truth = truth[truth.index.isin(claims.task[~spammed])]
    assert crowds.error_in((gamed, truth)) <= 1.05 * crowds.error_in((claims[~spammed], truth))


def test_one_slip_on_a_huge_task_does_not_mute_a_good_worker():
    rng = np.random.default_rng(0)
    truth, who = np.append(rng.uniform(-50, 50, 200), 1e6), panels(rng, 201, 5, 5)
    values = rng.normal(truth[:, None], 2, who.shape)
    values[-1, 0] = 0
    assert qtf.fit(to_crowd(values, who, truth)[0]).abilities.flag.isna().all()


@pytest.mark.parametrize("seed", range(3))
def test_alike_answers_teach_no_slope(seed):
    assert crowds.cost_of_alike_answers(seed) <= 1.05
    claims, truth = alike(seed)
    assert (
        over_median(claims.assign(value=claims.value + 9), truth, known=answers(truth[:50])) < 0.2
    )


def test_one_reference_place_does_not_pass_its_own_errors_on():
    ratios = []
    for seed in range(8):
        rng = np.random.default_rng(seed)
        place, worker = rng.integers(40, size=6000), rng.integers(60, size=6000)
        claims = pd.DataFrame({"task": place, "worker": worker, "value": rng.normal(30 + place, 3)})
        claims["time"] = pd.date_range("2025-01-01", periods=6000, freq="2s")
        known = answers(pd.Series({"0": 30.0}))
        fits = (qtf.fit(claims, window="5min", known=k).truths for k in (known, None))
        errors = [(t.truth - 30 - t.task.astype(int))[t.task != "0"].abs().mean() for t in fits]
        ratios.append(errors[0] / errors[1])
    assert np.mean(ratios) <= 1.05 and max(ratios) <= 1.2


def test_answers_teach_which_of_two_workers_is_precise():
    rng = np.random.default_rng(0)
    truth, who = rng.uniform(20, 80, 600), panels(rng, 600, 2, 2)
    claims, truth = to_crowd(rng.normal(truth[:, None], np.array([1, 10])[who]), who, truth)
    plain, taught = (qtf.fit(claims, known=known) for known in (None, answers(truth[:50])))
    assert by_key(plain.abilities).precision.pct_change().abs().max() < 0.1
    precision = by_key(taught.abilities).precision
    assert precision["w0"] > 4 * precision["w1"]
    assert over_median(claims, truth[50:], known=answers(truth[:50])) < 0.4


def test_answers_teach_the_biases_along_a_chain_of_workers():
    rng = np.random.default_rng(0)
    truth, bias, first = (
        rng.uniform(20, 80, 1500),
        rng.normal(0, 5, 60),
        rng.integers(59, size=1500),
    )
    who = np.column_stack([first, first + 1])
    claims, truth = to_crowd(rng.normal(truth[:, None] + bias[who], 3), who, truth)
    bias = pd.Series(bias, [f"w{w}" for w in range(60)])
    fits = (qtf.fit(claims, known=known).abilities for known in (None, answers(truth[:300])))
    plain, taught = (rms(by_key(abilities).bias - bias) for abilities in fits)
    assert taught < 0.75 * plain


VALUES = {
    "zero-heavy": st.sampled_from([0, 0, 0, 0, 5, 20, 100]),
    "tied": st.sampled_from([1, 2, 3]),
    "tiny": st.floats(1e-20, 1e-9),
    "wide": st.floats(-1e6, 1e6),
}


@pytest.mark.parametrize("kind", VALUES)
@settings(max_examples=40)
@given(st.data(), st.integers(1, 3), st.integers(1, 30), st.integers(1, 12))
def test_any_crowd_gives_finite_truths_that_its_biases_explain(kind, draws, groups, tasks, workers):
    row = st.tuples(
        st.integers(1, groups), st.integers(1, tasks), st.integers(1, workers), VALUES[kind]
    )
    rows = draws.draw(st.lists(row, min_size=1, max_size=200, unique_by=lambda row: row[:3]))
    claims = frame((f"{g}/{t}", f"{g}/{w}", value) for g, t, w, value in rows)
    for method in ("robust-a", "robust-m")[: 1 + (kind != "wide")]:
        result = qtf.fit(
            claims, method, offset=1e-3 * (claims.value.max() or 1) * (method == "robust-m")
        )
        truths, abilities = by_key(result.truths), by_key(result.abilities)
        assert np.isfinite(truths.to_numpy()).all() and (truths.lower <= truths.upper).all()
        assert np.isfinite(abilities[["bias", "precision"]].to_numpy()).all()
        offset = 1e-3 * (claims.value.max() or 1)
        scale = (
            np.asarray if method == "robust-a" else lambda x, c=offset: np.log(np.asarray(x) + c)
        )
        y = pd.Series(scale(claims.value), claims.task)
        ends = pd.concat([y, y - claims.worker.map(abilities.bias).to_numpy()]).groupby("task")
        slack = 1e-3 * np.ptp(y) + 1e-9 * np.abs(y).max()
        assert (
            pd.Series(scale(truths.truth), truths.index)
            .between(ends.min() - slack, ends.max() + slack)
            .all()
        )
