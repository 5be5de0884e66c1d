"""Delta Lake tables."""

import shutil

import pandas as pd
import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

from tests.support import summary_of
from tests.support.processes import at_call, qtf_command

RUN = ["run", "lake/table", "--repeats", "all", "--state", "state", "--out", "out"]


@pytest.fixture
def table(tmp_path):
    for task, ids in (("a b/c", [1, 2, 3]), ("d", [4]), ("d", [5])):
        rows = pa.Table.from_pylist(
            [{"id": k, "task": task, "worker": "w", "value": k} for k in ids]
        )
        write_deltalake(tmp_path / "lake/table", rows, mode="append", partition_by=["task"])
    return DeltaTable(tmp_path / "lake/table")


def saved(folder):
    qtf_command("export", "--state", "state", "--claims", "--out", "saved", cwd=folder)
    return sorted(pd.read_parquet(folder / "saved/claims.parquet").value)


def test_deleted_rows_are_not_read_and_its_files_are_never_read_bare(table, tmp_path):
    table.delete("id = 2")
    rows = qtf_command("claims", "lake/table", "--repeats", "all", cwd=tmp_path).stdout
    assert sorted(row.rstrip(",") for row in rows.replace('"', "").splitlines()[1:]) == [
        *("a b/c,w,1", "a b/c,w,3", "d,w,4", "d,w,5")
    ]
    for place in ("lake", "lake/table/task=d", "lake/**/*.parquet"):
        assert "is a Delta Lake table" in qtf_command("claims", place, cwd=tmp_path, code=2).stderr


def test_changes_to_the_table_reach_the_state(table, tmp_path):
    command = [*RUN, "--id", "id", "--batch-size", 1]
    qtf_command(*command, cwd=tmp_path)
    table.delete("id = 2")
    table.update({"value": "40"}, predicate="id = 4")
    rig = at_call, "qtf_stream.state.journal.Journal.stage", 2, "after", "die"
    qtf_command(*command, cwd=tmp_path, rig=rig, code=-9)
    table.delete("id = 5")
    qtf_command(*command, cwd=tmp_path)
    assert saved(tmp_path) == [1, 3, 40]


def test_compaction_changes_nothing_and_a_deletion_needs_ids(table, tmp_path):
    qtf_command(*RUN, cwd=tmp_path)
    assert table.optimize.compact()["numFilesRemoved"] == 2
    qtf_command(*RUN, cwd=tmp_path)
    assert summary_of(tmp_path / "out")["read"] == 5
    table.delete("id = 2")
    assert "only --id can say" in qtf_command(*RUN, cwd=tmp_path, code=2).stderr
    shutil.rmtree(tmp_path / "lake/table")
    write_deltalake(tmp_path / "lake/table", pa.table({"task": ["a"]}))
    assert "another table" in qtf_command(*RUN, cwd=tmp_path, code=2).stderr
