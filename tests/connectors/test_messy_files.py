"""Files as people save them, the limits on them, and names that are not harmless."""

import gzip
import io
import json
import os
import pty
from datetime import datetime

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from qtf_connectors.formats.detect import read_records
from qtf_connectors.formats.options import ReadOptions
from qtf_stream import InputError
from qtf_stream.claims import limits
from tests.support.processes import qtf_command
from tests.support.reading import read, write, zipped

CSV = "task,worker,value\na,w,1\nb,w,2\nc,w,3\n"


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append([cell[0] if isinstance(cell, tuple) else cell for cell in row])
            for k, cell in enumerate(row, 1):
                if isinstance(cell, tuple):
                    sheet.cell(sheet.max_row, k).number_format = cell[1]
    book.save(path)
    return path


def test_a_workbook_is_read_as_it_is_shown(tmp_path, caplog):
    rows = [
        ["Counts for May"],
        [],
        [None, "Task ", "Worker", "Value", "Time"],
        [None, (7, "000"), "NA", (0.07, "0%"), datetime(1970, 1, 2)],
        [None, 7, 101, 1.234, None, "a note"],
        [None, "007", 101.0, "2,5"],
        [None, "x", "y", "#DIV/0!"],
        [None, "Total", None, 10],
    ]
    other = [["task", "worker", "value"], ["a", "b", 1]]
    file = workbook(tmp_path / "a.xlsx", Notes=[["Read me"]], May=rows, June=other)
    found = read(tmp_path)
    assert found.claims == [("007", "NA", 7), ("7", "101", 1.234), ("007", "101", 2.5)]
    assert found.times == [86400, None, None]
    assert [reject["origin"][-5:] for reject in found.rejects] == ["row 7", "row 8"]
    assert "sheet 'May'" in caplog.text and "not Notes, June" in caplog.text
    assert read(file, sheet="june").claims == [("a", "b", 1)]
    with pytest.raises(InputError, match=r"no sheet 'July' \(found: Sheet, Notes, May, June"):
        read(file, sheet="July")


def test_a_code_page_is_assumed_aloud_or_named(tmp_path, caplog):
    text = "task,worker,value\n" + "Щи,w,1\n"
    file = write(tmp_path / "a.csv", text.encode("cp1251"))
    assert read(file).claims == [("Ùè", "w", 1)] and "--encoding" in caplog.text
    write(tmp_path / "b.csv", text)
    assert read(tmp_path, encoding="cp1251").claims == [("Щи", "w", 1)] * 2
    with pytest.raises(InputError, match="no encoding 'zip'"):
        read(file, encoding="zip")


def test_partitions_are_text_and_files_may_differ(tmp_path, caplog):
    old = pa.table({"value": [1], "worker": [7]})
    new = pa.table({"Worker": ["007"], "value": ["2.5"], "at": [5]})
    folders = {"007": old, "7": new, "a%2Fb.tmp": old, "__HIVE_DEFAULT_PARTITION__": old}
    for name, table in folders.items():
        pq.write_table(table, write(tmp_path / f"task={name}/part.parquet", ""))
    found = read(tmp_path, time="at")
    assert found.claims == [("007", "7", 1), ("7", "007", 2.5), ("a/b.tmp", "7", 1)]
    assert (found.times, found.reasons) == ([None, 5, None], ["no task"])
    assert "have no column 'at'" in caplog.text
    with pytest.raises(InputError, match="no column 'when'"):
        read(tmp_path, time="when")


CELLS = st.text('ab,"\n\r ', max_size=5).map(lambda text: f"x{text}x")


@given(
    st.lists(st.lists(CELLS, min_size=1, max_size=3), max_size=9),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.integers(20, 40),
)
def test_rows_survive_wherever_a_block_ends(rows, end, block):
    quoted = [",".join('"' + cell.replace('"', '""') + '"' for cell in row) for row in rows]
    text = end.join(["task,worker,value", *quoted]).encode()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("qtf_connectors.formats.delimited.CHUNK", block)
        batches = list(read_records(io.BytesIO(text), ReadOptions("a", 4)))
    found = [list(row.values()) for batch in batches for row in batch.documents(batch.fields)]
    assert found == [[*row, "", ""][:3] for row in rows]
    assert [at for batch in batches for at in batch.positions] == list(range(2, len(rows) + 2))


@pytest.mark.parametrize("indent", [None, 1])
def test_a_document_survives_wherever_a_block_ends(monkeypatch, indent):
    items = [{"a": 'é"]', "b": [1.5e-7, None]}, 123456, {"a": True}, "x"]
    text = json.dumps(items, indent=indent, ensure_ascii=False).encode() * 2
    for block in range(1, 30):
        monkeypatch.setattr("qtf_connectors.formats.json_text.CHUNK", block)
        batches = read_records(io.BytesIO(text), ReadOptions("a.json", 1))
        assert [json.loads(batch.raw([0])[0]) for batch in batches] == items * 2


@given(
    st.sampled_from([b"", b"[", b'{"task":', b"task,worker,value\n", b"\xff\xfe"]),
    st.lists(st.sampled_from([*(bytes([k]) for k in b'1a,;"\n\r[]{}:\0\xff '), b"task"])),
)
def test_any_bytes_are_read_or_clearly_refused(tmp_path, start, pieces):
    try:
        read(write(tmp_path / "odd", start + b"".join(pieces)))
    except InputError as error:
        assert "odd" in str(error) or "the input has no column" in str(error)


GOOD = {"task": "t", "worker": "w", "value": [1]}


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda: {"note": "x" * limits.LONGEST_RECORD}, "over 32 MB"),
        (lambda: {"note": json.loads("[" * 100 + "]" * 100)}, "nested over 100 levels"),
        (lambda: {"value": "[" * 10**6}, "nested over 100 levels"),
        (lambda: {"value": [1] * 1_000_001}, "expands to over 1,000,000 rows"),
        (lambda: {"task": "x" * 10**6, "value": [1] * 10**5}, "or 256 MB"),
        (lambda: {"id": "x" * 10_001}, "id is over 10,000 bytes"),
    ],
)
def test_a_record_past_a_limit_costs_only_itself(tmp_path, change, reason):
    deep = GOOD | {"id": "x" * 10_000, "note": json.loads("[" * 99 + "]" * 99)}
    file = write(tmp_path / "a.jsonl", [GOOD | change(), deep])
    found = read(file, value="value[]", id=("id",))
    assert found.claims == [("t", "w", 1)]
    assert len(found.rejects) == 1 and reason in found.reasons[0]


FLOOD = 130 << 20


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            lambda: (
                gzip.compress(b"{}\n" + b" " * (1 << 20)) + gzip.compress(b" " * (1 << 20)) * 130
            ),
            "250 times",
        ),
        (lambda: CSV + "\r\n" * (2 << 20) + 'a,"b', f"row {(2 << 20) + 5} opens a quote"),
        (lambda: zipped({"a.csv": bytes(FLOOD)}), "250 times"),
        (lambda: gzip.compress(gzip.compress(CSV.encode())), "archive inside an archive"),
        (lambda: zipped({"a.csv": CSV, "b.csv": CSV}), r"one file of claims \(found: a.csv, b.csv"),
        (lambda: zipped({"[Content_Types].xml": "<"}), "cannot be read as xlsx"),
        (lambda: CSV + "x" * (limits.LONGEST_RECORD + 1), "row 5 is over 32 MB"),
        (lambda: '[\n{"a": "' + "x" * limits.LONGEST_RECORD, "line 2: a record is over 32 MB"),
        (lambda: "[" * 10**6, "nested over 100 levels"),
        (lambda: "task,worker,value" + ",x" * 50_000, "over 50,000 columns"),
    ],
)
def test_a_file_past_a_limit_is_refused(tmp_path, content, message):
    with pytest.raises(InputError, match=f"my-file.*{message}"):
        read(write(tmp_path / "my-file", content()))


NAMES = ["=cmd()", "@a", "+a", " -1+1", "-5", "a\x1b[2J\x9b\u202e"]
HOSTILE = [{"task": name, "worker": name, "value": -1} for name in NAMES]


def test_a_name_is_no_formula_in_a_folder_and_is_exact_on_stdout(tmp_path):
    file = write(tmp_path / "in.jsonl", HOSTILE)
    qtf_command("fit", file, "--out", tmp_path / "out", "--format", "csv")
    for table in ("truths", "abilities"):
        lines = (tmp_path / f"out/{table}.csv").read_text().splitlines()[1:]
        assert [line.split(",")[0] for line in lines] == [*("'" + n for n in NAMES[:4]), *NAMES[4:]]
    assert qtf_command("claims", file).stdout.splitlines()[1:] == [f"{n},{n},-1," for n in NAMES]
    lines = qtf_command("claims", file, "--out", "-").stdout.splitlines()
    assert [json.loads(line)["task"] for line in lines] == NAMES
    assert all(line.isprintable() for line in lines)


def onto_terminal(name):
    os.dup2(os.open(name, os.O_WRONLY | os.O_NOCTTY), 1)


def test_control_characters_reach_neither_messages_nor_a_terminal(tmp_path):
    file = write(tmp_path / "a\x1b\n.csv", f"Title\n{CSV}{NAMES[-1]},w,1\nt,w,x\n")
    ours, theirs = pty.openpty()
    done = qtf_command("claims", file, rig=(onto_terminal, os.ttyname(theirs)))
    shown = b""
    while b",w,1," not in shown:
        shown += os.read(ours, 4096)
    os.close(ours), os.close(theirs)
    assert rb"a\x1b[2J\x9b\u202e,w,1," in shown
    assert done.stderr.count(r"a\x1b\n.csv") == 2  # in the log, and in the summary
    assert (
        r"a\x1b\n.csv"
        in qtf_command("claims", file, "--task", "x", code=2).stderr.split("Error")[1]
    )
