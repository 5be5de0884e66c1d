"""Keeping the calibration that known answers give up to date.

A task with a known answer is fitted from its claims like any other, so that its error is a fair
sample of the others'. The answer and the calibration enter only as rows are published.
"""

import math

import numpy as np

from qtf_stream.claims.side_tables import Answers
from qtf_stream.engine.interrupts import uninterrupted
from qtf_stream.engine.listed import has_references
from qtf_stream.engine.results.changes import worth_publishing
from qtf_stream.engine.results.estimates import from_claims, residual, takes_lessons
from qtf_stream.engine.results.tables import coverage
from qtf_stream.engine.solver.allreduce import Exchange
from qtf_stream.engine.solver.answers import AnswerIndex
from qtf_stream.engine.store.claim_store import ClaimStore
from qtf_stream.engine.store.dirty import mark_group
from qtf_stream.engine.store.queues import push_each
from qtf_stream.engine.store.schema import NONE, Graph, Priors, Settings, Workers
from qtf_stream.model.crowds import calibration, lessons
from qtf_stream.model.crowds.calibration import CALIBRATION, Estimate, Fitted, usual_error
from qtf_stream.model.numeric.arrays import Bools, Floats, Ints, Row, Table, record
from qtf_stream.model.numeric.jit import kernel
from qtf_stream.model.scales import SCALES, to_scale

FREE_CLAIMS = 10_000  # up to this many on known answers are reviewed at every batch; each beyond
VISITS_PER_CLAIM = 10  # that has to be paid for by this much other work
STILL = 0.05  # standard errors; if no answered task has moved by more, there is nothing new
LESSON_STEP = 0.05  # the change in a lesson, in units of sqrt(s0), that is worth adopting
LEAST_VARIANCE = 1e-4  # times s0; the paper's methods claim none on tied tasks
EVIDENCE = record(**dict.fromkeys((*Estimate._fields[:-1], "truth"), "f8"), group="i8")


class Calibrator:
    def __init__(self, store: ClaimStore, quantiles: Floats, exchange: Exchange) -> None:
        self._store, self._arrays, self._exchange = store, store.arrays, exchange
        self.index, self._quantiles = AnswerIndex(store), quantiles
        self._slots: Ints = np.zeros(0, np.int64)  # of the tasks that have answers,
        self._searched = 0  # among so many
        self._leaders: Ints = np.zeros(0, np.int64)  # of the groups that have a bias of their own,
        self._pupils: Ints = np.zeros(0, np.int64)  # and of the workers that have a lesson
        self._reviewed: Table = np.zeros(0, EVIDENCE)
        self._due = 0  # in visits
        self._has_references = has_references(store.options)

    def forget_slots(self) -> None:
        """Look the tasks up again, as compaction has renumbered them."""
        self._slots, self._searched, self._due = self._slots[:0], 0, 0
        self.index.referenced = self._slots

    def revise(self, answers: Answers) -> None:
        """Take these in, as `AnswerIndex.revise` does. The next review is not put off."""
        self._locate(slots := self.index.revise(answers))
        self._locate(self.index.referenced)  # whose answers have moved up
        push_each(self._arrays.tasks.unpublished, slots)
        self._due = 0

    @uninterrupted()
    def review(self, exact: bool) -> bool:
        """Calibrate again if that is due, and adopt what has moved. Returns whether any has."""
        if self._has_references:
            self._follow_references()
        elif not len(self.index.truths):
            return False
        a, store, peers = self._arrays, self._store, self._store.peers
        if not self._searched:
            self._leaders = np.flatnonzero(a.calibration.groups["trust"])
            self._pupils = np.flatnonzero(a.calibration.lessons != np.zeros(1, lessons.LESSON))
        self._locate(np.arange(self._searched, store.tasks.size))
        self._searched, visits = store.tasks.size, int(store.global_counters().visits)
        if peers.max(visits < self._due) and not exact:
            return False
        tasks = a.tasks.rows.take(self._slots)
        slots = self._slots[(tasks["claims"] > 0) & ~tasks["mostly_zero"]]
        slots = np.setdiff1d(slots, self.index.unchecked, assume_unique=True)
        self._due = visits + VISITS_PER_CLAIM * (
            peers.sum(int(tasks["claims"].sum())) - FREE_CLAIMS
        )
        own = np.empty(len(slots), EVIDENCE)
        _gather(a.graph, a.settings, a.priors, self._quantiles, self.index.truths, slots, own)
        own["group"] = self._exchange.labels(own["group"])
        rows = peers.allreduce(own, np.concatenate)
        if not (exact or peers.max(_differ(rows, self._reviewed))):
            return False
        self._reviewed = rows.copy()
        return self._calibrate(rows, slots, exact)

    def describe(self) -> dict[str, object]:
        """Its part of a run's summary. The bias and slope are on the model's scale."""
        tasks, ((crowd,), groups, _) = self._arrays.tasks.rows, self._arrays.calibration
        summary: dict[str, object] = {"intervals": coverage(crowd.checked, crowd.covered)}
        references = self._store.peers.sum(len(self.index.referenced))
        if not (answers := len(self._store.options.known) + references):
            return summary
        answered = int(np.count_nonzero(tasks["claims"][tasks["answer"] > 0]))
        errors = usual_error(crowd, groups[groups["trust"] > 0].view(np.recarray))
        known = {
            "answers": answers,
            "with_claims": self._store.peers.sum(answered),
            "bias": float(np.mean(errors) if len(errors) else crowd.bias),
            "slope": float(crowd.level.slope),
            "scale": SCALES[int(self._arrays.settings.multiplicative)],
        }
        return summary | {"known": known}

    def _follow_references(self) -> None:
        before = self.index.referenced
        if self.index.follow_references():
            self._locate(slots := np.union1d(before, self.index.referenced))
            push_each(self._arrays.tasks.unpublished, slots)

    def _locate(self, slots: Ints) -> None:
        """Give these tasks their answers."""
        rows = self._arrays.tasks.rows
        rows["answer"][slots] = answers = 1 + self.index.find(slots)
        if answers.any() or not rows["answer"][self._slots].all():
            slots = np.union1d(self._slots, slots[answers > 0])
            self._slots = slots[rows["answer"][slots] > 0]

    def _calibrate(self, rows: Table, slots: Ints, exact: bool) -> bool:
        a, (terms, pupils) = self._arrays, self._terms(slots)
        labels, rows["group"] = np.unique(rows["group"], return_inverse=True)
        leaders, held = self._exchange.leaders(labels), a.calibration
        orphans, self._leaders = np.setdiff1d(self._leaders, leaders), leaders[leaders != NONE]
        moved: Ints = orphans[:0]
        held.groups[orphans], taught = 0, np.zeros(0, lessons.LESSON)
        if len(rows):
            seen = Estimate(*(rows[name].copy() for name in Estimate._fields))
            about = terms, len(pupils), a.settings, self._quantiles[0]
            fitted = calibration.calibrate(seen, rows["truth"], *about)
            moved, taught = self._adopt(seen, fitted, leaders, exact), fitted.lessons
            for name in ("checked", "covered", "taught"):
                held.crowd[name] = fitted.crowd[name]
        elif held.crowd[0] != np.zeros(1, CALIBRATION)[0]:
            held.crowd[0], moved = 0, np.arange(self._store.workers.size)
        _mark_groups(self._arrays.workers, moved := np.union1d(orphans, moved))
        return self._adopt_lessons(pupils, taught, exact) or len(moved) > 0

    def _terms(self, slots: Ints) -> tuple[lessons.Terms, Ints]:
        """The claims on these tasks that can teach, from all shards; and their workers' slots."""
        store, a = self._store, self._arrays
        tasks = a.tasks.rows.take(slots)
        wanted = np.flatnonzero(takes_lessons(tasks["claims"]) & a.settings.robust)
        rows, starts = store.rows_of(slots[wanted])
        task, by = np.repeat(wanted, np.diff(starts)), a.claims.active["worker"][rows]
        kept = (a.workers.rows["roles"][by] == 0) & ~store.is_anonymous(by)
        _find_residuals(a.graph, a.settings, rows[kept], residuals := np.empty(kept.sum()))
        pupils = self._exchange.union(by[kept].astype(np.int64))
        worker = (order := pupils.argsort())[pupils[order].searchsorted(by[kept])]
        own = lessons.Terms(task[kept], worker, 1 / tasks["voices"][task[kept]], residuals)
        return store.peers.allreduce((len(slots), own), _join_terms), pupils

    def _adopt(self, seen: Estimate, new: Fitted, leaders: Ints, exact: bool) -> Ints:
        """Take on the parts that would move a row. Returns the groups whose rows they might."""
        share, tail = self._arrays.settings.shared_error, self._quantiles[0]

        def interval(crowd: Row, groups: Table) -> tuple[Floats, Floats]:
            about = seen.z, seen.disagreement, seen.shared
            error, extra = calibration.shared_error(crowd, groups[seen.group], *about)
            error += seen.exactness * (1 - crowd.doubt_of_ties) * (seen.z - error - seen.median)
            return error, calibration.half_width(crowd, seen, extra, tail, share)

        def moved(old: tuple[Floats, Floats], new: tuple[Floats, Floats]) -> Bools:
            shift, growth = np.abs(new[0] - old[0]), np.abs(new[1] - old[1])
            return np.asarray(worth_publishing(shift, shift + growth, 0.0 if exact else new[1]))

        (crowd, groups, _), held, here = new, self._arrays.calibration, leaders != NONE
        untrusted = np.zeros_like(groups)
        if moved(interval(held.crowd[0], untrusted), interval(crowd, untrusted)).any():
            held.crowd[0], held.groups[self._leaders] = crowd, groups[here]
            return np.arange(self._store.workers.size)
        old = groups.copy()
        old[here] = held.groups[self._leaders]
        stale = seen.group[moved(interval(held.crowd[0], old), interval(crowd, groups))]
        held.groups[leaders[stale]] = groups[stale]
        return np.asarray(leaders[stale])

    def _adopt_lessons(self, pupils: Ints, taught: Table, exact: bool) -> bool:
        """Take on those that have moved, and have their workers' rows checked again."""
        a, slots = self._arrays, np.union1d(self._pupils, pupils)
        old, new = a.calibration.lessons.take(slots), np.zeros(len(slots), lessons.LESSON)
        new[slots.searchsorted(pupils)] = taught
        step = np.abs(new["bias"] - old["bias"]) / math.sqrt(a.settings.s0)
        step += np.abs(new["weight"] - old["weight"])
        moved = step > LESSON_STEP * (a.calibration.crowd[0].taught and not exact)
        a.calibration.lessons[slots[moved]], self._pupils = new[moved], slots
        for queue in (a.workers.dirty, a.workers.routine):
            push_each(queue, slots[moved])
        return bool(moved.any())


def _differ(new: Table, old: Table) -> bool:
    if len(new) != len(old) or (new[["truth", "group"]] != old[["truth", "group"]]).any():
        return True
    steps = (
        (new["z"] - old["z"]) ** 2 / new["variance"],
        (old["variance"] / new["variance"] - 1) ** 2,
    )
    return bool((np.array(steps) > STILL**2).any())


def _join_terms(parts: list[tuple[int, lessons.Terms]]) -> lessons.Terms:
    """Each shard has numbered its own tasks, of which it has so many."""
    firsts = np.cumsum([0, *(tasks for tasks, _ in parts)])
    terms = (own._replace(task=own.task + at) for (_, own), at in zip(parts, firsts, strict=False))
    return lessons.Terms(*map(np.concatenate, zip(*terms, strict=True)))


@kernel
def _gather(
    graph: Graph,
    settings: Settings,
    priors: Priors,
    quantiles: Floats,
    truths: Floats,
    slots: Ints,
    rows: Table,
) -> None:
    """Fill a row of EVIDENCE from each of these tasks."""
    for k, t in enumerate(slots):
        row, found = rows[k], from_claims(graph, settings, priors, quantiles, t)
        row.z, variance, row.shared, row.disagreement = found[:4]
        row.quantile, row.median, row.exactness, row.group = found[4:]
        row.variance = max(variance, LEAST_VARIANCE * settings.s0)
        truth = truths[graph.tasks.rows[t].answer - 1]
        truth = max(truth, 0.0) if settings.multiplicative else truth
        row.truth = to_scale(truth, settings.multiplicative, settings.offset)


@kernel
def _find_residuals(graph: Graph, settings: Settings, rows: Ints, residuals: Floats) -> None:
    for k, i in enumerate(rows):
        residuals[k] = residual(graph, settings, i)


@kernel
def _mark_groups(workers: Workers, leaders: Ints) -> None:
    for leader in leaders:
        mark_group(workers, leader)
