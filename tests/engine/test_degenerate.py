"""Awkward claims give finite results, in batch and in a stream."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import qtf_stream as qtf
from tests.support import METHODS, frame, one_task, simulated, stream


def grid(tasks, workers, value):
    return frame((f"t{j}", f"w{i}", value(j, i)) for j in range(tasks) for i in range(workers))


rng = np.random.default_rng(0)
CASES = {
    "one claim": one_task([7]),
    "one claim a task": frame((f"t{j}", f"w{j % 5}", j) for j in range(50)),
    "40, 40, 90": one_task([40, 40, 90]),
    "all equal": grid(20, 5, lambda j, i: 12),
    "all zero": grid(20, 5, lambda j, i: 0),
    "all 1e100": grid(20, 5, lambda j, i: 1e100),
    "one worker": grid(50, 1, lambda j, i: j),
    "workers seen once": frame((f"t{k // 4}", f"w{k}", rng.uniform(5, 50)) for k in range(200)),
    "anonymous": frame((f"t{k // 4}", None, rng.uniform(5, 50)) for k in range(200)),
    "groups that share no task": frame(
        (f"t{j}", f"w{j % 7}-{i}", j + 3 * i + rng.random()) for j in range(70) for i in range(3)
    ),
    "95% ties": grid(200, 5, lambda j, i: 3 + j % 9 + (rng.random() < 0.05)),
    "ties but for rounding": grid(30, 4, lambda j, i: 0.3 if i % 2 else 0.1 + 0.2),
    "2 of 1e18 among 5": one_task([10, 11, 12, 1e18, 1e18]),
    "one huge task among small": grid(20, 3, lambda j, i: j + i if j else 1e30),
    "a worker who says 1e100": grid(20, 4, lambda j, i: j + i if i else 1e100),
    "the whole range": grid(9, 3, lambda j, i: (0, 5e-324, 1e-200, 1, 1e100)[(j + j * i) % 5]),
    "a zero from a worker who counts high": pd.concat(
        [grid(50, 3, lambda j, i: (20 + j) * 3**i), frame([("zero", "w2", 0)])]
    ),
}


def check(truths, abilities, method):
    assert np.isfinite(truths[["truth", "lower", "upper"]]).all(axis=None)
    assert np.isfinite(abilities[["bias", "precision"]]).all(axis=None)
    assert truths.truth.between(truths.lower, truths.upper).all()
    if not method.startswith("qtf"):
        assert (truths.lower < truths.upper).all()
        assert (abilities.precision > 0).all()
    if method.endswith("-m"):
        assert (truths.lower >= 0).all()


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("case", CASES)
def test_results_are_finite(case, method):
    claims = CASES[case]
    result = qtf.fit(claims, method)
    check(result.truths, result.abilities, method)
    assert result.truths.claims.sum() == len(claims)
    assert result.converged or method.startswith("qtf")

    engine = qtf.Engine(method)
    for changes in stream(engine, claims, 1 + len(claims) // 20):
        check(changes.truths, changes.abilities, method)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("value", [0, 12])
def test_unanimous_claims_are_the_truth(method, value):
    truths = qtf.fit(grid(20, 5, lambda j, i: value), method).truths
    np.testing.assert_allclose(truths.truth, value, atol=1.01e-4 if method == "qtf-m" else 1e-12)


def huge_task(size):
    values = np.random.default_rng(0).lognormal(5, 0.2, size)
    return pd.DataFrame({"task": "t", "worker": np.arange(size), "value": values})


@pytest.mark.parametrize("method", METHODS)
def test_a_task_with_100_000_claims(method):
    result = qtf.fit(huge_task(100_000), method)
    check(result.truths, result.abilities, method)
    assert result.converged
    assert result.truths.truth[0] == pytest.approx(np.exp(5), rel=0.03)


@pytest.mark.parametrize("method", ["robust-m", "qtf-m"])
def test_streaming_into_a_huge_task_is_not_quadratic(method):
    def visits_per_claim(size):
        engine = qtf.Engine(method)
        changes = stream(engine, huge_task(size), 100)
        assert changes[-1].truths.claims.tolist() == [size]
        return engine._estimator.store.counters["visits"] / size

    assert visits_per_claim(48_000) < 1.5 * visits_per_claim(12_000)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    "nothing",
    [frame([]), pd.DataFrame(), pa.table({"task": [], "worker": [], "value": []})],
    ids=["columns", "no columns", "arrow"],
)
def test_no_claims_give_empty_tables(method, nothing):
    full = qtf.fit(simulated(tasks=5)[0], method)
    result, engine = qtf.fit(nothing, method), qtf.Engine(method)
    assert engine.update(nothing).truths.empty and engine.settle().abilities.empty
    for truths in (result.truths, engine.truths(), engine.latest()):
        assert truths.empty and truths.dtypes.equals(full.truths.dtypes)
    for abilities in (result.abilities, engine.abilities()):
        assert abilities.empty and abilities.dtypes.equals(full.abilities.dtypes)
