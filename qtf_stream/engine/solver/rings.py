"""Examining workers for copying, by `model.crowds.copying`.

A fit examines everyone, on all the claims. A stream examines a worker on its newest tasks, once
half as many new ones have come, so the cost of a claim does not grow with history.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from qtf_stream.claims.batch import TEXT
from qtf_stream.engine.interrupts import uninterrupted
from qtf_stream.engine.solver.allreduce import Exchange
from qtf_stream.engine.store.arrays import Arrays
from qtf_stream.engine.store.claim_store import ClaimStore
from qtf_stream.engine.store.ids import name_numbers
from qtf_stream.engine.store.queues import drain, pending, push_each
from qtf_stream.engine.store.schema import SUSPECT, Graph
from qtf_stream.engine.threads import in_parallel
from qtf_stream.model.crowds import copying
from qtf_stream.model.numeric.arrays import Bools, Floats, Ints, Table, distinct
from qtf_stream.model.numeric.jit import kernel

NEWEST = 250  # tasks of a worker's are examined in a stream; evicted ones fade over as many
MANY_PAIRS = 100_000  # beyond this, those that have matched only once are dropped
NOMINEES = 4  # of each worker's, from each shard
SLOT = (1 << 32) - 1  # picks the second worker out of a pair
SAMPLED = 60  # in a fit, a worker's suspect is chosen on about so many of its tasks
ROUNDS = 3  # in which a ring's other members are looked for


class Block(NamedTuple):
    claims: copying.Claims
    lots: Floats  # for each task, from 0 to 1


class Rings:
    def __init__(self, store: ClaimStore, exchange: Exchange) -> None:
        self._store, self._arrays, self._exchange = store, store.arrays, exchange

    @uninterrupted()
    def review(self) -> None:
        """Examine the workers who are due."""
        store, a = self._store, self._arrays
        if not store.peers.max(pending(a.workers.unexamined)):
            return
        due = np.empty(store.workers.size, np.int64)
        due = self._exchange.union(due[: drain(a.workers.unexamined, due)])
        tasks = np.empty(np.minimum(a.workers.rows["claims"][due], NEWEST).sum(), np.int64)
        tasks = distinct(tasks[: _list_newest(a.graph, due, tasks)])
        self._judge(due, [self._block_of(tasks)])

    @uninterrupted()
    def review_all(self, parts: list[copying.Claims]) -> None:
        """These are all the tasks in order. Lots come from names, so arrival cannot matter."""
        ends = np.cumsum([len(part.starts) - 1 for part in parts])
        blocks = list(map(Block, parts, np.split(self._store.tasks.digests() / 2**32, ends)))
        rows = self._arrays.workers.rows[: self._store.workers.size]
        named = self._exchange.union(np.flatnonzero(~rows["anonymous"] & (rows["claims"] > 0)))
        rows["patience"] = np.maximum(np.minimum(rows["claims"], NEWEST) / 2, copying.FEWEST_CLAIMS)
        self._judge(named, blocks)

    def keep(self, tasks: Ints) -> None:
        """Leave the evidence of these tasks with their workers, as they are about to be evicted."""
        if not self._arrays.settings.robust:
            return
        store, block = self._store, self._block_of(tasks)
        slots = block.claims.by.astype(np.int64)
        workers = self._exchange.union(slots := slots[~store.is_anonymous(slots)])
        counts = store.peers.sum(
            np.bincount(self._rows(workers)[slots] - 1, minlength=len(workers))
        )
        suspects = self._examine(workers, [block], least_ratio=0.0)
        _as_floats(suspects)[:] *= (1 - 1 / NEWEST) ** np.minimum(counts, NEWEST)[:, None]
        self._arrays.workers.suspects[workers] = suspects

    def forget(self, worker: str) -> None:
        """Drop the evidence that names this worker, and its own."""
        workers, (name,) = self._arrays.workers, name_numbers(pa.array([worker], TEXT))
        workers.suspects[(workers.suspects["name"] == name) | (workers.rows["name"] == name)] = 0

    def _judge(self, workers: Ints, blocks: list[Block]) -> None:
        rows, suspects = self._arrays.workers.rows, self._examine(workers, blocks, copying.SURE)
        before = rows["twin"][workers]
        rows["twin"][workers] = suspects["name"] * copying.copies(suspects["evidence"])
        copying_here = any(_has_twins(rows, block.claims) for block in blocks)
        for _ in range(ROUNDS if self._store.peers.max(copying_here) else 0):
            rest = workers[rows["twin"][workers] == 0]
            row, name, _ = self._nominate(rest, blocks, only_copiers=True)
            suspects = np.zeros(len(row), SUSPECT)
            suspects["name"] = copying.ANYONE
            self._add_evidence(rest[row], suspects, blocks, copying.SURE)
            rows["twin"][rest[row]] = twins = name * copying.copies(suspects["evidence"])
            if not twins.any():
                break
        push_each(self._arrays.workers.dirty, workers[rows["twin"][workers] != before])

    def _examine(self, workers: Ints, blocks: list[Block], least_ratio: float) -> Table:
        """Each one's SUSPECT, with the evidence of these claims added to any that was kept."""
        suspects = self._arrays.workers.suspects.take(workers)
        row, name, matches = self._nominate(workers, blocks, only_copiers=False)
        suspects[suspects["evidence"]["ratio"] <= 0] = 0
        new = (name != suspects["name"][row]) & (matches > suspects["evidence"]["shared"][row])
        suspects[row[new]] = 0
        suspects["name"][row[new]] = name[new]
        self._add_evidence(workers, suspects, blocks, least_ratio)
        return suspects

    def _add_evidence(
        self, workers: Ints, suspects: Table, blocks: list[Block], least_ratio: float
    ) -> None:
        """Errors are slow to add up, and matter only for the workers whose ratios are high."""
        a, rows = self._arrays, self._rows(workers)

        def add(kernel: Callable[..., None], wanted: Bools, more: Callable[[], Table]) -> None:
            def in_block(block: Block) -> Floats:
                found = np.zeros(len(workers), SUSPECT)
                found["name"] = suspects["name"]
                kernel(block.claims, a.workers.rows, rows, found, a.settings, more())
                return _as_floats(found)

            rows[workers[~wanted]] = 0
            if wanted.any():
                _as_floats(suspects)[:] += self._store.peers.sum(sum(in_parallel(in_block, blocks)))

        add(copying.add_matches, suspects["name"] != 0, _new_names)
        add(
            copying.add_errors,
            suspects["evidence"]["ratio"] > least_ratio,
            lambda: a.workers.groups,
        )

    def _nominate(self, workers: Ints, blocks: list[Block], only_copiers: bool) -> Ints:
        """Places among these workers, the names of their commonest matches, and how often."""
        a, peers, rows = self._arrays, self._store.peers, self._rows(workers)
        claims = sum(a.workers.rows[name][workers] for name in ("claims", "remote_claims"))
        shares = np.zeros(len(rows))
        shares[workers] = SAMPLED / np.maximum(claims, 1)

        def list_matches(block: Block) -> Ints:
            pairs = np.empty(block.claims.starts[-1] - block.claims.starts[0], np.int64)
            about = a.workers.rows, block.lots, shares, a.settings.s0
            return pairs[: copying.list_matches(block.claims, *about, pairs)]

        pairs = np.concatenate(in_parallel(list_matches, blocks))
        if only_copiers:
            pairs = pairs[a.workers.rows["twin"][pairs & SLOT] != 0]
        pairs, counts = np.unique(pairs, return_counts=True)
        if len(pairs) > MANY_PAIRS:
            pairs, counts = pairs[counts > 1], counts[counts > 1]
        found = np.array([rows[pairs >> 32] - 1, a.workers.rows["name"][pairs & SLOT], counts])
        return peers.allreduce(_commonest(found[:, found[1] != 0], NOMINEES), _elect)

    def _rows(self, workers: Ints) -> Ints:
        """For every slot, its place among these workers, from 1; or 0."""
        rows = np.zeros(self._store.workers.size, np.int64)
        rows[workers] = 1 + np.arange(len(workers))
        return rows

    def _block_of(self, tasks: Ints) -> Block:
        """Their lots are 0, so that none is passed over."""
        store, rows = self._store, self._arrays.tasks.rows
        wanted = rows["claims"][tasks] <= copying.MOST_CLAIMS
        rows, starts = store.rows_of(tasks[wanted])
        by = self._arrays.claims.active["worker"][rows].astype(np.uint32)
        claims = copying.Claims(starts.astype(np.int32), by, store.scaled(rows))
        return Block(claims, np.zeros(len(starts) - 1))


def warm_up(a: Arrays) -> None:
    """Run the kernels that only a larger crowd calls for."""
    none = np.zeros(0, np.int64)
    claims = copying.Claims(np.zeros(1, np.int32), np.zeros(0, np.uint32), np.zeros(0))
    copying.add_matches(claims, a.workers.rows, none, a.workers.suspects, a.settings, _new_names())
    copying.add_errors(
        claims, a.workers.rows, none, a.workers.suspects, a.settings, a.workers.groups
    )
    _list_newest(a.graph, none, none)


def _new_names() -> Ints:
    return np.empty(copying.MOST_CLAIMS, np.int64)


def _has_twins(workers: Table, claims: copying.Claims) -> bool:
    """Whether any of these claims is by a worker who copies. It reads the shorter of two lists."""
    by = claims.by[claims.starts[0] : claims.starts[-1]]
    return bool((len(by) < len(workers) or workers["twin"].any()) and workers["twin"][by].any())


def _commonest(matches: Ints, most: int) -> Ints:
    """Keep so many of each worker's columns: those with the largest counts."""
    matches = matches[:, np.lexsort((matches[1], -matches[2], matches[0]))]
    return np.asarray(
        matches[:, np.arange(matches.shape[1]) - matches[0].searchsorted(matches[0]) < most]
    )


def _elect(parts: list[Ints]) -> Ints:
    if len(parts) == 1:
        return _commonest(parts[0], 1)
    matches = np.concatenate(parts, axis=1)
    pairs, same = np.unique(matches[:2], axis=1, return_inverse=True)
    counts = np.bincount(same.ravel(), matches[2], pairs.shape[1]).astype(np.int64)
    return _commonest(np.vstack((pairs, counts)), 1)


def _as_floats(suspects: Table) -> Floats:
    """A view of their evidence."""
    return np.asarray(suspects.view(float).reshape(len(suspects), SUSPECT.itemsize // 8)[:, 1:])


@kernel
def _list_newest(graph: Graph, workers: Ints, tasks: Ints) -> int:
    """List each worker's newest tasks, and set how long it is to wait. Returns how many."""
    count = 0
    for w in workers:
        worker, first = graph.workers.rows[w], count
        i = worker.head
        while i and count - first < NEWEST:
            if not math.isnan(graph.claims.active[i].value):
                tasks[count] = graph.claims.active[i].task
                count += 1
            i = graph.claims.active[i].next_in_worker
        worker.patience = max((count - first) / 2, copying.FEWEST_CLAIMS)
    return count
