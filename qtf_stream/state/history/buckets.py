"""A table that only grows, on disk, in which one name's rows can be found without reading the rest.

New rows are appended as they come. Once there are enough, they are *partitioned*: split into
buckets by a hash of each key column, and stored once for each key.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain, pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from crc32c import crc32c

from qtf_stream.claims.batch import END_OF_TIME, NO_TIME, TEXT
from qtf_stream.engine.threads import in_parallel
from qtf_stream.state.database import Database, Listed, pack
from qtf_stream.state.format import BUCKETS, CLOSED_AT
from qtf_stream.state.spill import MOST_SMALL, SMALL

SEGMENT = 250_000  # rows are partitioned so many at a time,
SPANS = 4  # or at least so many times in the time for which they are kept


class Buckets:
    """Rows have the column CLOSED_AT, and are added in its order. One other thread may `read`."""

    def __init__(self, db: Database, name: str, keys: tuple[str, ...]) -> None:
        self._db, self._name, self._keys, self._expired = db, name, keys, NO_TIME
        self._added = 0  # rows, since the last partitioning
        self._recent: dict[Listed, pa.Table] = {}  # the reader's copy of the rows not partitioned

    def add(self, revision: int, rows: pa.Table) -> None:
        if rows:
            self._added += len(rows)
            self._db.append(self._name, revision, pack(rows), pc.min(rows[CLOSED_AT]).as_py())

    def keep_up(self, revision: int) -> None:
        """Partition a full segment at once, as the memory that this takes grows with its rows."""
        if self._added >= SEGMENT and self._db.weight([self._name]) >= SEGMENT:
            self._partition(revision)

    def maintain(self, revision: int, horizon: int, clock: int | None) -> None:
        """Partition where that is due, and drop the segments that had closed by the horizon."""
        db, name = self._db, self._name
        aged = clock - (clock - horizon) // SPANS if clock and horizon > NO_TIME else NO_TIME
        if db.weight([name]) >= SEGMENT or db.any_before(name, aged):
            self._partition(revision)
        with db.transaction():
            if small := db.take_small(name, SMALL, MOST_SMALL):
                self.add(revision, _joined(small))
            if horizon > self._expired:
                db.expire_under(f"{name}/", horizon)
                self._expired = horizon

    def edit(self, change: Callable[[pa.Table], pa.Table]) -> None:
        for name in self._db.names_under(self._name):
            self._db.rewrite(name, change)

    def read(
        self, key: str, name: str, since: int = NO_TIME, until: int = END_OF_TIME
    ) -> Iterator[pa.Table]:
        """A name's rows that closed in this range, ends included, from the newest table back."""
        db, wanted = self._db, pa.scalar(name, TEXT)
        with db.lock:  # so that no row is missed on its way into a bucket
            listed = db.listing(self._name)
            self._recent = {part: self._recent.get(part) or db.fetch(part) for part in listed}
            segments = db.listing(self._bucket(key, _bucket_of(name)), since)
        # Each is dated by its end, so the first that ends after the range may still begin in it.
        count = sum(part.time is not None and part.time <= until for part in segments) + 1
        recent = [_joined(self._recent.values())] if self._recent else []
        for rows in filter(None, (*recent, *segments[:count][::-1])):
            if rows := db.fetch(rows) if isinstance(rows, Listed) else rows:
                rows = rows.filter(pc.equal(rows[key], wanted))
                closed = np.asarray(rows[CLOSED_AT])
                yield rows.filter((closed >= since) & (closed <= until))

    def _partition(self, revision: int) -> None:
        db, self._added = self._db, 0
        rows = _joined(table for _, _, table in db.parts([self._name], -1)).combine_chunks()
        names = [self._bucket(key, bucket) for key in self._keys for bucket in range(BUCKETS)]
        buckets = list(chain(*in_parallel(partial(_split, rows), self._keys)))
        parts = in_parallel(lambda own: list(pack(own)), buckets)
        end = pc.max(rows[CLOSED_AT]).as_py()
        with db.transaction():
            db.drop([self._name])
            for name, packed in zip(names, parts, strict=True):
                db.append(name, revision, packed, end)

    def _bucket(self, key: str, bucket: int) -> str:
        return f"{self._name}/{key}/{bucket}"


def _split(rows: pa.Table, key: str) -> list[pa.Table]:
    """Each bucket's rows. One whose key is null goes in none."""
    coded = rows[key].chunk(0).dictionary_encode()
    of_names = np.array([*map(_bucket_of, coded.dictionary.to_pylist()), BUCKETS], np.int16)
    buckets = of_names[np.asarray(coded.indices.fill_null(-1))]
    order = np.argsort(buckets, kind="stable")
    ordered, cuts = rows.take(order), buckets[order].searchsorted(range(BUCKETS + 1))
    return [ordered[start:stop] for start, stop in pairwise(cuts)]


def _bucket_of(name: str) -> int:
    return crc32c(name.encode()) % BUCKETS


def _joined(tables: Iterable[pa.Table]) -> pa.Table:
    """Options that change between runs may add or remove columns."""
    return pa.concat_tables(tables, promote_options="default")
