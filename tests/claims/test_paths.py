"""Paths, array expansion and wide tables."""

import json
from types import SimpleNamespace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from qtf_connectors.files.source import FileSource
from qtf_connectors.formats.messages import KafkaRecords
from qtf_stream import InputError
from qtf_stream.claims.reader import Reader
from qtf_stream.claims.records.json_records import JsonRecords
from qtf_stream.claims.records.mapping import Mapping
from qtf_stream.claims.records.paths import Wildcard, parse, quote_key
from qtf_stream.pipeline.protocols import RunContext
from tests.support.reading import read, to_mapping, write

COUNTS = {"worker": "counts[].by", "value": "counts[].n"}


def site(task, **counts):
    return {"task": task, "counts": [{"by": by, "n": n} for by, n in counts.items()]}


@pytest.mark.parametrize(
    ("path", "record", "values"),
    [
        ("a.b", {"a": {"b": 1}}, [1]),
        ("a.b", {"a.b": 1}, [1]),
        ("A.b", {"a": {" B": 1}}, [1]),
        ("a.@iot.id", {"a": {"@iot.id": 1}}, [1]),
        ("https://x.org/n[].v", {"https://x.org/n": [{"v": 1}, {"v": 2}]}, [1, 2]),
        ('a."n [m]"', {"a": {"n [m]": 1}}, [1]),
        ('a["x.y"]', {"a": {"x.y": 1}}, [1]),
        ("n [m]", {"n [m]": 1}, [1]),
        ("a[].v", {"a": {"v": 1}}, [1]),
        ("a[][]", {"a": [[1, 2], [3]]}, [1, 2, 3]),
        ("a[-1]", {"a": [1, 2]}, [2]),
        ("a[].b.c", {"a": json.dumps([{"b": json.dumps({"c": 1})}])}, [1]),
        ("a.*.v", {"a": {"x": {"v": 1}, "y": {"v": 2}}}, [1, 2]),
        ("a[].$length", {"a": [[], ["x", "y"]]}, [0, 2]),
        ("a[].x|a[].y", {"a": [{"x": 1, "y": 9}, {"x": "", "y": 2.5}]}, [1, 2.5]),
        ("[].a", {"a": 1}, [1]),
    ],
)
def test_a_path_finds_its_values(tmp_path, path, record, values):
    file = write(tmp_path / "a.jsonl", [{"task": "t", "worker": "w"} | record])
    assert read(file, value=path).claims == [("t", "w", value) for value in values]


@pytest.mark.parametrize("size", [1, 1000])
def test_each_expanded_row_is_accounted_for(tmp_path, size):
    broken = {"task": "e", "counts": '[{"by": '}
    records = [site("a", ann=1, bob="x", cy="y"), site("b"), {"task": "c"}, 7, broken]
    file = write(tmp_path / "a.jsonl", [*records, [site("f", ann=2), site("g", ann=3)]])
    found = read(file, size=size, **COUNTS)
    assert found.claims == [("a", "ann", 1), ("f", "ann", 2), ("g", "ann", 3)]
    assert found.filtered == 1
    assert [(r["origin"].removeprefix(f"{file}, "), r["reason"]) for r in found.rejects] == [
        ("line 1, item 2", "value is not a number"),
        ("line 1, item 3", "value is not a number"),
        ("line 3", "value is missing"),
        ("line 4", "not a JSON object, or an array of them"),
        ("line 5", "a path leads into text that is not valid JSON"),
    ]
    whole, own = (json.loads(reject["record"]) for reject in found.rejects[:2])
    assert (whole, own) == (records[0], {"counts[].by": "cy", "counts[].n": "y", "task": "a"})


def test_arrays_side_by_side_are_paired_and_never_crossed(tmp_path):
    pairs = [(["a", "b"], [1, 2]), (["c"], [3, 4]), (["d", "e"], [5, 6, 7])]
    file = write(tmp_path / "a.jsonl", [{"task": "t", "w": w, "v": v} for w, v in pairs])
    found = read(file, worker="w[]", value="v[]")
    assert [claim[1:] for claim in found.claims] == [("a", 1), ("b", 2), ("c", 3), ("c", 4)]
    assert len(found.rejects) == 1 and "do not pair up" in found.reasons[0]


def test_patterns_pair_by_what_the_star_stands_for(tmp_path):
    file = write(tmp_path / "a.csv", "worker,In.x2,In.x10,Out.y10,Out.y2\nw,a,b,10,2\n")
    assert read(file, task="In.x*", value="Out.y*").claims == [("a", "w", 2), ("b", "w", 10)]


def test_a_user_given_whole_stands_for_its_id(tmp_path):
    counts = [{"by": {"id": 7, "email": "x"}, "n": 1}, {"by": 7, "n": {"id": 2}}]
    found = read(write(tmp_path / "a.jsonl", [{"task": "t", "counts": counts}]), **COUNTS)
    assert (found.claims, found.reasons) == ([("t", "7", 1)], ["value is not a number"])


def test_paths_reach_into_parquet(tmp_path):
    table = pa.Table.from_pylist([site("a", ann=1.234, bob=2), site("b")])
    tags = pa.array([[("kind", "car")], []], pa.map_(pa.string(), pa.string()))
    pq.write_table(table.append_column("tags", tags), tmp_path / "a.parquet")
    found = read(tmp_path, where=["tags.kind=car"], **COUNTS)
    assert found.claims == [("a", "ann", 1.234), ("a", "bob", 2)]


@pytest.mark.parametrize("indent", [None, 1])
def test_a_document_is_resumed_at_a_whole_record(tmp_path, indent):
    sites = [site(task, ann=1, bob=2) for task in "abc"]
    file = write(tmp_path / "a.json", json.dumps(sites, indent=indent))
    first = next(FileSource([str(file)], RunContext()).deliveries(1, {}))
    rest = read(file, positions=first.positions, **COUNTS).claims
    assert [task for task, _, _ in rest] == list("bbcc")


def test_a_message_s_parts_stay_with_its_rows():
    def message(partition, key, value):
        value = value and json.dumps(value).encode()
        parts = {"offset": 5, "headers": [], "timestamp": 1000 * partition}
        return SimpleNamespace(partition=partition, key=key, value=value, **parts)

    messages = [
        message(3, b'{"k": 1}', [site("a", ann=1, bob="x"), site("b", ann=2)]),
        message(1, b'{"k": 2}', None),
        message(2, b'{"k": 3}', site("c", ann=3, bob="1,234")),
    ]
    mapping = to_mapping(id=("$key.k",), time="$timestamp", timezone="Asia/Tokyo", **COUNTS)
    parsed = Reader(mapping).claims(KafkaRecords("t", messages, mapping))
    batch, rejects = parsed.claims, parsed.rejects()
    assert batch.partition.tolist() == (batch.time // 10**6).tolist() == [3, 3, 1, 2]
    assert batch.id.to_pylist() == list("1123") and batch.retract.tolist() == [0, 0, 1, 0]
    origins = [f"t, partition {partition}, offset 5, item 2" for partition in (3, 2)]
    assert rejects["origin"].to_pylist() == origins
    assert "--decimal" in rejects["reason"][1].as_py()


WIDE = "site,when,007,NA,Total\na,1,1,NA,1\nb,2,,x,\n"


def test_a_wide_table(tmp_path):
    found = read(write(tmp_path / "year=2024/a.csv", WIDE + "c,3,0,2\n"), wide=True, time="when")
    assert found.claims == [("a", "007", 1), ("c", "007", 0), ("c", "NA", 2)]
    assert (found.times, found.filtered) == ([1, 3, 3], 1)
    assert [(r["origin"].split(".csv, ")[1], r["reason"]) for r in found.rejects] == [
        ("row 2, column Total", "a total or an average, not a claim"),
        ("row 3, column NA", "value is not a number"),
    ]


@pytest.mark.parametrize(
    ("content", "flags"),
    [
        (",r1,r2\na,1.5,2\n", {}),
        ("Counts\nMade by,me\n\nsite,r1,r2\na,1.5,2\n", {}),
        (",,,\n,site,r1,r2,\n,a,1.5,2,\n", {}),
        ("r1,note,r2,site\n1.5,fine,2,a\n", {"task": "site", "value": "r*"}),
        ("who,a\nr1,1.5\nr2,2\n", {"worker": "who"}),
        ([{"task": "a", "r1": 1.5, "r2": "2", "r3": None}], {}),
    ],
)
def test_shapes_of_wide_table(tmp_path, content, flags):
    found = read(write(tmp_path / "a", content), wide=True, **flags)
    assert (found.claims, found.rejects) == ([("a", "r1", 1.5), ("a", "r2", 2)], [])


def test_a_task_called_time_is_not_taken_for_the_header(tmp_path):
    found = read(write(tmp_path / "a.csv", "site,r1\na,1\ntime,2\n"), wide=True)
    assert found.claims == [("a", "r1", 1), ("time", "r1", 2)]


@pytest.mark.parametrize(
    ("content", "flags", "message"),
    [
        ("task,a,a\nt,1,2", {}, "2 columns called 'a'"),
        ("task\nt", {}, "no column of claims"),
        (WIDE, {"task": "site", "worker": "when"}, "drop --worker"),
        (WIDE, {"task": "a[].b"}, "cannot be used with a path"),
    ],
)
def test_a_wide_table_that_cannot_be_read(tmp_path, content, flags, message):
    with pytest.raises(InputError, match=message):
        read(write(tmp_path / "a.csv", content), wide=True, **flags)


def test_a_malformed_path_is_explained(tmp_path):
    with pytest.raises(InputError, match=r"found: task, worker, a\[\].*not a path, at character 2"):
        read(write(tmp_path / "a", [{"task": 1, "worker": 1, "a": [1]}]), value="a[.b")


@given(st.text('ab.[]"\\|*-0$ \0', max_size=12) | st.text("é \n=!", max_size=3))
def test_any_spelling_is_a_path_or_a_clear_error(spelling):
    try:
        assert all(parse(spelling))
    except InputError as error:
        assert "is not a path, at character" in str(error)


@given(st.lists(st.text(max_size=4).filter(lambda key: "." not in key), min_size=1, max_size=4))
def test_any_key_can_be_spelt(keys):
    assert parse(".".join(map(quote_key, keys)) + "[]") == ((*keys, Wildcard()),)


KEYS = st.sampled_from(["a", "b", "a.b", "A"])
LEAVES = (
    st.none() | st.booleans() | st.integers() | st.floats() | st.text('1,[{"\ud800', max_size=3)
)
DOCUMENTS = st.recursive(
    LEAVES,
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner) | inner.map(json.dumps)
    ),
    max_leaves=10,
)
STEPS = st.sampled_from([".a", ".b", "[]", "[0]", ".*", ".a*", ".$length", "|b"])
PATHS = st.builds(lambda key, steps: key + "".join(steps), KEYS, st.lists(STEPS, max_size=3))


@given(st.lists(st.dictionaries(KEYS, DOCUMENTS), min_size=1, max_size=3), st.tuples(*[PATHS] * 4))
def test_any_paths_through_any_documents_account_for_every_row(documents, paths):
    texts = [json.dumps(document).encode() for document in documents]
    reader = Reader(Mapping(*paths))
    parsed = reader.claims(JsonRecords(texts, "s", "line", range(len(texts))))
    batch, rejects = parsed.claims, reader.finish(parsed)
    assert reader.read == len(batch) + len(rejects) + reader.filtered >= len(documents)
