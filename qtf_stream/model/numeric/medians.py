"""Order statistics that work in place, for kernels that may not allocate."""

from qtf_stream.model.numeric.arrays import Floats, Ints
from qtf_stream.model.numeric.jit import helper, kernel

S_CONSISTENCY = 1.1926
INSERTION_LIMIT = 48


@helper
def sort(x: Floats) -> None:
    """Insertion sort for the usual handful of claims; heapsort keeps large tasks O(n log n)."""
    n = len(x)
    if n <= INSERTION_LIMIT:
        for i in range(1, n):
            value, j = x[i], i
            while j > 0 and x[j - 1] > value:
                x[j] = x[j - 1]
                j -= 1
            x[j] = value
        return
    for root in range(n // 2 - 1, -1, -1):
        _sift_down(x, root, x[root], n)
    for end in range(n - 1, 0, -1):
        value, x[end] = x[end], x[0]
        _sift_down(x, 0, value, end)


@helper
def _sift_down(heap: Floats, hole: int, value: float, end: int) -> None:
    while 2 * hole + 1 < end:
        child = 2 * hole + 1
        if child + 1 < end and heap[child + 1] > heap[child]:
            child += 1
        if heap[child] <= value:
            break
        heap[hole] = heap[child]
        hole = child
    heap[hole] = value


@kernel
def sort_segments(x: Floats, starts: Ints) -> None:
    """Sort each x[starts[j]:starts[j + 1]]."""
    for j in range(len(starts) - 1):
        sort(x[starts[j] : starts[j + 1]])


@helper
def median(x: Floats) -> float:
    """The ordinary median, in linear time on average. Reorders x."""
    middle = len(x) // 2
    low, high = 0, len(x) - 1
    while high - low > INSERTION_LIMIT:  # quickselect, until few enough are left to sort
        pivot, i, j = x[low + (high * 7919 + low) % (high - low)], low, high
        while i <= j:
            while x[i] < pivot:
                i += 1
            while x[j] > pivot:
                j -= 1
            if i <= j:
                x[i], x[j] = x[j], x[i]
                i, j = i + 1, j - 1
        low, high = i if j < middle else low, j if middle < i else high
    sort(x[low : high + 1])
    below = x[(len(x) - 1) // 2]
    for i in range(middle):
        below = max(below, x[i])
    return float(below + x[middle]) / 2


@helper
def pairwise_scale(x: Floats, work: Floats) -> float:
    """The paper's S = 1.1926 median_c median_d |x_c - x_d|. Leaves x sorted.

    A claim's k nearest claims are a run of x that only moves right as the claim does,
    so one pass finds every k-th smallest distance.
    """
    n = len(x)
    sort(x)
    work[:] = 0.0
    for k in ((n + 1) // 2, n // 2 + 1):  # the two middle ranks; the same one when n is odd
        first = 0
        for c in range(n):
            while first + k < n and x[first + k] - x[c] < x[c] - x[first]:
                first += 1
            work[c] += max(x[c] - x[first], x[first + k - 1] - x[c]) / 2
    return S_CONSISTENCY * median(work)
