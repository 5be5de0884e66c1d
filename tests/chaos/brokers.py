"""A Kafka cluster on loopback, and what can be done to it."""

import signal
import threading
import time
from contextlib import closing, suppress

from kafka import KafkaAdminClient, TopicPartition
from kafka.errors import KafkaError

from tests.broker import Broker, free_port


class Brokers:
    def __init__(self, folder, count):
        quorum, least = {node: free_port() for node in range(1, count + 1)}, count // 2 + 1
        settings = {
            "default.replication.factor": count,
            "offsets.topic.replication.factor": count,
            "transaction.state.log.replication.factor": count,
            "min.insync.replicas": least,
            "transaction.state.log.min.isr": least,
            "num.partitions": 2,
        }
        self.nodes, self._recovery = [], None
        for node in quorum:
            (home := folder / f"broker-{node}").mkdir()
            self.nodes.append(Broker(home, settings=settings, quorum=quorum, node=node))
        self.address = ",".join(broker.address for broker in self.nodes)

    def start(self, topic):
        for broker in self.nodes:
            broker.launch()
        self._retry(lambda admin: len(admin.describe_cluster()["brokers"]) == len(self.nodes))
        self._retry(lambda admin: topic in admin.list_topics() or not admin.create_topics([topic]))
        self.heal()

    def close(self):
        if self._recovery:
            self._recovery.join()
        for broker in self.nodes:
            if broker.process:
                broker.kill()

    def heal(self):
        """Wait until the last fault is over, and every replica has caught up."""
        if self._recovery:
            self._recovery.join()

        def is_whole(admin):
            parts = [part for topic in admin.describe_topics() for part in topic["partitions"]]
            in_sync = all(len(part["isr_nodes"]) == len(self.nodes) for part in parts)
            return in_sync and len(admin.describe_cluster()["brokers"]) == len(self.nodes)

        self._retry(is_whole)

    def kill(self, broker, seconds):
        broker.kill()
        self._recover(seconds, broker.launch)

    def pause(self, broker, seconds):
        broker.process.send_signal(signal.SIGSTOP)
        self._recover(seconds, lambda: broker.process.send_signal(signal.SIGCONT))

    def restart_in_turn(self):
        for broker in self.nodes:
            broker.process.terminate()
            broker.process.wait(120)
            broker.launch()
            self.heal()

    def change_leader(self, topic, choice):
        """Hand one partition to its next replica. `choice` is any whole number."""

        def partition(admin):
            parts = admin.describe_topics([topic])[0]["partitions"]
            return sorted(parts, key=lambda part: part["partition_index"])[choice % len(parts)]

        def elect(admin):
            at = TopicPartition(topic, part["partition_index"])
            admin.alter_partition_reassignments({at: replicas})
            admin.elect_leaders(0, {topic: [at.partition]}, raise_errors=False)
            return partition(admin)["leader_id"] == replicas[0]

        part = self._retry(lambda admin: topic in admin.list_topics() and partition(admin))
        replicas = sorted(part["replica_nodes"], key=lambda node: node == part["leader_id"])
        self._retry(elect)

    def add_partition(self, topic):
        def count(admin):
            return len(admin.describe_topics([topic])[0]["partitions"])

        wanted = self._retry(count) + 1
        self._retry(
            lambda admin: count(admin) == wanted or admin.create_partitions({topic: wanted})
        )

    def _recover(self, seconds, action):
        """Other faults go on meanwhile."""
        self._recovery = threading.Timer(seconds, action)
        self._recovery.start()

    def _retry(self, attempt):
        deadline = time.monotonic() + 180
        settings = {"bootstrap_timeout_ms": 3000, "request_timeout_ms": 5000}
        while time.monotonic() < deadline:
            with (
                suppress(KafkaError),
                closing(KafkaAdminClient(bootstrap_servers=self.address, **settings)) as admin,
            ):
                if found := attempt(admin):
                    return found
            time.sleep(0.3)
        raise TimeoutError(f"the brokers never got to {attempt.__qualname__}")
