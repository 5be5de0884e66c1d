"""Checks a broker's health and the source's lag, even while the run is stuck."""

from collections.abc import Callable, Mapping
from typing import Any

from kafka import KafkaAdminClient, errors

from qtf_connectors.kafka.backlog import end_offsets
from qtf_connectors.kafka.connection import Connection
from qtf_stream.pipeline.stopping import StoppedError


class BrokerProbe:
    def __init__(
        self, conn: Connection, offsets: Callable[[], Mapping[int, int]] | None = None
    ) -> None:
        """`offsets` says how far a source has committed, by partition."""
        self.name = f"the {'source' if offsets else 'destination'}'s Kafka"
        self._watched, self._offsets = conn, offsets
        self._conn = Connection(conn.address, conn.settings, conn.context)
        self._admin: Any = None

    def lag(self) -> int | None:
        try:
            lag = self._conn.call(self._query_lag)
        except (errors.KafkaError, OSError, StoppedError) as error:
            self.close()
            raise ConnectionError(str(error)) from error
        if self._watched.down:  # a cluster may answer, and yet have lost the partitions we need
            raise ConnectionError("the run's own calls are failing")
        return lag

    def close(self) -> None:
        self._admin = None
        self._conn.close()

    def _query_lag(self) -> int | None:
        admin = self._admin = self._admin or self._conn.client(KafkaAdminClient)
        if not self._offsets:
            admin.describe_cluster()
            return None
        offsets, name = self._offsets(), self._conn.address.topic
        (topic,) = admin.describe_topics([name])
        partitions = [part["partition_index"] for part in topic["partitions"]]
        ends = end_offsets(admin, name, partitions) if partitions else {}
        return sum(max(end - offsets.get(partition, end), 0) for partition, end in ends.items())
