"""Parses Kafka addresses, and the settings that are passed to the clients."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer

from qtf_stream.claims.errors import InputError

SERVER = r"(?:[\w.-]+|\[[0-9a-fA-F:]+\])(?::\d{1,5})?"
ADDRESS = re.compile(rf"kafka://({SERVER}(?:,{SERVER})*)/([A-Za-z0-9._-]{{1,239}})")
ENVIRONMENT = "QTF_KAFKA_"

DEFAULTS: dict[str, Any] = (
    KafkaAdminClient.DEFAULT_CONFIG | KafkaConsumer.DEFAULT_CONFIG | KafkaProducer.DEFAULT_CONFIG
)
# Changing these would break the promise that nothing is lost or counted twice.
RESERVED = re.compile(
    r".*serializer|.*auto_commit.*|auto_offset_reset|isolation_level|bootstrap_servers|acks"
    r"|enable_idempotence|transactional_id|group_instance_id|allow_auto_create_topics"
)
ALIASES = {"sasl_username": "sasl_plain_username", "sasl_password": "sasl_plain_password"}


class Address(NamedTuple):
    servers: str
    topic: str

    @classmethod
    def parse(cls, url: str) -> "Address":
        if match := ADDRESS.fullmatch(url):
            return cls(*match.groups())
        shown = re.sub(r"//.*@", "//***@", url)
        raise InputError(
            f"{shown} is not of the form kafka://HOST:PORT[,HOST:PORT...]/TOPIC; "
            "anything else goes in --kafka"
        )


def client_settings(pairs: Sequence[str]) -> dict[str, Any]:
    """Read the environment and then KEY=VALUE pairs. No error message repeats a secret."""
    given = {
        name.removeprefix(ENVIRONMENT): value
        for name, value in os.environ.items()
        if name.startswith(ENVIRONMENT)
    }
    for pair in pairs:
        name, sign, value = pair.partition("=")
        if not sign:
            raise InputError("--kafka takes KEY=VALUE, such as security_protocol=SSL")
        given[name] = value
    settings: dict[str, Any] = {}
    for name, value in given.items():
        key = re.sub(r"[.-]", "_", name.strip().lower())
        key = ALIASES.get(key, key)
        if key not in DEFAULTS:
            raise InputError(f"{name!r} is not a setting of kafka-python's clients")
        if RESERVED.fullmatch(key):
            raise InputError(f"{name!r} is set by qtf-stream, and cannot be changed")
        settings[key] = _convert(key, _resolve_reference(key, value))
        if key.endswith("file") and not Path(settings[key]).is_file():
            raise InputError(f"{key} is {settings[key]}, which is not a file; check the path")
    return settings


def _resolve_reference(key: str, value: str) -> str:
    """Replace `env:NAME` or `file:PATH` with the text that it refers to."""
    kind, _, where = value.partition(":")
    try:
        if kind == "env":
            return os.environ[where]
        return Path(where).read_text().rstrip("\r\n") if kind == "file" else value
    except (KeyError, OSError, UnicodeError):
        raise InputError(f"the {kind} that {key} names cannot be read; check its name") from None


def _convert(key: str, value: str) -> object:
    """Convert a setting's text to the type of its default."""
    default = DEFAULTS[key]
    try:
        if isinstance(default, bool):
            return {"true": True, "false": False}[value.lower()]
        if isinstance(default, int | float) or key.endswith("_bytes"):
            return int(value)
        return tuple(map(int, value.split("."))) if key == "api_version" else value
    except (KeyError, ValueError):
        wanted = "true or false" if isinstance(default, bool) else "a number"
        raise InputError(f"the Kafka setting {key} takes {wanted}") from None
