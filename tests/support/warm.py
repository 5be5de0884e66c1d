"""Loads what a command needs, so that processes forked from this one start at once."""

import distributed  # noqa: F401
import pandas  # noqa: F401
import pytest  # noqa: F401

import qtf_connectors.kafka.confluent
import qtf_connectors.kafka.sink
import qtf_connectors.kafka.source
import qtf_connectors.mqtt
import qtf_connectors.polling
import qtf_connectors.postgres  # noqa: F401
import qtf_stream.cli.main
import qtf_stream.cli.wiring
import qtf_stream.service.http.server  # noqa: F401
from qtf_stream.engine.warmup import warm_up

warm_up()
