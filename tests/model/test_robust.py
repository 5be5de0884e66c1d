"""The robust methods: their equations, their accuracy and the choice between them."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import qtf_stream as qtf
from benchmarks.methods import with_known
from qtf_stream.engine.solver import iterate
from tests.support import REAL_SETS, by_key, frame, one_task, oracles, simulated
from tests.support.feeds import cycles, reports


def test_agrees_with_plain_loops():
    claims, _ = simulated("percent", tasks=150, workers=15, gross_errors=0.02)
    z, error, h, lam = oracles.robust(claims[["task", "worker", "value"]].to_numpy(), sweeps=300)
    result = qtf.fit(claims, "robust-a", level=0.8, shared_error=0)
    truths, abilities = by_key(result.truths), by_key(result.abilities)
    np.testing.assert_allclose(truths.truth, pd.Series(z).sort_index(), atol=0.02)
    half_width = stats.t.ppf(0.9, 5 + 4) * pd.Series(error).sort_index()
    np.testing.assert_allclose(truths.upper - truths.truth, half_width, rtol=2e-3)
    np.testing.assert_allclose(abilities.bias, pd.Series(h).sort_index(), atol=0.005)
    np.testing.assert_allclose(abilities.precision, pd.Series(lam).sort_index(), rtol=2e-3)


def test_the_multiplicative_model_is_the_additive_one_on_logarithms():
    claims, _ = simulated(tasks=200, workers=20)
    logs = qtf.fit(claims.assign(value=np.log(claims.value + 2)), "robust-a")
    result = qtf.fit(claims, "robust-m", offset=2)
    for name in ("truth", "lower", "upper"):
        np.testing.assert_allclose(result.truths[name], np.exp(logs.truths[name]) - 2, rtol=1e-8)
    assert set(result.abilities.scale) == {"multiplicative"}


@pytest.mark.parametrize(("gross_errors", "limit"), [(0, 0.55), (0.03, 0.57)])
def test_mape_against_the_medians(gross_errors, limit):
    ours = medians = 0
    for seed in range(20):
        claims, truth = simulated(seed=seed, gross_errors=gross_errors)
        ours += (by_key(qtf.fit(claims, "robust-m").truths).truth / truth - 1).abs().mean()
        medians += (claims.groupby("task").value.median() / truth - 1).abs().mean()
    assert ours / medians <= limit


@pytest.mark.parametrize("name", REAL_SETS)
def test_converges_on_real_claims_and_picks_their_scale(real, name):
    claims = real(name)
    result = qtf.fit(claims)
    assert (result.method, result.converged) == (REAL_SETS[name], True)
    assert result.why
    assert qtf.fit(claims, "robust-a").converged
    assert qtf.fit(claims[claims.value >= 0], "robust-m").converged


def test_says_when_it_has_not_converged(monkeypatch):
    monkeypatch.setattr(iterate, "ROBUST", iterate.ROBUST._replace(most_sweeps=3))
    result = qtf.fit(simulated()[0])
    assert (result.converged, result.iterations) == (False, 3)


def test_auto_picks_the_scale_and_says_why():
    counts, percent = simulated()[0], simulated("percent")[0]
    assert qtf.fit(counts).method == "robust-m"
    assert qtf.fit(percent).method == "robust-a"
    assert "too few tasks" in qtf.fit(counts[:20]).why
    counts.loc[0, "value"] = -1
    result = qtf.fit(counts)
    assert (result.method, result.why) == ("robust-a", "1 of the claims is negative")


def test_each_unconnected_group_is_centred_on_itself():
    rng = np.random.default_rng(0)
    bias = rng.normal(0, 6, (30, 3))
    claims = frame(
        (f"{place}/{t}", f"{place}/{sensor}", 50 + bias[place, sensor] + rng.normal())
        for place in range(30)
        for t in range(100)
        for sensor in range(3)
    )
    result = qtf.fit(claims, "robust-a")
    assert result.converged and result.iterations < 100
    places = result.abilities.worker.str.split("/").str[0]
    biases = result.abilities.groupby(places).bias
    assert (biases.min() < 0).all() and (biases.max() > 0).all()
    moved = claims.assign(value=claims.value + 100 * claims.task.str.split("/").str[0].astype(int))
    np.testing.assert_allclose(qtf.fit(moved, "robust-a").abilities.bias, biases.obj, atol=1e-3)
    # Three sensors cannot reveal the bias that they share, and the intervals know it.
    assert (result.truths.upper - result.truths.lower).min() > 2 * 1.6 * 4 / np.sqrt(3)


@pytest.mark.parametrize("method", ["robust-a", "robust-m"])
@pytest.mark.parametrize("unit", [1e-12, 1e40])
def test_units_do_not_matter(method, unit):
    claims, _ = simulated(tasks=200, workers=20)
    scaled = qtf.fit(claims.assign(value=claims.value * unit), method).truths
    np.testing.assert_allclose(scaled.upper / unit, qtf.fit(claims, method).truths.upper, rtol=1e-6)


@pytest.mark.parametrize("method", ["auto", "robust-a", "robust-m"])
@pytest.mark.parametrize("sane", [(10, 11, 12), (10, 11, 11), (10, 10, 10), (0, 0, 0)])
@pytest.mark.parametrize("company", [0, 200])
def test_two_huge_claims_in_five_do_not_capture_a_task(method, sane, company):
    others = simulated(tasks=200, workers=10)[0][: 5 * company].drop(columns="time")
    others["worker"] = others.worker.str.replace("worker-", "w")
    claims = pd.concat([one_task([*sane, 1e18, 1e18]), others])
    result = qtf.fit(claims, method)
    assert result.converged
    reach = 100 if company else 2  # the others' errors are in the hundreds
    assert result.truths.truth[0] == pytest.approx(sane[1], abs=reach)


@pytest.mark.parametrize("claims_per_task", [3, 5, 10])
def test_intervals_cover_what_they_say_on_simulated_counts(claims_per_task):
    covered = []
    for seed in range(20):
        claims, truth = simulated(seed=seed, claims_per_task=claims_per_task)
        found = by_key(qtf.fit(claims, shared_error=0).truths)
        covered.append(truth.between(found.lower, found.upper).mean())
    assert 0.87 <= np.mean(covered) <= 0.93


def test_the_default_beats_the_median_on_real_claims_and_more_so_with_known_answers(data, real):
    """As `benchmarks/methods.py`, with fewer draws where the sets are large, and so steadier."""
    scores = {}
    for truth in data.glob("*/truth.csv"):
        claims, answers = real(truth.parent.name), pd.read_csv(truth, dtype={"task": str})
        draws = 30 if len(answers) < 400 else 10 if len(answers) < 10_000 else 1
        scores[truth.parent.name] = with_known(claims, answers, draws)
    scores = pd.DataFrame(scores).T
    without, known = (scores[name] / scores["median"] for name in ("without", "with"))
    assert len(scores) == 7
    assert stats.gmean(without) <= 0.92 and without.max() <= 1.02
    assert stats.gmean(known) <= 0.84 and (known / without).max() <= 1.03
    assert scores["with cover"].mean() >= 0.85


def test_auto_is_not_swayed_by_sparse_claims_or_by_levels_that_are_all_alike():
    for seed in range(10):
        for truth, rate in ((cycles(20, 15, seed), 1.5), (np.full((10, 30), 25.0), 5)):
            claims = reports(truth, rate, seed)
            assert qtf.fit(claims, window="5min", smooth=False).method == "robust-a"
