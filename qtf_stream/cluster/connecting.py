"""Connecting to a Dask cluster, or starting one on this machine."""

import logging
import re
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from qtf_stream.claims.errors import InputError
from qtf_stream.cluster.hosts import Hosts
from qtf_stream.pipeline.stopping import Stop

MOST_LOCAL = 256
LOCAL_SETTINGS = {
    # Profiling would take the GIL from the shards a hundred times a second.
    "distributed.worker.profile.enabled": False,
    # Dask gives up for good on a worker that is absent this long after a death, even a later one.
    "distributed.deploy.lost-worker-timeout": "1000 days",
}


@contextmanager
def connected(address: str, timeout: float, stop: Stop) -> Iterator[Hosts]:
    """Connect to the scheduler at an address or, for local:N, to N new processes here."""
    local = re.fullmatch(r"local:(\d+)", address)
    count = int(local[1]) if local else 0
    if not (0 < count <= MOST_LOCAL if local else re.fullmatch(r"(\w+://)?[^/]+:\d+", address)):
        raise InputError(
            f"--cluster is {address!r}; give local:N for 1 to {MOST_LOCAL} processes here, "
            "or a Dask scheduler's address, such as tcp://scheduler:8786"
        )
    try:
        import distributed
    except ImportError as error:
        raise InputError(
            "--cluster needs Dask; install qtf-stream with its `cluster` extra, as in "
            "pip install '.[cluster]'"
        ) from error
    logging.getLogger("distributed").setLevel(logging.CRITICAL)  # we report what matters
    with ExitStack() as stack:
        if local:
            address = stack.enter_context(local_cluster(count))
        try:
            client = distributed.Client(address, timeout=timeout, direct_to_workers=True)
        except (OSError, ValueError) as error:
            raise ConnectionError(
                f"no Dask scheduler answered at {address} ({error}); check --cluster"
            ) from error
        yield Hosts(stack.enter_context(client), count, timeout, stop)


@contextmanager
def local_cluster(count: int) -> Iterator[str]:
    """Start this many worker processes, all on loopback. Yields the scheduler's address."""
    import dask
    import distributed

    with (
        dask.config.set(LOCAL_SETTINGS),
        tempfile.TemporaryDirectory() as scratch,
        distributed.LocalCluster(
            n_workers=count,
            threads_per_worker=1,
            processes=True,
            memory_limit=0,
            local_directory=scratch,
            silence_logs=logging.CRITICAL,
            host="127.0.0.1",
            protocol="tcp",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        ) as cluster,
    ):
        yield cluster.scheduler_address
