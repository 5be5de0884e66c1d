"""Fetches a URL, once or again and again, and delivers the readings that are new."""

import base64
import io
import os
import re
import time
from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import wait
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from functools import partial
from hashlib import blake2b
from typing import Any, NamedTuple

import httpx
import numpy as np

from qtf_connectors.formats.detect import read_records
from qtf_connectors.formats.options import ReadOptions
from qtf_connectors.outage import RETRY_SECONDS, Outage, OutageProbe, in_background, without_secrets
from qtf_stream.claims.batch import ClaimBatch
from qtf_stream.claims.cells.arrays import Mask
from qtf_stream.claims.errors import InputError, log
from qtf_stream.claims.limits import MB
from qtf_stream.claims.records.base import Records, Scope, SourceError
from qtf_stream.claims.records.mapping import Mapping
from qtf_stream.pipeline.protocols import Deliveries, Delivery, Positions, RunContext

LARGEST_BODY = 100 * MB
LONGEST_WAIT = 300.0  # seconds between tries, unless --poll or the server asks for more
LONGEST_ASKED_WAIT = 3600.0
IDLE_SECONDS = 0.05
VALIDATORS = {"etag": "If-None-Match", "last-modified": "If-Modified-Since"}
HEADER = re.compile(r"([\w-]+)=(\w+)(?:@([\w.:-]+))?", re.ASCII)


def headers_for(url: str, spellings: Sequence[str], urls: Sequence[str]) -> dict[str, str]:
    """Read the headers that are meant for one of the URLs. No message repeats a secret."""
    headers = {}
    for spelling in spellings:
        if not (found := HEADER.fullmatch(spelling)):
            raise InputError("--header must be NAME=VARIABLE, where the variable holds the value")
        name, variable, host = found.groups()
        hosts = {_parse(one).host for one in urls}
        if host.lower() not in hosts if host else len(hosts) > 1:
            raise InputError(
                f"say which host --header {name} is for, as in {name}=VARIABLE@{min(hosts)}"
            )
        value = os.environ.get(variable, "").strip()
        if not (value and value.isascii() and value.isprintable()):
            raise InputError(
                f"the environment variable that --header {name} names holds no usable value; "
                "set it to one line of printable ASCII"
            )
        if not host or host.lower() == _parse(url).host:
            headers[name] = value
    return headers


def _parse(url: str) -> httpx.URL:
    with suppress(httpx.InvalidURL, UnicodeError):
        if (parsed := httpx.URL(url)).host:
            return parsed
    raise InputError("a SOURCE that starts with http is not a valid URL; check its host and port")


class RetryError(Exception):
    def __init__(self, cause: str, seconds: float = 0.0) -> None:
        super().__init__(cause)
        self.seconds = seconds  # that the server asks us to wait


class Answer(NamedTuple):
    body: bytes
    charset: str | None
    marks: dict[str, str]  # by which it can be told from the next


class Seen:
    """Has the digests of one answer's claims, as the next will repeat those that are unchanged."""

    def __init__(self, saved: str) -> None:
        data = base64.b64decode(saved)
        self._before = Counter(data[at : at + 8] for at in range(0, len(data), 8))
        self._now: Counter[bytes] = Counter()

    def mark_new(self, position: dict[str, Any], claims: ClaimBatch) -> Mask:
        """Find the new claims, and note them in the position that is committed with them."""
        is_new = np.zeros(len(claims), bool)
        for k, row in enumerate(zip(*(c.tolist() for c in claims.columns().values()), strict=True)):
            digest = blake2b(ascii(row).encode(), digest_size=8).digest()
            self._now[digest] += 1
            is_new[k] = self._now[digest] > self._before[digest]
        position["seen"] = self.saved(is_whole=False)
        return is_new

    def saved(self, is_whole: bool) -> str:
        digests = self._now if is_whole else self._now | self._before
        return base64.b64encode(b"".join(digests.elements())).decode()


class UrlSource:
    def __init__(
        self,
        url: str,
        context: RunContext,
        mapping: Mapping,
        every: float,
        headers: dict[str, str] | None = None,
    ) -> None:
        self._url, self._context, self._mapping, self._every = _parse(url), context, mapping, every
        self._name, self._secrets = without_secrets(str(self._url)), headers or {}
        self._key = f"url:{self._name}:{blake2b(self._url.query, digest_size=8).hexdigest()}"
        self._outage = Outage(self._name, context, "check the address and --timeout")
        context.probes.append(OutageProbe(self._outage))

    def deliveries(self, size: int, positions: Positions) -> Deliveries:
        position = positions.get(self._key, {"marks": {}, "seen": ""})
        self._outage.has_worked = self._key in positions
        follow, retry = self._context.follow, RETRY_SECONDS
        timeout, hooks = self._context.timeout / 3, {"request": [self._sign]}
        with httpx.Client(timeout=timeout, follow_redirects=True, event_hooks=hooks) as client:
            while True:
                due = time.monotonic() + self._every
                fetching = in_background(partial(self._fetch, client, position["marks"]))
                while not wait([fetching], IDLE_SECONDS).done:
                    yield Delivery(None, {})
                try:
                    answer = fetching.result()
                except RetryError as error:
                    self._outage.note(str(error))
                    is_service = follow and self._outage.has_worked
                    most = max(self._every, LONGEST_WAIT) if is_service else timeout
                    asked = min(error.seconds, LONGEST_ASKED_WAIT if is_service else 3 * timeout)
                    due, retry = time.monotonic() + max(retry, asked), min(2 * retry, most)
                else:
                    self._outage.end()
                    retry = min(RETRY_SECONDS, self._every)
                    if answer and answer.marks != position["marks"]:
                        position = yield from self._deliver(answer, position, size)
                    if not follow:
                        return
                while time.monotonic() < due:
                    yield Delivery(None, {}, backlog=())
                    time.sleep(IDLE_SECONDS)

    def progress(self) -> None:
        return None

    def _deliver(
        self, answer: Answer, position: dict[str, Any], size: int
    ) -> Generator[Delivery, None, dict[str, Any]]:
        seen, is_whole = (
            Seen(position["seen"]),
            answer.marks["body"] != position["marks"].get("body"),
        )
        fetched = {"$timestamp": datetime.now(UTC).isoformat()}
        read = partial(self._read, answer, size)
        try:
            for records in read(Scope(read)) if is_whole else ():
                if self._mapping.uses("$timestamp"):
                    records.constants = {**records.constants, **fetched}
                moved = dict(position)
                yield Delivery(records, {self._key: moved}, is_new=partial(seen.mark_new, moved))
        except InputError as error:
            if not self._context.follow:
                raise
            log.warning("%s. The next answer will be tried.", error)
            yield Delivery(SourceError(self._name, "the answer cannot be read", str(error)), {})
            is_whole = False
        position = {"marks": answer.marks, "seen": seen.saved(is_whole)}
        yield Delivery(None, {self._key: position})
        return position

    def _read(self, answer: Answer, size: int, scope: Scope | None = None) -> Iterator[Records]:
        encoding = self._mapping.encoding or answer.charset
        mapping = replace(self._mapping, encoding=encoding)
        options = ReadOptions(self._name, size, 0, mapping, may_be_utf8=not self._mapping.encoding)
        return read_records(io.BufferedReader(io.BytesIO(answer.body)), options, scope)

    def _sign(self, request: httpx.Request) -> None:
        """A key goes to the host that it was given for, and never follows a redirect elsewhere."""
        own, url = self._url, request.url
        is_upgrade = url.scheme == "https" and own.port is None and url.port is None
        is_own = url.host == own.host and (
            is_upgrade or (url.scheme, url.port) == (own.scheme, own.port)
        )
        for name, value in self._secrets.items():
            request.headers.pop(name, None)
            if is_own:
                request.headers[name] = value

    def _fetch(self, client: httpx.Client, marks: dict[str, str]) -> Answer | None:
        """Return None if the server says that nothing has changed."""
        asked = {
            VALIDATORS[name].encode(): marks[name].encode() for name in VALIDATORS if name in marks
        }
        deadline, body = time.monotonic() + self._context.timeout, bytearray()
        try:
            with client.stream("GET", self._url, headers=asked) as response:
                if (code := response.status_code) == 304:
                    return None
                if code >= 500 or code in (408, 429):
                    raise RetryError(f"it answers {code}", _asked_wait(response))
                if not response.is_success:
                    raise self._refusal(f"it answers {code}", "check the address and any --header")
                length = int(response.headers.get("content-length", 0))
                for chunk in response.iter_bytes() if length <= LARGEST_BODY else ():
                    body += chunk
                    if len(body) > LARGEST_BODY:
                        break
                    if time.monotonic() > deadline:
                        raise RetryError("its answer took longer than --timeout")
        except httpx.HTTPError as error:
            raise RetryError(str(error) or type(error).__name__) from None
        if max(length, len(body)) > LARGEST_BODY:
            cause = f"its answer is over {LARGEST_BODY // MB} MB"
            raise self._refusal(cause, "download it, and read the file")
        if re.match(rb"(?i)\s*<(!doctype|html|\?xml)", body[:100]):
            raise self._refusal("it answers with HTML or XML", "give the address of CSV or JSON")
        marks = {name: response.headers[name] for name in VALIDATORS if name in response.headers}
        charset = response.charset_encoding if response.encoding != "utf-8" else None
        return Answer(bytes(body), charset, marks | {"body": blake2b(body).hexdigest()})

    def _refusal(self, cause: str, advice: str) -> Exception:
        """What is a mistake in an address that has never worked is an outage in one that has."""
        if self._outage.has_worked and self._context.follow:
            return RetryError(cause)
        return InputError(f"{self._name} cannot be read, as {cause}; {advice}")


def _asked_wait(response: httpx.Response) -> float:
    text = response.headers.get("retry-after", "")
    with suppress(ValueError):
        return (
            int(text) if text.isdigit() else parsedate_to_datetime(text).timestamp() - time.time()
        )
    return 0.0
