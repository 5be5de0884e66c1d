"""From Python: bad rows are set aside, and a bad table changes nothing."""

import json
from datetime import UTC, date, datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import qtf_stream as qtf
from qtf_stream.claims.batch import NO_TIME
from qtf_stream.claims.cells import arrays, columns
from tests.support import assert_same, frame, simulated


@pytest.mark.parametrize(
    ("task", "value", "reason"),
    [
        ("t", None, "value is missing"),
        ("t", np.nan, "value is missing"),
        ("t", pd.NA, "value is missing"),
        ("t", " ", "value is missing"),
        ("t", "many", "value is not a number"),
        ("t", "1,5,", "value is not a number"),
        ("t", "1,234", "value could have a decimal mark or a thousands separator"),
        ("t", True, "value is not a number"),
        ("t", [1], "value is not a number"),
        ("t", b"\xff", "value is not a number"),
        ("t", np.inf, "value is infinite"),
        ("t", "-Infinity", "value is infinite"),
        ("t", 10**400, "value is infinite"),
        ("t", 1e101, "value is beyond 1e100 in size"),
        ("t", -1, "value is negative, and the model is multiplicative"),
        (None, 1, "no task"),
        ("", 1, "no task"),
        ("\ud800", 1, "task, worker or id is not UTF-8 text"),
    ],
    ids=lambda cell: ascii(cell)[:20],
)
def test_a_bad_row_is_rejected_and_the_rest_go_on(task, value, reason):
    rows = [("a", "w", 1.5), (task, "culprit", value), ("b", "w", 2)]
    claims = pd.DataFrame(rows, columns=["task", "worker", "value"], dtype=object)
    changes = qtf.Engine("robust-m").update(claims)
    assert changes.truths.task.tolist() == ["a", "b"]
    assert changes.rejects[["origin", "reason"]].to_numpy().tolist() == [["claims, row 1", reason]]
    assert json.loads(changes.rejects.record[0])["worker"] == "culprit"
    with pytest.warns(UserWarning, match=reason):
        assert qtf.fit(claims, "qtf-m").rejects.equals(changes.rejects)


def test_fit_refuses_input_of_which_every_row_is_rejected():
    with pytest.raises(qtf.InputError, match="2 rejected: value is missing"):
        qtf.fit(frame([("a", "w", None), ("b", "w", None)]))


@pytest.mark.parametrize(
    ("spoil", "error", "message"),
    [
        (
            lambda c: c.rename(columns={"worker": "user"}),
            qtf.InputError,
            r"no column 'worker' \(found: task, user, value, time\).*--worker",
        ),
        (lambda c: c.drop(columns="value"), qtf.InputError, "no column 'value'"),
        (lambda c: pd.concat([c, c.task], axis=1), qtf.InputError, "2 columns called 'task'"),
        (lambda c: c.to_dict("records"), TypeError, "pass a pandas DataFrame or an Arrow table"),
    ],
)
def test_a_failed_update_leaves_the_engine_as_it_was(spoil, error, message):
    claims, _ = simulated()
    engine, twin = qtf.Engine(), qtf.Engine()
    for each in (engine, twin):
        each.update(claims[:3000])
    with pytest.raises(error, match=message):
        engine.update(spoil(claims[3000:4000]))
    assert engine.update(claims[4000:]).truths.equals(twin.update(claims[4000:]).truths)
    assert engine.abilities().equals(twin.abilities())


@pytest.mark.parametrize(
    "options", [{"method": "best"}, {"repeats": "any"}, {"level": 90}, {"offset": -1}]
)
def test_a_bad_option_is_named(options):
    with pytest.raises(qtf.InputError, match=next(iter(options))):
        qtf.Engine(**options)


def test_other_shapes_of_table_give_the_same_answer():
    claims, _ = simulated(tasks=50, workers=10)
    expected = qtf.fit(claims).truths
    table = pa.Table.from_pandas(claims)
    for shape in (
        claims.rename(columns={"value": "label"}),
        claims.rename(columns=lambda name: f" {name.title()}"),
        claims.astype({"task": "category", "worker": object, "value": "Int32"}),
        claims.astype({"value": str}).set_index(claims.worker.rename("index")),
        claims.convert_dtypes(dtype_backend="pyarrow"),
        table,
        table.to_batches()[0],
        pa.concat_tables([table[:7], table[7:]]),
        table.set_column(0, "task", table["task"].cast(pa.string_view())),
        table.set_column(2, "value", table["value"].cast(pa.decimal128(9, 2))),
    ):
        assert_same(qtf.fit(shape).truths, expected)


@pytest.mark.parametrize(
    ("ids", "expected"),
    [
        (["007", "7", "NA"], ["007", "7", "NA"]),
        ([7, 2**62 + 1], ["7", str(2**62 + 1)]),
        ([7.0, 1e15, 0.5], ["7", "1000000000000000", "0.5"]),
        (pd.array([7, 2**62 + 1], "Int64"), ["7", str(2**62 + 1)]),
        ([7, "x", 2**70, 8.0], ["7", "x", str(2**70), "8"]),
        (pd.Categorical([7, "x"]), ["7", "x"]),
    ],
)
def test_ids_are_text(ids, expected):
    result = qtf.fit(pd.DataFrame({"task": ids, "worker": ids, "value": 1}))
    assert result.truths.task.tolist() == result.abilities.worker.tolist() == expected


def test_each_empty_worker_is_a_different_one():
    result = qtf.fit(frame([("t", "", 1), ("t", None, 2), ("t", "", 3), ("t", "w", 4)]))
    assert result.truths.claims.tolist() == [4]
    assert result.abilities.worker.tolist() == ["w"]


MOMENT = datetime(2024, 5, 14, 9, 0, 10, tzinfo=UTC)
SECONDS = int(MOMENT.timestamp())


@pytest.mark.parametrize(
    "cell",
    [
        MOMENT,
        MOMENT.replace(tzinfo=None),
        "2024-05-14T09:00:10Z",
        "2024-05-14 11:00:10+02:00",
        " 2024-05-14T09:00:10.000000001 ",
        SECONDS,
        SECONDS * 1e3,
        SECONDS * 10**6,
        str(SECONDS * 10**9),
    ],
    ids=repr,
)
def test_times_are_utc_microseconds(cell):
    for column in (pa.array([cell, None]), arrays.from_objects([cell, None, "soon"])):
        micros, bad = columns.times(column)
        assert list(micros[:2]) == [SECONDS * 10**6, NO_TIME]
        assert list(bad) == [False, False, True][: len(bad)]


def test_a_zone_in_a_frame_is_honoured():
    times = [MOMENT, MOMENT.replace(hour=8)]
    early = frame([("t", "w", 1, times[1])], "time").astype({"time": "datetime64[ns, Asia/Tokyo]"})
    engine = qtf.Engine()
    engine.update(frame([("t", "w", 2, times[0])], "time"))
    assert engine.update(early).truths.empty


def test_an_impossible_time_is_rejected():
    times = pa.array([SECONDS, 10**16], pa.timestamp("s"))
    table = pa.table({"task": ["a", "b"], "worker": ["w", "w"], "value": [1, 2], "time": times})
    assert qtf.Engine().update(table).rejects.origin.tolist() == ["claims, row 1"]


cells = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(),
    st.text("0123456789.eE+-:T naif٣", max_size=12),
    st.binary(max_size=3),
    st.sampled_from([Decimal("1.5"), date(2024, 5, 14), MOMENT, [], {"a": 1}]),
)


@given(st.lists(st.tuples(cells, cells, cells, cells), min_size=1, max_size=5))
def test_every_row_is_a_claim_or_a_reject(rows):
    claims = pd.DataFrame(rows, columns=["task", "worker", "value", "time"], dtype=object)
    changes = qtf.Engine(repeats="all").update(claims)
    assert changes.truths.claims.sum() + len(changes.rejects) == len(rows)
    assert np.isfinite(changes.truths.truth).all()
