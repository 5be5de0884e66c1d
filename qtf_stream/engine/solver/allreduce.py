"""What shards tell each other about the workers.

Each shard knows every named worker, and keeps the others' sums for it as its `remote` part. Sums
cross free of their group's shift. An anonymous worker is known to its own shard alone; elsewhere,
one *proxy* stands for all of those in a group, in the sums over the crowd.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from qtf_stream.claims.batch import TEXT
from qtf_stream.engine.store.claim_store import ClaimStore
from qtf_stream.engine.store.groups import tally, unite
from qtf_stream.engine.store.schema import NONE, State
from qtf_stream.model.numeric.arrays import Floats, Ints, Table
from qtf_stream.model.sums import NAMES, SUMS, shift_residuals

PROXY = b"\xff"  # starts a proxy's name, as no text can
# The columns of a report, after the sums: a worker's claims, and then terms for a proxy.
CLAIMS, MEMBERS, COUNTED, BIAS, LAM, SCATTER = range(len(NAMES), len(NAMES) + 6)


class Report(NamedTuple):
    """A row for each named worker, and a first for the groups that have none."""

    names: pa.LargeStringArray
    groups: Ints  # a row in the same group
    numbers: Floats


class Sharing:
    def __init__(self, book: ClaimStore) -> None:
        self._book, self.has_proxies = book, False  # on some shard
        self._slots: Ints = np.zeros(0, np.int64)  # of the workers in the last pooled report,
        self._groups: Ints = np.zeros(0, np.int64)  # and their groups there

    def exchange(self) -> bool:
        """It goes between the task step and the worker step. Returns whether there are others."""
        book = self._book
        if book.peers.alone:
            return False
        own_slots, own = self._report()
        whole = book.peers.pool(own, _combine)
        slots = self._slots = book.worker_slots(whole.names[1:]).astype(np.int64)
        self._groups, self.has_proxies = whole.groups[1:], bool(whole.numbers[:, MEMBERS].any())
        row_of = np.zeros(book.workers.size, np.int64)
        row_of[slots] = 1 + np.arange(len(slots))
        others = whole.numbers
        others[np.append(0, row_of[own_slots])] -= own.numbers

        rows = np.flatnonzero(others[:, MEMBERS])
        binary = whole.names.take(rows).view(pa.large_binary())
        parts = (pa.scalar(part, binary.type) for part in (PROXY, b""))
        proxies = book.worker_slots(pc.binary_join_element_wise(binary, *parts).view(TEXT))
        book.store.trim(workers=book.workers.size)
        s = book.store.state
        hosts = np.where(rows > 0, np.append(NONE, slots)[rows], proxies)
        unite(s, np.append(slots, proxies), np.append(slots[self._groups - 1], hosts))
        _take_sums(s, slots, others[1:])
        _stand_in(s, proxies.astype(np.int64), others[rows])
        tally(s)
        return True

    def total(self, per_worker: Floats) -> Floats:
        """Summed over the shards."""
        if not self._book.peers.alone:
            per_worker[self._slots] = self._book.peers.total(per_worker[self._slots])
        return per_worker

    def labels(self, leaders: Ints) -> Ints:
        """Numbers for these groups on which all shards agree, as of the last exchange."""
        return leaders if self._book.peers.alone else self._all_labels()[leaders]

    def leaders(self, labels: Ints) -> Ints:
        """The groups that have these labels; NONE for one that is wholly on another shard."""
        if self._book.peers.alone:
            return labels
        own, leaders = self._all_labels(), np.full(len(labels), NONE)
        _, found, at = np.intersect1d(labels, own, return_indices=True)
        leaders[found] = at
        return leaders

    def _all_labels(self) -> Ints:
        group = self._book.store.arrays["workers"]["group"]
        labels = ((1 + self._book.peers.number) << 32) + np.arange(len(group))
        labels[group[self._slots]] = self._groups
        return labels

    def _report(self) -> tuple[Ints, Report]:
        s = self._book.store.state
        workers = s.workers[: self._book.workers.size]
        anonymous, claims = workers["anonymous"], workers["claims"]
        slots = np.flatnonzero(~anonymous & (claims + workers["elsewhere"] > 0))
        row_of_group = np.zeros(len(workers), np.int64)
        groups, firsts = np.unique(workers["group"][slots], return_index=True)
        row_of_group[groups] = 1 + firsts
        shifts = s.groups["shift"][workers["group"]]

        numbers = np.zeros((1 + len(slots), SCATTER + 1))
        sums = sum(_as_floats(part[slots]) for part in (s.live, s.frozen, s.deltas))
        numbers[1:, :CLAIMS], numbers[1:, CLAIMS] = _shifted(sums, -shifts[slots]), claims[slots]
        if s.crowd[0].robust:
            local = anonymous & (claims > 0)
            nameless, bias = workers[local], workers["h"][local] - shifts[local]
            terms = np.ones(len(bias)), bias, nameless["lam"], bias * bias + nameless["vh"]
            at = row_of_group[nameless["group"]]
            numbers[:, MEMBERS] = np.bincount(at, minlength=len(numbers))
            for column, term in zip((COUNTED, BIAS, LAM, SCATTER), terms, strict=True):
                numbers[:, column] = np.bincount(at, nameless["counted"] * term, len(numbers))
        names = pa.concat_arrays([pa.array([""], TEXT), self._book.workers.names(slots)])
        return slots, Report(names, np.append(0, row_of_group[workers["group"][slots]]), numbers)


def _combine(reports: list[Report]) -> Report:
    from scipy.sparse import coo_array, csgraph  # slow to load, and only shards need it

    coded = pa.concat_arrays([report.names for report in reports]).dictionary_encode()
    rows, size = coded.indices.to_numpy(), len(coded.dictionary)
    starts = np.cumsum([0, *(len(report.names) for report in reports[:-1])])
    mates = rows[np.concatenate([r.groups + at for r, at in zip(reports, starts, strict=True)])]
    links = coo_array((np.ones(len(rows)), (rows, mates)), (size, size))
    _, labels = csgraph.connected_components(links, directed=False)
    _, firsts = np.unique(labels, return_index=True)
    columns = np.concatenate([report.numbers for report in reports]).T
    totals = np.stack([np.bincount(rows, column, size) for column in columns], dtype=float, axis=1)
    return Report(coded.dictionary, firsts[labels], totals)


def _take_sums(s: State, slots: Ints, others: Floats) -> None:
    s.remote.fill(0)
    s.workers["elsewhere"] = 0
    s.workers["elsewhere"][slots] = others[:, CLAIMS]
    shifts = s.groups["shift"][s.workers["group"][slots]]
    _as_floats(s.remote)[slots] = _shifted(others[:, :CLAIMS], shifts)


def _stand_in(s: State, proxies: Ints, others: Floats) -> None:
    """Give proxies the means that make them count as the workers that they stand for."""
    workers = s.workers
    workers["anonymous"][proxies] = True
    counted = others[:, COUNTED] > 0
    proxies, others = proxies[counted], others[counted]
    bias, lam, scatter = (others[:, k] / others[:, COUNTED] for k in (BIAS, LAM, SCATTER))
    workers["counted"][proxies] = workers["elsewhere"][proxies] = others[:, COUNTED]
    workers["h"][proxies] = bias + s.groups["shift"][workers["group"][proxies]]
    least = 1e-12 * s.crowd[0].s0  # these are differences, which rounding can take below zero
    workers["lam"][proxies] = np.maximum(lam, least / s.crowd[0].s0 ** 2)
    workers["vh"][proxies] = np.maximum(scatter - bias * bias, least)


def _as_floats(sums: Table) -> Floats:
    return np.asarray(sums.view(float).reshape(len(sums), len(NAMES)))


def _shifted(sums: Table, by: Floats) -> Floats:
    rows = np.array(sums, order="C").view(SUMS)[:, 0].view(np.recarray)
    shift_residuals(rows, by)
    return _as_floats(np.asarray(rows))
