"""A stream gives the batch answer, and works only on what changed."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import qtf_stream as qtf
from qtf_stream.engine.solver import crowd
from tests.support import (
    METHODS,
    REAL_SETS,
    assert_same,
    by_key,
    frame,
    gaps,
    rms,
    simulated,
    stream,
    timeless,
)

ORDERS = ["random", "time", "worker"]
NOTHING = frame([])


def ordered(claims, order):
    if order == "random":
        return claims.sample(frac=1, random_state=0)
    return claims.sort_values(order if order in claims else "task", kind="stable")


def check_against_batch(claims, method, size):
    """With no shared error, so that the gaps are shares of the narrowest intervals."""
    batch, engine = qtf.fit(claims, method, shared_error=0), qtf.Engine(method, shared_error=0)
    stream(engine, claims, size)
    assert rms(gaps(engine.truths(), batch.truths)) <= 0.07
    engine.settle()
    assert gaps(engine.truths(), batch.truths).max() <= 0.01
    assert_same(timeless(engine.abilities()), timeless(batch.abilities), rtol=1e-4)


def visits(engine):
    return int(engine._estimator.store.counters["visits"])


@pytest.mark.parametrize(("order", "batches"), list(zip(ORDERS, [23, 170, 3], strict=True)))
@pytest.mark.parametrize("name", REAL_SETS)
def test_streaming_equals_batch_on_real_claims(real, name, order, batches):
    """`benchmarks/accuracy.py` crosses each order with each size."""
    claims = ordered(real(name), order)
    check_against_batch(claims, REAL_SETS[name], 1 + len(claims) // batches)


@settings(max_examples=25)
@given(
    scenario=st.sampled_from([("counts", "robust-m"), ("percent", "robust-a"), ("counts", "auto")]),
    tasks=st.integers(50, 600),
    workers=st.integers(8, 200),
    claims_per_task=st.integers(3, 8),
    gross_errors=st.sampled_from([0, 0.03]),
    seed=st.integers(0, 1000),
    order=st.sampled_from(ORDERS),
    batches=st.integers(1, 150),
)
def test_streaming_equals_batch_on_any_crowd(scenario, order, batches, **crowd):
    claims = ordered(simulated(scenario[0], **crowd)[0], order)
    check_against_batch(claims, scenario[1], 1 + len(claims) // batches)


@pytest.mark.parametrize("order", ORDERS)
def test_streaming_equals_batch_a_claim_at_a_time(order):
    check_against_batch(ordered(simulated(tasks=120, workers=20)[0], order), "robust-m", 1)


def three_groups():
    crowds = [simulated("percent", tasks=300, workers=6, seed=seed)[0] for seed in range(3)]
    return pd.concat(
        c.assign(task=f"{k}" + c.task, worker=f"{k}" + c.worker) for k, c in enumerate(crowds)
    )


@pytest.mark.parametrize("order", ORDERS)
def test_streaming_equals_batch_in_groups_that_share_no_task(order):
    check_against_batch(ordered(three_groups(), order), "robust-a", 50)


def test_when_groups_meet_their_truths_stay_and_their_intervals_narrow():
    engine = qtf.Engine("robust-a", shared_error=0)
    engine.update(three_groups())
    engine.settle()
    before = engine.truths()
    a = engine._estimator.store.arrays
    shifts = a.workers.groups["shift"][np.repeat(a.workers.rows["group"][:18:6], 300)]
    unanchored = before.assign(truth=a.tasks.rows["z"][:900] + shifts)
    assert np.ptp(shifts) > 0.05
    engine.update(frame(("shared", f"{k}worker-0", 50) for k in range(3)))
    a = engine._estimator.store.arrays  # a move this small would not be published
    (group,) = set(a.workers.rows["group"][:18])
    after = before.assign(truth=a.tasks.rows["z"][:900] + a.workers.groups["shift"][group])
    assert rms(gaps(after, unanchored)) < 0.003
    engine.settle()
    after = engine.truths()[:-1]
    assert ((after.upper - after.lower) / (before.upper - before.lower)).median() < 0.97


@pytest.mark.parametrize("method", METHODS)
def test_changes_add_up_to_the_results(method):
    claims, _ = simulated(tasks=400, workers=30)
    engine = qtf.Engine(method)
    log = stream(engine, claims.sample(frac=1, random_state=0), 90)
    log.append(engine.retract(claims[(claims.worker == "worker-03") | (claims.task < "task-010")]))
    for _ in ("before settling", "after"):
        for name, key in (("truths", "task"), ("abilities", "worker")):
            rows = pd.concat([getattr(c, name) for c in log]).drop_duplicates(key, keep="last")
            assert rows.deleted.any()
            assert_same(rows[~rows.deleted].drop(columns="deleted"), getattr(engine, name)(), 0)
        log.append(engine.settle())
    assert engine.settle().truths.empty


@pytest.mark.parametrize("method", ["robust-m", "qtf-m"])
def test_a_small_update_touches_little(method):
    claims, _ = simulated(tasks=40_000, workers=50)
    engine = qtf.Engine(method)
    engine.update(claims[:-100])
    engine.settle()
    before, changes = visits(engine), engine.update(claims[-100:])
    assert visits(engine) - before == 100
    assert set(changes.truths.task) == set(claims.task[-100:])
    assert set(changes.abilities.worker) == set(claims.worker[-100:])


def test_a_claim_sent_again_publishes_nothing():
    claims, _ = simulated()
    engine = qtf.Engine()
    engine.update(claims)
    engine.settle()
    changes = engine.update(claims[:50])
    assert changes.truths.empty and changes.abilities.empty


def test_a_worker_who_drifts_reschedules_its_old_tasks():
    claims, _ = simulated("percent", tasks=2000, workers=20)
    alone = frame([("alone", "newcomer", 80)])
    engine = qtf.Engine("robust-a")
    engine.update(pd.concat([claims.drop(columns="time"), alone]))
    assert by_key(engine.truths()).truth["alone"] == pytest.approx(80, abs=0.1)

    seen = by_key(engine.truths()).truth[-60:]
    changes = engine.update(frame((task, "newcomer", truth + 20) for task, truth in seen.items()))
    assert by_key(changes.truths).truth["alone"] == pytest.approx(61, abs=2)


def test_work_beyond_the_budget_waits_for_idle_time(monkeypatch):
    claims, _ = simulated(tasks=3000, workers=6, claims_per_task=3)
    late = claims[claims.worker == "worker-0"][:300].assign(worker="late")
    late["value"] *= 3
    engine = qtf.Engine("robust-m", shared_error=0)
    engine.update(claims)
    monkeypatch.setattr(crowd, "BASE_BUDGET", 2000)
    monkeypatch.setattr(crowd, "BUDGET_PER_ROW", 0)
    batch = qtf.fit(pd.concat([claims, late]), "robust-m", shared_error=0).truths

    spent = []
    for rows in [late] + [NOTHING] * 300:
        before = visits(engine)
        engine.update(rows)
        spent.append(visits(engine) - before)
        if rows is late:
            assert rms(gaps(engine.truths(), batch)) > 0.07
    assert max(spent) <= 2010 and spent[1] >= 2000 and spent[-1] == 0
    assert rms(gaps(engine.truths(), batch)) <= 0.07


def test_a_huge_task_catches_up_when_idle():
    engine = qtf.Engine("robust-a")
    engine.update(frame(("t", f"w{i}", 50 + i % 7) for i in range(5000)))
    before = visits(engine)
    assert engine.update(frame([("t", "late", 50)])).truths.claims.tolist() == [5001]
    assert visits(engine) - before < 100
    engine.update(NOTHING)
    assert visits(engine) - before > 5000


def test_a_change_of_scale_republishes_everything():
    claims, _ = simulated()
    engine = qtf.Engine()
    engine.update(claims)
    assert engine.method == "robust-m"
    negative = frame([("cold", "worker-00", -5)])
    changes = engine.update(negative)
    assert engine.method == "robust-a" and changes.rejects.empty
    assert len(changes.truths) == 1001
    assert changes.abilities.scale.tolist() == ["additive"] * 100
    engine.retract(negative)
    assert engine.method == "robust-m"


def test_the_same_batches_give_the_same_bits():
    claims, _ = simulated(gross_errors=0.03)
    one, other = qtf.Engine(), qtf.Engine()
    for a, b in zip(stream(one, claims, 300), stream(other, claims, 300), strict=True):
        assert a.truths.equals(b.truths) and a.abilities.equals(b.abilities)


def test_results_do_not_alias_the_engine():
    engine = qtf.Engine()
    engine.update(simulated(tasks=20)[0])
    truths = engine.truths()
    before = truths.copy()
    stream(engine, simulated(seed=1)[0], 1000)
    engine.settle()
    pd.testing.assert_frame_equal(truths, before)
    truths.loc[0, "truth"] = np.nan
    assert engine.truths().truth.notna().all()
