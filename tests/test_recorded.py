"""Every driver publishes the rows on record, in the same order and the same revisions."""

import pandas as pd
import pytest

from tests.recording import RECORDED, SCENARIOS, published


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_the_recorded_rows_are_reproduced(scenario, tmp_path):
    """The tolerance is for rounding alone: only some processors fuse a multiply and an add."""
    rows = published(scenario, tmp_path / "rows.parquet")
    recorded = pd.read_parquet(RECORDED / f"{scenario}.parquet")
    pd.testing.assert_frame_equal(rows, recorded, rtol=1e-7, atol=1e-9)
