"""Numbers and times as people write them, and what settles those with two meanings."""

from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from qtf_connectors.files.source import FileSource
from qtf_stream import InputError, fit
from qtf_stream.claims.batch import NO_TIME
from qtf_stream.claims.cells import arrays, columns
from qtf_stream.claims.cells.dates import to_zone
from qtf_stream.claims.cells.numbers import read_numbers
from qtf_stream.claims.grid import Grid
from qtf_stream.cli.wiring import read_answers
from qtf_stream.pipeline.protocols import RunContext
from tests.support.processes import qtf_command
from tests.support.reading import read, write


def table(path, values, times=None, delimiter=","):
    rows = zip(values, times or [""] * len(values), strict=True)
    lines = ["task,worker,value,time".replace(",", delimiter)]
    lines += [delimiter.join(["t", "w", f'"{value}"', f'"{time}"']) for value, time in rows]
    return write(path / "a.csv", "\n".join(lines) + "\n")


def seconds(*parts):
    return datetime(*parts, tzinfo=UTC).timestamp()


NUMBERS = {
    **dict.fromkeys(["1,234.5", "1.234,5", "1 234,5", "1\u202f234.5", "1'234.5", "1234,5"], 1234.5),
    **{"45%": 45, "4,5 %": 4.5, "\u22123": -3, "1,23,456": 123456, "1.234.567": 1234567},
    **{"0,123": 0.123, "1,5E+03": 1500, ",5": 0.5, "007": 7, "1.234": 1.234},
    **dict.fromkeys(["1,2,3", "12,34.5", "1 2", "3-5", "$5", "5 m", "%", ",", "0x10", "1_0"]),
}


@pytest.mark.parametrize("cell", NUMBERS)
def test_a_number(cell):
    (value,), (bad,) = columns.numbers(pa.array([cell]))
    assert (None if bad else value) == NUMBERS[cell]


@pytest.mark.parametrize("size", [1, 1000])
@pytest.mark.parametrize(
    ("cells", "flags", "values"),
    [
        (["1,234", "1.234", "2,5", "3,5"], {}, [1.234, 1234, 2.5, 3.5]),
        (["1,234", "1.234", "2.5"], {}, [1234, 1.234, 2.5]),
        (["1.234", "2.345,5"], {}, [1234, 2345.5]),
        (["21,100", "21,5"], {}, [21.1, 21.5]),
        ([*["21.100"] * 50, "21.5"], {}, [*[21.1] * 50, 21.5]),
        ([*["1,234"] * 50, "1,234.5"], {}, [*[1234] * 50, 1234.5]),
        ([*["1,234"] * 200, *["0,123"] * 10], {}, [*[1.234] * 200, *[0.123] * 10]),
        (["21.100", "21,5"], {"decimal": "."}, [21.1, 21.5]),
        (["1,234", "1,000,000"], {}, [1234, 1e6]),
        (["1.234", "2,5", *["2.5"] * 10], {}, [1.234, *[2.5] * 11]),
        (["1,234", "7"], {"decimal": ","}, [1.234, 7]),
        (["1,234", "2,5"], {"decimal": "."}, [1234, 2.5]),
    ],
)
def test_the_column_or_the_flag_settles_a_number(tmp_path, cells, flags, values, size):
    assert read(table(tmp_path, cells), size=size, **flags).values == values


@pytest.mark.parametrize(
    ("cells", "delimiter"),
    [
        (["1,234", "7"], ","),
        (["1.234", "7"], ";"),
        (["1.234", "2,5", "2.5"], ","),
        (["21.100", "21,5"], ","),
        (["21.100", "21,5"], "\t"),
        (["21,100", "21.5"], ";"),
    ],
)
def test_a_number_in_doubt_is_refused_with_its_flag(tmp_path, cells, delimiter):
    file = table(tmp_path, cells, delimiter=delimiter)
    with pytest.raises(InputError, match=f"a.csv, row 2.*'{cells[0]}'.*--decimal"):
        read(file)
    (reason,) = read(file, service=True).reasons
    assert "--decimal" in reason
    assert len(read(file, missing=(cells[0],)).claims) < len(cells)


@pytest.mark.parametrize("size", [1, 1000])
@pytest.mark.parametrize(
    ("cell", "strays", "delimiter"),
    [
        ("21.100", ["21,5"] * 12, ","),
        ("21.100", ["21,5"], ";"),
        ("21.100", ["21.5"], ";"),
        ("21.100", ["1.234,5"], ","),
        ("1,234", ["2,5"], ","),
        ("21,100", ["21.5"] * 2, ","),
    ],
)
def test_stray_cells_do_not_settle_a_column(tmp_path, cell, strays, delimiter, size):
    file = table(tmp_path, [*strays, *[cell] * 30], delimiter=delimiter)
    with pytest.raises(InputError, match=f"row {len(strays) + 2}.*'{cell}'.*--decimal"):
        read(file, size=size)


def test_semicolons_back_up_a_decimal_comma(tmp_path):
    assert read(table(tmp_path, ["1.204", "987,5"], delimiter=";")).values == [1204, 987.5]
    file = table(tmp_path, [*["21,100"] * 30, "21,5"], delimiter=";")
    assert read(file).values == [*[21.1] * 30, 21.5]


def test_one_comma_does_not_rescale_known_answers(tmp_path):
    file = str(write(tmp_path / "a.csv", 'task,truth\na,21.100\nb,"21,5"\n'))
    with pytest.raises(InputError, match=r"row 2.*'21.100'.*--decimal"):
        read_answers(file)
    assert read_answers(file, flags={"decimal": "."}) == {"a": 21.1, "b": 21.5}
    claims = pd.DataFrame({"task": ["a"], "worker": "w", "value": 1.0})
    with pytest.raises(InputError, match=r"row 0.*'21.100'.*does not settle it$"):
        fit(claims, known=pd.read_csv(file, dtype=str))


def test_a_typed_number_is_never_in_doubt(tmp_path):
    values = (1.234, "1.234", "2,5", "3,5")
    records = [{"task": "t", "worker": "w", "value": value} for value in values]
    assert read(write(tmp_path / "a.jsonl", records)).values == [1.234, 1234, 2.5, 3.5]
    for cells in (pa.array([Decimal("1.234")]), arrays.from_objects([Decimal("1.234"), "x"])):
        assert read_numbers(cells, lambda: ",")[0][0] == 1.234


def test_the_evidence_may_be_far_ahead_or_already_committed(tmp_path):
    filler = 25_000
    times = ["25/04/2024", *[""] * filler, "03/04/2024"]
    file = table(tmp_path, ["1.234", *["1"] * filler, "2.345,5"], times)
    assert read(file, size=10_000).values[0] == 1234
    first = next(FileSource([str(file)], RunContext()).deliveries(filler, {}))
    assert read(file, positions=first.positions).times == [None, seconds(2024, 4, 3)]


def test_a_pipe_that_contradicts_what_was_assumed_is_refused(tmp_path):
    text = table(tmp_path, ["1.234", "2.345,5"]).read_bytes()
    assert "t,w,1234," in qtf_command("claims", "-", "--repeats", "all", stdin=text).stdout
    assert "--decimal" in qtf_command("claims", "-", "--batch-size", 1, stdin=text, code=2).stderr
    text = table(tmp_path, [1, 2], ["03.04.2024", "04.25.2024"]).read_bytes()
    refused = qtf_command("claims", "-", "--batch-size", 1, stdin=text, code=2)
    assert "--date-order" in refused.stderr


@pytest.mark.parametrize("size", [1, 1000])
@pytest.mark.parametrize("cells", [["21.100", "21,5"], ["21,5", "21.100"]])
def test_one_cell_does_not_rescale_a_pipe(tmp_path, cells, size):
    text = table(tmp_path, cells).read_bytes()
    refused = qtf_command("claims", "-", "--batch-size", size, stdin=text, code=2)
    assert "--decimal" in refused.stderr and "21100" not in refused.stdout


@pytest.mark.parametrize(
    "cell",
    [
        "2024-05-14 21:00:00 UTC",
        "2024-05-14T23:00+0200",
        "2024-05-14T21:00:00Z/2024-05-14T22:00:00Z",
        "2024-05-14T21:00:00/PT5M",
        "2024-05-14T23:00:00+02:00[Europe/Paris]",
        "2024-05-14 21:00:00.0 +0000 UTC",
        "20240514210000",
        "20240514T210000Z",
        "2024/05/14 9:00:00 PM",
        "2024/05/14 11:00:00 pm GMT+2",
        "5/14/24 21:00",
        "14.05.2024, 21:00:00",
        "14-May-2024 21:00",
        "May 14th, 2024 9:00 p.m.",
        "Tue May 14 14:00:00 PDT 2024",
        "Tue, 14 May 2024 21:00:00 GMT",
        "Tue May 14 2024 23:00:00 GMT+0200 (Central European Summer Time)",
    ],
)
def test_a_time(cell):
    assert columns.times(pa.array([cell]))[0] == seconds(2024, 5, 14, 21) * 1e6


@pytest.mark.parametrize(
    "cell",
    [
        *("09:00", "May 2024", "31/02/2024", "13/13/2024", "2024-05-14 13:00 PM", "03/04/2024"),
        *("2024-05-14 09:00 CST", "2024-05-14+02:00", "PT5M/2024-05-14", "1e30", "inf"),
    ],
)
def test_what_is_not_surely_a_time_is_bad(cell):
    assert [part.tolist() for part in columns.times(pa.array([cell]))] == [[NO_TIME], [True]]


@pytest.mark.parametrize(
    ("times", "flags", "first"),
    [
        (["03/04/2024", "25/04/2024"], {}, (2024, 4, 3)),
        (["03/04/2024", "04/25/2024"], {}, (2024, 3, 4)),
        (["03/04/2024", "04/04/2024"], {"date_order": "mdy"}, (2024, 3, 4)),
        (["03.04.2024", "04/04/2024"], {}, (2024, 4, 3)),
        (["20240403", "20240404"], {}, (2024, 4, 3)),
        (["2024-01-01 09:00", "2024-01-01"], {"timezone": "Europe/Oslo"}, (2024, 1, 1, 8)),
        (["2024-07-01 09:00", "1"], {"timezone": "Europe/Oslo"}, (2024, 7, 1, 7)),
        (["2024-07-01 09:00Z", "2024-07-01"], {"timezone": "-05:30"}, (2024, 7, 1, 9)),
        (["2024-01-01 09:00 CST", "1"], {"timezone": "Asia/Shanghai"}, (2024, 1, 1, 1)),
    ],
)
def test_the_column_or_a_flag_settles_a_time(tmp_path, times, flags, first):
    for size in (1, 1000):
        found = read(table(tmp_path, [1, 2], times), size=size, **flags)
        assert (found.times[0], found.rejects) == (seconds(*first), [])


@pytest.mark.parametrize("others", [[], ["25/04/2024", "04/25/2024"]])
def test_a_date_in_doubt_is_refused_with_its_flag(tmp_path, others):
    times = ["03/04/2024", *others]
    with pytest.raises(InputError, match=r"row 2.*'03/04/2024'.*--date-order"):
        read(table(tmp_path, [1] * len(times), times))


@pytest.mark.parametrize(("cell", "stray"), [("03/04", "13/04"), ("03.04", "04.13")])
def test_a_stray_date_does_not_settle_a_column(tmp_path, cell, stray):
    times = [f"{day}{day[2]}2024" for day in [*[cell] * 30, stray]]
    with pytest.raises(InputError, match=r"row 2.*--date-order"):
        read(table(tmp_path, [1] * len(times), times))


def test_the_thirteenth_settles_the_days_before_it(tmp_path):
    found = read(table(tmp_path, [1] * 13, [f"{day}/04/2024" for day in range(1, 14)]))
    assert found.times == [seconds(2024, 4, day) for day in range(1, 14)]


def test_an_hour_that_the_clocks_skip_or_repeat_is_rejected(tmp_path):
    times = ["2024-03-31 02:30", "2024-10-27 02:30", "2024-10-27 02:30 CET"]
    found = read(table(tmp_path, [1, 2, 3], times), timezone="Europe/Oslo")
    assert found.times == [seconds(2024, 10, 27, 1, 30)]
    assert ["change of the clocks" in reason for reason in found.reasons] == [True, True]


def test_a_spreadsheet_s_day_numbers_are_pointed_out(tmp_path, caplog):
    read(table(tmp_path, [1, 2], [10, 45426]))
    assert not caplog.text
    read(table(tmp_path, [1], [45426.375]))
    assert "format them as dates" in caplog.text


@pytest.mark.parametrize("name", ["Mars/Base", "Europe", "../x", "+99:00", ""])
def test_an_unknown_zone_is_named(name):
    with pytest.raises(InputError, match="--timezone"):
        to_zone(name)


def test_known_answers_may_be_as_messy_as_claims(tmp_path):
    text = "Gold\n\nTask;Truth;Time\nZoë;1.234;03/04/2024 02:00\nb;2,5;25/04/2024 02:00\nc\n"
    file = str(write(tmp_path / "a.csv", text.encode("cp1252")))
    assert read_answers(file, flags={"decimal": "."}) == {"Zoë": 1234, "b": 2.5}
    timed = read_answers(file, Grid(1), {"timezone": "+02:00"})
    assert timed["Zoë", seconds(2024, 4, 3) * 1e6] == 1234
    file = str(write(tmp_path / "b.csv", "task;truth;time\na;1,234;soon\n"))
    with pytest.raises(InputError, match=r"row 2.*--decimal"):
        read_answers(file)
    assert read_answers(file, flags={"decimal": ","}) == {"a": 1.234}
    with pytest.raises(InputError, match="row 2: the time is"):
        read_answers(file, Grid(1), {"decimal": ","})


@given(
    st.lists(st.text("0123456789.,'% -+eE\u2212\xa0", max_size=9) | st.text(max_size=4), max_size=3)
)
def test_any_text_is_a_number_or_is_bad_whatever_is_beside_it(cells):
    for mark in (".", ",", "", None):
        values, bad, _ = read_numbers(pa.array(cells, pa.string()), lambda mark=mark: mark)
        alone = [read_numbers(pa.array([cell]), lambda mark=mark: mark)[0][0] for cell in cells]
        np.testing.assert_array_equal(values, alone)
        assert np.isnan(values[bad]).all()
        assert all(not cell.strip() for cell in np.array(cells, object)[np.isnan(values) & ~bad])


@given(st.integers(-(10**12), 10**12), st.integers(0, 4), st.sampled_from([",.", ".,", " ,", "'."]))
def test_any_number_is_read_back_in_any_style(digits, places, style):
    number = Decimal(digits).scaleb(-places)
    cell = f"{number:,f}".translate(str.maketrans(",.", style))
    assert columns.numbers(pa.array([cell, *[f"0{style[1]}5"] * 2]))[0][0] == float(number)


PIECES = ["2024", "0001", "9999", "12", "31", "0", "-", "/", ".", ":", " ", "T", "Z", "+", "May"]
PIECES += ["PM", "PDT", "(", ")", "٣", "0001-01-01", "9999-12-31", "1/2/2024", " 23:59", "+23"]


@given(st.lists(st.lists(st.sampled_from(PIECES), max_size=7).map("".join) | st.text(max_size=4)))
def test_any_text_is_a_time_or_is_bad(cells):
    micros, bad = columns.times(pa.array(cells, pa.string()), to_zone("Pacific/Auckland"))
    assert (micros[bad] == NO_TIME).all()
    assert all(not cell.strip() for cell in np.array(cells, object)[(micros == NO_TIME) & ~bad])


STYLES = ["%Y-%m-%dT%H:%M:%S%z", "%a, %d %b %Y %H:%M:%S %z", "%d/%m/%Y %I:%M:%S %p %z"]


@given(st.integers(0, 2**32), st.integers(-48, 56), st.sampled_from(STYLES))
def test_any_time_is_read_back_in_any_style(epoch, quarters, style):
    time = datetime.fromtimestamp(epoch, timezone(timedelta(minutes=15 * quarters)))
    assert columns.times(pa.array([time.strftime(style), "31/01/2024"]))[0][0] == epoch * 10**6


def test_a_column_of_epoch_times_may_hold_a_compact_date():
    micros, bad = columns.times(pa.array([1715677210.5, None, 20240514, 20240231, 20240514.5]))
    expected = [1715677210.5e6, NO_TIME, seconds(2024, 5, 14) * 1e6, NO_TIME, 20240514.5e6]
    assert (micros.tolist(), bad.tolist()) == (expected, [False, False, False, True, False])


SAVERS = {
    "csv": lambda rows, path: rows.to_csv(path),
    "jsonl": lambda rows, path: rows.to_json(path, orient="records", lines=True),
    "parquet": lambda rows, path: rows.to_parquet(path),
    "xlsx": lambda rows, path: rows.to_excel(path),
}
NUMERIC_TIMES = {
    20240514: seconds(2024, 5, 13, 22),
    20240514090010: seconds(2024, 5, 14, 7, 0, 10),
    20241399: 20241399,
    1715677210: 1715677210,
    1715677210000: 1715677210,
    1715677210000000: 1715677210,
}


@pytest.mark.parametrize("kind", [int, float])
@pytest.mark.parametrize("ending", SAVERS)
def test_a_number_is_the_same_time_in_every_format(tmp_path, ending, kind):
    rows = pd.DataFrame({"task": "t", "worker": "w", "value": 1, "time": map(kind, NUMERIC_TIMES)})
    SAVERS[ending](rows, tmp_path / f"a.{ending}")
    for size in (1, 1000):
        assert read(tmp_path, size=size, timezone="+02:00").times == list(NUMERIC_TIMES.values())


@pytest.mark.parametrize("time", [20240514, 20240514.0, Decimal("20240514.00"), 20240514000000])
def test_a_compact_date_in_a_data_frame(time):
    rows = pd.DataFrame({"task": ["t"], "worker": "w", "value": 1.0, "time": time})
    for claims in (rows, pa.table(rows)):
        starts = fit(claims, window="1h").truths.window_start
        assert starts.tolist() == [datetime(2024, 5, 14, tzinfo=UTC)]
