"""A file that has grown is parsed from where the last reading ended."""

import gzip
import json
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from qtf_connectors.formats import delimited, json_text
from qtf_stream import InputError
from tests.support.reading import read, write

HEADER = "task,worker,value\n"
LINE = '{"task": "t", "worker": "w", "value": %s}\n'


class GrowingFile:
    """A file and its ledger, which passes through JSON as it does in a saved state."""

    def __init__(self, path, **flags):
        self.path, self.flags = write(path, ""), flags
        self.ledger = {"other": None}  # an empty one would not be filled in

    entry = property(lambda self: self.ledger[f"file:{self.path.resolve()}"])

    def append(self, more):
        with self.path.open("ab") as file:
            file.write(more.encode() if isinstance(more, str) else more)
        self.ledger = json.loads(json.dumps(self.ledger))
        return read(self.path, positions=self.ledger, **self.flags)


@pytest.fixture
def parsed(monkeypatch):
    """The size in bytes of each text that is given to the parser of CSV or of JSON Lines."""
    sizes, parse, records = [], delimited._parse, json_text.JsonRecords

    def parse_csv(text, *rest):
        sizes.append(len(text))
        return parse(text, *rest)

    def parse_json(texts, *rest):
        sizes.extend(len(text) + 1 for text in texts)
        return records(texts, *rest)

    monkeypatch.setattr(delimited, "_parse", parse_csv)
    monkeypatch.setattr(json_text, "JsonRecords", parse_json)
    return sizes


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-be", "cp1252"])
def test_only_the_new_rows_of_csv_are_parsed(tmp_path, parsed, encoding):
    file = GrowingFile(tmp_path / "a.csv")
    file.append(("Title\n\ntask;worker;value\n" + "é;w;1\n" * 1000 + "\n").encode(encoding))
    parsed.clear()
    found = file.append("ø;w;2\nø;w;x\n".encode(encoding))
    assert found.claims == [("ø", "w", 2)]
    assert [reject["origin"] for reject in found.rejects] == [f"{file.path}, row 1006"]
    assert parsed == [len("ø;w;2\nø;w;x\n".encode())]


def test_only_the_new_lines_of_json_are_split(tmp_path, monkeypatch):
    file = GrowingFile(tmp_path / "a.jsonl")
    file.append(LINE % 1 * 1000 + "\n")
    split, lines = [], json_text._lines
    monkeypatch.setattr(
        json_text, "_lines", lambda *given: (split.extend(one) or one for one in lines(*given))
    )
    found = file.append(LINE % 2 + "oops\n")
    assert (found.values, found.rejects[0]["origin"]) == ([2], f"{file.path}, line 1003")
    assert split == [1002, 1003]


@pytest.mark.parametrize(
    ("start", "row"), [(HEADER, "t,w,%s\n"), ("", LINE.replace("%s", '"%s"'))], ids=["csv", "jsonl"]
)
def test_numbers_are_not_surveyed_from_the_start_again(tmp_path, parsed, start, row):
    file = GrowingFile(tmp_path / "a.csv")
    file.append(start + row % "1.234" * 1000)
    for _ in range(2):
        parsed.clear()
        assert file.append(row % "2.345").values == [2.345]
        assert parsed == [len(row % "2.345")] * 2  # for its claim, and for its votes


def test_conventions_carry_over(tmp_path):
    file = GrowingFile(tmp_path / "a.csv")
    file.append("task;worker;value;time\nt;w;2,5;25/04/2024\n")
    for _ in range(2):
        found = file.append("t;w;1.234;03/04/2024\n")
        assert (found.values, found.times) == (
            [1234],
            [datetime(2024, 4, 3, 0, 0, 0, 0, UTC).timestamp()],
        )
    file.append("t;w;2.5;\n")
    with pytest.raises(InputError, match=r"row 6.*--decimal"):
        file.append("t;w;1.234;\n")


def test_new_rows_cannot_switch_the_decimal_mark(tmp_path):
    file = GrowingFile(tmp_path / "a.csv")
    assert file.append(HEADER + "t,w,21.100\n").values == [21.1]
    with pytest.raises(InputError, match=r"row 3.*--decimal"):
        file.append("t,w,21.200\n" + 't,w,"21,5"\n' * 20)


def test_an_entry_without_an_offset_is_accepted_and_gains_one(tmp_path):
    file = GrowingFile(tmp_path / "a.csv")
    file.append(HEADER + "t,w,1\n")
    del file.entry["resume"], file.entry["first"], file.entry["last"]
    assert file.entry.keys() == {"stamp", "length", "checksum", "row", "done"}
    assert file.append("t,w,2\n").values == [2]
    assert file.entry["resume"] == {"offset": 30, "rows": 3, "votes": {}, "applied": {}}


@pytest.mark.parametrize("rows", ["t,w,9\nt,w,2\nt,w,3\n", "t,w,1\n"])
def test_an_overwritten_file_is_still_noticed(tmp_path, rows):
    file = GrowingFile(tmp_path / "a.csv")
    file.append(HEADER + "t,w,1\nt,w,2\n")
    write(file.path, HEADER)
    found = file.append(rows)
    assert (found.claims, found.reasons) == ([], ["the file was overwritten after it was read"])


@pytest.mark.parametrize(
    "pack", [lambda line: gzip.compress(line.encode()), lambda line: line.replace("{", "{\n")]
)
def test_what_has_no_lines_to_resume_from_is_read_from_its_start(tmp_path, pack):
    file = GrowingFile(tmp_path / "a.json")
    assert [file.append(pack(LINE % value)).values for value in (1, 2)] == [[1], [2]]
    assert "resume" not in file.entry


@given(
    st.sampled_from([(HEADER + "t,w,1", '"a\nb",w,x'), ((LINE % 1).strip(), "oops")]),
    st.lists(
        st.tuples(st.sampled_from(["\n", "\r\n", "\r", "\n\n"]), st.integers(0, 2)), max_size=5
    ),
    st.sampled_from(["utf-8", "utf-16-le"]),
)
def test_rows_keep_their_numbers_wherever_in_a_line_end_a_reading_stops(
    tmp_path, texts, ends, encoding
):
    (pending, bad), file = texts, GrowingFile(tmp_path / "a.csv")
    rejects = []
    for end, stop in [*ends, ("", 0)]:
        rejects += file.append((pending + end[:stop]).encode(encoding)).rejects
        pending = end[stop:] + bad
    assert rejects == read(file.path).rejects and len(rejects) == len(ends)
