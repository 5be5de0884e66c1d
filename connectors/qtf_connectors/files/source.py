"""Reads files, folders and globs, so that each row is read once."""

import glob
import io
import time
from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from qtf_connectors.files.bounded import BoundedFile
from qtf_connectors.files.ledger import Ledger, display
from qtf_connectors.files.listing import Listing
from qtf_connectors.files.probe import PathProbe
from qtf_connectors.formats.detect import read_records
from qtf_connectors.formats.options import ReadOptions
from qtf_stream.claims.errors import InputError, log, say_once
from qtf_stream.claims.records.base import Records, Scope, SourceError
from qtf_stream.claims.records.mapping import Mapping
from qtf_stream.pipeline.protocols import Deliveries, Delivery, Positions, RunContext

POLL_SECONDS = 0.5  # the least time between scans of the files
POLL_SHARE = 0.2  # the largest share of the time that scanning may take
IDLE_SECONDS = 0.05
INFERENCE_ROWS = 10_000  # read at a time to infer conventions, whatever the batch size

UNREADABLE = "the file cannot be read"
OVERWRITTEN = "the file was overwritten after it was read"
SPLIT_ROW = "a row was read before it was whole"


class FileSource:
    def __init__(
        self,
        places: Sequence[str],
        context: RunContext,
        excluded: Sequence[Path] = (),
        mapping: Mapping | None = None,
        may_be_utf8: bool = False,
    ) -> None:
        """`may_be_utf8` accepts UTF-8 even in a named file, whatever --encoding says."""
        self._named = set() if may_be_utf8 else {Path(place).expanduser() for place in places}
        self._places, self._context, self._excluded = places, context, excluded
        self._mapping = mapping or Mapping()
        listing = Listing(places, excluded, may_be_empty=context.follow)
        self._files = listing.files
        context.probes.extend(map(PathProbe, places if context.follow else ()))
        if skipped := listing.skipped:
            log.info(
                "Passing over files of other formats: %d, such as %s.", len(skipped), skipped[0]
            )
        elif not self._files:
            log.info("Waiting for files in %s.", ", ".join(places))
        regular = not context.follow and all(path.is_file() for path in self._files)
        self._total = sum(path.stat().st_size for path in self._files) if regular else 0
        self._done = self._position = 0
        self._ledger = Ledger({}, self._mapping)
        self._gone: dict[str, float] = {}  # since when, by key
        self._prune_due, self._behind = 0.0, False  # a rotation has put off some reading
        self._warned: set[str] = set()
        self._unfinished: dict[Path, tuple[list[int], float]] = {}  # a stamp, and since when

    def deliveries(self, size: int, positions: Positions) -> Deliveries:
        self._ledger = Ledger(positions, self._mapping)
        while True:
            started, self._behind = time.monotonic(), False
            for path in self._files:
                yield from self._visit(path, size)
            if self._context.retains and (gone := self._long_gone()):
                yield Delivery(None, self._ledger.drop(gone))
            if not self._context.follow:
                return
            # Polling, as network file systems and containers send no events.
            scan_seconds = min(time.monotonic() - started, 2.0)
            due = time.monotonic() + max(POLL_SECONDS, scan_seconds / POLL_SHARE - scan_seconds)
            while time.monotonic() < due:
                yield Delivery(None, {}, backlog=[0] * self._behind)
                time.sleep(IDLE_SECONDS)
            self._files = Listing(self._places, self._excluded, may_be_empty=True).files
            self._unfinished = {p: seen for p, seen in self._unfinished.items() if p.exists()}

    def progress(self) -> float | None:
        return (self._done + self._position) / self._total if self._total else None

    def _visit(self, path: Path, size: int) -> Deliveries:
        """Deliver what is new in one file. When following, a failure is reported and not raised."""
        name = display(path)
        try:
            status, entry = path.stat(), self._ledger[path]
            stamp = [status.st_size, status.st_mtime_ns]
            if not path.is_file():  # a pipe has nothing to keep a ledger of
                with path.open("rb") as pipe:
                    options = self._options(path, size)
                    yield from (Delivery(batch, {}) for batch in read_records(pipe, options))
            elif not (entry["done"] and entry["stamp"] == stamp):
                with BoundedFile(path, stamp[0]) as file:
                    if (yield from self._identify(path, file, stamp, size)):
                        yield from self._read(path, file, stamp, size)
            self._done, self._position = self._done + stamp[0], 0
        except OSError as error:
            self._behind |= (is_cut := isinstance(error, BlockingIOError))
            message = f"{name} cannot be {'read' if is_cut else 'opened'}: {error.strerror}"
            if not self._context.follow:
                raise InputError(message) from error
            # Fixing its permissions or its mount leaves the stamp as it is, so keep trying.
            if message not in self._warned and not isinstance(error, FileNotFoundError):
                self._warned.add(message)
                log.warning("%s. It will be tried again.", message)
        except InputError as error:
            if not self._context.follow:
                raise
            if self._unchanged_for(path, stamp) > self._context.timeout:
                log.warning("%s. It is set aside until it changes.", error)
                failure = SourceError(name, UNREADABLE, str(error))
                yield Delivery(failure, self._ledger.update(path, stamp=stamp, done=True))

    def _identify(
        self, path: Path, file: BoundedFile, stamp: list[int], size: int
    ) -> Generator[Delivery, None, bool]:
        """Make a changed file's entry that of its content. Returns whether to read on."""
        ledger, entry = self._ledger, self._ledger[path]
        if entry["row"] and file.holds(entry):
            return True
        file.check_intact()
        if not (yield from self._finish_rotations(path, size)):
            return False
        file.check_intact()
        if changes := ledger.recognise(path, file, stamp):
            yield Delivery(None, changes)
            return not (ledger[path]["done"] and ledger[path]["stamp"] == stamp)
        if not ledger[path]["row"]:
            return True
        if not file.has_rows:  # it is too soon to tell
            return False
        if not file.is_edit_of(entry):
            if packed := sorted(path.parent.glob(f"{glob.escape(path.name)}[.-]*.gz")):
                say_once(f"Any rows that were rotated unread into {packed[0].name} are not read.")
            yield Delivery(None, ledger.release(path))
            return True
        log.warning("%s has been overwritten, and is not read again.", display(path))
        detail = "Its earlier rows stand. Save the new ones under another name."
        failure = SourceError(display(path), OVERWRITTEN, detail)
        yield Delivery(failure, ledger.update(path, stamp=stamp, done=True))
        return False

    def _finish_rotations(self, path: Path, size: int) -> Generator[Delivery, None, bool]:
        """Read the files that have left a name, however many. Returns whether that is done."""
        ledger = self._ledger
        if ledger[path]["row"] and (changes := ledger.follow_rotation(path)):
            yield Delivery(None, changes)
        for *_, rotated in (rotations := ledger.rotations(path)):
            yield from self._visit(rotated, size)
        entries = (ledger[rotated] for *_, rotated in rotations)
        unfinished = any(entry["row"] and not entry["done"] for entry in entries)
        waits = self._context.follow and (unfinished or rotations != ledger.rotations(path))
        self._behind |= waits
        return not waits

    def _read(self, path: Path, file: BoundedFile, stamp: list[int], size: int) -> Deliveries:
        """Deliver a regular file's unread rows."""
        ledger, entry, length = self._ledger, self._ledger[path], stamp[0]
        options = self._options(path, size, entry["row"])
        # A last line with no ending may be half of one, so it is given time to grow.
        if self._context.follow and self._unchanged_for(path, stamp) < self._context.timeout / 3:
            file.length = max(file.last_line_end(), min(entry["length"], length))
            if entry["stamp"] == stamp and file.length == entry["length"] < length:
                return
        extent: dict[str, Any] = {"stamp": stamp, "length": file.length}
        extent |= {"checksum": file.checksum(file.length), "last": file.last_line(file.length)}
        extent["first"] = file.first_lines(file.length)[1]
        file.check_intact()
        if entry["row"] and file.splits_a_line(entry["length"]):
            log.warning("%s has grown in the middle of a row already read.", options.name)
            failure = SourceError(options.name, SPLIT_ROW, f"row {options.after}")
            yield Delivery(failure, ledger.update(path, **extent, done=False))
        options, scope = self._resume(path, file, options, entry.get("resume"))
        totals: list[int] = []
        options, stream = options._replace(on_end=totals.append), io.BufferedReader(file)
        for records in read_records(stream, options, scope):
            file.check_intact()
            self._position = round((records.share or file.share) * length)
            row = int(records.positions[-1])
            positions = ledger.update(path, **extent, row=row, done=False)
            yield Delivery(records, positions, behind=self._position < file.length)
        file.check_intact()
        if totals and ledger[path]["row"]:  # or no overwrite would be noticed
            conventions = {"votes": dict(scope.votes), "applied": scope.applied}
            extent["resume"] = {"offset": file.length, "rows": totals[0], **conventions}
        yield Delivery(None, ledger.update(path, **extent, done=file.length == length))
        if file.length == length:
            self._unfinished.pop(path, None)

    def _resume(
        self, path: Path, file: BoundedFile, options: ReadOptions, saved: dict[str, Any] | None
    ) -> tuple[ReadOptions, Scope]:
        """Return the options and the scope that carry on from an entry's `resume`, if possible."""
        reread = partial(_records, path, file.length)
        whole = self._options(path, INFERENCE_ROWS)
        scope = Scope(partial(reread, whole), self._first_records)
        if saved is None:
            return options, scope
        scope.applied |= saved["applied"]
        if (rows := file.rows_before(saved["offset"], saved["rows"])) is not None:
            options = options._replace(offset=saved["offset"], rows_before=rows)
            for role, votes in saved["votes"].items():
                scope.votes[role] = Counter(votes)
                scope.uncounted[role] = reread(options._replace(size=INFERENCE_ROWS, after=0))
        return options, scope

    def _first_records(self) -> Iterator[Records]:
        """Yield the first record of each file, which shows the columns that the file has."""
        for path in filter(Path.is_file, self._files):
            with suppress(InputError, OSError):  # which is reported when the file's turn comes
                yield from islice(_records(path, path.stat().st_size, self._options(path, 1)), 1)

    def _options(self, path: Path, size: int, after: int = 0) -> ReadOptions:
        return ReadOptions(display(path), size, after, self._mapping, path not in self._named)

    def _long_gone(self) -> list[str]:
        """List the keys of files that have gone. A service waits, as they may be on the move."""
        now, wait = time.monotonic(), self._context.timeout * self._context.follow
        if now < self._prune_due:
            return []
        self._prune_due = now + wait
        self._gone = {key: self._gone.get(key, now) for key in self._ledger.gone()}
        return [key for key, since in self._gone.items() if now - since >= wait]

    def _unchanged_for(self, path: Path, stamp: list[int]) -> float:
        """Return the seconds since the stamp changed, by our clock: a file's date can be wrong."""
        if path not in self._unfinished or self._unfinished[path][0] != stamp:
            self._unfinished[path] = stamp, time.monotonic()
        return time.monotonic() - self._unfinished[path][1]


def _records(path: Path, length: int, options: ReadOptions) -> Iterator[Records]:
    """Read a file without recording anything in the ledger."""
    with BoundedFile(path, length) as file:
        yield from read_records(io.BufferedReader(file), options)
