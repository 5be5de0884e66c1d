"""A Dask worker that stops working, but does not die, is lost after `--timeout`."""

import os
import signal
import time

import dask
import pandas as pd
import pytest

from tests.cluster.test_cluster import LOST_WORKER_TIMEOUT, kill_last_worker
from tests.support import simulated
from tests.support.processes import Run, patch

PATIENCE = 3  # seconds; it is set once the cluster is up, which may take longer


def upset(how, patience):
    """In the coordinator: do something to a Dask worker just before the second update."""
    updates = []

    def delay_next_update():  # being local, it is sent by value
        from qtf_stream.cluster.shard import Shard

        def delayed(*arguments, update=Shard.update):
            Shard.update, end = update, time.monotonic() + 2 * patience
            while how == "jam" or time.monotonic() < end:
                time.sleep(how == "jam")
            return update(*arguments)

        Shard.update = delayed

    def wrap(ask):
        def wrapper(hosts, messages):
            is_update = getattr(messages.get(0), "method", None) == "update"
            updates.extend([None] * is_update)
            if is_update and len(updates) == 2:
                if how in ("jam", "slow"):
                    hosts._client.run(delay_next_update, workers=hosts.addresses[-1:])
                else:
                    kill_last_worker(hosts, signal.SIGSTOP if how == "freeze" else signal.SIGKILL)
                os.write(2, b"upset\n")
                usual, hosts._timeout = hosts._timeout, patience
                try:
                    return ask(hosts, messages)
                finally:
                    hosts._timeout = usual
            return ask(hosts, messages)

        return wrapper

    dask.config.set({LOST_WORKER_TIMEOUT: 0})  # as if a killed worker were very slow to return
    patch("qtf_stream.cluster.hosts.Hosts.ask", wrap)


def start(folder, how, patience=PATIENCE):
    simulated(tasks=60)[0].to_parquet(folder / "claims.parquet")
    flags = ["--cluster", "local:2", "--repeats", "all", "--batch-size", 100, "--timeout", 90]
    flags += ["--state", "state", "--out", "out"]
    return Run("run", "claims.parquet", *flags, cwd=folder, rig=(upset, how, patience))


@pytest.mark.parametrize(
    ("how", "losses"),
    [("freeze", 1), ("kill", 1)]
    + [pytest.param(*case, marks=pytest.mark.long) for case in [("jam", 1), ("slow", 0)]],
)
def test_the_run_goes_on_and_counts_each_claim_once(tmp_path, how, losses):
    run = start(tmp_path, how).wait(timeout=200)
    assert run.stderr.count("A Dask worker was lost") == losses
    assert pd.read_parquet(tmp_path / "out/truths.parquet").claims.tolist() == [5] * 60


@pytest.mark.long
def test_a_stop_is_heeded_while_a_worker_is_frozen(tmp_path):
    run = start(tmp_path, "freeze", patience=3600)
    run.until("upset", timeout=120)
    os.kill(run.pid, signal.SIGTERM)
    assert "stopped while the Dask cluster was not answering" in run.wait(1).stderr
