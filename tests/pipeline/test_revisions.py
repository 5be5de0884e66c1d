"""Changes to one id apply in the order of their log, although the rows are sorted by time."""

import signal

import numpy as np
import pandas as pd
import pytest

from tests.support import summary_of
from tests.support.feeds import FLAGS, KEY, START
from tests.support.processes import assign, at_call, qtf_command

LOG = ["log.csv", *FLAGS, "--id", "id", "--retract-when", "op=d", "--repeats", "all"]
SMALL = {
    "qtf_stream.pipeline.feed.RUN_ROWS": 70,
    "qtf_stream.pipeline.ordering.held_runs.MOST_BYTES": 0,
    "qtf_stream.state.spill.BLOCK": 16,
    "qtf_stream.pipeline.ordering.revisions.PARTITION_ROWS": 100,
}


def change_log(seed, minutes):
    """Each change is dated at random, within so many minutes of its id's own time."""
    rng, rows = np.random.default_rng(seed), 400
    ids = rng.integers(120, size=rows)
    times = START + pd.to_timedelta(ids // 10 * 300 + rng.integers(minutes * 60, size=rows), "s")
    columns = {"id": ids, "task": "lot", "worker": ids % 7, "value": rng.integers(100, size=rows)}
    return pd.DataFrame(columns | {"time": times, "op": rng.choice(["u", "u", "d"], rows)})


def claims_by_window(folder):
    assert not summary_of(folder)["rejected"]
    return pd.read_parquet(folder / "truths.parquet").set_index(KEY).claims.to_dict()


@pytest.mark.parametrize(("command", "minutes"), [("run", 300), ("run", 5), ("replay", 5)])
@pytest.mark.parametrize("seed", range(2))
def test_the_last_change_counts_even_across_a_kill(tmp_path, command, minutes, seed):
    (log := change_log(seed, minutes)).to_csv(tmp_path / "log.csv", index=False)
    last = log.drop_duplicates("id", keep="last").query("op == 'u'")
    expected = last.groupby(["task", last.time.dt.floor("5min")]).size().to_dict()
    flags = [command, *LOG, "--batch-size", 10, "--state", "state", "--finalize", "--out", "out"]
    kill = at_call, "qtf_stream.engine.estimator.Estimator.update", 15, "after", "die", SMALL
    qtf_command(*flags, cwd=tmp_path, rig=kill, code=-signal.SIGKILL)
    qtf_command(*flags, cwd=tmp_path, rig=(assign, SMALL))
    assert claims_by_window(tmp_path / "out") == expected
    assert summary_of(tmp_path / "out")["read"] == len(log)
