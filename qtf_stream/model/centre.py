"""The centre of some workers' biases, which is taken to be 0 both in a crowd and at a place."""

from qtf_stream.model.numeric.arrays import Floats
from qtf_stream.model.numeric.jit import helper
from qtf_stream.model.numeric.medians import median
from qtf_stream.model.temporal.running import FAR, ratio

# How far from the median a vote may lie and still count, in median deviations and in units of
# noise. A window's readings are judged more strictly than biases, as they can be wild for a moment.
# A crowd's biases are judged less so, as they are shrunk already.
FOR_READINGS, FOR_BIASES, FOR_CROWDS = (FAR, 1.0), (4.0, 2.0), (8.0, 4.0)


@helper
def centre(
    votes: Floats, reaches: tuple[float, float], unit: float, work: Floats
) -> tuple[float, float]:
    """Tukey's biweight mean of some votes, and their winsorised variance."""
    middle, m = median(votes), len(votes)
    for k in range(m):
        work[k] = abs(votes[k] - middle)
    reach = max(reaches[0] * median(work[:m]), reaches[1] * unit)
    total = weight = squares = 0.0
    for vote in votes:
        own = max(1 - ((vote - middle) / reach) ** 2, 0.0) ** 2
        total, weight = total + own * (vote - middle), weight + own
        squares += min(abs(vote - middle), reach) ** 2
    return middle + total / weight, ratio(squares, m - 1)
