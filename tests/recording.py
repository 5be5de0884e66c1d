"""Records every row that each driver publishes for two small simulated inputs.

A restructuring must reproduce these rows. After a deliberate change to the model, record again:

python -m tests.recording
"""

import json
import tempfile
from functools import partial
from pathlib import Path

import pandas as pd

import qtf_stream as qtf
from qtf_stream.evaluation.simulation.city import city
from qtf_stream.evaluation.simulation.simulator import Crowd
from tests.support import ROOT, simulated
from tests.support.processes import qtf_command

RECORDED = ROOT / "tests" / "recorded"
INPUTS = RECORDED / "inputs"  # kept as files, because NumPy's random streams may change

CROWD = "crowd.parquet --id id --retract-when op=undo --batch-size 150"
KNOWN = "--known known.csv --target-width 150"
CITY = "city.parquet --id id --window 5min --grace 1min --bounds 0,100 --batch-size 400"
COMMANDS = {
    "run": [f"run {CROWD} {KNOWN}"],
    "run-paper": [f"run {CROWD} --method qtf-a --repeats first"],
    "run-windows": [f"run {CITY} --out-of-bounds clip"],
    "replay": [f"replay {CROWD} --half-life 20min --time time"],
    "replay-windows": [f"replay {CITY} --half-life 4h"],
    "replay-resumed": [
        f"replay {CITY} --state STATE --until 2025-01-01T06:30:00Z",
        f"replay {CITY} --state STATE --finalize",
    ],
    "fit": [f"fit {CROWD} {KNOWN}"],
    "fit-paper": [f"fit {CROWD} --method qtf-m"],
    "fit-baseline": [f"fit {CROWD} {KNOWN} --method gtm"],
    "fit-windows": [f"fit {CITY}"],
    "fit-half-life": [f"fit {CITY} --half-life 4h"],
    "cluster": [f"run {CROWD} {KNOWN} --cluster local:2"],
    "cluster-windows": [f"run {CITY} --half-life 4h --cluster local:2"],
}


def _commands(lines):
    rows = []
    with tempfile.TemporaryDirectory() as state:
        for line in lines:
            arguments = [state if word == "STATE" else word for word in line.split()]
            shown = qtf_command(*arguments, "--out", "-", cwd=INPUTS).stdout
            rows += map(json.loads, shown.splitlines())
    return pd.DataFrame(rows).drop(columns="epoch")


def _engine():
    claims = pd.read_parquet(INPUTS / "city.parquet")
    engine = qtf.Engine(window="5min", grace="1min", bounds=(0, 100), half_life="4h")
    changes = [engine.update(claims[start : start + 300]) for start in range(0, len(claims), 300)]
    changes += [engine.retract(claims[-40::3]), engine.finalize()]
    return pd.concat(
        getattr(one, name).assign(table=name, revision=revision)
        for revision, one in enumerate(changes)
        for name in ("truths", "abilities", "rejects")
        if len(getattr(one, name))
    ).reset_index(drop=True)


SCENARIOS = {name: partial(_commands, lines) for name, lines in COMMANDS.items()}
SCENARIOS["engine"] = _engine


def published(scenario, path):
    """The scenario's rows, as they are once written to `path` and read back."""
    SCENARIOS[scenario]().to_parquet(path, compression="zstd")
    return pd.read_parquet(path)


def _make_inputs():
    """A crowd with corrections, retractions and bad rows; a city long enough to evict windows."""
    INPUTS.mkdir(parents=True)
    claims, truth = simulated(tasks=90, workers=12, gross_errors=0.03)
    claims = claims.assign(id=claims.index, op="add")
    claims["time"] = pd.Timestamp("2025-01-06", tz="UTC") + pd.to_timedelta(claims.id // 15, "min")
    claims.loc[::23, "worker"], claims.loc[5::97, "value"] = "", None
    claims.loc[claims.worker == "worker-03", "value"] = 400.0
    again = claims[::11].assign(id=lambda c: c.id + 1000, value=300)
    rows = [claims, again, claims[::17].assign(value=9), claims[::29].assign(op="undo")]
    pd.concat(rows).to_parquet(INPUTS / "crowd.parquet", index=False, compression="zstd")
    (0.8 * truth[:12]).round().rename("truth").to_csv(INPUTS / "known.csv")
    claims = city(Crowd(8, 15, 5), 85).claims.to_pandas()
    claims.loc[claims.id.str.endswith("7"), "worker"] = ""
    claims.loc[::211, "value"] = 140
    claims.to_parquet(INPUTS / "city.parquet", index=False, compression="zstd")


def main():
    if not INPUTS.exists():
        _make_inputs()
    for scenario in SCENARIOS:
        published(scenario, Path(RECORDED, f"{scenario}.parquet"))


if __name__ == "__main__":
    main()
