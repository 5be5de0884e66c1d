"""Known answers, and keeping the calibration that they give up to date.

A task with a known answer is fitted from its claims like any other, so that its miss is a fair
sample of the others'. The answer and the calibration enter only as rows are published.
"""

import math

import numpy as np

from qtf_stream.engine.interrupts import uninterrupted
from qtf_stream.engine.options import Options
from qtf_stream.engine.results.changes import estimate, worth_publishing
from qtf_stream.engine.solver.allreduce import Sharing
from qtf_stream.engine.solver.answer_index import AnswerKey
from qtf_stream.engine.store.claim_store import ClaimStore
from qtf_stream.engine.store.groups import wake_members
from qtf_stream.engine.store.schema import NONE, State
from qtf_stream.model.calibration import CALIBRATION, Evidence, calibrate, half_width, shared_error
from qtf_stream.model.numeric.arrays import Bools, Floats, Ints, Row, Table, record
from qtf_stream.model.numeric.jit import kernel
from qtf_stream.model.scales import to_scale

FREE_ANSWERS = 2_000  # up to this many are reviewed at every batch; each beyond that
VISITS_PER_ANSWER = 50  # has to be paid for by this much other work
LEAST_VARIANCE = 1e-4  # times s0; the paper's methods claim none on tied tasks
EVIDENCE = record(**dict.fromkeys(Evidence._fields[:-1], "f8"), group="i8")


class Known:
    def __init__(self, options: Options, quantiles: Floats, sharing: Sharing) -> None:
        self._key, self._sharing = AnswerKey(options), sharing
        self.truths, self._level, self._quantiles = self._key.truths, options.level, quantiles
        self._slots: Ints = np.zeros(0, np.int64)  # of the tasks that have answers,
        self._searched = 0  # among so many
        self._leaders: Ints = np.zeros(0, np.int64)  # of the groups that have a bias of their own
        self._due = 0  # in visits

    def forget_slots(self) -> None:
        """Compaction has renumbered them."""
        self._slots, self._searched, self._due = self._slots[:0], 0, 0

    @uninterrupted()
    def review(self, book: ClaimStore, exact: bool) -> bool:
        """Calibrate again if that is due, and adopt what has moved. Returns whether any has."""
        if not len(self.truths):
            return False
        slots, s, peers = self._locate(book), book.store.state, book.peers
        visits = int(book.census()["visits"])
        if peers.most(visits < self._due) and not exact:
            return False
        self._due = visits + VISITS_PER_ANSWER * (peers.total(len(slots)) - FREE_ANSWERS)
        rows = np.empty(len(slots), EVIDENCE)
        rows = rows[: _gather(s, slots, self.truths, self._quantiles, rows)]
        rows["group"] = self._sharing.labels(rows["group"])
        rows = peers.pool(rows, np.concatenate)
        labels, rows["group"] = np.unique(rows["group"], return_inverse=True)
        leaders = self._sharing.leaders(labels)
        orphans, self._leaders = np.setdiff1d(self._leaders, leaders), leaders[leaders != NONE]
        s.group_biases[orphans] = 0
        moved = [orphans]
        if len(rows):
            seen = Evidence(*(rows[name].copy() for name in Evidence._fields))
            crowd, groups = calibrate(seen, s.crowd[0].s0, self._level, self._quantiles[0])
            moved += self._adopt(s, seen, crowd, groups, leaders, exact)
        elif s.calibration[0] != np.zeros(1, CALIBRATION)[0]:
            s.calibration[0] = 0
            moved.append(np.arange(book.store.counts["workers"]))
        _report_again(s, waking := np.unique(np.concatenate(moved)))
        return len(waking) > 0

    def describe(self, book: ClaimStore) -> dict[str, object]:
        """For the summary of a run. The bias and slope are on the model's scale."""
        if not len(self.truths):
            return {}
        s = book.store.state
        answered = int(np.count_nonzero(s.tasks["claims"][s.tasks["answer"] > 0]))
        crowd, groups = s.calibration[0], s.group_biases[s.group_biases["trust"] > 0]
        errors, _ = shared_error(crowd, groups.view(np.recarray), crowd.centre, 0.0)
        return {
            "known": {
                "answers": len(self.truths),
                "with_claims": book.peers.total(answered),
                "bias": float(np.mean(errors) if len(errors) else crowd.bias),
                "slope": float(crowd.slope),
                "scale": "multiplicative" if s.crowd[0].multiplicative else "additive",
            }
        }

    def _locate(self, book: ClaimStore) -> Ints:
        """Give the new tasks their answers."""
        s, new = book.store.state, np.arange(self._searched, book.tasks.size)
        if not self._searched:
            self._leaders = np.flatnonzero(s.group_biases["trust"])
        s.tasks["answer"][new] = answers = 1 + self._key.find(book, new)
        if answers.any():
            self._slots = np.concatenate((self._slots, new[answers > 0]))
        self._searched = book.tasks.size
        return self._slots

    def _adopt(
        self, s: State, seen: Evidence, crowd: Row, groups: Table, leaders: Ints, exact: bool
    ) -> list[Ints]:
        """Take on the parts that would move a row. Returns the groups whose rows they might."""

        def interval(crowd: Row, groups: Table) -> tuple[Floats, Floats]:
            error, doubt = shared_error(crowd, groups[seen.group], seen.z, seen.shared)
            return error, half_width(crowd, seen.variance, doubt, seen.quantile, self._quantiles[0])

        def moved(old: tuple[Floats, Floats], new: tuple[Floats, Floats]) -> Bools:
            shift, growth = np.abs(new[0] - old[0]), np.abs(new[1] - old[1])
            return np.asarray(worth_publishing(shift, shift + growth, 0.0 if exact else new[1]))

        untrusted, here = np.zeros_like(groups), leaders != NONE
        if moved(interval(s.calibration[0], untrusted), interval(crowd, untrusted)).any():
            s.calibration[0], s.group_biases[self._leaders] = crowd, groups[here]
            return [np.arange(s.counts[0].workers)]
        held = groups.copy()
        held[here] = s.group_biases[self._leaders]
        stale = seen.group[moved(interval(s.calibration[0], held), interval(crowd, groups))]
        s.group_biases[leaders[stale]] = groups[stale]
        return [leaders[stale]]


@kernel
def _gather(s: State, slots: Ints, truths: Floats, quantiles: Floats, rows: Table) -> int:
    crowd, count = s.crowd[0], 0
    for t in slots:
        task = s.tasks[t]
        if task.claims and not task.empty:
            row = rows[count]
            row.z, variance, row.shared, row.quantile, row.group = estimate(s, t, quantiles)
            row.variance = max(variance, LEAST_VARIANCE * crowd.s0)
            truth = max(truths[task.answer - 1], 0.0 if crowd.multiplicative else -math.inf)
            row.truth = to_scale(truth, crowd.multiplicative, crowd.offset)
            count += 1
    return count


@kernel
def _report_again(s: State, leaders: Ints) -> None:
    for leader in leaders:
        wake_members(s, leader)
