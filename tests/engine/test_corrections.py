"""Repeated answers, corrections by id, and retractions."""

import itertools
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import qtf_stream as qtf
from qtf_stream.api.frames import open_claims
from qtf_stream.claims.batch import NO_TIME, TEXT, ClaimBatch
from qtf_stream.engine.options import Options
from qtf_stream.engine.store.claim_store import ClaimStore
from tests.support import METHODS, ROOT, assert_same, by_key, frame, gaps, rms, simulated, stream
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
    engine, ledger = qtf.Engine(repeats=repeats, id="id"), Ledger(repeats)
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


@settings(max_examples=40)
@given(st.sampled_from([*REPEATS, "mean"]), st.integers(0, 10_000))
def test_retractions_without_ids_withdraw_what_a_plain_ledger_does(repeats, seed):
    """No two claims share a value or a time, so which one a retraction means is never in doubt."""
    rng, rows = np.random.default_rng(seed), []
    options = Options(repeats=repeats)
    store, ledger = ClaimStore(options), Ledger(repeats)
    for k, time in enumerate(rng.permutation(400).tolist()):
        if rng.random() < 0.6 or not ledger.held:
            claim = {"task": f"t{rng.integers(2)}", "worker": ("a", "b", "")[rng.integers(3)]}
            ledger.add(claim := claim | {"value": float(k), "time": time, "id": ""})
            rows.append((claim["task"], claim["worker"], k, time, False))
        else:
            task, worker, value, time, _ = ledger.held[rng.integers(len(ledger.held))].values()
            value, time = (value, None, -1.0)[rng.integers(3)], (time, None)[rng.integers(2)]
            ledger.retract_like(task, worker, value, time)
            rows.append((task, worker, value, NO_TIME if time is None else time, True))
        if rng.random() < 0.03:
            tasks, workers, values, times, retracts = zip(*rows, strict=True)
            numbers = np.array(values, float), np.array(times), np.array(retracts)
            store.apply(ClaimBatch(pa.array(tasks, TEXT), pa.array(workers, TEXT), *numbers))
            if rng.random() < 0.3:
                store.compact()
            rows, ours = [], store.claims().to_pylist()
            ours, theirs = (
                sorted((c["task"], c["worker"], round(c["value"], 6)) for c in claims)
                for claims in (ours, ledger.counting())
            )
            assert ours == theirs


def calls_to_retract(repeats, worker, columns, step, count):
    """In plain Python, each read of a field is a call. Counting those needs no clock."""
    values = np.random.default_rng(0).permutation(count)
    claims = pd.DataFrame({"task": "t", "worker": worker, "value": values % (count // 2)})
    claims = claims.assign(time=1_600_000_000 + values, id=claims.index)
    store, calls = ClaimStore(Options(repeats=repeats)), itertools.count(1)
    reader, records = open_claims(claims if columns == ["id"] else claims.drop(columns="id"))
    store.apply(reader.claims(records).claims)
    reader, records = open_claims(claims.sort_values("time")[::step][columns])
    batch = reader.retractions(records).claims

    sys.settrace(lambda *_: next(calls) and None)
    store.apply(batch)
    sys.settrace(None)
    assert not store.claims()
    return next(calls)


def print_growth_of_retracting():
    named = ["task", "worker"]
    forms = [["id"], named, [*named, "value"], [*named, "time"], [*named, "value", "time"]]
    orders = [(["id"], -1), *((columns, 1) for columns in forms)]
    for repeats, (columns, step) in itertools.product([*REPEATS, "mean"], orders):
        for worker in ["w", ""][: 1 + ("value" in columns)]:
            few, many = (calls_to_retract(repeats, worker, columns, step, n) for n in (16, 128))
            print(many / few / 8)


def test_retracting_all_of_a_long_list_takes_about_linear_work():
    code = "from tests.engine.test_corrections import print_growth_of_retracting as run; run()"
    plain = os.environ | {"NUMBA_DISABLE_JIT": "1"}
    shown = subprocess.check_output([sys.executable, "-Wignore", "-c", code], cwd=ROOT, env=plain)
    growths = list(map(float, shown.split()))
    assert len(growths) == 32 and max(growths) < 1.4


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
