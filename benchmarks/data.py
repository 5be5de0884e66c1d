"""Where the real sets are."""

import os
import sys
from pathlib import Path

DATA = Path(os.environ.get("QTF_DATA", Path(__file__).resolve().parents[2] / "shared" / "data"))


def real_sets(needed: str = "claims.parquet") -> list[Path]:
    """The folders that have this file. With none, the benchmark ends: in CI, as a failure."""
    if not (folders := [path.parent for path in sorted(DATA.glob(f"*/{needed}"))]):
        print(f"Skipping the real sets: they are not in {DATA}; set QTF_DATA.", file=sys.stderr)
        sys.exit(bool(os.environ.get("CI")))
    return folders
