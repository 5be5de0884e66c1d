"""State format 2: every name under which something is saved.

Each mapping goes from a saved name to the name in memory. The saved side may never change, so
renaming something in memory means editing only the other side. `tests/state/test_format.py`
holds the saved side to what a release wrote.

`state.sqlite` has *facts*, which are JSON, and *parts*, which are Arrow tables, and the names of
the tasks that are *closed*. Published rows and model options are saved under their public names,
which cannot change either. Each source makes up its own `positions`.
"""

from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from qtf_stream.claims.batch import TEXT, ClaimBatch

VERSION = 2
FILE = "state.sqlite"
CLOSED_SCHEMA = "CREATE TABLE closed (task TEXT PRIMARY KEY) WITHOUT ROWID"
SCHEMA = f"""
BEGIN;
CREATE TABLE facts (
    kind TEXT, key TEXT, json TEXT NOT NULL, checksum INTEGER NOT NULL, PRIMARY KEY (kind, key)
) WITHOUT ROWID;
CREATE TABLE parts (
    id INTEGER PRIMARY KEY, name TEXT NOT NULL, revision INTEGER NOT NULL,
    rows INTEGER NOT NULL, time INTEGER, checksum INTEGER NOT NULL, arrow BLOB NOT NULL
);
CREATE INDEX parts_by_revision ON parts (name, revision, rows);
CREATE INDEX parts_by_time ON parts (name, time);
{CLOSED_SCHEMA};
PRAGMA user_version = {VERSION};
COMMIT;
"""

# The kinds of fact, and their keys.
HEADER = "header"  # under the same key
KNOWN, ANSWERS = "known", "answers"  # pairs of a task, or [task, window start], and its truth
LOOKUPS = "lookups"  # under the names of their options: the cells of each row, by its key
POSITIONS, SORTING = "positions", "sorting"  # the pipeline's own: {"rows": ..., "cursors": ...}
SPILL, HORIZON = "shelf", "horizon"
EVICTED, HYPERPARAMETERS, NEWEST, TASKS = "past", "choices", "newest", "tasks"
ABSORBED, SCALE = "absorbed", "multiplicative"  # in place of HYPERPARAMETERS, if places are tracked

# The names of parts. The others are "truths" and "abilities".
CLAIMS, REJECTS, FINALS, UNSORTED = "claims", "rejects", "finals", "unsorted"
WORKERS, PLACES = "past_workers", "past_places"
# The history. Its rows have CLOSED_AT in microseconds. Older ones are under NAME/KEY/BUCKET,
# where the bucket is the CRC-32C of the cell in the column KEY, modulo BUCKETS.
PLACE_ROWS, FINAL_CLAIMS, FLAGS, BUCKETS = "place_rows", "final_claims", "flags", 256
FLAG_INTERVALS = pa.schema(
    dict.fromkeys(("worker", "task", "flag", "copy_of"), TEXT)
    | dict.fromkeys(("raised", "cleared"), pa.int64())
)
# The tracker's model. Their columns are the fields of the records in `model/feeds/records.py`, with
# a dot between the names of nested ones, and `worker` and `place` where those apply.
SOURCES, PAIRS, PROFILES, POOLED = "feed_sources", "feed_pairs", "feed_places", "feed_pooled"
LEADS = "feed_leads"  # each place's, in order, if it is filled or forecast
TAUGHT = "feed_answers"  # `digest`: of each known answer that it was given
SUSPECTS = "past_suspects"  # `worker`, and the fields of `schema.SUSPECT` likewise
EVICTED_TABLES = WORKERS, PLACES, SUSPECTS, SOURCES, PAIRS, PROFILES, LEADS, POOLED, TAUGHT


def _same(*names: str) -> dict[str, str]:
    return {name: name for name in names}


HEADER_FIELDS = _same("epoch", "revision", "compacted", "frontier", "unscrubbed", "settings")
HEADER_FIELDS |= _same("counts", "reasons", "delivered", "logged_since", "watermark", "horizon")
READING_FLAGS = ("wide", "task", "worker", "value", "time", "id", "timezone")  # among the settings
HYPERPARAMETER_FIELDS = _same("multiplicative", "offset", "s0", "reason", "empties")
HYPERPARAMETER_FIELDS |= _same("ties", "near_ties", "level_variance")

CLAIM_COLUMNS = _same("task", "worker", "value", "time", "retract", "id")  # `id` may be absent
ORDER, ARRIVAL = "order", "arrival"  # the further columns of UNSORTED
CLOSED_AT = "closed_at"  # and of FINALS, where they have no windows: the frontier at the time
TRUTH_COLUMNS = _same("truth", "lower", "upper", "least_width", "claims")
ABILITY_COLUMNS = _same("bias", "precision", "claims")  # and the rest under their public names

# WORKERS also has the columns `worker`, `claims` and `group`. PLACES has `place`, and `pool`, which
# is a row of WORKERS, or -1. Both have the time of the LAST claim.
LAST = "last"
WORKER_COLUMNS = _same("h", "vh", "lam")
SUM_COLUMNS = _same("n", "a", "b", "c", "y", "yy", "r", "rr", "yr")


def to_saved(names: Mapping[str, str], thing: object) -> dict[str, Any]:
    return {saved: getattr(thing, name) for saved, name in names.items()}


def from_saved(names: Mapping[str, str], values: Mapping[str, Any]) -> dict[str, Any]:
    return {names[saved]: value for saved, value in values.items()}


def claims_to_table(batch: ClaimBatch) -> pa.Table:
    return pa.table({k: v for k, v in to_saved(CLAIM_COLUMNS, batch).items() if v is not None})


def claims_from_table(table: pa.Table) -> ClaimBatch:
    columns = {saved: table[saved] for saved in CLAIM_COLUMNS if saved in table.column_names}
    return ClaimBatch.from_columns(from_saved(CLAIM_COLUMNS, columns))
