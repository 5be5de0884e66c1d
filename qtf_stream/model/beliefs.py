"""A starting belief: what a user says of a worker's bias and noise, before any of its claims.

It is the centre of the worker's priors. The anchor then sets the level by how far the workers'
biases are from what was believed, so a belief corrects even a claim that nothing else can check.
"""

import math

from qtf_stream.model.numeric.arrays import Row, record
from qtf_stream.model.numeric.jit import helper, inline
from qtf_stream.model.scales import from_scale, to_scale

MOST_CLAIMS = 100  # that a belief counts as, so that the worker can still change
LEAST_SHARE = 0.01  # of a claim, that is left after a bias is taken off on the way to a logarithm

BELIEF = record(  # all 0 where there is none
    bias="f8",  # as in a table of abilities,
    variance="f8",
    multiplicative="?",
    bias_claims="f4",  # and the claims that each is worth, beyond an ordinary prior
    noise_claims="f4",
    h="f8",  # the bias and the variance again, on the scale of the crowd's model
    s2="f8",
)


@inline
def believed_error(belief: Row, value: float) -> float:
    """The part of a claim that is bias."""
    return float(-value * math.expm1(-belief.bias) if belief.multiplicative else belief.bias)


@inline
def believed_variance(belief: Row, value: float) -> float:
    """Of a claim of this size, in its own units."""
    return float(belief.variance * (value * value if belief.multiplicative else 1.0))


@helper
def on_scale(belief: Row, y: float, multiplicative: bool, offset: float) -> tuple[float, float]:
    """The bias and the variance on a model's scale, for a worker whose usual claim there is y."""
    if not (belief.bias or belief.variance):
        return 0.0, 0.0
    value = from_scale(y, multiplicative, offset)
    if not multiplicative:
        return believed_error(belief, value), believed_variance(belief, value)
    if belief.multiplicative and not (offset and value):
        return belief.bias, belief.variance
    truth = max(value - believed_error(belief, value), LEAST_SHARE * value)
    variance = belief.variance * (1.0 if belief.multiplicative else math.exp(-2 * y))
    return y - to_scale(truth, multiplicative, offset), variance


@inline
def believed_claim(belief: Row, truth: float) -> float:
    return float(truth * math.exp(belief.bias) if belief.multiplicative else truth + belief.bias)
