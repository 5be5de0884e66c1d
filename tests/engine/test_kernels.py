"""The hot loops are compiled, cached and free of the GIL, and stay within their arrays."""

import gc
import os
import shutil
import subprocess
import sys
from functools import partial

import pytest

import qtf_stream as qtf
from benchmarks.counters import answers, counters, dated, with_ring
from qtf_stream.engine.windows import lifecycle
from qtf_stream.model.numeric.interpreting import Kernel
from tests.support import ROOT, frame, simulated, stream
from tests.support.feeds import LIVE, cycles, feed, reports


def test_kernels_release_the_gil_and_are_cached():
    kernels = {
        value.dispatcher
        for name, module in list(sys.modules.items())
        if name.startswith("qtf_stream.")
        for value in vars(module).values()
        if isinstance(value, Kernel)
    }
    assert {"ingest", "solve_dirty", "step_workers", "run_rounds"} <= {k.__name__ for k in kernels}
    assert all(k.targetoptions["nogil"] and k.stats.cache_path for k in kernels)
    assert [k.__name__ for k in kernels if len(k.signatures) > 1] == []


def test_warming_up_leaves_no_kernel_for_a_service_to_wait_for():
    code = (
        "import gc, numba, qtf_stream.engine.warmup as warming; warming.warm_up();"
        "kind = numba.core.registry.CPUDispatcher;"
        "print([k.__name__ for k in gc.get_objects() if type(k) is kind"
        " and k.__module__.startswith('qtf_stream') and not k.signatures])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"


def test_a_changed_helper_is_not_run_from_the_cache(tmp_path):
    shutil.copytree(ROOT / "qtf_stream", tmp_path / "qtf_stream", ignore=lambda *_: ["__pycache__"])
    (tmp_path / "qtf_stream/model/probe.py").write_text(
        "from qtf_stream.model.numeric.jit import compiled\n"
        "from qtf_stream.model.scales import to_scale\n"
        "@compiled\ndef zero(): return to_scale(0.0, True, 0.0)"
    )
    code = "import math; from qtf_stream.model.probe import zero; print(round(math.exp(zero()), 6))"

    def zero_becomes():
        return float(subprocess.check_output([sys.executable, "-B", "-c", code], cwd=tmp_path))

    assert zero_becomes() == 1e-4
    helper = tmp_path / "qtf_stream/model/scales.py"
    helper.write_text(helper.read_text().replace("1e-4", "1e-2"))
    assert zero_becomes() == 1e-2


@pytest.mark.parametrize(
    ("file", "recompiles"),
    [("engine/a/b/new.py", True), ("model/a/new.py", True), ("state/new.py", False)],
)
def test_the_source_digest_covers_subfolders(tmp_path, file, recompiles):
    """Kernels follow the model and the engine. Snapshots and shards follow the whole package."""
    shutil.copytree(ROOT / "qtf_stream", tmp_path / "qtf_stream", ignore=lambda *_: ["__pycache__"])
    code = (
        "from qtf_stream.model.numeric.jit import source_digest;"
        "from qtf_stream.model.scales import rescale;"
        "print(source_digest(), rescale.__qualname__)"
    )
    digests = partial(subprocess.check_output, [sys.executable, "-B", "-c", code], cwd=tmp_path)
    package, kernel = digests().split()
    (path := tmp_path / "qtf_stream" / file).parent.mkdir(parents=True, exist_ok=True)
    path.write_text("CHANGED = True")
    new_package, new_kernel = digests().split()
    assert (new_package != package, new_kernel != kernel) == (True, recompiles)


def a_little_of_everything():
    claims, _ = simulated(tasks=3, workers=60, claims_per_task=55)
    claims["id"] = claims.index
    for method in ("auto", "qtf-a"):
        engine = qtf.Engine(method)
        stream(engine, claims.sample(frac=1, random_state=0), 60)
        engine.update(claims[::3].assign(id=None, value=7))
        engine.retract(claims[::2])
        engine.retract(claims[::3].drop(columns="id"))
        engine.settle()
    lifecycle.MATURE_CLAIMS = 20
    windowed = qtf.Engine(
        **LIVE, half_life="20min", known=frame([("place-0", "", 50)]).assign(truth=50)
    )
    feed(windowed, reports(cycles(2, 8), 3, workers=5).replace("worker-0", ""), windows=2)
    windowed._estimator.forget("worker-1")
    crowd, truth = with_ring(*counters(0, tasks=60, workers=8), bias=0.5)
    crowd.loc[crowd.worker == "w0", "value"] = 50.0
    crowd = dated(crowd.replace("w1", ""))
    counting = qtf.Engine(close_after="1min", target_width="30%", known=answers(truth[:10]))
    stream(counting, crowd, 100)
    asked = counting.next_tasks("w2", 3).task.tolist(), counting._estimator.explain("59").num_rows
    print(len(windowed.finalize().truths), engine.truths().claims.sum(), asked)
    print(counting.abilities().flag.tolist())
    for one in (engine, windowed, counting):
        print(
            *(f"{n:.6g}" for t in (one.truths(), one.abilities()) for n in t.sum(numeric_only=True))
        )


def test_kernels_stay_in_bounds_and_give_the_same_when_interpreted():
    """Compiled code does not check its indices, and plain Python does."""
    code = "from tests.engine.test_kernels import a_little_of_everything as run; run()"
    command = [sys.executable, "-W", "ignore", "-c", code]
    plain = subprocess.check_output(command, cwd=ROOT, env=os.environ | {"NUMBA_DISABLE_JIT": "1"})
    assert plain == subprocess.check_output(command, cwd=ROOT)


def test_the_engine_keeps_no_object_per_claim():
    claims, _ = simulated(tasks=20_000, workers=5000)
    engine = qtf.Engine()
    engine.update(claims[:1000])
    gc.collect()
    before = sys.getallocatedblocks()
    stream(engine, claims[1000:], 10_000)
    gc.collect()
    assert sys.getallocatedblocks() - before < 2000
