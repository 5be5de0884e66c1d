"""The files in deploy/ and the operations page, as far as they go without a container engine."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from types import SimpleNamespace
from urllib.parse import urlencode
from urllib.request import ProxyHandler, Request, build_opener

import dockerfile
import kubernetes_validate
import numba
import pytest
import yaml

from qtf_stream.model.numeric.interpreting import COMPILER
from tests.broker import HOST, free_port
from tests.support import ROOT, tool
from tests.support.processes import Run, qtf_command
from tests.support.topics import last_per_key, new_topic

DEPLOY = ROOT / "deploy"
PAGE = (ROOT / "docs/guides/operations.md").read_text()
ALERTS = DEPLOY / "prometheus/alerts.yml"
RULES = [rule for group in yaml.safe_load(ALERTS.read_text())["groups"] for rule in group["rules"]]
MANIFESTS = {
    manifest["kind"]: manifest
    for manifest in (yaml.safe_load(path.read_text()) for path in DEPLOY.glob("kubernetes/*"))
}


def instructions(kind=None):
    steps = dockerfile.parse_file(str(DEPLOY / "Dockerfile"))
    return [step for step in steps if kind in (None, step.cmd)]


def get(address, path, token=None):
    """The body, or None unless the answer is a success."""
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    request = Request(f"http://{address}{path}", headers=headers)
    with suppress(OSError), build_opener(ProxyHandler({})).open(request, timeout=20) as answer:
        return answer.read().decode()


def serve_on_loopback(arguments, port, **options):
    """Run a container's command, which must serve on every interface at `port`."""
    address = f"{HOST}:{free_port()}"
    swapped = [argument.replace(f"0.0.0.0:{port}", address) for argument in arguments]
    assert swapped != arguments and "0.0.0.0" not in "".join(swapped)
    return Run(*swapped, **options), address


@contextmanager
def background(*command, **options):
    with subprocess.Popen(command, text=True, process_group=0, **options) as process:
        try:
            yield process
        finally:
            os.killpg(process.pid, signal.SIGTERM)


@contextmanager
def prometheus(config, target, folder):
    """A real Prometheus that scrapes `target` often. It yields a function that runs a query."""
    (job,) = config["scrape_configs"]
    job |= {"static_configs": [{"targets": [target]}], "scrape_interval": "1s"}
    shutil.copy(ALERTS, folder)
    (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
    address = f"{HOST}:{free_port()}"

    def query(expression):
        answer = get(address, f"/api/v1/query?{urlencode({'query': expression})}")
        return answer and json.loads(answer)["data"]["result"]

    flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=series", "--log.level=warn"]
    with background(tool("prometheus"), *flags, f"--web.listen-address={address}", cwd=folder):
        yield query


def test_the_image_is_not_root_and_compiles_as_its_user(tmp_path):
    assert {step.cmd.lower() for step in instructions()} <= set(dockerfile.all_cmds())
    ignored = (DEPLOY / "Dockerfile.dockerignore").read_text().split()
    for source in (path for step in instructions("COPY") for path in step.value[:-1]):
        assert (ROOT / source).exists() and f"!{source}" in ignored
    (user,) = instructions("USER")
    (compile_step,) = (s for s in instructions("RUN") if s.start_line > user.start_line)
    assert int(user.value[0]) > 0
    assert [step.value for step in instructions("ENTRYPOINT")] == [("qtf",)]
    assert compile_step.value == ("python", "-m", COMPILER)
    subprocess.run([sys.executable, *compile_step.value[1:]], cwd=tmp_path, check=True)


def test_the_compose_file_s_commands_feed_every_series_that_is_named(broker, tmp_path):
    """It runs on `make broker`. The `broker` fixture only makes sure of Java and the jars."""
    kafka_port = free_port()
    kafka = SimpleNamespace(address=f"{HOST}:{kafka_port}")
    command = [tool("docker-compose"), "-f", DEPLOY / "compose.yaml", "--profile", "grafana"]
    command += ["config", "--format", "json"]
    config = subprocess.check_output(command, env=os.environ | {"BROKER": kafka.address})
    services = json.loads(config)["services"]
    assert {port["host_ip"] for s in services.values() for port in s.get("ports", [])} == {HOST}
    volumes = [volume for service in services.values() for volume in service.get("volumes", [])]
    assert all((ROOT / one["source"]).exists() for one in volumes if one["type"] == "bind")
    (port,) = (port["target"] for port in services["engine"]["ports"])
    mounts = {volume["target"]: volume["source"] for volume in services["prometheus"]["volumes"]}
    scraping = yaml.safe_load((ROOT / mounts["/etc/prometheus"] / "prometheus.yml").read_text())
    assert scraping["scrape_configs"][0]["static_configs"] == [{"targets": [f"engine:{port}"]}]

    make = ["make", "-sC", ROOT, "broker", f"PORT={kafka_port}"]
    with background(*make, stdout=subprocess.PIPE) as foreground:
        assert any("Kafka is ready" in line for line in foreground.stdout)
        engine, address = serve_on_loopback(services["engine"]["command"], port, cwd=tmp_path)
        feed = Run(*services["feed"]["command"])
        with prometheus(scraping, address, tmp_path) as query:
            engine.until(lambda: query("qtf_tasks > 0 and qtf_watermark_age_seconds"), 120)
            text = PAGE + "\n".join(rule["expr"] for rule in RULES)
            named = set(re.findall(r"\b(?:qtf_\w+|process_\w+|up(?={))(?:{.*?})?", text))
            assert [series for series in named if not query(series)] == []
            assert query("qtf_ready == 1") and not query('ALERTS{alertstate="firing"}')
        for route in {"/", *re.findall(r"`(/[\w/?=]+)`", PAGE)}:
            assert get(address, route), route
        feed.kill()
        engine.stop()
        assert last_per_key(kafka, "qtf.truths").truth.between(0, 100).all()
        assert "Compiling" not in engine.stderr


@pytest.mark.parametrize("version", ["1.30", "1.37"])
def test_the_manifests_fit_the_schemas(version):
    assert version in PAGE
    for manifest in MANIFESTS.values():
        assert kubernetes_validate.validate(manifest, version, strict=True) == version


def test_the_manifests_fit_each_other_and_the_image():
    stateful, service = MANIFESTS["StatefulSet"]["spec"], MANIFESTS["Service"]
    pod, labels = stateful["template"]["spec"], stateful["template"]["metadata"]["labels"]
    (container,), (volume,) = pod["containers"], stateful["volumeClaimTemplates"]
    assert stateful["replicas"] == 1 and stateful["serviceName"] == service["metadata"]["name"]
    assert stateful["selector"]["matchLabels"] == service["spec"]["selector"] == labels
    assert service["spec"]["publishNotReadyAddresses"]
    assert service["spec"]["ports"][0]["targetPort"] == container["ports"][0]["name"]
    assert pod["securityContext"]["runAsUser"] == int(instructions("USER")[0].value[0])
    mount = {"name": volume["metadata"]["name"], "mountPath": instructions("WORKDIR")[0].value[0]}
    assert container["volumeMounts"] == [mount]


def test_the_pod_s_command_answers_its_probes_and_the_documented_job(broker, tmp_path):
    (container,) = MANIFESTS["StatefulSet"]["spec"]["template"]["spec"]["containers"]
    (port,), topic, token = container["ports"], new_topic(broker), "test-only"
    env = {e["name"]: token if "valueFrom" in e else broker.address for e in container["env"]}
    # Kubernetes expands $(NAME). The topics are renamed because other tests share the broker.
    arguments = [re.sub(r"\$\((\w+)\)", lambda m: env[m[1]], a) for a in container["args"]]
    arguments = [re.sub(r"/claims$|/qtf$", f"/{topic}", argument) for argument in arguments]
    engine, address = serve_on_loopback(arguments, port["containerPort"], cwd=tmp_path, env=env)

    config = yaml.safe_load(re.search(r"```yaml\n(.*?)```", PAGE, re.S)[1])
    (job,) = config["scrape_configs"]
    assert job["static_configs"] == [{"targets": [f"qtf.default.svc:{port['containerPort']}"]}]
    job["authorization"]["credentials_file"] = "token"
    (tmp_path / "token").write_text(token)
    with prometheus(config, address, tmp_path) as query:
        for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
            request = container[probe]["httpGet"]
            assert request["port"] == port["name"]
            engine.until(lambda request=request: get(address, request["path"]))
        engine.until(lambda: query('up{job="qtf"} == 1'), 120)
    assert get(address, "/metrics", token) and not get(address, "/metrics")
    engine.stop()
    assert (tmp_path / "state/state.sqlite").exists()


def test_each_alert_stays_quiet_then_fires_and_is_explained():
    cases = ROOT / "tests/alerts.yml"
    for command in (
        ["check", "config", ALERTS.with_name("prometheus.yml")],
        ["test", "rules", cases],
    ):
        subprocess.run([tool("promtool"), *command], check=True)
    names = [rule["alert"] for rule in RULES]
    tried = {
        (case["alertname"], "exp_alerts" in case)
        for test in yaml.safe_load(cases.read_text())["tests"]
        for case in test["alert_rule_test"]
    }
    assert tried == {(name, fires) for name in names for fires in (False, True)}
    assert re.findall(r"^\| `(Qtf\w+)` \|", PAGE, re.M) == names


def test_the_flags_and_variables_that_are_named_exist():
    usage = qtf_command("run", "--help").stdout
    flags = re.findall(r"`(?:qtf run )?(--(?!profile)[^`]+)`", PAGE)
    assert set(" ".join(flags).split()) <= set(re.findall(r"--[\w-]+", usage))
    (container,) = MANIFESTS["StatefulSet"]["spec"]["template"]["spec"]["containers"]
    assert set(re.findall(r"QTF_\w+", PAGE)) <= {variable["name"] for variable in container["env"]}
    (variables,) = (step.value for step in instructions("ENV"))
    assert all(
        hasattr(numba.config, name.removeprefix("NUMBA_")) for name in variables if name.isupper()
    )
