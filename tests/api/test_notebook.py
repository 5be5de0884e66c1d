"""What a notebook does: its own column names, Polars, plots, HTML and a progress bar."""

import pickle
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib import dates, pyplot
from matplotlib.figure import Figure

import qtf_stream as qtf
from tests.support import assert_same, frame
from tests.support.feeds import KEY, LIVE, at, cycles, reports

NAMES = {"task": "site", "worker": "who", "value": "count.total", "time": "when"}
pyplot.switch_backend("agg")


@pytest.fixture
def claims():
    return reports(cycles(3, 12), 3, workers=8)


def drawn(axes):
    return {line.get_label(): line for line in [*axes.lines, *axes.collections, *axes.patches]}


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.from_pandas])
def test_columns_go_by_their_own_names_in_claims_and_the_other_tables(claims, kind, tmp_path):
    truth = claims.groupby(KEY, as_index=False).true.first().rename(columns={"true": "truth"})
    tables = {
        "known": truth[::9],
        "task_table": pd.DataFrame({"task": ["place-0"], "capacity": 200}),
    }
    own = {name: kind(table.rename(columns=NAMES)) for name, table in tables.items()} | NAMES | LIVE
    renamed = kind(claims.rename(columns=NAMES).assign(value="a decoy"))
    expected = qtf.fit(claims, **tables, **LIVE).truths
    pd.testing.assert_frame_equal(qtf.fit(renamed, **own).truths, expected)

    (engine := qtf.Engine(**own)).update(renamed[:50])
    engine.save(tmp_path)
    (engine := qtf.Engine.load(tmp_path, **NAMES)).update(renamed[50:])
    engine.finalize()
    pd.testing.assert_frame_equal(
        *(r.sort_values(KEY, ignore_index=True) for r in (engine.truths(), expected))
    )
    ours = qtf.evaluate(renamed, kind(truth.rename(columns=NAMES)), methods="auto", **own)
    assert ours.mae.equals(qtf.evaluate(claims, truth, methods="auto", **tables, **LIVE).mae)


def test_polars_types_and_a_lazy_frame():
    rows = {"task": [7, 7, 8], "worker": ["a", "b", None], "value": [1, 3, 5]}
    table = pl.DataFrame(rows, {"task": pl.UInt8, "worker": pl.Categorical, "value": pl.Int16})
    truths = qtf.fit(table, "mean").truths
    assert truths.astype({"task": int}).set_index("task").truth.to_dict() == {7: 2, 8: 5}
    with pytest.raises(TypeError, match=r"LazyFrame.*\.collect\(\)"):
        qtf.fit(table.lazy())


@pytest.mark.parametrize(
    ("keywords", "message"),
    [({"task": "nowhere"}, "no column 'nowhere'.*task="), ({"value": pd.Series([1])}, "name of a")],
)
def test_a_wrong_column_is_explained(claims, keywords, message):
    with pytest.raises(qtf.InputError, match=message):
        qtf.fit(claims, **keywords)


def test_an_id_column_that_drops_claims_draws_one_warning():
    rows = frame(
        [("a", "ann", 1, 1), ("a", "bob", 3, 1), ("b", "ann", 5, 2), ("b", "bob", 7, 2)], "id"
    )
    for call in (qtf.fit, lambda rows: qtf.evaluate(rows.assign(task="a"), methods="mean")):
        with pytest.warns(UserWarning, match="id=False") as caught:
            call(pd.concat([rows, rows.assign(worker="cy", id=9)[:1]]))
        assert len(caught) == 1 and caught[0].filename == __file__
    assert qtf.fit(rows, id=False).truths.claims.tolist() == [2, 2]
    assert qtf.fit(rows, id="id").truths.claims.tolist() == [1, 1]
    assert qtf.fit(rows, id=["id", "worker"]).truths.claims.tolist() == [2, 2]

    engine = qtf.Engine(window="5min")
    engine.update(pd.DataFrame([at("09:00", worker="loop", id=1)] * 2))  # sent twice,
    engine.update(pd.DataFrame([at("09:01", 7, worker="loop", id=1)]))  # and corrected
    with warnings.catch_warnings(record=True, action="always") as caught:
        for clock in ("09:05", "09:10"):
            engine.update(pd.DataFrame([at(clock, worker="loop", id=1)]))
    assert [(one.filename, "id=False" in str(one.message)) for one in caught] == [(__file__, True)]


def test_a_plot_of_a_place_has_its_claims_estimate_and_interval(claims):
    (engine := qtf.Engine(**LIVE)).update(claims)
    result = pickle.loads(pickle.dumps(qtf.fit(claims, **LIVE)))
    counted = claims[claims.task == "place-1"].drop_duplicates([*KEY, "worker"], keep="last")
    for source, truths in ((result, result.truths), (engine, engine.truths())):
        parts = drawn(source.plot("place-1", axes := Figure().add_subplot()))
        rows = truths[truths.task == "place-1"].sort_values("window_start")
        assert parts["Estimate"].get_ydata()[::3].tolist() == rows.truth.tolist()
        assert sorted(parts["Claims"].get_ydata()) == sorted(counted.value)
        band = parts["Interval"].get_paths()[0].vertices
        assert np.ptp(band[:, 1]) == rows.upper.max() - rows.lower.min()
        assert band[:, 0].min() == dates.date2num(rows.window_start.min())
        axes.figure.canvas.draw()


def test_a_plot_of_a_task_is_of_the_claims_as_they_were_fitted():
    claims = frame([(7, r"$\frac$", 4), (7, "bob", 9), (8, "bob", 100)])
    result = qtf.fit(claims)
    claims.loc[0, "value"] = -1
    axes = result.plot(7)
    assert drawn(axes)["Claims"].get_xdata().tolist() == [4, 9]
    assert drawn(axes)["Estimate"].get_xdata()[0] == result.truths.truth[0]
    axes.figure.canvas.draw()
    pyplot.close(axes.figure)
    with pytest.raises(qtf.InputError, match="no task '77'; give one such as '7'"):
        result.plot(77)


def test_the_html_forms_are_short_and_escaped():
    claims = frame([(f"<b>{k}", "<script>", k) for k in range(500)])
    engine = qtf.Engine()
    assert "0 claims" in engine._repr_html_()
    engine.update(claims)
    for html in (engine._repr_html_(), qtf.fit(claims)._repr_html_()):
        assert len(html) < 3000 and "5 of 500 rows" in html
        assert "&lt;script&gt;" in html and "<script" not in html and "<b>" not in html


def test_a_progress_bar_is_shown_when_asked_for_and_changes_nothing(claims, capsys):
    quiet = qtf.fit(claims)
    assert capsys.readouterr() == ("", "")
    assert_same(qtf.fit(claims, progress=True).truths, quiet.truths)
    assert "Fitting" in (shown := capsys.readouterr()).err and not shown.out
