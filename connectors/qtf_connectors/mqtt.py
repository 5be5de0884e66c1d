"""Subscribes to an MQTT broker, and acknowledges each message once it is committed."""

import os
import re
import secrets
import ssl
import sys
import time
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from queue import Empty, Full, Queue
from typing import Any, NamedTuple
from urllib.parse import unquote

from paho.mqtt import client as paho
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.subscribeoptions import SubscribeOptions

from qtf_connectors.formats.messages import Message, MessageRecords, Unframe, strip_frame
from qtf_connectors.outage import Outage, OutageProbe
from qtf_stream.claims.errors import InputError, log, say_once
from qtf_stream.claims.records.base import Rows
from qtf_stream.claims.records.mapping import Mapping
from qtf_stream.pipeline.protocols import Deliveries, Delivery, Positions, RunContext

ADDRESS = re.compile(
    r"mqtt(?P<tls>s?)://(?:(?P<user>[^:/]*)(?::(?P<password>[^/]*))?@)?"
    r"(?P<host>[\w.-]+|\[[0-9a-fA-F:]+])(?::(?P<port>\d{1,5}))?/(?P<filter>.+)",
    re.IGNORECASE,
)
FILTER = re.compile(r"(([^/+#]*|\+)/)*([^/+#]*|\+|#)")
VERSIONS = {"5": paho.MQTTv5, "3.1.1": paho.MQTTv311}
IN_FLIGHT = 10_000  # messages that the broker may send before any is acknowledged
FOR_EVER = 0xFFFFFFFF  # as a session's expiry interval
IDLE_SECONDS = 0.05
QUIET_SECONDS = 2.0  # after which a run that does not follow has read all that there is
LOGIN = "check QTF_MQTT_USERNAME, QTF_MQTT_PASSWORD, and the broker's access rules"
ADVICE = {132: "set QTF_MQTT_VERSION=3.1.1", 134: LOGIN, 135: LOGIN}  # by reason code


def _setting(name: str) -> str | None:
    return os.environ.get(f"QTF_MQTT_{name}") or None


class Received(NamedTuple):
    message: Message | None  # None for one that is only to be acknowledged
    connection: int  # its number, as a packet's id means nothing on a later one
    packet: int
    qos: int


class MqttRecords(MessageRecords):
    def origins(self, rows: Rows) -> list[str]:
        messages = [self._messages[row] for row in rows]
        times = (datetime.fromtimestamp(one.timestamp / 1000, UTC) for one in messages)
        return [
            f"{one.topic}, received at {at.isoformat(timespec='milliseconds')}"
            for one, at in zip(messages, times, strict=True)
        ]


class MqttSource:
    def __init__(
        self,
        url: str,
        context: RunContext,
        mapping: Mapping,
        is_saved: bool,
        unframe: Unframe = strip_frame,
    ) -> None:
        """Only a run whose state `is_saved` has a session that outlives it."""
        address = ADDRESS.fullmatch(url)
        if not (address and 0 < int(address["port"] or 1) < 65536):
            raise InputError("an MQTT source must be of the form mqtt://HOST:PORT/FILTER")
        self._address, self._filter = address, unquote(address["filter"])
        if not FILTER.fullmatch(self._filter):
            raise InputError(
                f"{self._filter} is not a topic filter; + must be a whole level, and # the last"
            )
        if (version := _setting("VERSION") or "5") not in VERSIONS:
            raise InputError(f"QTF_MQTT_VERSION is {version!r}; give 5 or 3.1.1")
        self._protocol, self._is_saved = VERSIONS[version], is_saved
        self._context, self._mapping, self._unframe = context, mapping, unframe
        self._port = int(address["port"] or (8883 if address["tls"] else 1883))
        server = f"MQTT at {address['host']}:{self._port}"
        self._outage = Outage(server, context, "check the address and the QTF_MQTT_ settings")
        context.probes.append(OutageProbe(self._outage))
        # The network's thread writes these.
        self._queue: Queue[Received] = Queue(IN_FLIGHT)
        self._connection, self._heard = 0, 0.0
        self._is_subscribed = self._is_resumed = self._is_closing = self._had_session = False
        self._cause: str | None = None
        self._refusal: str | None = None

    def deliveries(self, size: int, positions: Positions) -> Deliveries:
        key = f"mqtt:{self._filter}"  # not the broker, which may move
        self._had_session = positions.get(key, {}).get("subscribed", False)
        # 23 letters and digits are the longest id that every broker must take.
        name = _setting("CLIENT_ID") or positions.get(key, {}).get("client")
        position = {
            "client": name or f"qtf{secrets.token_hex(10)}",
            "subscribed": self._had_session,
        }
        yield Delivery(None, {key: position})  # or a crash would leave a session with no owner
        client = self._connect(position["client"])
        try:
            while True:
                received = self._take(size)
                if self._is_subscribed and not position["subscribed"]:
                    log.info("Subscribed to %s.", self._filter)
                    yield Delivery(None, {key: (position := position | {"subscribed": True})})
                if received:
                    yield self._delivery(client, received)
                elif not self._check():
                    yield Delivery(None, {})
                elif self._context.follow or time.monotonic() - self._heard < QUIET_SECONDS:
                    yield Delivery(None, {}, backlog=())
                else:
                    return
        finally:
            self._is_closing = True
            client.disconnect()  # which is sent after the acknowledgements
            client.loop_stop()

    def progress(self) -> None:
        return None

    def _take(self, size: int) -> list[Received]:
        received: list[Received] = []
        with suppress(Empty):
            while len(received) < size:
                received.append(self._queue.get(block=not received, timeout=IDLE_SECONDS))
        return received

    def _delivery(self, client: paho.Client, received: list[Received]) -> Delivery:
        records, messages = None, [one.message for one in received if one.message]
        if messages:
            positions, mapping = range(len(messages)), self._mapping
            records = MqttRecords(messages, self._filter, "", positions, mapping, self._unframe)
            records.scope = None
        self._check()
        acknowledge = partial(self._acknowledge, client, received)
        if not self._is_saved:  # and so there is no commit to wait for
            acknowledge(None)
        # More may be waiting at the broker, which holds it back until these are acknowledged.
        return Delivery(records, {}, on_commit=acknowledge if self._is_saved else None)

    def _acknowledge(self, client: paho.Client, received: list[Received], _: object) -> None:
        for one in received:
            if one.connection == self._connection:
                client.ack(one.packet, one.qos)
        self._heard = time.monotonic()

    def _check(self) -> bool:
        """Tell whether the subscription stands. Raises if it is not worth waiting for."""
        if self._is_subscribed:
            self._outage.end()
        elif self._refusal and not self._outage.has_worked:
            raise InputError(f"{self._outage.server} {self._refusal}")
        elif self._cause:
            self._outage.note(self._refusal or self._cause)
        return self._is_subscribed

    def _connect(self, name: str) -> paho.Client:
        address, is_new = self._address, self._protocol == paho.MQTTv5
        clean = None if is_new else not self._is_saved
        client = paho.Client(
            CallbackAPIVersion.VERSION2, name, clean, protocol=self._protocol, manual_ack=True
        )
        if user := unquote(address["user"] or "") or _setting("USERNAME"):
            client.username_pw_set(user, unquote(address["password"] or "") or _setting("PASSWORD"))
        if address["tls"]:
            try:
                tls = ssl.create_default_context(cafile=_setting("CAFILE"))
                if certificate := _setting("CERTFILE"):
                    tls.load_cert_chain(certificate, _setting("KEYFILE"))
            except OSError as error:
                raise InputError(
                    f"the TLS files are unusable ({error}); check QTF_MQTT_CAFILE, "
                    "QTF_MQTT_CERTFILE and QTF_MQTT_KEYFILE"
                ) from error
            client.tls_set_context(tls)
        client.on_connect, client.on_subscribe = self._on_connect, self._on_subscribe
        client.on_connect_fail, client.on_disconnect = self._on_failure, self._on_disconnect
        client.on_message = self._on_message
        client.reconnect_delay_set(1, 2)
        client.connect_timeout = patience = self._context.timeout / 3
        session: dict[str, Any] = {}
        if is_new:
            properties: Any = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
            properties.ReceiveMaximum = IN_FLIGHT
            properties.SessionExpiryInterval = FOR_EVER if self._is_saved else round(6 * patience)
            session = {"clean_start": False, "properties": properties}
        client.connect_async(address["host"].strip("[]"), self._port, round(patience), **session)
        client.loop_start()
        return client

    def _on_connect(self, client: paho.Client, _: Any, flags: Any, reason: Any, __: Any) -> None:
        if reason.is_failure:
            self._cause = str(reason)
            if reason.value in ADVICE:
                self._refusal = f"refuses the connection ({reason}); {ADVICE[reason.value]}"
            return
        if self._had_session and self._is_saved and not flags.session_present:
            log.warning(
                "%s has lost the session, and any messages that it held. Turn on its persistence.",
                self._outage.server,
            )
        self._is_resumed, self._had_session = flags.session_present, True
        if self._protocol == paho.MQTTv5:
            only_once = SubscribeOptions.RETAIN_SEND_IF_NEW_SUB
            client.subscribe(self._filter, options=SubscribeOptions(1, retainHandling=only_once))
        else:
            client.subscribe(self._filter, 1)

    def _on_subscribe(self, _: Any, __: Any, ___: int, reasons: list[Any], ____: Any) -> None:
        if reasons[0].is_failure:
            self._cause = self._refusal = f"refuses {self._filter} ({reasons[0]}); {LOGIN}"
            return
        if reasons[0].value == 0:
            say_once(f"{self._outage.server} grants only QoS 0, so messages may be lost.")
        self._heard, self._is_subscribed = time.monotonic(), True
        self._cause = self._refusal = None

    def _on_failure(self, *_: Any) -> None:
        error = sys.exception()  # the client calls this while it handles the error
        self._cause = str(error or "the connection failed")
        if isinstance(error, ssl.SSLCertVerificationError):
            why = f"has a certificate that is not trusted ({error.verify_message})"
            self._refusal = f"{why}; name its authority in QTF_MQTT_CAFILE"

    def _on_disconnect(self, _: Any, __: Any, ___: Any, reason: Any, ____: Any) -> None:
        self._connection, self._is_subscribed = self._connection + 1, False
        self._cause = self._cause or f"disconnected: {reason}"

    def _on_message(self, _: Any, __: Any, packet: paho.MQTTMessage) -> None:
        # Before version 5, a broker sends its retained messages at each subscription.
        is_old = packet.retain and self._is_resumed and not packet.dup
        is_read = packet.payload and not (is_old and self._protocol != paho.MQTTv5)
        headers = getattr(packet.properties, "UserProperty", ())
        message = Message(
            bytes(packet.payload), None, headers, time.time_ns() // 10**6, packet.topic
        )
        received = Received(message if is_read else None, self._connection, packet.mid, packet.qos)
        self._heard = time.monotonic()
        while not self._is_closing:
            with suppress(Full):
                self._queue.put(received, timeout=IDLE_SECONDS)
                break
