import os
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import HealthCheck, settings

import qtf_stream as qtf
from tests.support import ROOT, simulated, unavailable

settings.register_profile(
    "seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def compiled():
    """Fill the kernel cache once, so that no child process has to."""
    claims, _ = simulated(tasks=2, claims_per_task=40)
    engine = qtf.Engine()
    engine.update(claims)
    engine.update(claims[:1])


@pytest.fixture(scope="session")
def data():
    folder = Path(os.environ.get("QTF_DATA", ROOT.parent / "shared" / "data"))
    if not folder.is_dir():
        unavailable(f"the real data sets are not in {folder}; set QTF_DATA to their folder")
    return folder.resolve()


@pytest.fixture(scope="session")
def real(data):
    return lambda name: pd.read_parquet(data / name / "claims.parquet")
