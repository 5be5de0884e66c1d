"""Summing the workers' statistics across shards.

Each shard knows every named worker, and keeps the other shards' sums for it as its `remote` part.
Sums are sent free of their group's shift. An anonymous worker is known to its own shard alone;
elsewhere, one *proxy* stands for all of those in a group, in the sums behind the priors.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from qtf_stream.claims.batch import TEXT
from qtf_stream.engine.store.claim_store import ClaimStore
from qtf_stream.engine.store.schema import NONE, Workers
from qtf_stream.model.numeric.arrays import Floats, Ints, Table, distinct
from qtf_stream.model.sums import NAMES, SUMS, shift_residuals

PROXY = b"\xff"  # starts a proxy's name, as no text can
# The columns of a message, after the sums: a worker's claims, and then terms for a proxy.
CLAIMS, MEMBERS, COUNTED, BIAS, LAM, SCATTER = range(len(NAMES), len(NAMES) + 6)


class Message(NamedTuple):
    """A row for each named worker, and a first for the groups that have none."""

    names: pa.LargeStringArray
    groups: Ints  # a row in the same group
    numbers: Floats


class Exchange:
    """One shard's side of the allreduce. For an engine that is alone, it does nothing."""

    def __init__(self, store: ClaimStore) -> None:
        self._store, self._peers, self.has_proxies = store, store.peers, False  # on some shard
        self._slots: Ints = np.zeros(0, np.int64)  # of the workers in the last combined message,
        self._groups: Ints = np.zeros(0, np.int64)  # and their groups there

    def run(self) -> bool:
        """Swap sums, between the task step and the worker step. Returns whether there are peers."""
        if self._peers.alone:
            return False
        store, a, (own_slots, own) = self._store, self._store.arrays, self._message()
        whole = self._peers.allreduce(own, _combine)
        slots = self._slots = store.worker_slots(whole.names[1:]).astype(np.int64)
        self._groups, self.has_proxies = whole.groups[1:], bool(whole.numbers[:, MEMBERS].any())
        row_of = np.zeros(store.workers.size, np.int64)
        row_of[slots] = 1 + np.arange(len(slots))
        others = whole.numbers
        others[np.append(0, row_of[own_slots])] -= own.numbers

        rows = np.flatnonzero(others[:, MEMBERS])
        binary = whole.names.take(rows).view(pa.large_binary())
        parts = (pa.scalar(part, binary.type) for part in (PROXY, b""))
        proxies = store.worker_slots(pc.binary_join_element_wise(binary, *parts).view(TEXT))
        a.trim(workers=store.workers.size)
        hosts = np.where(rows > 0, np.append(NONE, slots)[rows], proxies)
        store.join(np.append(slots, proxies), np.append(slots[self._groups - 1], hosts))
        _set_remote(a.workers, a.statistics.remote, slots, others[1:])
        _set_proxies(a.workers, proxies.astype(np.int64), others[rows], a.settings.s0)
        store.recount_groups()
        return True

    def sum(self, per_worker: Floats) -> Floats:
        """Add up, over the shards, a number for each worker."""
        if not self._peers.alone:
            per_worker[self._slots] = self._peers.sum(per_worker[self._slots])
        return per_worker

    def union(self, slots: Ints) -> Ints:
        """The named workers that any shard lists, each once, and in one order on all of them."""
        if self._peers.alone:
            return distinct(slots)
        names = self._peers.allreduce(self._store.workers.names(distinct(slots)), _distinct_names)
        return self._store.worker_slots(names).astype(np.int64)

    def labels(self, leaders: Ints) -> Ints:
        """Numbers for these groups on which all shards agree, as of the last exchange."""
        return leaders if self._peers.alone else self._all_labels()[leaders]

    def leaders(self, labels: Ints) -> Ints:
        """The groups that have these labels; NONE for one that is wholly on another shard."""
        if self._peers.alone:
            return labels
        own, leaders = self._all_labels(), np.full(len(labels), NONE)
        _, found, at = np.intersect1d(labels, own, return_indices=True)
        leaders[found] = at
        return leaders

    def _all_labels(self) -> Ints:
        group = self._store.arrays.workers.rows["group"]
        labels = ((1 + self._peers.number) << 32) + np.arange(len(group))
        labels[group[self._slots]] = self._groups
        return labels

    def _message(self) -> tuple[Ints, Message]:
        """This shard's message, and the slots of the workers in it."""
        store, (live, evicted, _, deltas) = self._store, self._store.arrays.statistics
        workers = store.arrays.workers.rows[: store.workers.size]
        anonymous, claims = workers["anonymous"], workers["claims"]
        slots = np.flatnonzero(~anonymous & (claims + workers["remote_claims"] > 0))
        row_of_group = np.zeros(len(workers), np.int64)
        groups, firsts = np.unique(workers["group"][slots], return_index=True)
        row_of_group[groups] = 1 + firsts
        shifts = store.arrays.workers.groups["shift"][workers["group"]]

        numbers = np.zeros((1 + len(slots), SCATTER + 1))
        sums = sum(_as_floats(part[slots]) for part in (live, evicted, deltas))
        numbers[1:, :CLAIMS], numbers[1:, CLAIMS] = _shifted(sums, -shifts[slots]), claims[slots]
        if store.options.robust:
            local = anonymous & (claims > 0)
            nameless, bias = workers[local], workers["h"][local] - shifts[local]
            terms = np.ones(len(bias)), bias, nameless["lam"], bias * bias + nameless["vh"]
            at = row_of_group[nameless["group"]]
            numbers[:, MEMBERS] = np.bincount(at, minlength=len(numbers))
            for column, term in zip((COUNTED, BIAS, LAM, SCATTER), terms, strict=True):
                numbers[:, column] = np.bincount(at, nameless["counted"] * term, len(numbers))
        names = pa.concat_arrays([pa.array([""], TEXT), store.workers.names(slots)])
        return slots, Message(names, np.append(0, row_of_group[workers["group"][slots]]), numbers)


def _combine(messages: list[Message]) -> Message:
    """Add up each worker's rows, and join the groups that share a worker."""
    from scipy.sparse import coo_array, csgraph  # slow to load, and only shards need it

    coded = pa.concat_arrays([message.names for message in messages]).dictionary_encode()
    rows, size = coded.indices.to_numpy(), len(coded.dictionary)
    starts = np.cumsum([0, *(len(message.names) for message in messages[:-1])])
    mates = rows[np.concatenate([m.groups + at for m, at in zip(messages, starts, strict=True)])]
    links = coo_array((np.ones(len(rows)), (rows, mates)), (size, size))
    _, labels = csgraph.connected_components(links, directed=False)
    _, firsts = np.unique(labels, return_index=True)
    columns = np.concatenate([message.numbers for message in messages]).T
    totals = np.stack([np.bincount(rows, column, size) for column in columns], dtype=float, axis=1)
    return Message(coded.dictionary, firsts[labels], totals)


def _distinct_names(parts: list[pa.LargeStringArray]) -> pa.LargeStringArray:
    return pa.concat_arrays(parts).unique()


def _set_remote(workers: Workers, remote: Table, slots: Ints, others: Floats) -> None:
    remote.fill(0)
    workers.rows["remote_claims"] = 0
    workers.rows["remote_claims"][slots] = others[:, CLAIMS]
    shifts = workers.groups["shift"][workers.rows["group"][slots]]
    _as_floats(remote)[slots] = _shifted(others[:, :CLAIMS], shifts)


def _set_proxies(workers: Workers, proxies: Ints, others: Floats, s0: float) -> None:
    """Give proxies the means that make them count as the workers that they stand for."""
    rows, counted = workers.rows, others[:, COUNTED] > 0
    rows["anonymous"][proxies] = True
    proxies, others = proxies[counted], others[counted]
    bias, lam, scatter = (others[:, k] / others[:, COUNTED] for k in (BIAS, LAM, SCATTER))
    rows["counted"][proxies] = rows["remote_claims"][proxies] = others[:, COUNTED]
    rows["h"][proxies] = bias + workers.groups["shift"][rows["group"][proxies]]
    least = 1e-12 * s0  # these are differences, which rounding can take below zero
    rows["lam"][proxies] = np.maximum(lam, least / s0**2 if s0 else 0.0)  # tracking has no s0
    rows["vh"][proxies] = np.maximum(scatter - bias * bias, least)


def _as_floats(sums: Table) -> Floats:
    return np.asarray(sums.view(float).reshape(len(sums), len(NAMES)))


def _shifted(sums: Table, by: Floats) -> Floats:
    rows = np.array(sums, order="C").view(SUMS)[:, 0].view(np.recarray)
    shift_residuals(rows, by)
    return _as_floats(np.asarray(rows))
