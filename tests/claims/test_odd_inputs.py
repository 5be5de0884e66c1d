"""Files in the odd shapes that real systems write: each is read rightly, or refused by name."""

import csv
import io
import json
import shlex
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pyarrow.parquet.encryption as encryption
import pytest

import qtf_stream as qtf
from tests.support.processes import qtf_command
from tests.support.reading import write

HEAD = "task,worker,value,time\n"
BOXES = [{"value": {"labels": [label]}} for label in ("bus", "tree", "bus")]
PICTURES = json.dumps(
    [{"image": "p", "marks": [{"by": 1, "result": []}, {"by": 2, "result": BOXES}]}]
)
LOTS = json.dumps({"4": {"now": {"free": 9}}, "5": {"now": {"free": 9}}})
SERIES = {"room": "gym", "index": ["2024-05-14 09:00", "2024-05-14 09:05"]}
SERIES = json.dumps(SERIES | {"series": [{"by": "a", "v": [1, 2]}, {"by": "b", "v": [3, 4]}]})
BUSES = [
    {"task": "t1", "worker": "b", "value": "FULL"},
    {"task": "t2", "worker": "b", "value": "empty"},
]
DAYS = [{"task": "a", "worker": "w", "value": k, "time": 19857 + k} for k in (0, 1)]
DB2 = "task;worker;value;time\na;w;1;2024-05-14-08.35.00.000000\n"
PLACES = "when,Quay,Mall\n2024-05-14 09:00,12,340\n2024-05-14 09:15,15,322\n"
TYPES = [
    {
        "field": "value",
        "name": "org.apache.kafka.connect.data.Decimal",
        "parameters": {"scale": "2"},
    },
    {"field": "time", "name": "io.debezium.time.Date"},
]
CHANGE = {"schema": {"fields": [{"field": "after", "fields": TYPES}]}}
CHANGE["payload"] = {"after": {"task": "a", "value": "EJo=", "time": 19857}}
ANNOTATED = (
    "#datatype,string,long,double,string,string\n,result,table,_value,room,sensor\n,,0,12,gym,cam\n"
    "\n#datatype,string,long,double,string,string\n,result,table,_value,floor,room\n,,0,30,2,lab\n"
)

# The file, the flags, and its claims as TASK WORKER VALUE [TIME], with times on 14 May 2024.
READ = {
    "compact times": (f"{HEAD}a,w,1,202405140900\n", "", "a w 1 09:00"),
    "a Debezium decimal and date": (
        [CHANGE],
        "--task payload.after.task --worker '' --value payload.after.value "
        "--time payload.after.time",
        "a - 42.5 00:00",
    ),
    "days since 1970": (DAYS, "--time-format epoch-days", "a w 0 00:00, a w 1 2024-05-15T00:00"),
    "hour 24": (
        f"{HEAD}a,w,1,2024-05-13 24:00:00\na,w,2,13/05/2024 24:15\n",
        "",
        "a w 1 00:00, a w 2 00:15",
    ),
    "a second table": (
        ANNOTATED,
        "--task room --worker sensor --value _value",
        "gym cam 12, lab - 30",
    ),
    "R's NA": (
        '"task","worker","value"\n"a",NA,1\n"a",NA,2\n"a","NA",3\n',
        "",
        "a - 1, a - 2, a NA 3",
    ),
    "NA with no quoting": (f"{HEAD}a,NA,1,\n", "", "a NA 1"),
    "words": (BUSES, "--value-map full=100 --value-map EMPTY=0", "t1 b 100, t2 b 0"),
    "the file's name": ("count\n3\n", "--task $file --worker '' --value count", "quay - 3"),
    "a repeated hour": (
        HEAD + "".join(f"a,w,{k},2024-10-27 {at}\n" for k, at in enumerate(["02:00", "02:30"] * 2)),
        "--timezone Europe/Berlin",
        ", ".join(f"a w {k} 2024-10-27T0{k // 2}:{k % 2 * 3}0" for k in range(4)),
    ),
    "a spelling of its own": (DB2, "--time-format %Y-%m-%d-%H.%M.%S.%f", "a w 1 08:35"),
    "an inner object's keys": (
        [{"dev": "gym", "payload": {"wifi": 10, "ble": 12}}],
        "--wide --task dev --value payload.*",
        "gym wifi 10, gym ble 12",
    ),
    "a column for each place": (
        PLACES,
        "--wide --task $column --worker '' --time when",
        "Quay - 12 09:00, Mall - 340 09:00, Quay - 15 09:15, Mall - 322 09:15",
    ),
    "two stars": ("task,1(n),2(s),1-ok\nx,1,2,0\n", "--wide --value *(*)", "x 1(n) 1, x 2(s) 2"),
}
# The file, the body of `claims(record)`, and the claims.
TRANSFORMED = {
    "a count by label": (
        PICTURES,
        "return [dict(task=record['image'], worker=m['by'], value=sum("
        "'bus' in box['value']['labels'] for box in m['result'])) for m in record['marks']]",
        "p 1 0, p 2 2",
    ),
    "tags in a cell": (
        'tags,time,mean\n"task=gym,worker=cam",1715677200000000000,12\n',
        "yield dict((tag.split('=') for tag in record['tags'].split(',')), "
        "value=record['mean'], time=record['time'])",
        "gym cam 12 09:00",
    ),
    "keys that are places": (
        LOTS,
        "return [dict(task=k, worker='', value=v['now']['free']) for k, v in record.items()]",
        "4 - 9, 5 - 9",
    ),
    "an omitted zero": ([{"task": "a", "worker": "w"}], "yield {'value': 0} | record", "a w 0"),
    "range codes": (
        f"{HEAD}a,u,1150,\na,v,10,\n",
        "yield record | {'value': {'1150': 30.5}.get(record['value'], record['value'])}",
        "a u 30.5, a v 10",
    ),
    "a shared index": (
        SERIES,
        "return [dict(task=record['room'], worker=s['by'], value=v, time=t) "
        "for s in record['series'] for v, t in zip(s['v'], record['index'])]",
        "gym a 1 09:00, gym a 2 09:05, gym b 3 09:00, gym b 4 09:05",
    ),
}
# The file, the flags, and what the message names.
REFUSED = {
    "a count with --where": (
        PICTURES,
        "--task image --worker marks[].by --value marks[].result.$length "
        "--where marks[].result[].value.labels[]=bus",
        "--transform",
    ),
    "days as seconds": (DAYS, "--window 1d", "--time-format"),
    "a date or an epoch time": (f"{HEAD}a,w,1,2024051409\n", "", "--time-format"),
    "keys by a star": (LOTS, "--task * --worker '' --value *.now.free", "--transform"),
    "words with no map": (BUSES, "", "--value-map"),
    "missing is not 0": ([BUSES[0] | {"value": None}], "", "value is missing"),
    "a shared index by path": (
        SERIES,
        "--task room --worker series[].by --value series[].v[] --time index[]",
        "--transform",
    ),
    "an unlisted spelling": (DB2, "", "--time-format"),
    "places taken for workers": (PLACES, "--wide --time when", "--task '$column'"),
}


def run(folder, content, flags, code=0):
    name = "quay.csv" if isinstance(content, str) and content[0] not in "[{" else "quay.json"
    arguments = [content if hasattr(content, "name") else write(folder / name, content)]
    return qtf_command(
        "claims", *arguments, "--repeats", "all", *shlex.split(flags), code=code, cwd=folder
    )


def assert_claims(done, expected):
    found = [
        (
            row["task"],
            row["worker"] or "-",
            float(row["value"]),
            *map(pd.Timestamp, filter(None, [row.get("time")])),
        )
        for row in csv.DictReader(io.StringIO(done.stdout))
    ]
    wanted = [
        (task, worker, float(value), *(pd.Timestamp(f"2024-05-14T{t}"[-16:] + "Z") for t in time))
        for task, worker, value, *time in map(str.split, expected.split(", "))
    ]
    assert sorted(found) == sorted(wanted)
    assert "rejected:" not in done.stderr


@pytest.mark.parametrize("case", READ)
def test_it_is_read_rightly(case, tmp_path):
    content, flags, expected = READ[case]
    assert_claims(run(tmp_path, content, flags), expected)


@pytest.mark.parametrize("case", TRANSFORMED)
def test_a_transform_reads_what_no_flag_can(case, tmp_path):
    content, body, expected = TRANSFORMED[case]
    write(tmp_path / "t.py", f"def claims(record):\n    {body}\n")
    assert_claims(run(tmp_path, content, "--transform t.py:claims"), expected)


@pytest.mark.parametrize("case", REFUSED)
def test_what_is_ambiguous_is_refused_with_the_remedy(case, tmp_path):
    content, flags, remedy = REFUSED[case]
    assert remedy in run(tmp_path, content, flags, code=2).stderr


def test_a_record_that_the_transform_fails_on_costs_only_itself(tmp_path):
    body = (
        "    print('noise')\n    yield record\n    yield record | {'value': 6 / record['value']}\n"
    )
    write(tmp_path / "t.py", f"def claims(record):\n{body}")
    records = [{"task": task, "worker": "w", "value": n} for task, n in (("a", 0), ("b", 2))]
    done = run(tmp_path, records, "--transform t.py:claims")
    assert "noise" not in done.stdout and '"a"' not in done.stdout and done.stdout.count("\n") == 3
    assert "1 rejected: the transform failed: ZeroDivisionError: division by zero" in done.stderr
    for spelling in ("t.py", "none.py:claims", "t.py:other"):
        assert "--transform" in run(tmp_path, records, f"--transform {spelling}", code=2).stderr


class PlainKeys(encryption.KmsClient):
    def wrap_key(self, key, _):
        return key.hex()


ROWS = {"task": ["a", "b"], "worker": ["w", "w"], "value": [1, 2]}


def test_an_encrypted_column_matters_only_if_it_is_needed(tmp_path):
    table, file = pa.table(ROWS | {"plate": ["x", "y"]}), tmp_path / "a.parquet"
    settings = encryption.EncryptionConfiguration(
        footer_key="f", column_keys={"c": ["plate"]}, plaintext_footer=True, double_wrapping=False
    )
    factory = encryption.CryptoFactory(lambda _: PlainKeys())
    keys = factory.file_encryption_properties(encryption.KmsConnectionConfig(), settings)
    pq.write_table(table, file, encryption_properties=keys)
    assert_claims(run(tmp_path, file, ""), "a w 1, b w 2")
    assert "plate" in run(tmp_path, file, "--worker plate", code=2).stderr


def test_a_footer_that_counts_no_rows_is_not_believed(tmp_path):
    pq.write_table(pa.table(ROWS), file := tmp_path / "a.parquet")
    # In Thrift's compact form: the count of rows, and then a list of one row group.
    file.write_bytes(file.read_bytes().replace(b"\x16\x04\x19\x1c\x19", b"\x16\x00\x19\x1c\x19"))
    assert pq.read_metadata(file).num_rows == 0
    assert_claims(run(tmp_path, file, ""), "a w 1, b w 2")


def test_a_time_past_the_year_9999_costs_nothing_else_in_its_struct(tmp_path):
    times = pa.array([10**18, 1715677200 * 10**6], pa.timestamp("us"))
    struct = pa.StructArray.from_arrays([pa.array([4, 5]), times], ["n", "at"])
    pq.write_table(pa.table(ROWS | {"r": struct}), file := tmp_path / "a.parquet")
    assert_claims(run(tmp_path, file, "--value r.n"), "a w 4, b w 5")
    assert "1 rejected: time" in run(tmp_path, file, "--value r.n --time r.at").stderr


@pytest.mark.filterwarnings("ignore:.*rejected")
def test_categories_and_string_views_are_text():
    rows = ROWS | {"value": [1.0, None]}
    views = pd.DataFrame(rows).astype({"task": pd.ArrowDtype(pa.string_view())})
    for claims in (
        pl.DataFrame(rows).cast({"task": pl.Categorical, "worker": pl.Enum(["w"])}),
        views,
    ):
        result = qtf.fit(claims)
        assert list(result.truths.task) == ["a"] and len(result.rejects) == 1


def test_local_days_are_windows():
    times = [f"2024-05-{day} {hour}:00-07:00" for day in (14, 15) for hour in ("08", "19")]
    claims = pd.DataFrame(
        {"task": "a", "worker": [*"vwvw"], "value": [100, 104, 300, 296], "time": times}
    )
    truths = qtf.fit(claims, window="1d", calendar="America/Los_Angeles").truths
    assert list(truths.window_start) == [datetime(2024, 5, day, 7, tzinfo=UTC) for day in (14, 15)]
    assert list(truths.truth) == pytest.approx([102, 298], abs=2)


def test_truths_follow_the_two_sources_that_agree():
    rows = [(f"t{n}", w, 100 - n if w == "c" else n) for n in (10, 50, 90) for w in "abc"]
    truths = qtf.fit(pd.DataFrame(rows, columns=["task", "worker", "value"])).truths
    assert list(truths.truth) == pytest.approx([10, 50, 90], abs=5)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("sound", "faulty", "flag"),
    [
        (2, lambda x, k: x + k / 2, "drifting"),
        (2, lambda x, k: 3333, "stuck"),
        (1, lambda x, k: 0, "stuck"),
    ],
)
def test_one_faulty_sensor_does_not_move_the_truth(sound, faulty, flag, seed):
    rng, truth = np.random.default_rng(seed), 50 + 30 * np.sin(np.arange(96) / (6 + seed))
    rows = [
        ("site", worker, round(value), 1715677200 + 300 * k)
        for k, x in enumerate(truth)
        for worker, value in [
            *((f"s{n}", x + rng.normal()) for n in range(sound)),
            ("bad", faulty(x + rng.normal(), k)),
        ]
    ]
    result = qtf.fit(pd.DataFrame(rows, columns=["task", "worker", "value", "time"]), window="5min")
    assert np.abs(result.truths.truth - truth).mean() < 2
    assert result.abilities.set_index("worker").flag.dropna().to_dict() == {"bad": flag}
