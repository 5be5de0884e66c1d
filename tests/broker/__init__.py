"""A real Apache Kafka in KRaft mode, from its Maven artifacts, on loopback."""

import hashlib
import shutil
import signal
import socket
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

from kafka import KafkaAdminClient
from kafka.errors import KafkaError

HERE = Path(__file__).parent
HOST = "127.0.0.1"
CLUSTER_ID = "cXRmLXN0cmVhbS10ZXN0cw"


def missing_tools():
    return [tool for tool in ("java", "mvn") if not shutil.which(tool)]


def free_port():
    with socket.create_server((HOST, 0)) as probe:
        return probe.getsockname()[1]


def jars():
    version = hashlib.sha256((HERE / "pom.xml").read_bytes()).hexdigest()[:8]
    folder = HERE / "target" / version
    if not folder.exists():
        draft = folder.with_suffix(".tmp")
        goal = ["dependency:copy-dependencies", "-DincludeScope=runtime"]
        subprocess.run(
            ["mvn", "-q", "-B", *goal, f"-DoutputDirectory={draft}"], cwd=HERE, check=True
        )
        draft.rename(folder)
    return folder


class Broker:
    def __init__(self, folder, port=None, listeners=None, settings=None, quorum=None, node=1):
        """`listeners` has more ports, by protocol. `quorum` has each node's controller port."""
        self.folder, self.port, self.process = folder, port or free_port(), None
        self.listeners = listeners or {}
        self.address = f"{HOST}:{self.port}"
        quorum = quorum or {node: free_port()}
        ports = {"PLAINTEXT": self.port, "CONTROLLER": quorum[node]} | self.listeners
        endpoints = ",".join(f"{name}://{HOST}:{number}" for name, number in ports.items())
        protocols = (f"{name}:{name.replace('CONTROLLER', 'PLAINTEXT')}" for name in ports)
        properties = {
            "process.roles": "broker,controller",
            "node.id": node,
            "controller.quorum.voters": ",".join(f"{k}@{HOST}:{at}" for k, at in quorum.items()),
            "controller.listener.names": "CONTROLLER",
            "listeners": endpoints,
            "advertised.listeners": endpoints,
            "listener.security.protocol.map": ",".join(protocols),
            "log.dirs": folder / "data",
            "offsets.topic.replication.factor": 1,
            "offsets.topic.num.partitions": 1,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            "transaction.state.log.num.partitions": 1,
            "group.initial.rebalance.delay.ms": 0,
            "broker.heartbeat.interval.ms": 500,
            "broker.session.timeout.ms": 4000,  # a killed broker cannot return any sooner
        } | (settings or {})
        self.config = folder / "server.properties"
        self.config.write_text("".join(f"{key}={value}\n" for key, value in properties.items()))
        self.java = ["java", "-Xmx512m", "-XX:TieredStopAtLevel=1", "-cp", f"{jars()}/*"]
        storage = ["kafka.tools.StorageTool", "format", "-t", CLUSTER_ID]
        subprocess.run([*self.java, *storage, "-c", self.config], check=True, capture_output=True)

    def launch(self):
        with (self.folder / "broker.log").open("a") as file:
            command = [*self.java, "-Dlog4j2.level=WARN", "kafka.Kafka", self.config]
            self.process = subprocess.Popen(command, stdout=file, stderr=file)

    def start(self):
        self.launch()
        deadline = time.monotonic() + 120
        while self.process.poll() is None and time.monotonic() < deadline:
            try:
                self.admin(bootstrap_timeout_ms=1000).close()
                return
            except KafkaError:
                time.sleep(0.2)
        self.kill()
        log = (self.folder / "broker.log").read_text()
        raise RuntimeError(f"Kafka did not start on {self.address}:\n{log[-2000:]}")

    def kill(self):
        self.process.kill()
        self.process.wait()

    @contextmanager
    def paused(self):
        self.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    def admin(self, **settings):
        return KafkaAdminClient(bootstrap_servers=self.address, **settings)

    def url(self, topic):
        return f"kafka://{self.address}/{topic}"
