"""Before the kernels are compiled, a small job is interpreted and another process compiles them."""

import os
import subprocess
import time

import numba
import numpy as np
import pandas as pd
import pytest

import qtf_stream as qtf
from qtf_stream.model.numeric.arrays import record
from qtf_stream.model.numeric.interpreting import MOST_ROWS, PATIENCE, Kernel
from tests.support import QTF, assert_same, simulated
from tests.support.processes import compilers_of

TALLY = record(calls="i4", size="f4")


def test_a_first_fit_compiles_nothing_and_leaves_one_process_to_do_so(tmp_path):
    (claims := simulated(tasks=60, workers=10)[0]).to_parquet(tmp_path / "in.parquet")
    cache, command = tmp_path / "cache", [QTF, "fit", "in.parquet", "--out", "out"]
    environment = os.environ | {"NUMBA_CACHE_DIR": str(cache)}
    with compilers_of(cache) as find:
        for _ in range(2):
            done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True)
            assert done.returncode == 0 and b"Compiling" not in done.stderr
            assert b"in the background" in done.stderr
            assert b"Warning" not in done.stderr and len(find()) == 1
            found = pd.read_parquet(tmp_path / "out/truths.parquet")
            assert_same(found, qtf.fit(claims).truths, rtol=1e-9)
        deadline = time.monotonic() + 60
        while not any(cache.rglob("*.nbi")):
            assert time.monotonic() < deadline
            time.sleep(0.2)


@pytest.fixture
def invert(monkeypatch):
    def invert(values, tally):
        tally.calls += 1
        tally.size = tally.size * 2.0**100 / 2.0**99  # which overflows in the field's own type
        for k in range(len(values)):
            values[k] = 1 / float(values[k])

    monkeypatch.setattr(Kernel, "patience", PATIENCE)
    return Kernel(numba.njit(error_model="numpy")(invert), "")


@pytest.mark.parametrize(
    ("values", "patience", "compiles"),
    [
        ([2.0, 4.0], PATIENCE, False),
        ([2.0, 0.0], PATIENCE, True),  # where Python raises, half way through
        ([2.0] * (MOST_ROWS + 1), PATIENCE, True),
        ([2.0], 0.0, True),
    ],
)
def test_what_cannot_be_interpreted_is_compiled(invert, values, patience, compiles):
    given, tally, Kernel.patience = np.array(values), np.array([(0, 2.0**40)], TALLY), patience
    invert(given, tally[0])
    assert given.tolist() == [1 / value if value else np.inf for value in values]
    assert tally.tolist() == [(1, 2.0**41)]
    assert bool(invert.dispatcher.signatures) == compiles
