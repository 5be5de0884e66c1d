"""The additive and multiplicative scales: claims x to the model's y, and back."""

import math

from qtf_stream.model.numeric.arrays import Floats
from qtf_stream.model.numeric.jit import inline, kernel

SCALES = ("additive", "multiplicative")  # by name, indexed by whether it is the latter
PAPER_ZERO = 1e-4  # what the paper puts in place of a zero claim (section 5.1.1)
LARGEST_LOG = 700.0  # exp() of anything larger is about to overflow


@inline
def to_scale(x: float, multiplicative: bool, offset: float) -> float:
    """x itself, or ln(x + offset)."""
    if not multiplicative:
        return x
    return math.log(x + offset if x + offset > 0 else PAPER_ZERO)


@kernel
def rescale(x: Floats, multiplicative: bool, offset: float) -> None:
    """Apply `to_scale` in place."""
    for i in range(len(x)):
        x[i] = to_scale(x[i], multiplicative, offset)


@inline
def lowest(multiplicative: bool, offset: float) -> float:
    """The y below which a truth would be negative, on a scale that has no negatives."""
    return math.log(offset) if multiplicative and offset > 0 else -math.inf


@inline
def from_scale(y: float, multiplicative: bool, offset: float) -> float:
    """The inverse of `to_scale`, kept finite and, when multiplicative, at or above zero."""
    if not multiplicative:
        return y
    if y <= lowest(multiplicative, offset):
        return 0.0
    return max(math.exp(min(y, LARGEST_LOG)) - offset, 0.0)
