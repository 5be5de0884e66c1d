"""Which of a task's claims count toward its truth, and how much.

Of the matching claims by workers who copy, only one is *heard*. A *muted* worker, whose claims
ignore the truth, is left out of the median, and loses most of the little weight that it had. A
*reference* gives known answers, which must not help the estimate that they are to check.
"""

from qtf_stream.model.crowds.copying import count_near, reach_of
from qtf_stream.model.numeric.arrays import Floats, Row, Slots, Table
from qtf_stream.model.numeric.jit import helper, inline

COPYING, MUTED, REFERENCE = 1, 2, 4  # a worker's roles, which add up
MANY_ALIKE = 6  # so many equal claims, if they are most of a task's, are likely to be right
MUTED_SHARE = 0.25  # of its precision


@inline
def roles_among(by: Slots, workers: Table) -> int:
    roles = 0
    for w in by:
        roles |= workers[w].roles
    return roles


@inline
def volume(worker: Row) -> float:
    """The share of its precision that a worker is fitted with."""
    return MUTED_SHARE if worker.roles & MUTED else 1.0


@helper
def is_heard(i: int, y: Floats, by: Slots, workers: Table, s0: float) -> bool:
    """Among matching copies, it is the claim of the worker whose name is least.

    Accurate sources may copy each other too, so the answer of a large majority is heard in full.
    """
    own, reach = workers[by[i]], 2 * reach_of(s0)  # as two may both match a third
    for w in by[: len(by) if own.roles & REFERENCE else 0]:
        if not workers[w].roles & REFERENCE:
            return False
    for j in range(len(y) if own.roles & COPYING else 0):
        other = workers[by[j]]
        if other.roles & COPYING and other.name < own.name and abs(y[j] - y[i]) <= reach:
            alike = count_near(y, y[i], 0.0)
            return alike >= MANY_ALIKE and 2 * alike > len(y)
    return True
