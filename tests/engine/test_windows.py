"""Windows in the engine: edges, finality, refusals, bounds, memory and saving."""

from datetime import timedelta

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import qtf_stream as qtf
from qtf_stream.api import stream
from qtf_stream.engine.windows import lifecycle
from tests.support import by_key, frame, one_task
from tests.support.feeds import (
    KEY,
    LIVE,
    START,
    at,
    cycles,
    feed,
    live,
    reports,
    tally,
    tally_of,
)


def rows(*claims):
    return pd.DataFrame(claims)


def test_a_row_is_published_at_once_and_is_final_after_the_grace():
    engine = qtf.Engine(**LIVE)
    first = engine.update(rows(at("09:01"))).truths
    assert list(first) == [
        *("task", "truth", "lower", "upper", "claims"),
        *("window_start", "window_end", "final", "deleted"),
    ]
    edges = [pd.Timestamp(f"2025-01-01 09:0{minute}Z") for minute in (0, 5)]
    assert first[["window_start", "window_end", "final"]].to_numpy().tolist() == [[*edges, False]]
    assert not engine.update(rows(at("09:05"))).truths.final.any()
    assert engine.update(rows(at("09:04"))).rejects.empty
    closed = engine.update(rows(at("09:06"))).truths
    assert closed[closed.final][["window_start", "claims"]].to_numpy().tolist() == [[edges[0], 2]]
    late = engine.update(rows(at("09:02")))
    assert late.rejects.reason.tolist() == ["late: its window is final"] and late.truths.empty
    assert engine.truths().final.tolist() == [True, False]
    assert engine.latest().window_start.tolist() == [edges[1]]


def test_silence_closes_a_window_when_the_engine_is_polled(monkeypatch):
    clock = [1_800_000_000_000_000]
    monkeypatch.setattr(stream, "now", lambda: clock[0])
    engine = qtf.Engine(**LIVE)
    engine.update(rows(at("09:01")))
    for seconds, finals in ((290, []), (20, [True])):
        clock[0] += seconds * 1_000_000
        assert engine.update(rows()).truths.final.tolist() == finals


def test_disorder_within_one_update_loses_nothing():
    claims = reports(cycles(3, 50))
    engine = qtf.Engine(**LIVE)
    assert engine.update(claims.sample(frac=1, random_state=0)).rejects.empty
    assert tally_of(engine.truths()) == tally(claims)


def test_the_future_is_set_aside_and_a_fast_clock_makes_nobody_late():
    engine, now = qtf.Engine(window="1min", grace="30s"), pd.Timestamp.now("UTC")

    def reasons(ahead):
        return engine.update(rows(at("00:00") | {"time": now + pd.Timedelta(ahead)})).rejects.reason

    assert reasons("1D").str.contains("future").tolist() == [True]
    assert reasons("4min").empty and reasons("0s").empty
    assert engine.update(rows(at("00:00") | {"time": None})).rejects.reason[0].startswith("no time")


@pytest.mark.parametrize("left_memory", [False, True])
def test_corrections_reach_open_windows_and_not_final_ones(monkeypatch, left_memory):
    monkeypatch.setattr(lifecycle, "MATURE_CLAIMS", 1 if left_memory else 100)
    engine = qtf.Engine(**LIVE)
    engine.update(rows(at("09:01", 10, id="a"), at("09:02", 90, id="b"), at("09:03", 90, id="c")))
    engine.update(rows(at("09:02", 12, id="b")))
    engine.retract(rows({"id": "c"}))
    engine.update(rows(at("09:07", 30, id="d")))
    final = engine.truths()[:1]
    assert (final.claims[0], final.final[0]) == (2, True) and 10 <= final.truth[0] <= 12
    for changes in (
        engine.update(rows(at("09:01", 99, id="a"))),
        engine.retract(rows({"id": "a"})),
        engine.retract(rows(at("09:01", 10))),
    ):
        assert changes.rejects.reason[0].startswith("late") and changes.truths.empty
    gone = engine.retract(rows({"id": "d"})).truths
    assert gone[["deleted", "final"]].to_numpy().tolist() == [[True, False]]
    pd.testing.assert_frame_equal(engine.truths(), final)
    pd.testing.assert_frame_equal(engine.latest(), final)


def test_with_a_half_life_a_correction_still_reaches_a_claim_in_its_own_batch():
    engine = qtf.Engine(**LIVE, half_life="10min", id="id")
    engine.update(rows(at("09:00", id="held")))
    engine.update(rows(at("09:01", id="a"), at("09:30"), at("09:50", id="a")))
    assert engine.truths().claims.tolist() == [1, 1, 1]
    engine.update(rows(at("10:20"), at("10:40", id="a")))
    assert engine.truths().window_start.dt.strftime("%H:%M").tolist() == [
        "09:00",
        "09:30",
        "10:20",
        "10:40",
    ]


CLAIM = st.tuples(
    st.sampled_from("ab"),
    st.sampled_from(["u", "v", "w", ""]),
    st.sampled_from([0, 0, 1, 7, 50, 1e18]),
    st.integers(-9, 6),  # minutes from the last
    st.sampled_from([None, "x", "y", "z"]),
)


@settings(max_examples=50)
@given(
    st.lists(
        st.one_of(st.lists(CLAIM, max_size=5), st.sampled_from(["x", "y", "settle"])), max_size=14
    ),
    st.sampled_from(["auto", "robust-m", "qtf-a"]),
    st.sampled_from([None, "10min"]),
    st.sampled_from([1, 1000]),
)
def test_final_rows_never_change_and_the_changes_add_up(steps, method, half_life, mature):
    engine, clock, published = qtf.Engine(method, **LIVE, half_life=half_life, id="id"), START, {}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lifecycle, "MATURE_CLAIMS", mature)
        for step in [*steps, "finalize"]:
            if isinstance(step, list):
                claims = [(t, w, x, clock + timedelta(minutes=m), i) for t, w, x, m, i in step]
                changes = engine.update(frame(claims, "time", "id"))
                clock += timedelta(minutes=3)
            elif step in ("settle", "finalize"):
                changes = getattr(engine, step)()
            else:
                changes = engine.retract(rows({"id": step}))
            assert not changes.truths.duplicated(KEY).any()
            for row in changes.truths.itertuples():
                key = row.task, row.window_start
                assert not published.get(key, (False,))[-1]
                published[key] = row.truth, row.claims, row.final
                assert row.deleted or row.lower <= row.truth <= row.upper < np.inf
    held = {
        (r.task, r.window_start): (r.truth, r.claims, r.final) for r in engine.truths().itertuples()
    }
    assert held == {key: row for key, row in published.items() if row[1]}
    assert engine.truths().final.all()
    assert engine.latest().set_index("task").window_start.to_dict() == dict(sorted(held))


@pytest.mark.parametrize("method", ["qtf-a", "qtf-m", "median"])
def test_under_the_other_methods_a_window_is_just_a_task(method):
    claims = reports(cycles(5, 40), 4, workers=12)
    found = qtf.fit(claims, method, window="5min").truths
    renamed = claims.assign(task=claims.task + claims.window_start.astype(str))
    np.testing.assert_allclose(found.truth, qtf.fit(renamed, method).truths.truth, rtol=1e-9)
    assert found.final.all()


@pytest.mark.parametrize(("method", "named"), [("auto", True), ("auto", False), ("qtf-a", True)])
def test_final_windows_leave_memory_and_their_evidence_stays(method, named):
    claims = reports(cycles(50, 400), 5, workers=30).drop_duplicates([*KEY, "worker"])
    claims = claims.assign(id=claims.index, worker=claims.worker if named else "")
    engine, sizes = qtf.Engine(method, **LIVE), []
    for _, part in claims.groupby(np.arange(len(claims)) // 2000):
        engine.update(part)
        sizes.append(engine._estimator.store.nbytes)
    assert max(sizes[-10:]) <= 1.1 * max(sizes[:10])
    assert engine.truths().claims.sum() == len(claims)
    if named:
        engine.settle()
        ours, batch = by_key(engine.abilities()), by_key(qtf.fit(claims, method, **LIVE).abilities)
        assert ours.claims.equals(batch.claims)
        np.testing.assert_allclose(ours.bias, batch.bias, atol=1)


def test_retain_drops_old_final_rows():
    engine = qtf.Engine(**LIVE, retain="1h")
    feed(engine, reports(cycles(2, 60), 2), windows=5)
    engine.finalize()
    assert engine.truths().window_start.nunique() == 12


@pytest.mark.parametrize("snapshot", [True, False])
@pytest.mark.parametrize("options", [{}, {"half_life": "2h"}, {"method": "qtf-a"}])
def test_a_loaded_engine_carries_on_as_the_saved_one_would(tmp_path, snapshot, options):
    claims = reports(cycles(20, 80), 4, workers=30)
    claims.loc[::7, "worker"] = ""
    engine, half = qtf.Engine(**LIVE | options), len(claims) * 3 // 4
    feed(engine, claims[:half], windows=5)
    assert engine._estimator.store.counters.evicting
    engine.save(tmp_path)
    if not snapshot:
        (tmp_path / "snapshot.bin").unlink()
    loaded = qtf.Engine.load(tmp_path)
    for table in ("truths", "abilities", "latest"):
        ours, theirs = (getattr(one, table)() for one in (loaded, engine))
        key = [name for name in (*KEY, "worker") if name in ours]
        pd.testing.assert_frame_equal(
            *(t.sort_values(key, ignore_index=True) for t in (ours, theirs))
        )
    for one in (engine, loaded):
        assert len(one.update(claims[:1]).rejects) == 1
        feed(one, claims[half:], windows=5)
        one.finalize()
    both = loaded.truths().merge(engine.truths(), on=[*KEY, "claims"])
    assert len(both) == len(engine.truths())
    assert (both.truth_x - both.truth_y).abs().max() < (1e-9 if snapshot else 1)
    assert by_key(loaded.abilities()).claims.equals(by_key(engine.abilities()).claims)


def test_known_windows_are_pinned_and_go_on_correcting_after_they_are_final():
    claims = reports(cycles(20, 100), 4, workers=30)
    claims["value"] += 15
    early = claims[claims.time < START + pd.Timedelta("1h")].drop_duplicates(KEY)[::5]
    known = early[["task", "time", "true"]].rename(columns={"true": "truth"})
    found = live(claims, windows=5, known=known)
    pinned = found.merge(early[KEY])
    assert len(pinned) == len(known) and (pinned.truth == pinned.true).all()
    assert abs((found.truth - found.true)[-500:].mean()) < 2
    everywhere = qtf.fit(
        claims[:400], **LIVE, known=pd.DataFrame({"task": ["place-0"], "truth": [5]})
    )
    assert set(everywhere.truths.query("task == 'place-0'").truth) == {5}


@pytest.mark.parametrize("method", ["auto", "robust-m", "qtf-a", "sureal"])
@pytest.mark.parametrize(("rule", "counting"), [("reject", 2), ("clip", 4), ("allow", 4)])
def test_bounds(method, rule, counting):
    claims = pd.concat([one_task([99, 100, 130, 160]), one_task([0, 1, 2, 1]).assign(task="low")])
    engine = qtf.Engine(bounds=(0, 100), out_of_bounds=rule)
    reasons = engine.update(claims).rejects.reason.tolist()
    assert reasons == ["value is outside the bounds, 0 to 100"] * (4 - counting)
    found = qtf.fit(
        claims[claims.value <= 100] if rule == "reject" else claims,
        method,
        bounds=(0, 100),
        out_of_bounds=rule,
    ).truths
    for truths in (found, engine.truths()):
        assert truths.claims.tolist() == [counting, 4]
        assert truths[["truth", "lower", "upper"]].stack().between(0, 100).all()
        assert truths.truth.between(truths.lower, truths.upper).all()
    assert (engine.truths().upper > engine.truths().lower).all()


def test_a_negative_claim_is_clipped_before_a_multiplicative_model_sees_it():
    result = qtf.fit(one_task([-3, 0, 5]), "robust-m", bounds=(0, np.inf), out_of_bounds="clip")
    assert (result.truths.claims[0], result.truths.truth[0]) == (3, 0)


@pytest.mark.parametrize(
    "spelling",
    ["90min", "1h30min", "1.5 hours", "5400s", timedelta(minutes=90), pd.Timedelta("90min")],
)
def test_lengths_of_time_as_people_write_them(spelling):
    row = qtf.fit(rows(at("09:01")), window=spelling).truths.iloc[0]
    assert row.window_end - row.window_start == pd.Timedelta("90min")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"window": 300}, "with its unit"),
        ({"window": "0s"}, "above 0"),
        ({"window": "1M"}, "window is '1M'"),
        ({"grace": "-1min"}, "grace is"),
        ({"half_life": "soon"}, "half_life is"),
        ({"bounds": (5, 5)}, "a lower number and a higher"),
        ({"bounds": 100}, "a lower number and a higher"),
        ({"out_of_bounds": "drop"}, "reject, clip, allow"),
        ({"method": "median", "half_life": "1h"}, "has no half-life"),
        ({"bounds": (0, 1), "known": pd.DataFrame({"task": ["t"], "truth": [2]})}, "outside"),
        ({"window": "5min"}, "no time"),
    ],
)
def test_bad_options_name_their_cause(options, cause):
    with pytest.raises(qtf.InputError, match=cause):
        qtf.fit(one_task([1]), **options)
