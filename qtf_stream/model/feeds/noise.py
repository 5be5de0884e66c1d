"""A place's *unit*: the standard deviation of an ordinary reading, at the place's present level.

    unit = s shape        shape = 1 - growth + growth |level| / size

Each place learns its s and its size, and all learn the growth together. Sources' noise is held in
units, so that places of any size can be pooled, and no scale is ever fixed.
"""

import math
from typing import NamedTuple

from qtf_stream.model.feeds.records import Scale
from qtf_stream.model.hyperparameters import GROSS
from qtf_stream.model.numeric.arrays import Row
from qtf_stream.model.numeric.jit import helper, inline
from qtf_stream.model.temporal import running
from qtf_stream.model.temporal.running import FAR, MEDIUM, PRIOR, SHORT, add, average, clip, fading

MOST_GROWTH = 0.95  # so that a level of 0 has some noise
ROUNDING, LEAST_UNIT = 1e-12, 1e-30  # keep squared errors over squared units finite
CHANGE = 2.0  # squared errors that stay e^2 times too large or too small show a new regime
LOG_BIAS = 0.7  # by about this much, the mean of ln(squared error) is below ln(variance)


class Misfit(NamedTuple):
    """A window's mean squared error over what was expected."""

    weighted: float  # with Student-t weights
    plain: float
    freedom: float  # its degrees of freedom; 0 if it says nothing of the noise


@inline
def growth_of(place: Row, pooled: Row, rules: Row) -> float:
    if rules.offset:  # noise in proportion to level + offset
        return min(
            average(place.magnitude) / (average(place.magnitude) + rules.offset), MOST_GROWTH
        )
    learnt = running.shrunk(pooled.recent.growth, 0.5, 1.0)
    return min(max(learnt if math.isnan(rules.growth) else rules.growth, 0.0), MOST_GROWTH)


def evident_growth(pooled: Row) -> tuple[float, float]:
    """How noise grows with the level, within places and from one to another; and its error."""
    within, law = pooled.recent.growth, pooled.recent.noise
    # A place's noise is a running mean, so it takes many windows to make one observation of it.
    mean = running.ratio(law.x, law.n)
    xx, xy = (law.xx - mean * law.x) / SHORT, (law.xy - mean * law.y) / SHORT
    if (weight := within.weight + xx) <= ROUNDING:
        return 0.0, math.inf
    return min(max((within.total + xy / 2) / weight, 0.0), 1.0), math.sqrt(0.5 / weight)


@inline
def shape_of(growth: float, size: float, level: float) -> float:
    """Wild readings on both sides of a small median can put the level any way beyond the size."""
    return 1 - growth + growth * min(abs(level), GROSS * size) / size if size else 1.0


@helper
def scale_at(place: Row, pooled: Row, growth: float, level: float, guess: float) -> Scale:
    """A new place takes its s from other places of its size or, failing those, from the guess."""
    law, size, s = pooled.recent.noise, average(place.magnitude), guess
    if law.n and size and place.surprise.weight <= PRIOR:
        x, y = law.x / law.n, law.y / law.n
        slope = (law.xy - x * law.y + PRIOR) / (law.xx - x * law.x + PRIOR)  # a priori, half way
        s = math.exp((y + min(max(slope, 0.0), 2.0) * (math.log(size) - x)) / 2)
        s = min(s, FAR**2 * guess)  # far too large, it would let the sources learn wild biases
    elif place.noise.weight:
        s = math.exp(average(place.noise) / 2)
    shape = shape_of(growth, size, level)
    return Scale(level, size, growth, shape, max(s * shape, ROUNDING * abs(level), LEAST_UNIT))


@helper
def learn_noise(place: Row, news: Row, scale: Scale, misfit: Misfit) -> None:
    """One step of Fisher scoring for ln s^2 and for the growth, or a fresh start after a change."""
    level, size, growth, shape, unit = scale
    before, step, weight = 2 * math.log(unit / shape), misfit.weighted - 1, min(misfit.freedom, 1.0)
    surprise = clip(math.log(max(misfit.plain, ROUNDING)) + LOG_BIAS, 2 * CHANGE)
    add(place.surprise, surprise, weight, fading(SHORT))
    if not place.noise.weight:
        add(place.noise, before, 1.0, 1.0)
    if abs(running.shrunk(place.surprise, 0.0, 1.0)) > CHANGE:
        step = surprise
        running.discount(place.noise, 1.0)
        running.discount(place.steps, PRIOR)
        running.discount(place.anchor.spread, PRIOR)
        running.discount(place.magnitude, MEDIUM)
    elif size:
        slope = clip((abs(level) / size - 1) / shape, 2.0)  # of ln unit, against the growth
        wanted = growth + running.ratio(step * slope, 2 * slope**2)
        add(news.recent.growth, wanted, weight * slope**2, 1.0)
    add(place.noise, before + step, weight, fading(MEDIUM))
    if size:
        running.add_moments(news.recent.noise, math.log(size), average(place.noise), 1.0)
