"""Decodes Avro in the Confluent framing, with the schemas that a registry has."""

import io
import json
import time
from functools import partial
from typing import Any, NamedTuple
from urllib.parse import quote

import fastavro
import httpx
import msgspec
from fastavro.read import LOGICAL_READERS

from qtf_connectors.formats.messages import FRAME
from qtf_connectors.outage import Outage, OutageProbe, without_secrets
from qtf_stream.claims.errors import InputError
from qtf_stream.claims.records.documents import Missing
from qtf_stream.claims.records.logical_types import DECODERS, decode_as
from qtf_stream.pipeline.protocols import RunContext

UNKNOWN_SECONDS = 30.0  # until an id that the registry lacked is asked for again
MOST_UNKNOWN = 10_000
NO_SCHEMA = Missing("the registry has no schema with the id that the message gives")
NOT_AVRO = Missing("its schema is neither Avro nor JSON; convert the topic to one of them")
BAD_SCHEMA = Missing("the registry's schema for it is not valid Avro")
MISMATCH = Missing("not valid Avro for the schema that it names")

_encode = msgspec.json.Encoder(decimal_format="number").encode


def _read_connect_type(cell: Any, schema: Any, _: object) -> object:
    return decode_as(schema["logicalType"], cell, schema.get("connect.parameters", {}))


for _name in DECODERS:
    for _kind in ("int", "long", "bytes", "record"):
        LOGICAL_READERS[f"{_kind}-{_name}"] = _read_connect_type


def _as_logical_type(node: dict[str, Any]) -> dict[str, Any]:
    """Debezium names its types in an attribute that Avro readers pass over."""
    name = str(node.get("connect.name"))
    return {"logicalType": name} | node if name in DECODERS else node


class Schema(NamedTuple):
    avro: Any  # None for a JSON schema, which reading does not need


class Registry:
    def __init__(self, url: str, context: RunContext) -> None:
        self._shown = without_secrets(url)
        try:
            self._client = httpx.Client(base_url=url, timeout=context.timeout / 3)
        except httpx.InvalidURL:
            self._client = httpx.Client()
        if not (self._client.base_url.host and self._client.base_url.scheme in ("http", "https")):
            raise InputError("--schema-registry must be of the form http://HOST:PORT or https://…")
        name = f"The schema registry at {self._shown}"
        self._outage = Outage(name, context, "check --schema-registry")
        self._outage.has_worked = True  # it is first needed when a message is waiting
        self._schemas: dict[int, Schema | Missing] = {}
        self._unknown: dict[int, float] = {}  # until when, by id
        context.probes.append(OutageProbe(self._outage))

    def unframe(self, data: bytes) -> bytes | Missing:
        schema = self._schema(int.from_bytes(data[1:FRAME]))
        if isinstance(schema, Missing):
            return schema
        if schema.avro is None:
            return data[FRAME:]
        body = io.BytesIO(data[FRAME:])
        try:
            text = _encode(fastavro.schemaless_reader(body, schema.avro))
        except Exception:  # bytes that fit no schema can raise nearly anything
            return MISMATCH
        return MISMATCH if body.read(1) else text

    def _schema(self, number: int) -> Schema | Missing:
        if number not in self._schemas and self._unknown.get(number, 0) <= time.monotonic():
            if entry := self._get(f"schemas/ids/{number}"):
                self._schemas[number] = self._parse(entry)
            else:
                self._unknown = self._unknown if len(self._unknown) < MOST_UNKNOWN else {}
                self._unknown[number] = time.monotonic() + UNKNOWN_SECONDS
        return self._schemas.get(number, NO_SCHEMA)

    def _parse(self, entry: dict[str, Any]) -> Schema | Missing:
        if (kind := entry.get("schemaType", "AVRO")) != "AVRO":
            return Schema(None) if kind == "JSON" else NOT_AVRO
        texts, named = self._with_references(entry, set()), dict[str, Any]()
        try:
            for text in texts:
                parsed = fastavro.parse_schema(
                    json.loads(text, object_hook=_as_logical_type), named
                )
        except Exception:
            return BAD_SCHEMA
        return Schema(parsed)

    def _with_references(self, entry: dict[str, Any], seen: set[str]) -> list[str]:
        """List the texts of the schemas that one refers to, and then its own."""
        texts = []
        for one in entry.get("references") or ():
            path = f"subjects/{quote(one['subject'], safe='')}/versions/{one['version']}"
            if path not in seen:
                seen.add(path)
                texts += self._with_references(self._get(path) or {"schema": ""}, seen)
        return [*texts, entry["schema"]]

    def _get(self, path: str) -> dict[str, Any] | None:
        """Wait for the registry's answer, which is None if it has no such schema."""
        while True:
            try:
                response = self._outage.call(partial(self._client.get, path))
                if response.status_code < 500 and response.status_code not in (408, 429):
                    break
                self._outage.note(f"it answers {response.status_code}")
            except httpx.HTTPError as error:
                self._outage.note(str(error) or type(error).__name__)
            self._outage.pause()
        self._outage.end()
        if response.status_code == 404 and (self._schemas or b"4040" in response.content):
            return None  # its own codes for what it lacks are 40401 to 40403
        try:
            entry: dict[str, Any] = response.raise_for_status().json()
            entry["schema"]
        except (httpx.HTTPError, LookupError, TypeError, ValueError):
            raise InputError(
                f"{self._shown} answers {response.status_code}, and no schema, for /{path}; "
                "check the address and the login in --schema-registry"
            ) from None
        return entry
