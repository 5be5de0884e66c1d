"""One set of checks, run against every way of giving claims to the engine."""

import inspect
import json
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

import qtf_stream as qtf
from qtf_stream.cli.main import qtf as commands
from qtf_stream.engine.options import SPECS
from tests.support import assert_same, frame, simulated, summary_of
from tests.support.processes import qtf_command

START = pd.Timestamp("2025-01-01", tz="UTC")
NEGATIVE = "value is negative, and the model is multiplicative"


class Found(NamedTuple):
    truths: pd.DataFrame
    rejects: list  # of (reason, task)

    @classmethod
    def of(cls, truths, rejects):
        tasks = (json.loads(record)["task"] for record in rejects.record)
        return cls(truths, sorted(zip(rejects.reason, tasks, strict=True)))


def by_fit(claims, options, folder):
    result = qtf.fit(claims, **options)
    return Found.of(result.truths, result.rejects)


def by_engine(claims, options, folder):
    engine = qtf.Engine(**options)
    rejects = engine.update(claims).rejects
    engine.finalize()
    return Found.of(engine.truths(), rejects)


def by_command(*command):
    def drive(claims, options, folder):
        claims.to_parquet(folder / "in.parquet")
        flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
        flags += ["--id", "id"] * ("id" in claims)
        qtf_command(*command, "in.parquet", *flags, "--out", "out", cwd=folder)
        lines = (folder / "out/rejects.jsonl").read_text().splitlines()
        summary = summary_of(folder / "out")
        assert (summary["read"], summary["rejected"]) == (len(claims), len(lines))
        rejects = pd.DataFrame(map(json.loads, lines), columns=["reason", "record"])
        return Found.of(pd.read_parquet(folder / "out/truths.parquet"), rejects)

    return drive


DRIVERS = {
    "fit()": by_fit,
    "Engine": by_engine,
    "qtf fit": by_command("fit"),
    "qtf run": by_command("run"),
    "qtf replay": by_command("replay"),
}


@pytest.fixture(params=[*DRIVERS, "cluster"])
def drive(request, tmp_path):
    driver = DRIVERS.get(request.param) or by_command("run", *request.getfixturevalue("two_shards"))
    return lambda claims, **options: driver(claims, options, tmp_path)


pytestmark = pytest.mark.filterwarnings("ignore:some rows were left out")


def growing_places():
    """Enough windows for some to leave memory, with errors that grow with the level."""
    return frame(
        [
            (f"place-{p}", f"w{k}", 10 * 1.4**p * share, START + pd.Timedelta(hours=hour))
            for hour in range(30)
            for p in range(20)
            for k, share in enumerate((0.8, 1, 1.2))
        ],
        "time",
    )


def test_a_negative_claim_is_taken_however_late_it_comes(drive):
    late = frame([("new", "w0", -5, START + pd.Timedelta(hours=33))], "time")
    found = drive(pd.concat([growing_places(), late]), window="1h", half_life="8h")
    assert found.rejects == [] and found.truths.claims.sum() == 1801
    assert found.truths.query("task == 'new'").truth.item() < 0


def test_an_early_negative_claim_makes_the_scale_additive(drive):
    early = frame([("new", "w1", -5, START)], "time")
    found = drive(pd.concat([early, growing_places()[:180]]), window="1h", half_life="8h")
    assert found.rejects == []
    assert found.truths.query("task == 'new'").truth.item() < 0


def test_each_bad_row_is_rejected_for_its_own_reason(drive):
    tomorrow = pd.Timestamp.now("UTC").floor("s") + pd.Timedelta(days=1)
    rows = [("good", "a", 5, START), ("good", "b", 7, START), ("blank", "a", np.nan, START)]
    rows += [("high", "a", 101, START), ("low", "a", -1, START), ("undated", "a", 5, pd.NaT)]
    claims = frame([*rows, ("future", "a", 5, tomorrow)], "time")
    found = drive(claims, method="robust-m", window="1h", bounds="-10,100")
    assert found.rejects == [
        ("dated in the future, by more than the maximum skew", "future"),
        ("no time, which a window or a half-life needs", "undated"),
        ("value is missing", "blank"),
        (NEGATIVE, "low"),
        ("value is outside the bounds, -10 to 100", "high"),
    ]
    assert found.truths[["task", "claims", "final"]].to_numpy().tolist() == [["good", 2, True]]


def test_clipping_comes_before_the_rule_on_negatives(drive):
    claims = frame([("low", "a", -3), ("high", "b", 250)])
    found = drive(claims, method="robust-m", bounds="0,100", out_of_bounds="clip")
    assert found.rejects == []
    assert dict(zip(found.truths.task, found.truths.truth, strict=True)) == pytest.approx(
        {"low": 0, "high": 100}
    )


def test_only_the_claims_that_count_decide_the_result(drive):
    """Redeliveries, superseded answers and corrected values leave no trace."""
    claims = simulated(tasks=60, workers=8)[0].drop(columns="time").assign(id=lambda c: c.index)
    superseded = claims[::7].assign(value=1, id=lambda c: c.id + 1000)
    rows = pd.concat([superseded, claims[::5].assign(value=9999), claims, claims[::3]])
    found = drive(rows, target_width=150)
    assert found.rejects == []
    assert_same(found.truths, qtf.fit(claims, target_width=150).truths, rtol=1e-4)


@pytest.mark.parametrize("name", SPECS)
def test_every_driver_takes_every_option_with_one_default(name):
    for function in (qtf.fit, qtf.Engine):
        assert inspect.signature(function).parameters[name].default == SPECS[name].default
    assert f"{name}: {SPECS[name].help}" in qtf.fit.__doc__
    for command in ("fit", "run", "replay"):
        (flag,) = (param for param in commands.commands[command].params if param.name == name)
        assert flag.to_info_dict()["default"] == SPECS[name].default


@pytest.mark.parametrize("function", [qtf.Engine, lambda **more: qtf.fit(frame([]), **more)])
def test_an_unknown_keyword_is_named(function):
    with pytest.raises(TypeError, match="halflife"):
        function(halflife="1h")


def test_a_rejected_claim_is_not_in_the_log(tmp_path):
    late = frame([("new", "w0", -5, START + pd.Timedelta(hours=33))], "time")
    pd.concat([growing_places(), late]).to_parquet(tmp_path / "in.parquet")
    flags = ["--method", "robust-m", "--window", "1h", "--state", "state"]
    qtf_command("run", "in.parquet", *flags, "--out", "out", cwd=tmp_path)
    (tmp_path / "state/snapshot.bin").unlink()
    qtf_command("export", "--state", "state", "--claims", "--out", "held", cwd=tmp_path)
    held = pd.read_parquet(tmp_path / "held/claims.parquet")
    assert len(held) and "new" not in set(held.task)
