"""This computes KDEm's density f(t) = sum of w exp(-(t - x)^2) for each task, and its modes.

A fast Gauss transform does it in about linear time. Points are gathered into boxes at most 1 wide.
With c a box's centre, s = t - c and d = x - c, a point adds w exp(-s^2) exp(-d^2) exp(2 d s). The
last factor's Taylor series makes the whole box exp(-s^2) times one polynomial in s, good to about
1e-15.
"""

import math

import numpy as np

from qtf_stream.model.numeric.arrays import Floats, Ints
from qtf_stream.model.numeric.jit import compiled, helper

TERMS = 24
CUTOFF = 7.0  # a box further off than this adds less than 1e-18
TOLERANCE = 1e-8  # of a step of the mean shift
MAX_STEPS = 500


class Densities:
    """Task j has the points x[starts[j]:starts[j + 1]], in rising order."""

    def __init__(self, x: Floats, starts: Ints) -> None:
        self._x, self._starts = x, starts
        self._boxes = np.empty((np.diff(starts).max(), 1 + TERMS))  # a centre, then coefficients

    def at_points(self, weight: Floats) -> Floats:
        density = np.empty(len(weight))
        _at_points(self._x, weight, self._starts, self._boxes, density)
        return density

    def modes(self, weight: Floats) -> tuple[Floats, Floats]:
        """Return where mean shift leads from each point, and the density there.

        The density is 0 for a point that leads to a mode already found.
        """
        mode, height = np.zeros(len(weight)), np.zeros(len(weight))
        _modes(self._x, weight, self._starts, self._boxes, mode, height)
        return mode, height


@compiled
def _at_points(x: Floats, weight: Floats, starts: Ints, boxes: Floats, density: Floats) -> None:
    for j in range(len(starts) - 1):
        count = _fill(x, weight, starts[j], starts[j + 1], boxes)
        for c in range(starts[j], starts[j + 1]):
            density[c] = _evaluate(boxes, count, x[c])[0]


@compiled
def _modes(
    x: Floats, weight: Floats, starts: Ints, boxes: Floats, mode: Floats, height: Floats
) -> None:
    """In one dimension, paths of the mean shift never cross. So a path that is ever between the
    previous point and that point's mode ends at the same mode, and need not be followed.
    """
    for j in range(len(starts) - 1):
        count = _fill(x, weight, starts[j], starts[j + 1], boxes)
        explored = -math.inf
        for c in range(starts[j], starts[j + 1]):
            t, density = x[c], 0.0
            for _ in range(MAX_STEPS):
                if t <= explored:
                    break
                density, slope = _evaluate(boxes, count, t)
                before, t = t, t + (slope / (2 * density) if density > 0 else 0.0)
                if abs(t - before) < TOLERANCE:
                    break
            if t > explored:
                mode[c], height[c] = t, density
            explored = max(explored, x[c], t)


@helper
def _fill(x: Floats, weight: Floats, start: int, stop: int, boxes: Floats) -> int:
    """Gather one task's points into boxes, and count them."""
    count = 0
    while start < stop:
        end = start + 1
        while end < stop and x[end] - x[start] <= 1:
            end += 1
        box = boxes[count]
        box[:] = 0.0
        box[0] = (x[start] + x[end - 1]) / 2
        for c in range(start, end):
            d = x[c] - box[0]
            term = weight[c] * math.exp(-d * d)
            for n in range(1, TERMS + 1):
                box[n] += term
                term *= 2 * d / n
        start, count = end, count + 1
    return count


@helper
def _evaluate(boxes: Floats, count: int, t: float) -> tuple[float, float]:
    """Return f(t) and its slope."""
    first, high = 0, count
    while first < high:  # bisect for the first box within reach
        middle = (first + high) // 2
        first, high = (middle + 1, high) if t - boxes[middle, 0] > CUTOFF else (first, middle)
    density = slope = 0.0
    for b in range(first, count):
        s = t - boxes[b, 0]
        if s < -CUTOFF:
            break
        polynomial = derivative = 0.0
        for n in range(TERMS, 0, -1):
            derivative = derivative * s + polynomial
            polynomial = polynomial * s + boxes[b, n]
        bell = math.exp(-s * s)
        density += bell * polynomial
        slope += bell * (derivative - 2 * s * polynomial)
    return density, slope
