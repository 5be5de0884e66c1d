"""Known answers, and keeping the calibration that they give up to date.

A task with a known answer is fitted from its claims like any other, so that its error is a fair
sample of the others'. The answer and the calibration enter only as rows are published.
"""

import math

import numpy as np
import pyarrow as pa

from qtf_stream.claims.batch import TEXT
from qtf_stream.engine.interrupts import uninterrupted
from qtf_stream.engine.results.changes import estimate, worth_publishing
from qtf_stream.engine.results.tables import coverage
from qtf_stream.engine.solver.allreduce import Exchange
from qtf_stream.engine.store.claim_store import ClaimStore
from qtf_stream.engine.store.dirty import mark_group
from qtf_stream.engine.store.ids import IdEncoder
from qtf_stream.engine.store.schema import NONE, Graph, Priors, Settings, Workers
from qtf_stream.model.calibration import CALIBRATION, Evidence, calibrate, half_width, shared_error
from qtf_stream.model.numeric.arrays import Bools, Floats, Ints, Row, Table, record
from qtf_stream.model.numeric.jit import kernel
from qtf_stream.model.scales import SCALES, to_scale

FREE_ANSWERS = 2_000  # up to this many are reviewed at every batch; each beyond that
VISITS_PER_ANSWER = 50  # has to be paid for by this much other work
LEAST_VARIANCE = 1e-4  # times s0; the paper's methods claim none on tied tasks
EVIDENCE = record(**dict.fromkeys(Evidence._fields[:-1], "f8"), group="i8")


class AnswerIndex:
    """Finds a task's known answer, which is either for one of its windows or for them all."""

    def __init__(self, store: ClaimStore) -> None:
        self._store, known, window = store, store.options.known, store.options.micros.window
        always = [key for key in known if isinstance(key, str)]
        timed = [key for key in known if not isinstance(key, str)]
        self.truths = np.array([known[key] for key in always + timed], float)
        self._always, self._timed = IdEncoder(), IdEncoder()
        self._always.encode(pa.array(always, TEXT))
        if timed:
            names, starts = zip(*timed, strict=True)
            self._timed.encode(pa.array(names, TEXT), np.array(starts) // window)

    def find(self, slots: Ints) -> Ints:
        """The index in `truths` of each of these tasks, or -1."""
        found = self._always.find(names := self._store.tasks.names(slots))
        if self._timed.size:
            timed = self._timed.find(names, self._store.tasks.windows(slots))
            found = np.where(timed < 0, found, self._always.size + timed)
        return found


class Calibrator:
    def __init__(self, store: ClaimStore, quantiles: Floats, exchange: Exchange) -> None:
        self._store, self._arrays, self._exchange = store, store.arrays, exchange
        self._index, self._quantiles = AnswerIndex(store), quantiles
        self.truths = self._index.truths
        self._slots: Ints = np.zeros(0, np.int64)  # of the tasks that have answers,
        self._searched = 0  # among so many
        self._leaders: Ints = np.zeros(0, np.int64)  # of the groups that have a bias of their own
        self._due = 0  # in visits

    def forget_slots(self) -> None:
        """Look the tasks up again, as compaction has renumbered them."""
        self._slots, self._searched, self._due = self._slots[:0], 0, 0

    @uninterrupted()
    def review(self, exact: bool) -> bool:
        """Calibrate again if that is due, and adopt what has moved. Returns whether any has."""
        if not len(self.truths):
            return False
        slots, store, peers = self._locate(), self._store, self._store.peers
        visits = int(store.global_counters().visits)
        if peers.max(visits < self._due) and not exact:
            return False
        self._due = visits + VISITS_PER_ANSWER * (peers.sum(len(slots)) - FREE_ANSWERS)
        a, rows, quantiles = self._arrays, np.empty(len(slots), EVIDENCE), self._quantiles
        rows = rows[: _gather(a.graph, a.settings, a.priors, quantiles, self.truths, slots, rows)]
        rows["group"] = self._exchange.labels(rows["group"])
        rows = peers.allreduce(rows, np.concatenate)
        labels, rows["group"] = np.unique(rows["group"], return_inverse=True)
        leaders = self._exchange.leaders(labels)
        orphans, self._leaders = np.setdiff1d(self._leaders, leaders), leaders[leaders != NONE]
        a.calibration.groups[orphans] = 0
        moved: Ints = orphans[:0]
        if len(rows):
            seen = Evidence(*(rows[name].copy() for name in Evidence._fields))
            crowd, groups = calibrate(seen, a.settings.s0, store.options.level, quantiles[0])
            moved = self._adopt(seen, crowd, groups, leaders, exact)
            for name in ("checked", "covered"):
                a.calibration.crowd[name] = crowd[name]
        elif a.calibration.crowd[0] != np.zeros(1, CALIBRATION)[0]:
            a.calibration.crowd[0], moved = 0, np.arange(store.workers.size)
        _mark_groups(a.workers, moved := np.union1d(orphans, moved))
        return len(moved) > 0

    def describe(self) -> dict[str, object]:
        """Its part of a run's summary. The bias and slope are on the model's scale."""
        tasks, ((crowd,), groups) = self._arrays.tasks.rows, self._arrays.calibration
        summary: dict[str, object] = {"intervals": coverage(crowd.checked, crowd.covered)}
        if not len(self.truths):
            return summary
        answered = int(np.count_nonzero(tasks["claims"][tasks["answer"] > 0]))
        groups = groups[groups["trust"] > 0].view(np.recarray)
        errors, _ = shared_error(crowd, groups, crowd.centre, 0.0)
        known = {
            "answers": len(self.truths),
            "with_claims": self._store.peers.sum(answered),
            "bias": float(np.mean(errors) if len(errors) else crowd.bias),
            "slope": float(crowd.slope),
            "scale": SCALES[int(self._arrays.settings.multiplicative)],
        }
        return summary | {"known": known}

    def _locate(self) -> Ints:
        """Give the new tasks their answers. Returns the slots of all that have one."""
        new = np.arange(self._searched, self._store.tasks.size)
        if not self._searched:
            self._leaders = np.flatnonzero(self._arrays.calibration.groups["trust"])
        self._arrays.tasks.rows["answer"][new] = answers = 1 + self._index.find(new)
        if answers.any():
            self._slots = np.concatenate((self._slots, new[answers > 0]))
        self._searched = self._store.tasks.size
        return self._slots

    def _adopt(self, seen: Evidence, crowd: Row, groups: Table, leaders: Ints, exact: bool) -> Ints:
        """Take on the parts that would move a row. Returns the groups whose rows they might."""

        def interval(crowd: Row, groups: Table) -> tuple[Floats, Floats]:
            error, extra = shared_error(crowd, groups[seen.group], seen.z, seen.shared)
            return error, half_width(crowd, seen.variance, extra, seen.quantile, self._quantiles[0])

        def moved(old: tuple[Floats, Floats], new: tuple[Floats, Floats]) -> Bools:
            shift, growth = np.abs(new[0] - old[0]), np.abs(new[1] - old[1])
            return np.asarray(worth_publishing(shift, shift + growth, 0.0 if exact else new[1]))

        held, untrusted, here = self._arrays.calibration, np.zeros_like(groups), leaders != NONE
        if moved(interval(held.crowd[0], untrusted), interval(crowd, untrusted)).any():
            held.crowd[0], held.groups[self._leaders] = crowd, groups[here]
            return np.arange(self._store.workers.size)
        old = groups.copy()
        old[here] = held.groups[self._leaders]
        stale = seen.group[moved(interval(held.crowd[0], old), interval(crowd, groups))]
        held.groups[leaders[stale]] = groups[stale]
        return leaders[stale]


@kernel
def _gather(
    graph: Graph,
    settings: Settings,
    priors: Priors,
    quantiles: Floats,
    truths: Floats,
    slots: Ints,
    rows: Table,
) -> int:
    """Fill rows of EVIDENCE from these tasks. Returns how many."""
    count = 0
    for t in slots:
        task = graph.tasks.rows[t]
        if task.claims and not task.mostly_zero:
            row, found = rows[count], estimate(graph, settings, priors, quantiles, t)
            row.z, variance, row.shared, row.quantile, row.group = found
            row.variance = max(variance, LEAST_VARIANCE * settings.s0)
            truth = max(truths[task.answer - 1], 0.0 if settings.multiplicative else -math.inf)
            row.truth = to_scale(truth, settings.multiplicative, settings.offset)
            count += 1
    return count


@kernel
def _mark_groups(workers: Workers, leaders: Ints) -> None:
    for leader in leaders:
        mark_group(workers, leader)
