"""The files in deploy/, as far as they can be tried without a container engine."""

import json
import os
import shutil
import signal
import subprocess
from types import SimpleNamespace

import dockerfile
import pandas as pd

from tests.broker import HOST, free_port
from tests.processes import Run, qtf_command
from tests.support import ROOT, summary_of, unavailable
from tests.topics import last_per_key


def instructions():
    return dockerfile.parse_file(str(ROOT / "deploy/Dockerfile"))


def test_the_image_is_not_root_and_compiles_as_its_user(tmp_path):
    steps = instructions()
    assert {step.cmd.lower() for step in steps} <= set(dockerfile.all_cmds())
    ignored = (ROOT / "deploy/Dockerfile.dockerignore").read_text().split()
    for source in (path for step in steps if step.cmd == "COPY" for path in step.value[:-1]):
        assert (ROOT / source).exists() and f"!{source}" in ignored
    user = next(step for step in steps if step.cmd == "USER")
    (compile_step,) = (s for s in steps if s.cmd == "RUN" and s.start_line > user.start_line)
    assert int(user.value[0]) > 0
    assert compile_step.value[0] == "qtf"
    qtf_command(*compile_step.value[1:], cwd=tmp_path)


def test_the_compose_file_s_commands_run_on_make_broker(broker, tmp_path):
    """The `broker` fixture only makes sure of Java and the jars."""
    if not shutil.which("docker-compose"):
        unavailable("checking the Compose file needs docker-compose on the PATH")
    port = free_port()
    command = ["docker-compose", "-f", ROOT / "deploy/compose.yaml", "config", "--format", "json"]
    config = subprocess.check_output(command, env=os.environ | {"BROKER": f"{HOST}:{port}"})
    services = json.loads(config)["services"]
    assert [step.value for step in instructions() if step.cmd == "ENTRYPOINT"] == [("qtf",)]

    make = ["make", "-sC", ROOT, "broker", f"PORT={port}"]
    with subprocess.Popen(make, stdout=subprocess.PIPE, text=True, process_group=0) as foreground:
        try:
            assert any("Kafka is ready" in line for line in foreground.stdout)
            engine, feed = (Run(*services[n]["command"], cwd=tmp_path) for n in ("engine", "feed"))
            results = tmp_path / "results"
            engine.until(
                lambda: (results / "summary.json").exists() and summary_of(results)["tasks"]
            )
            feed.kill()
            engine.stop()
            sent = last_per_key(SimpleNamespace(address=f"{HOST}:{port}"), "qtf.truths")
            assert sorted(sent.task) == sorted(pd.read_parquet(results / "truths.parquet").task)
            assert "Compiling" not in engine.stderr
        finally:
            os.killpg(foreground.pid, signal.SIGTERM)
