"""Repeated answers, corrections by id, and retractions."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import qtf_stream as qtf
from tests.support import METHODS, assert_same, by_key, frame, gaps, rms, simulated, stream
from tests.support.oracles import Ledger

REPEATS = ["last", "first", "all"]


def held(engine):
    table = engine._estimator.store.claims().to_pandas()
    return sorted(zip(table.task, table.worker, table.value, strict=True))


@pytest.mark.parametrize(
    ("repeats", "times", "expected"),
    [
        ("last", [None] * 3, [30]),
        ("first", [None] * 3, [10]),
        ("last", [2, 3, 1], [20]),
        ("first", [2, 3, 1], [30]),
        ("last", [2, 2, 1], [20]),
        ("first", [2, 1, 1], [20]),
        ("all", [2, 3, 1], [10, 20, 30]),
    ],
)
def test_repeats_go_by_time_and_then_arrival(repeats, times, expected):
    claims = frame([("t", "w", 10 * k, time) for k, time in enumerate(times, 1)], "time")
    engine = qtf.Engine("robust-a", repeats=repeats)
    stream(engine, claims, 1)
    assert [value for _, _, value in held(engine)] == expected
    row = qtf.fit(claims, "robust-a", repeats=repeats).truths.iloc[0]
    assert (row.truth, row.claims) == (pytest.approx(np.mean(expected)), len(expected))


@settings(max_examples=30)
@given(st.sampled_from(REPEATS), st.sampled_from([3, 60]), st.integers(0, 10_000))
def test_the_claims_held_are_those_of_a_plain_ledger(repeats, workers, seed):
    """With 60 workers, tasks outgrow their lists and go to the hash table."""
    rng = np.random.default_rng(seed)
    engine, ledger = qtf.Engine(repeats=repeats), Ledger(repeats)
    for _ in range(12):
        ids = [f"c{k}" for k in rng.integers(0, 6 * workers, rng.integers(1, 4 * workers))]
        if rng.random() < 0.3:
            engine.retract(pd.DataFrame({"id": ids}))
            for claim_id in ids:
                ledger.retract(claim_id)
        else:
            rows = [
                {
                    "task": f"t{rng.integers(2)}",
                    "worker": f"w{rng.integers(workers)}" if rng.random() < 0.9 else "",
                    "value": float(rng.integers(3)),
                    "time": int(rng.integers(2)),
                    "id": claim_id if rng.random() < 0.9 else "",
                }
                for claim_id in ids
            ]
            engine.update(pd.DataFrame(rows))
            for row in rows:
                ledger.add(row)
        if rng.random() < 0.2:
            engine.settle()
        expected = sorted((c["task"], c["worker"], c["value"]) for c in ledger.counting())
        assert held(engine) == expected
        assert engine.truths().claims.sum() == len(expected)
        assert engine.abilities().claims.sum() == sum(bool(worker) for _, worker, _ in expected)


@pytest.mark.parametrize("repeats", REPEATS)
@pytest.mark.parametrize("method", METHODS)
def test_add_then_retract_is_never_having_seen(method, repeats):
    claims, _ = simulated(tasks=300, workers=12)
    extra, _ = simulated(tasks=400, workers=14, claims_per_task=2, seed=1)
    extra.loc[::10, "worker"] = None
    engine = qtf.Engine(method, repeats=repeats)
    stream(engine, pd.concat([claims, extra]), 200)
    engine.retract(extra)
    batch = qtf.fit(claims, method, repeats=repeats)
    if method.startswith("robust"):
        assert rms(gaps(engine.truths(), batch.truths)) <= 0.07
    engine.settle()
    assert_same(engine.truths(), batch.truths)
    assert_same(engine.abilities(), batch.abilities)


def test_retracting_the_winner_revives_the_runner_up():
    engine = qtf.Engine("robust-a")
    engine.update(frame([("t", "w", 10, 2), ("t", "w", 20, 3), ("t", "w", 30, 1)], "time"))
    pair = pd.DataFrame({"task": ["t"], "worker": ["w"]})
    assert engine.retract(pair).truths.truth.tolist() == [pytest.approx(10)]
    assert engine.retract(pair).truths.truth.tolist() == [pytest.approx(30)]
    changes = engine.retract(pair)
    assert changes.truths.deleted.tolist() == changes.abilities.deleted.tolist() == [True]
    assert changes.truths.truth.isna().all()
    assert engine.truths().empty and engine.retract(pair).truths.empty


@pytest.mark.parametrize("method", ["qtf-a", "robust-a"])
def test_a_wild_claim_leaves_no_trace_in_the_sums(method):
    claims, _ = simulated("percent", tasks=3000, workers=10)
    engine = qtf.Engine(method)
    engine.update(claims)
    engine.settle()
    before = by_key(engine.abilities())
    wild = frame([("task-0001", "worker-0", 1e30), ("task-0001", "worker-1", 1e30)])
    engine.update(wild.assign(time=pd.Timestamp("2030-01-01")))
    engine.retract(wild)
    np.testing.assert_allclose(by_key(engine.abilities()).precision, before.precision, rtol=0.15)


def test_slots_are_reused():
    engine, sizes = qtf.Engine("robust-a"), []
    for turn in range(60):
        claims, _ = simulated(tasks=200, workers=20, seed=turn)
        claims = claims.assign(
            task=f"{turn}" + claims.task,
            worker=f"{turn}" + claims.worker,
            id=[f"{turn}/{k}" for k in range(len(claims))],
        )
        engine.update(claims)
        sizes.append(engine._estimator.store.nbytes)
        engine.retract(claims[["id"]])
    assert max(sizes[30:]) <= 1.1 * max(sizes[:10])
    assert engine.truths().empty
