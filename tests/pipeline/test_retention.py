"""With `retain`, whatever has been silent for that long leaves memory, and nothing else does."""

import json
import signal

import numpy as np
import pandas as pd
import pytest

import qtf_stream as qtf
from tests.support import assert_same, by_key, simulated, stream
from tests.support.processes import Run, assign, at_call, qtf_command
from tests.support.serving import drop, serve

START = pd.Timestamp("2025-01-01", tz="UTC")
EARLY = {"qtf_stream.engine.windows.lifecycle.MATURE_CLAIMS": 100}
WINDOWS = {"window": "5min", "grace": "1min"}
FLAGS = ["--window", "5min", "--grace", "1min", "--retain", "1h"]


@pytest.fixture(autouse=True)
def early_eviction(monkeypatch):
    monkeypatch.setattr(*next(iter(EARLY.items())))


def turnover(windows, places=12, lasting=2, fresh_tasks=False):
    """Every half hour brings new places and new people. A few places have sensors that stay."""
    rng, rows = np.random.default_rng(0), []
    for w in range(windows):
        time = START + pd.Timedelta(minutes=5 * w)
        for p in range(places):
            age = "old" if p < lasting else w // 6
            task, truth = f"p{age}-{p}" + f"@{w}" * fresh_tasks, 50 + 9 * p + 20 * np.sin(w / 9)
            names = [f"w{age}-{(p + k) % 5}" for k in range(3)] + [""] * (p >= lasting)
            rows += [(task, name, truth + k + rng.normal(), time) for k, name in enumerate(names)]
    return pd.DataFrame(rows, columns=["task", "worker", "value", "time"])


def feed(engine, claims):
    return [engine.update(rows) for _, rows in claims.groupby("time")]


@pytest.mark.parametrize(
    "options",
    [
        WINDOWS,
        WINDOWS | {"fill": "15min", "horizon": "10min", "repeats": "mean"},
        WINDOWS | {"method": "qtf-a", "half_life": "30min"},
        {"close_after": "10min"},
        {},
        {"method": "qtf-m"},
    ],
)
def test_memory_is_bounded_and_the_changes_add_up_to_the_abilities(options):
    claims, sizes, changes = turnover(240, fresh_tasks="window" not in options), [], []
    engine = qtf.Engine(**options, retain="1h")
    for _, rows in claims.groupby("time"):
        changes.append(engine.update(rows).abilities)
        sizes.append(engine._estimator.store.nbytes)
    assert max(sizes[-60:]) <= 1.1 * max(sizes[30:90])
    abilities = engine.abilities()
    for names in (abilities.worker, engine.latest().task):
        ages = {name.partition("-")[0][1:] for name in names}
        assert {"old", "38", "39"} <= ages <= {"old", "36", "37", "38", "39"}
    last = pd.concat(filter(len, changes)).groupby("worker").tail(1).query("not deleted")
    assert_same(last.drop(columns="deleted"), abilities, rtol=0)


@pytest.mark.parametrize("options", [{}, {"fill": "15min", "horizon": "10min"}])
def test_dropping_names_that_never_return_changes_no_row(options):
    claims = turnover(80).iloc[::-1].sort_values("time", kind="stable")  # so slots are renumbered
    kept, dropped = (
        pd.concat(one.truths for one in feed(qtf.Engine(**WINDOWS, **options, retain=r), claims))
        .query("final")
        .sort_values(["window_start", "task"], ignore_index=True)
        for r in (None, "1h")
    )
    pd.testing.assert_frame_equal(dropped, kept, rtol=1e-9)


def test_a_name_that_returns_starts_afresh():
    engine, claims = qtf.Engine(**WINDOWS, retain="1h"), turnover(40)
    feed(engine, claims)
    back = claims[claims.time == START].assign(time=claims.time.max() + pd.Timedelta("5min"))
    engine.update(back)
    assert by_key(engine.abilities()).claims["w0-0"] == (back.worker == "w0-0").sum()
    assert "p0-5" in set(engine.latest().task)


def test_a_claim_some_hours_ahead_costs_no_source_its_record():
    engine, claims = qtf.Engine(**WINDOWS, retain="1h"), turnover(60, lasting=12)
    stray = claims[-1:].assign(time=START + pd.Timedelta("4h"))
    feed(engine, claims[: 36 * 20])
    feed(engine, stray)
    feed(engine, claims[36 * 20 :])
    assert engine.abilities().claims.sum() > 36 * 30


def test_without_windows_what_is_left_is_fitted_as_if_it_were_all():
    claims = turnover(60, fresh_tasks=True)
    known = pd.DataFrame({"task": ["p0-3@0"], "truth": [80.0]})
    undated = pd.DataFrame({"task": "undated", "worker": ["a", "b"], "value": [1.0, 2.0]})
    engine = qtf.Engine(retain="1h", known=known)
    engine.update(undated)
    assert not any(changes.truths.deleted.any() for changes in feed(engine, claims))
    engine.settle()
    left = claims[(claims.time >= START + pd.Timedelta("3h30min")) | (claims.task == "p0-3@0")]
    assert_same(engine.truths(), qtf.fit(pd.concat([undated, left]), known=known).truths, 1e-3)


def test_without_windows_neither_disorder_nor_a_stray_date_drops_a_task():
    claims, _ = simulated(tasks=300)
    claims["time"] = START + pd.to_timedelta(np.arange(len(claims)) % 1000, "h")
    engine = qtf.Engine(retain="20D")
    stream(engine, claims.sample(frac=1, random_state=0), 100)
    engine.update(claims[:1].assign(task="stray", time=START + pd.Timedelta("300D")))
    assert engine.truths().claims.sum() == len(claims) + 1


def test_without_windows_a_run_writes_its_own_tasks_before_any_is_dropped(tmp_path):
    claims = turnover(80, fresh_tasks=True)
    command = ["run", "in", "--retain", "1h", "--batch-size", 46, "--state", "s", "--out", "out"]
    for part, earliest in ((claims[: 46 * 40], 0), (claims[46 * 60 :], 27)):
        drop(tmp_path, part)
        qtf_command(*command, cwd=tmp_path)
        kept = set(part.task) | set(claims.task[46 * earliest : 46 * 40])
        assert set(pd.read_parquet(tmp_path / "out/truths.parquet").task) == kept
    (tmp_path / "s/snapshot.bin").unlink()
    assert set(qtf.Engine.load(tmp_path / "s").truths().task) == kept


def published(text):
    """The last row of each key that has one, from JSON Lines."""
    rows = pd.DataFrame(map(json.loads, text.splitlines())).sort_values("revision", kind="stable")
    key = ["table", "task", "worker", "window_start"]
    rows = rows.groupby(key, dropna=False).tail(1).query("not deleted")
    return rows.drop(columns=["epoch", "revision"]).sort_values(key, ignore_index=True)


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    """Some names come back after two hours, so it matters just when they were dropped."""
    claims, folder = turnover(44), tmp_path_factory.mktemp("retention")
    claims[["task", "worker"]] = claims[["task", "worker"]].replace(
        {"^(.)4-": r"\g<1>0-", "^(.)6-": r"\g<1>3-"}, regex=True
    )
    claims.to_parquet(folder / "claims.parquet")
    command = ["replay", folder / "claims.parquet", *FLAGS, "--finalize", "--out", "-"]
    shown = qtf_command(*command, "--state", folder / "state", rig=(assign, EARLY)).stdout
    assert '"deleted":true' in shown
    return command, published(shown)


@pytest.mark.parametrize("when", ["before", "after"])
def test_a_kill_at_an_expiry_changes_nothing(tmp_path, undisturbed, when):
    (command, expected), rewrite = undisturbed, "qtf_stream.state.journal.Journal.rewrite"
    command = [*command, "--state", tmp_path]
    killed = Run(*command, rig=(at_call, rewrite, 2, when, "die", EARLY)).wait(-signal.SIGKILL)
    shown = killed.stdout + qtf_command(*command, rig=(assign, EARLY)).stdout
    pd.testing.assert_frame_equal(published(shown), expected, rtol=1e-9)


@pytest.mark.parametrize("flags", [FLAGS, ["--retain", "1h"]])
def test_a_service_forgets_them_too(tmp_path, flags):
    claims = turnover(51, fresh_tasks=flags != FLAGS)
    client = serve(tmp_path, *flags, "--batch-size", 46, rig=(assign, EARLY))
    for start, end in ((0, 24), (24, 47), (47, 48), (48, 51)):
        drop(tmp_path, claims[46 * start : 46 * end])
        client.until_read(46 * end)

    def oldest(table, key, **query):
        return min(name[1] for name in client.column(table, key, limit=1000, **query))

    client.run.until(lambda: oldest("abilities", "worker") == "5")
    assert oldest("truths", "task", latest="true") == "5"
