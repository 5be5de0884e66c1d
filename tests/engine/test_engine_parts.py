"""The parts under the engine: keys, additive changes and interrupts."""

import copy
import os
import signal

import numba
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import qtf_stream as qtf
from qtf_stream.api.frames import open_claims
from qtf_stream.engine.estimator import Estimator
from qtf_stream.engine.options import Options
from qtf_stream.engine.solver import iterate, selection, sweep, task_step
from qtf_stream.engine.store import claim_store
from qtf_stream.engine.store.ids import IdEncoder
from qtf_stream.engine.store.queues import push_each
from tests.support import assert_same, gaps, rms, simulated

LONG = st.builds("{}-car-park-{}".format, st.text("ab", max_size=2), st.text("7é", max_size=9))


def as_batch(claims):
    reader, records = open_claims(claims)
    return reader.claims(records).claims


@given(st.lists(st.lists(st.text("ab7é\0", max_size=4) | LONG, max_size=60), max_size=6))
def test_the_encoder_numbers_keys_in_order_of_appearance(batches):
    encoder, expected = IdEncoder(), {}
    for names in batches:
        slots = encoder.encode(pa.array(["skipped", *names], pa.large_string())[1:])
        assert list(slots) == [expected.setdefault(n or object(), len(expected)) for n in names]
        assert list(encoder.find(pa.array([*names, "c"], pa.large_string()))) == [
            expected.get(n, -1) for n in [*names, "c"]
        ]
        assert encoder.names(slots).to_pylist() == names


def test_changes_to_the_sums_add_across_shards():
    estimator = Estimator(Options("robust-m"))
    estimator.update(as_batch(simulated()[0]))
    workers = estimator.store.arrays.workers.rows
    workers["h"] += np.linspace(-0.1, 0.1, 100)

    def deltas(tasks):
        a = copy.deepcopy(estimator.store.arrays)
        push_each(a.tasks.dirty, tasks)
        scratch, deltas = task_step.new_scratch(a.counters.longest), a.statistics.deltas
        task_step.solve_dirty(a.graph, deltas, a.settings, scratch, 1e-3)
        for name in workers.dtype.names:  # a copy's padding between fields is arbitrary
            assert a.workers.rows[name].tobytes() == workers[name].tobytes()
        return deltas.view(float)

    tasks = np.arange(1000)
    whole = deltas(tasks)
    assert np.abs(whole).max() > 0.1
    np.testing.assert_allclose(sum(deltas(tasks[k::3].copy()) for k in range(3)), whole, atol=1e-9)


@pytest.fixture
def ctrl_c():
    """A shell's background job starts with SIGINT ignored."""
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, inherited)


@pytest.mark.usefixtures("ctrl_c")
@pytest.mark.parametrize(
    ("module", "step"),
    [(claim_store, "ingest"), (iterate, "solve_dirty"), (sweep, "_sweep")],
)
def test_ctrl_c_publishes_nothing_and_the_batch_can_be_sent_again(monkeypatch, module, step):
    claims, _ = simulated()
    start = 1000 if step == "_sweep" else 4500
    engine = qtf.Engine("robust-m")
    engine.update(claims[:start])
    before, real_step = engine.truths(), getattr(module, step)

    def interrupted(*arguments):
        os.kill(os.getpid(), signal.SIGINT)
        return real_step(*arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(module, step, interrupted)
        engine.update(claims[start:])
    pd.testing.assert_frame_equal(engine.truths(), before)

    engine.update(claims[start:])
    batch = qtf.fit(claims, "robust-m").truths
    assert rms(gaps(engine.truths(), batch)) <= 0.07
    engine.settle()
    assert_same(engine.truths(), batch)


@pytest.mark.parametrize("method", ["auto", "qtf-a"])
def test_threads_change_no_bit(monkeypatch, method):
    claims = simulated(tasks=2000, workers=20)[0].sample(frac=1, random_state=0)
    claims.loc[::50, "worker"] = ""
    whole = qtf.fit(claims, method)
    monkeypatch.setattr(sweep, "BLOCK_CLAIMS", 500)
    monkeypatch.setattr(claim_store, "PIECE", 999)
    results = []
    for threads in (1, 4):
        monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", threads)
        results.append(qtf.fit(claims, method))
    assert results[0].truths.equals(results[1].truths)
    assert results[0].abilities.equals(results[1].abilities)
    assert gaps(results[0].truths, whole.truths).max() < 1e-3


def test_a_sample_of_the_claims_does_not_depend_on_their_order(monkeypatch):
    monkeypatch.setattr(selection, "SAMPLE", 1000)
    monkeypatch.setattr(selection, "FEWEST_TASKS", 10)
    claims, _ = simulated()
    assert_same(qtf.fit(claims).truths, qtf.fit(claims.sample(frac=1, random_state=0)).truths)
