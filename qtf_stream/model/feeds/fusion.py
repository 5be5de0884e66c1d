"""Fusing a window's readings into one observation, with the task step of `model.robust`."""

from qtf_stream.model.feeds.noise import Misfit
from qtf_stream.model.feeds.records import Work
from qtf_stream.model.numeric.arrays import Table
from qtf_stream.model.numeric.jit import helper
from qtf_stream.model.numeric.medians import median
from qtf_stream.model.robust import INTERVAL_INFLATION, refine_truth, tail_weight
from qtf_stream.model.temporal.running import FAR, LONG, TIE, ratio

REFINEMENTS = 4


@helper
def gather(readings: Table, work: Work) -> int:
    """List the readings that count in `work.y` and `work.by`. If none is sound, all count."""
    count = 0
    for reading in readings:
        count += reading.sound
    everyone, count = count == 0, 0
    for k in range(len(readings)):
        reading = readings[k]
        reading.sound |= everyone
        if reading.sound:
            work.x[count], work.y[count], work.by[count] = reading.lam, reading.value, k
            count += 1
    most = FAR**2 * median(work.x[:count])  # or one source could take over, and seem exact
    for reading in readings:
        reading.lam = min(reading.lam, most)
    return count


@helper
def fuse(readings: Table, work: Work, count: int, level: float) -> tuple[float, float]:
    """The Student-t mean of the gathered readings, and its variance. Sets their shares in it."""
    for k in range(count):
        work.x[k] = work.y[k] - readings[work.by[k]].h
    work.x[count] = level  # between two readings far apart, it starts nearer the likelier
    z, v, g = median(work.x[: count + (count == 2)]), 0.0, 1.0
    for _ in range(REFINEMENTS):
        z, v, g = refine_truth(work.y[:count], work.by, readings, work.weight, z, v, g)
    for k in range(count):
        reading = readings[work.by[k]]
        reading.weight = work.weight[k] * reading.lam * g * v
    return z, INTERVAL_INFLATION * v


@helper
def misfit_of(readings: Table, work: Work, count: int, z: float) -> Misfit:
    """Readings that all tie, or all repeat, come from sources at rest and show no noise."""
    weighted = plain = freedom = 0.0
    tied, fresh = count > 1, False
    for k in range(count):
        reading = readings[work.by[k]]
        work.x[k] = (reading.value - reading.h - z) ** 2 * reading.lam
        freedom += 1 - reading.weight
        tied, fresh = tied and work.y[k] == work.y[0], fresh or reading.fresh
    most = FAR**2 * max(median(work.x[:count]), 1.0)
    for k in range(count):
        weighted += tail_weight(work.x[k] * ratio(count, freedom)) * work.x[k]
        plain += min(work.x[k], most)
    if tied or not (fresh and plain > TIE) or freedom < 1 / LONG:
        return Misfit(1.0, 1.0, 0.0)
    return Misfit(weighted / freedom, plain / freedom, freedom)
