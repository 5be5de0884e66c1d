"""Each place's list of its windows in memory, in order of time."""

from qtf_stream.claims.batch import END_OF_TIME
from qtf_stream.engine.store.schema import NONE, Windows
from qtf_stream.model.numeric.arrays import Ints, Row, Table
from qtf_stream.model.numeric.jit import helper, kernel


@kernel
def link(windows: Windows, slots: Ints) -> None:
    """Put these windows on their places' lists. They come by place, the newest first."""
    earlier = later = current = NONE
    for t in slots:
        window = windows.rows[t]
        place = windows.places[window.place]
        if window.place != current:
            current, earlier, later = window.place, place.newest, NONE
        while earlier != NONE and windows.rows[earlier].number > window.number:
            earlier, later = windows.rows[earlier].previous, earlier
        window.linked, window.previous, window.next = True, earlier, later
        if earlier == NONE:
            place.oldest = t
        else:
            windows.rows[earlier].next = t
        if later == NONE:
            place.newest = t
        else:
            windows.rows[later].previous = t
        later = t


@helper
def unlink_up_to(windows: Table, place: Row, number: int) -> None:
    while place.oldest != NONE and windows[place.oldest].number <= number:
        place.oldest = windows[place.oldest].next
    if place.oldest == NONE:
        place.newest = NONE
    else:
        windows[place.oldest].previous = NONE


@kernel
def open_since(
    windows: Windows, tasks: Table, earliest: Ints, frontier: int, more: int, slots: Ints
) -> int:
    """List each place's open windows from its `earliest` on, and so many with claims before that.

    A place that has none has END_OF_TIME. Returns how many it has listed.
    """
    count = 0
    for p, first in enumerate(earliest):
        t, left = NONE if first == END_OF_TIME else windows.places[p].newest, more
        while t != NONE and windows.rows[t].number >= frontier:
            earlier = windows.rows[t].number < first
            left -= earlier and tasks[t].claims > 0
            if left < 0:
                break
            if tasks[t].claims or (tasks[t].filled and not earlier):
                slots[count] = t
                count += 1
            t = windows.rows[t].previous
    return count
