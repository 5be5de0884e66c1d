"""Work queues: first in, first out, with each member at most once, in one int32 array.

A queue is three header cells and then a cell for each possible member, which holds the next
member's cell, END, or 0 if it is not queued. So growing it with zeros keeps it valid.
"""

from qtf_stream.model.numeric.arrays import Ints
from qtf_stream.model.numeric.jit import inline, kernel

HEAD, TAIL, LENGTH, HEADER = range(4)
END = -1


@inline
def pending(queue: Ints) -> bool:
    return bool(queue[HEAD] > 0)


def length(queue: Ints) -> int:
    return int(queue[LENGTH])


@inline
def push(queue: Ints, member: int) -> bool:
    """Queue a member. Returns whether it was not there already."""
    cell = member + HEADER
    if queue[cell] != 0:
        return False
    queue[queue[TAIL] if pending(queue) else HEAD] = cell
    queue[TAIL] = cell
    queue[cell] = END
    queue[LENGTH] += 1
    return True


@inline
def peek(queue: Ints) -> int:
    return int(queue[HEAD]) - HEADER


@inline
def pop(queue: Ints) -> int:
    member = peek(queue)
    queue[HEAD] = queue[member + HEADER]
    queue[member + HEADER] = 0
    queue[LENGTH] -= 1
    return member


@kernel
def push_each(queue: Ints, members: Ints) -> None:
    for member in members:
        push(queue, member)


@kernel
def drain(queue: Ints, members: Ints) -> int:
    """Empty a queue into an array. Returns how many there were."""
    count = 0
    while pending(queue):
        members[count] = pop(queue)
        count += 1
    return count


@kernel
def push_all(queue: Ints, members: int) -> None:
    for member in range(members):
        push(queue, member)
