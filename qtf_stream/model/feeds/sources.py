"""A source's bias and noise at a place: its own record there, shrunk toward that at all places."""

import math

from qtf_stream.model import beliefs, sums
from qtf_stream.model.feeds.records import Scale, Shared
from qtf_stream.model.health import diagnose
from qtf_stream.model.hyperparameters import GROSS
from qtf_stream.model.numeric.arrays import Row
from qtf_stream.model.numeric.jit import helper, inline
from qtf_stream.model.robust import tail_weight
from qtf_stream.model.scales import to_scale
from qtf_stream.model.temporal import running
from qtf_stream.model.temporal.running import (
    FAR,
    LONG,
    MEDIUM,
    PRIOR,
    SHORT,
    add,
    clip,
    ratio,
    shrunk,
)

GAIN = 0.2  # the standard deviation of a source's gain, a priori


@helper
def general_bias(source: Row, belief: Row, scale: Scale) -> float:
    """A source's offset + gain level, from all places, by ridge regression.

    A priori, its bias is a share of the noise, and grows with the level as the noise does. This is
    the part of it beyond any starting belief.
    """
    line, s = source.line, scale.unit / scale.shape
    gain = ratio(scale.growth * s, scale.size)
    offset = s - gain * scale.size
    y, xy, prior = line.y, line.xy, PRIOR + belief.bias_claims
    if belief.multiplicative:
        y, xy = y - math.expm1(belief.bias) * line.x, xy - math.expm1(belief.bias) * line.xx
    else:
        y, xy = y - belief.bias * line.n, xy - belief.bias * line.x
    aa, bb = offset * line.n * offset + prior, gain * line.xx * gain + prior
    ab, ay, by = offset * line.x * gain, offset * y, gain * xy
    determinant = max(aa * bb - ab * ab, prior * (aa + bb) / 2)  # as it is without rounding
    a, b = (bb * ay - ab * by) / determinant, (aa * by - ab * ay) / determinant
    return _if_plausible(a * offset + b * gain * scale.level, scale)


@inline
def _if_plausible(bias: float, scale: Scale) -> float:
    """A line that was fitted at quite another scale says nothing here, and its square overflows."""
    return bias if abs(bias) < GROSS**3 * (scale.size + abs(scale.level) + scale.unit) else 0.0


@inline
def crowd_centre(pooled: Row) -> float:
    """The centre of the visitors' general biases, in units, which `anchor` takes off them all."""
    return shrunk(pooled.recent.crowd, 0.0, SHORT)


@inline
def general_noise(source: Row) -> float:
    """A variance, in units."""
    return shrunk(source.noise, 1.0, PRIOR)


@inline
def left_of_belief(source: Row) -> float:
    """The claims behind a starting belief fade as the source's memory fills with its own."""
    return float(max(1 - source.noise.weight / MEDIUM, 0.0))


@inline
def believed_noise(source: Row, reading: Row, unit: float) -> float:
    """As `general_noise`, with any starting belief as the prior."""
    belief = reading.belief
    if not belief.variance:
        return general_noise(source)
    prior = beliefs.believed_variance(belief, max(abs(reading.value), unit)) / unit**2
    return shrunk(source.noise, min(max(prior, 1 / MEDIUM), MEDIUM), PRIOR + belief.noise_claims)


@inline
def noise_of(pair: Row, reading: Row) -> float:
    return shrunk(pair.noise, reading.noise, 2 * PRIOR + reading.belief.noise_claims)


@helper
def bias_of(pair: Row, reading: Row, shared: Shared, scale: Scale) -> float:
    """The expected reading - truth at this level. The pair's line gives an offset and a gain."""
    source, line = shared.sources[pair.source], pair.line
    general = general_bias(source, reading.belief, scale) - crowd_centre(shared.pooled) * scale.unit
    general += reading.believed
    if not line.n:
        return float(general)
    noise = noise_of(pair, reading) * (scale.unit / scale.shape) ** 2
    x, xx = scale.level - line.x, line.xx + noise / GAIN**2
    own = _if_plausible(line.y + line.xy / xx * x - general, scale)
    doubt = noise * (1 / line.n + x * x / xx)
    # As in James-Stein shrinkage, a difference that chance could have made is mostly ignored.
    trust = ratio(own * own, own * own + 2 * FAR * doubt)
    n = pair.noise.weight
    return float(general + own * trust * n / (n + PRIOR + reading.belief.bias_claims))


@helper
def learn_source(
    pair: Row, source: Row, news: Row, reading: Row, window: Row, scale: Scale, keep: float
) -> None:
    """Add a reading to its pair's statistics and its source's. A wild one is winsorised."""
    squared = (reading.value - reading.h - window.z) ** 2 + window.variance
    noise = tail_weight(squared * reading.lam) * squared / scale.unit**2
    # Errors that keep to one side show that its bias has moved, and so are clipped less.
    limit = FAR * math.sqrt(1 / reading.lam + window.disagreement / (pair.noise.weight + 1))
    error = reading.value - window.truth - reading.h
    add(news.lean, clip(error / limit, 1.0), 1.0, 1.0)
    error = reading.h + clip(error, limit * (1 + (FAR * shrunk(source.lean, 0.0, SHORT)) ** 4))
    running.add_point(pair.line, window.truth, error, 1 / scale.shape**2, keep)
    running.add_moments(news.line, window.truth, error, 1 / scale.unit**2)
    add(pair.noise, noise, 1.0, keep)
    add(news.noise, noise, 1.0, 1.0)


@inline
def note_visit(visits: Row, value: float, window: Row, unit: float) -> None:
    """In percent where that is known, or the places' sizes would hide an inverted visitor."""
    value, truth, unit = (
        value * window.percent,
        window.truth * window.percent,
        unit * window.percent,
    )
    error = clip(value - truth, LONG * unit)
    visits.n += 1
    visits.c += unit * unit
    sums.add_moments(visits, 1.0, truth + error, error)


@inline
def flag_of(source: Row, pooled: Row) -> int:
    """What a source shows over all places: it may visit each too seldom to be judged there."""
    ordinary = ratio(source.visits.c, source.visits.n)
    # It is noisy only beside other visitors, who may all be far noisier than the fixed sensors.
    noise = general_noise(source) / math.exp(running.average(pooled.recent.crowd_noise))
    return diagnose(source.visits, ratio(1.0, noise * ordinary), ordinary, 0.0)[0]


@helper
def ability_of(
    source: Row, belief: Row, claim: float, pooled: Row, multiplicative: bool
) -> tuple[float, float]:
    """A source's bias and precision as they are published: in the claims' units, or in logs.

    A recent `claim` gives the level of a source that has yet to be learnt from.
    """
    line, law, n = source.line, pooled.recent.noise, source.noise.weight
    precision = ratio(line.xx if multiplicative else line.n, n)
    if not precision:  # it is taken to be ordinary
        precision = math.exp(ratio(2 * law.x * multiplicative - law.y, law.n))
    usual = beliefs.believed_claim(belief, line.x / line.n) if line.n else claim
    h, variance = beliefs.on_scale(
        belief, to_scale(usual, multiplicative, 0.0), multiplicative, 0.0
    )
    left = left_of_belief(source)
    trust, noise = n / (n + PRIOR + left * belief.bias_claims), general_noise(source)
    if variance:
        noise = shrunk(source.noise, variance * precision, PRIOR + left * belief.noise_claims)
    return bias_on_scale(line, trust, multiplicative) + (1 - trust) * h, precision / noise


@inline
def bias_on_scale(line: Row, trust: float, multiplicative: bool) -> float:
    """From the MOMENTS of errors against levels: their mean, or the log of their mean gain."""
    if multiplicative:
        return math.log(max(1 + trust * ratio(line.xy, line.xx), 1 / LONG))
    return float(trust * ratio(line.y, line.n))


@inline
def kept_after(rules: Row, windows: int, readings: float) -> float:
    """The share of a source's evidence that is left after so many windows and readings."""
    if rules.half_life:
        return sums.decay(min(windows, 2**62 // rules.window) * rules.window, rules.half_life)
    return float(running.fading(MEDIUM) ** readings)
