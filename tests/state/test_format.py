"""Today's code saves everything under the names and types that the release used."""

import json
import sqlite3
import tarfile
from contextlib import closing

import pyarrow as pa
import pytest

from qtf_stream.state.format import VERSION
from tests.release import EARLY_EVICTION, RELEASED
from tests.support import simulated
from tests.support.processes import assign, qtf_command
from tests.support.states import edit_fact

# Their keys are data, such as reasons and folders, or are added to as options are.
OPEN_ENDED = {"counts", "reasons", "delivered", "settings"}


def keys_in(value, path):
    yield path
    if isinstance(value, dict) and path[-1] not in OPEN_ENDED:
        for key, inner in value.items():
            yield from keys_in(inner, (*path, key))


def saved_names(state):
    """Read with SQLite and Arrow alone."""
    with closing(sqlite3.connect(state / "state.sqlite")) as sql:
        names = set(sql.execute("SELECT sql FROM sqlite_master"))
        for kind, key, text in sql.execute("SELECT kind, key, json FROM facts"):
            names.update(keys_in(json.loads(text), (kind, key.partition(":")[0])))
        for part, data in sql.execute("SELECT name, arrow FROM parts"):
            names.update((part, f.name, str(f.type)) for f in pa.ipc.open_stream(data).schema)
    return {name for name in names if "resume" not in name}  # a file's optional byte offset


@pytest.mark.parametrize("scenario", ["plain", "windowed"])
def test_a_new_state_has_the_names_of_a_released_one(tmp_path, scenario):
    with tarfile.open(RELEASED / f"v{VERSION}-{scenario}.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    (tmp_path / "state").rename(tmp_path / "released")
    (tmp_path / "known.csv").write_text("task,truth\ntask-00,500\n")
    command = json.loads((tmp_path / "command.json").read_text())
    command += ["--known", "known.csv"] * (scenario == "plain")
    qtf_command(*command, "--out", "out", cwd=tmp_path, rig=(assign, EARLY_EVICTION))
    assert saved_names(tmp_path / "state") == saved_names(tmp_path / "released")


RUN = ["run", "in.parquet", "--state", "state", "--out", "-"]


def save_with_header_edited(folder, old, new):
    simulated(tasks=5)[0].to_parquet(folder / "in.parquet")
    qtf_command(*RUN, cwd=folder)
    edit_fact(folder / "state", "header", lambda text: text.replace(old, new))


def test_an_option_that_is_newer_than_the_state_has_its_default_there(tmp_path):
    save_with_header_edited(tmp_path, '"offset": null, ', "")
    refused = qtf_command(*RUN, "--offset", "1", cwd=tmp_path, code=2)
    assert "was made with no --offset" in refused.stderr
    qtf_command(*RUN, cwd=tmp_path)


def test_a_saved_option_that_is_not_known_is_not_passed_over(tmp_path):
    save_with_header_edited(tmp_path, '"half_life"', '"halving_time"')
    refused = qtf_command("export", "--state", "state", "--out", "-", cwd=tmp_path, code=2)
    assert "halving_time" in refused.stderr and "upgrade" in refused.stderr
