"""qtf-a and qtf-m are the paper's methods."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import qtf_stream as qtf
from qtf_stream.model.numeric import medians
from tests.support import by_key, frame, one_task, oracles, simulated, stream


def on_scale(values, method):
    return np.log(values) if method == "qtf-m" else values


def column(values, like):
    return pd.Series(values)[like.index]


@pytest.mark.parametrize(
    ("name", "method", "stop", "tolerance"),
    [
        # Stopping by the same rule, the product and the loops take the very same steps.
        ("vehicles", "qtf-a", 1e-6, 1e-9),
        ("vehicles", "qtf-m", 1e-6, 1e-9),
        ("occupancy", "qtf-a", 1e-6, 1e-9),
        # This fit is slow enough to be accelerated, toward the limit that the loops creep to.
        pytest.param("occupancy", "qtf-m", 3e-7, 1e-3, marks=pytest.mark.long),
    ],
)
def test_agrees_with_plain_loops(real, name, method, stop, tolerance):
    claims = real(name)
    result = qtf.fit(claims, method)
    truths, abilities = by_key(result.truths), by_key(result.abilities)
    z, precision, h, lam = oracles.Paper(claims, method == "qtf-m").solve(stop)

    assert result.converged
    found = on_scale(truths.truth, method)
    np.testing.assert_allclose(found, column(z, truths), atol=tolerance, rtol=0)
    np.testing.assert_allclose(abilities.bias, column(h, abilities), atol=tolerance, rtol=0)
    np.testing.assert_allclose(abilities.precision, column(lam, abilities), rtol=5 * tolerance)
    half_width = 1.6448536269514722 / np.sqrt(column(precision, truths))
    np.testing.assert_allclose(on_scale(truths.upper, method) - found, half_width, atol=tolerance)


@pytest.mark.parametrize("method", ["qtf-a", "qtf-m"])
@pytest.mark.parametrize("name", ["vehicles", "occupancy", "simulated"])
def test_equations_hold_after_a_stream_settles(real, name, method):
    claims = simulated()[0] if name == "simulated" else real(name)
    engine = qtf.Engine(method)
    stream(engine, claims.sample(frac=1, random_state=0), 137)
    engine.settle()
    truths, abilities = by_key(engine.truths()), by_key(engine.abilities())
    z = on_scale(truths.truth, method)

    paper = oracles.Paper(claims, method == "qtf-m")
    h, lam = paper.abilities(z.to_dict())
    np.testing.assert_allclose(abilities.bias, column(h, abilities), atol=1e-8)
    np.testing.assert_allclose(abilities.precision, column(lam, abilities), rtol=1e-6)
    again, _ = paper.truths(abilities.bias.to_dict(), abilities.precision.to_dict())
    np.testing.assert_allclose(z, column(again, truths), atol=1e-5 * z.std(), rtol=0)


def test_a_stream_is_nearly_as_accurate_before_it_settles():
    claims, truth = simulated(tasks=4000)
    engine = qtf.Engine("qtf-m")
    stream(engine, claims, 100)
    live, batch = (by_key(t).truth for t in (engine.truths(), qtf.fit(claims, "qtf-m").truths))
    assert (live / truth - 1).abs().mean() < 1.03 * (batch / truth - 1).abs().mean()


@given(st.lists(st.integers(0, 6) | st.floats(-1e6, 1e6), min_size=1, max_size=120))
def test_pairwise_scale_is_the_median_of_medians(values):
    x, expected = np.array(values, float), oracles.pairwise_scale(values)
    assert medians.pairwise_scale(x, np.empty(len(x))) == pytest.approx(expected, abs=1e-9)


@given(st.integers(1, 400), st.sampled_from([2, 10, 10**6]), st.integers(0, 1000))
def test_order_statistics_of_any_length(size, distinct, seed):
    values = np.random.default_rng(seed).integers(0, distinct, size).astype(float)
    assert medians.median(values.copy()) == np.median(values)
    expected = 1.1926 * np.median(np.median(np.abs(values[:, None] - values), axis=1))
    assert medians.pairwise_scale(values, np.empty(size)) == pytest.approx(expected)


def test_a_scale_of_zero_gives_the_median():
    row = qtf.fit(one_task([40, 40, 90]), "qtf-a").truths.iloc[0]
    assert (row.truth, row.lower, row.upper) == (40, 40, 40)


def test_only_zero_itself_is_replaced():
    claims = frame([("zero", "a", 0), ("tiny", "b", 1e-9)])
    assert list(qtf.fit(claims, "qtf-m").truths.truth) == pytest.approx([1e-4, 1e-9])
