"""Reading files of each format."""

import gzip
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from qtf_connectors.files.listing import Listing
from qtf_connectors.files.source import FileSource
from qtf_stream import InputError
from qtf_stream.pipeline.protocols import RunContext
from tests.support import frame, reading
from tests.support.reading import write, zipped

ROWS = [("007", "NA", 0.0), ("7", "Zoë", 2.5), ("a b", "", -3.0)]
CSV = "task,worker,value\n007,NA,0\n7,Zoë,2.5\na b,,-3\n"
JSONL = frame(ROWS).to_json(orient="records", lines=True, force_ascii=False)


def read(*places, size=1000):
    found = reading.read(*places, size=size)
    return found.claims, found.rejects


SPELLINGS = {
    "csv": CSV,
    "no last newline": CSV.strip(),
    "crlf": CSV.replace("\n", "\r\n"),
    "cr": CSV.replace("\n", "\r"),
    "bom": CSV.encode("utf-8-sig"),
    "utf-16": CSV.encode("utf-16"),
    "semicolons": CSV.replace(",", ";"),
    "tabs": CSV.replace(",", "\t"),
    "padding": CSV.replace(",", " , "),
    "header case": CSV.replace("task,worker,value", "Task,WORKER,Label"),
    "blank rows": "\n,,\n" + CSV.replace("\n", "\n\n,,\n \n"),
    "empty columns": CSV.replace("\n", ",,\n"),
    "quoted": frame(ROWS).assign(note='say "a,\nb"').to_csv(index=False, quoting=1),
    "utf-16 with no mark": CSV.encode("utf-16-be"),
    "utf-32": CSV.encode("utf-32"),
    "windows-1252": CSV.encode("cp1252"),
    "title": "Counts; by task, for May\nMade on,Monday\n\n" + CSV,
    "sep line": "sep=;\n" + CSV.replace(",", ";").replace(".", ","),
    "short rows": CSV.replace("value", "value,note,time"),
    "long rows": CSV.replace("\n", ",,\n").replace("value,,", "value"),
    "spaces before quotes": CSV.replace(",Zoë", ', "Zoë"'),
    "zip": zipped({"report/f1.csv": CSV, "__MACOSX/._f1.csv": "", "README.txt": ""}),
    "json": frame(ROWS).to_json(orient="records"),
    "json indented": frame(ROWS).to_json(orient="records", indent=2),
    "json objects indented": JSONL.replace(",", ",\n "),
    "jsonl cr": JSONL.replace("\n", "\r"),
    "gzip": gzip.compress(CSV.encode()),
    "jsonl": JSONL,
    "jsonl bom crlf": JSONL.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
    "jsonl utf-16": JSONL.encode("utf-16"),
    "jsonl gzip": gzip.compress(JSONL.encode()),
    "parquet": frame(ROWS).to_parquet(),
    "parquet gzip": gzip.compress(frame(ROWS).to_parquet()),
}


@pytest.mark.parametrize("size", [1, 1000])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_gives_the_same_claims(tmp_path, spelling, size):
    assert read(write(tmp_path / "claims", SPELLINGS[spelling]), size=size) == (ROWS, [])


def test_csv_rejects_name_their_rows_across_blocks(tmp_path):
    lines = ["task,worker,value"] + [f"task-{k},worker-{k},{k}" for k in range(2, 150_001)]
    bad = {2: "a,b", 3: "a,b,1,2", 4: "a,b,x", 70_000: "a,b", 70_001: ",b,1", 150_000: "a"}
    for number, text in bad.items():
        lines[number - 1] = text
    path = write(tmp_path / "claims.csv", "\n".join(lines))
    claims, rejects = read(path, size=20_000)
    assert len(claims) == 149_999 - len(bad)
    records = {reject["origin"]: reject["record"] for reject in rejects}
    assert set(records) == {f"{path}, row {number}" for number in bad}
    assert records[f"{path}, row 3"] == "a,b,1,2"
    assert json.loads(records[f"{path}, row 4"]) == {"task": "a", "worker": "b", "value": "x"}


def test_each_json_line_stands_alone(tmp_path):
    lines = {
        b'{"task": "t", "worker": 1, "value": "4"}': None,
        b'{"task": "t", "worker": "x", "value": 5, "other": NaN}': None,
        b'{"task": 1, "value": 6.5}': None,
        b'{"task": "t", "worker": "w", "value": 1': "not valid JSON",
        b'{"task": "t"} {"task": "u"}': "not valid JSON",
        b'{"task": "\xff", "worker": "w", "value": 1}': "not valid JSON",
        b"[" * 100_000: "nested over 100 levels",
        b"[1, 2]": "not a JSON object",
        b'{"task": "t", "worker": "w"}': "value is missing",
        b'{"task": "t", "worker": "w", "value": true}': "value is not a number",
        b'{"task": "t", "worker": "w", "value": 1e999}': "value is infinite",
        b'{"task": "t", "worker": "w", "value": 1, "time": "noon"}': "time is neither",
    }
    path = write(tmp_path / "a.jsonl", b"\n".join(lines))
    for size in (1, 1000):
        claims, rejects = read(path, size=size)
        assert claims == [("t", "1", 4), ("t", "x", 5), ("1", "", 6.5)]
        for number, reject, (line, reason) in zip(
            range(4, 13), rejects, list(lines.items())[3:], strict=True
        ):
            assert reject["origin"] == f"{path}, line {number}"
            assert reject["reason"].startswith(reason)
            assert reject["record"] == line.decode(errors="backslashreplace")


def test_a_field_that_no_json_line_has_is_a_missing_column(tmp_path):
    with pytest.raises(InputError, match=r"'worker' \(found: task, user, value\).*--worker"):
        read(write(tmp_path / "a.jsonl", JSONL.replace("worker", "user")))


def test_folders_and_globs(tmp_path):
    write(tmp_path / "b.csv", CSV)
    write(tmp_path / "a" / "deep.jsonl.gz", SPELLINGS["jsonl gzip"])
    write(tmp_path / "c[1].parquet", SPELLINGS["parquet"])
    for stray in ("_SUCCESS", ".b.csv", "_tmp/part.csv", "README.md"):
        write(tmp_path / stray, CSV)
    assert read(tmp_path)[0] == ROWS * 3
    assert Listing([str(tmp_path)], [], may_be_empty=False).skipped == [tmp_path / "README.md"]
    assert read(tmp_path / "**" / "*.csv", tmp_path / "b.csv")[0] == ROWS
    assert read(tmp_path / "c[1].parquet")[0] == ROWS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (SPELLINGS["parquet"][:-20], "cannot be read"),
        (SPELLINGS["gzip"][:-12], "cannot be read"),
        (CSV.encode("utf-16")[:-1], "not valid utf-16"),
        (b"PK\x03\x04...", "cannot be read"),
        (b"\xd0\xcf\x11\xe0...", "save it as plain xlsx"),
        (b"\x89PNG\r\n\x1a\n\0\0", "is not Parquet"),
        (CSV + 'a,"b,1\nc,d,2\n', "row 5 opens a quote"),
        ('[\n{"task": 1},\n{"task" 2}\n' + " " * 50 + "]", "line 3: not valid JSON"),
        ('[{"task": "a", "worker": "w", "value": 1}', "the array is not closed"),
        ("place,who,count\na,b,1", r"no column 'task' \(found: place, who, count\)"),
    ],
    ids=lambda value: value[:12] if isinstance(value, str) else "",
)
def test_an_unusable_file_is_named(tmp_path, content, message):
    with pytest.raises(InputError, match=f"my-file.*{message}"):
        read(write(tmp_path / "my-file", content))


@pytest.mark.parametrize("ending", ["parquet", "csv", "jsonl"])
def test_files_are_read_a_little_at_a_time(tmp_path, ending):
    path = tmp_path / f"claims.{ending}"
    if ending == "parquet":
        numbers = np.random.default_rng(0).random(4_000_000)
        table = pa.table(dict.fromkeys(("task", "worker", "value"), numbers))
        pq.write_table(table, path, row_group_size=len(table))
    else:
        text = (CSV if ending == "csv" else JSONL).encode()
        path.write_bytes(text * (100_000_000 // len(text)))
    source = FileSource([str(path)], RunContext())
    assert len(next(source.deliveries(1000, {})).records) == 1000
    assert 0 < source.progress() < 0.5
    path.unlink()
