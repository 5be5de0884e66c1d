"""Tables of tasks and of workers: how they are read, and what they do to the results."""

import numpy as np
import openpyxl
import pandas as pd
import pytest

import qtf_stream as qtf
from qtf_stream.cli.wiring import read_lookups
from tests.support import assert_same, by_key, frame, simulated
from tests.support.feeds import LIVE
from tests.support.sensors import panel, wave

PLACES = pd.DataFrame({"task": ["lot"], "capacity": [400]})
UNITS = pd.DataFrame({"worker": ["loop", "sign", "app"], "unit": ["count", "free", "percent"]})
MODELS = pytest.mark.parametrize("timing", [{}, LIVE], ids=["crowd", "windows"])
ROWS = {
    "A 1": {"name": "Café", "capacity": 1200, "latitude": 51.5074, "longitude": -0.1278},
    "007": {"capacity": 85},
}


def now(rows):
    return frame([(*row, "2025-01-01T09:00:00Z") for row in rows], "time")


def workers(**columns):
    return pd.DataFrame(columns | {"worker": np.atleast_1d(columns["worker"])})


@pytest.mark.parametrize(
    "text",
    [
        "task,name,capacity,latitude,longitude\nA 1,Café,1200,51.5074,-0.1278\n007,,85,,\n",
        "Car parks\n\n Task ;NAME;Capacity;Latitude;Longitude;\r\n"
        "A 1; Café ;1 200;51,5074;-0,1278;\r\n;;;;;\r\n007;;85;;;\r\n",
        "\ufeffcapacity\ttask\tlongitude\tlatitude\tname\n"
        "1200\tA 1\t-0.1278\t51.5074\tCafé\n85\t007\n",
    ],
)
def test_a_table_is_read_as_people_save_it(tmp_path, text):
    (file := tmp_path / "places.csv").write_text(text)
    assert read_lookups({"task_table": str(file)})["task_table"].rows == ROWS


def test_a_spreadsheet_is_a_table_too(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes on the next sheet"])
    sheet = book.create_sheet()
    sheet.append(["Task", "Name", "Capacity", "Latitude", "Longitude"])
    sheet.append(["A 1", "Café", 1200, 51.5074, -0.1278])
    sheet.append(["007", None, 85])
    book.save(file := tmp_path / "places.xlsx")
    assert read_lookups({"task_table": str(file)})["task_table"].rows == ROWS


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("task", "task,capcity\na,1\n", "header row: 'capcity' is not a column.*capacity"),
        ("task", "place,capacity\na,1\n", "needs the column task"),
        ("task", "task,capacity\na,1\nb,2\na,1\n", "row 4: 'a' is listed already, at .*row 2"),
        ("task", "task,capacity\na,1\n,2\n", "row 3: the task is missing"),
        ("task", "task,capacity\na,0\n", "row 2: the capacity is '0', not a number above 0"),
        ("task", "task,capacity\na,5\nb,many\n", "row 3: the capacity is 'many'"),
        ("task", "task,latitude\na,151.2\n", "row 2: the latitude is '151.2'"),
        ("task", "task;capacity;latitude\na;1.200;51.5074\n", "row 2: .*thousands separator"),
        ("task", "task,capacity\n", "lists no task"),
        ("worker", "worker,unit\na,count\nb,spaces\n", "row 3: the unit is 'spaces', not one of"),
        ("worker", "worker,precision\na,-1\n", "row 2: the precision is '-1'"),
        ("worker", "worker,bias,scale\na,500,multiplicative\n", "row 2: .*is a logarithm"),
    ],
)
def test_a_fault_is_an_error_that_says_where(tmp_path, name, text, message):
    (file := tmp_path / "table.csv").write_text(text)
    with pytest.raises(qtf.InputError, match=message):
        read_lookups({f"{name}_table": str(file)})


@MODELS
def test_three_units_agree(timing):
    claims = now([("lot", "loop", 100), ("lot", "sign", 300), ("lot", "app", 25), ("x", "y", 900)])
    rows = by_key(qtf.fit(claims, task_table=PLACES, worker_table=UNITS, **timing).truths)
    assert list(rows.truth) == pytest.approx([100, 900]) and rows.percent.lot == pytest.approx(25)
    assert np.isnan(rows.percent.x) and rows.columns[-1] == "percent"


def test_a_worker_who_is_listed_under_another_spelling_gets_a_warning(caplog):
    qtf.fit(now([("lot", "Sign ", 300), ("lot", "ann", 1)]), task_table=PLACES, worker_table=UNITS)
    (warning,) = caplog.messages
    assert warning.startswith("'Sign ' is not in its table, but 'sign' is")


def test_a_unit_needs_a_capacity():
    claims = now([("lot", "sign", 300), ("street", "sign", 3)])
    with pytest.raises(qtf.InputError, match="worker_table, row 1: the unit free needs"):
        qtf.fit(claims, worker_table=UNITS)
    changes = qtf.Engine(task_table=PLACES, worker_table=UNITS).update(claims)
    (reject,) = changes.rejects.itertuples()
    assert reject.origin == "claims, row 1" and "needs a capacity" in reject.reason


@pytest.mark.parametrize("policy", ["reject", "clip", "allow"])
@pytest.mark.parametrize("options", [{}, LIVE, {"method": "qtf-a"}, {"method": "mean"}])
@pytest.mark.filterwarnings("ignore:some rows were left out")
def test_a_capacity_does_what_bounds_do(options, policy):
    claims, options = panel(wave(40), [-4, 0, 5], noise=3), options | {"out_of_bounds": policy}
    claims = claims if "window" in options else claims.assign(task=claims.index // 3)
    table = pd.DataFrame({"task": claims.task.unique(), "capacity": 85})
    ours, theirs = (
        qtf.fit(claims, **options, **one) for one in ({"task_table": table}, {"bounds": (0, 85)})
    )
    pd.testing.assert_frame_equal(ours.truths.drop(columns="percent"), theirs.truths)
    assert len(ours.rejects) == len(theirs.rejects) and (ours.truths.truth > 84).any()


@MODELS
@pytest.mark.parametrize("method", ["auto", "robust-a", "robust-m"])
@pytest.mark.parametrize("belief", [{"bias": 20}, {"bias": np.log(1.2), "scale": "multiplicative"}])
def test_a_lone_claim_is_corrected_by_a_starting_belief(timing, method, belief):
    options = {"method": method, "worker_table": workers(worker="a", **belief), **timing}
    claims = now([("lot", "a", 120)])
    for found in (qtf.fit(claims, **options), qtf.Engine(**options).update(claims)):
        assert found.truths.truth[0] == pytest.approx(100, abs=0.5)
        bias, scale = found.abilities.loc[0, ["bias", "scale"]]
        assert bias == pytest.approx(20 if scale == "additive" else np.log(1.2), rel=0.1)


@MODELS
def test_a_believed_precision_weighs_a_claim_and_evidence_outweighs_a_wrong_belief(timing):
    table = workers(worker=["s0", "s1"], precision=[100, 0.01], claims=20)
    found = qtf.fit(now([("lot", "s0", 50), ("lot", "s1", 60)]), worker_table=table, **timing)
    assert found.truths.truth[0] < 53.5
    claims = panel(wave(600), [0, 0, 0, 0, 0])
    claims = claims if timing else claims.assign(task=claims.index // 5)
    wrong = workers(worker="s0", bias=15, claims=10**9)
    found = qtf.fit(claims, "robust-a", worker_table=wrong, **timing)
    assert abs(by_key(found.abilities).bias.s0) < 5
    assert np.abs(found.truths.truth - wave(600))[-100:].mean() < 1.5


def test_an_earlier_runs_abilities_help_sparse_claims(tmp_path):
    claims, truth = simulated(tasks=2000, workers=30)
    qtf.fit(claims[:7500]).abilities.to_parquet(tmp_path / "abilities.parquet")
    sparse, table = claims[7500::5], pd.read_parquet(tmp_path / "abilities.parquet")
    found = (qtf.fit(sparse, worker_table=one).truths.set_index("task") for one in (table, None))
    helped, alone = ((rows.truth / truth - 1).abs().mean() for rows in found)
    assert helped < 0.8 * alone


@MODELS
def test_a_references_claims_are_known_answers(timing):
    truth = wave(200)
    claims = panel(truth, [8, 10, 12]).drop(columns="window_start")
    claims = claims if timing else claims.assign(task=claims.index // 3)
    counts = claims[::30].assign(worker="warden", value=truth[::10])
    known = counts.rename(columns={"value": "truth"})
    table, options = workers(worker="warden", role="Reference"), {"method": "robust-a", **timing}
    ours = qtf.fit(pd.concat([claims, counts]), worker_table=table, **options).truths
    theirs = qtf.fit(claims, known=known, **options).truths
    assert (ours.truth - theirs.truth).abs().max() < 0.05 and np.array_equal(
        ours.upper[::10], truth[::10]
    )
    assert np.abs(ours.truth - truth)[100:].mean() < 1

    engine = qtf.Engine(worker_table=table, **options)
    assert engine.update(counts[:1]).truths.loc[0, ["lower", "upper"]].tolist() == [truth[0]] * 2
    assert engine.update(claims[:3]).truths.truth[0] == truth[0]
    assert engine.retract(counts[:1]).truths.truth[0] > truth[0] + 5


def test_an_ignored_workers_claims_are_filtered_out():
    claims = simulated(tasks=50, workers=8)[0]
    found = qtf.fit(claims, worker_table=workers(worker="worker-3", role="ignore"))
    assert_same(found.truths, qtf.fit(claims[claims.worker != "worker-3"]).truths)
    assert found.rejects.empty


def test_the_papers_methods_take_no_belief():
    with pytest.raises(qtf.InputError, match="row 0: qtf-a takes no reference and no starting"):
        qtf.fit(now([("lot", "a", 1)]), "qtf-a", worker_table=workers(worker="a", bias=1))


def test_a_point_beside_another_column_s_decimal_commas_is_not_guessed():
    table = pd.DataFrame({"task": ["a"], "capacity": "1.250", "latitude": "52,48"})
    with pytest.raises(qtf.InputError, match=r"1\.250"):
        qtf.Engine(task_table=table)


def test_the_times_of_known_answers_are_never_lost_in_silence(caplog):
    claims = frame([("lot", "ann", 5, f"2025-01-01T09:{m}:00Z") for m in (10, 20)], "time")

    def truths(**column):
        known = pd.DataFrame({"task": ["lot"], "truth": 7} | column)
        engine = qtf.Engine(known=known, **LIVE)
        return (engine.update(claims).truths.truth == 7).tolist()

    assert truths(**{"Window Start": "2025-01-01 09:10"}) == [True, False] and not caplog.text
    assert truths(Date="2025-01-01 09:10") == [True, True] and "rename it" in caplog.text
    assert truths(time=45_658.38) == [False, False] and "spreadsheet's day numbers" in caplog.text
