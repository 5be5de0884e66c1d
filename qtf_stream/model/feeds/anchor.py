"""The anchor: where the truth lies among sources that disagree for good.

Raising every truth and lowering every bias fits the readings equally well, so this takes a rule.
The rule is that the *centre* of the biases of a place's regulars is 0. A centre is a mean that
ignores outliers. Visitors, whose biases are known from other places, check it. Where visitors
outnumber the regulars, the centre of the visitors' biases, over all such places, is 0 instead.
Each bias is measured from any starting belief in it.
"""

import math

from qtf_stream.model.centre import FOR_BIASES, FOR_READINGS, centre
from qtf_stream.model.feeds.faults import MAJORITY
from qtf_stream.model.feeds.records import Scale, Shared, Work
from qtf_stream.model.feeds.sources import crowd_centre, general_bias
from qtf_stream.model.numeric.arrays import Row, Table
from qtf_stream.model.numeric.jit import helper, inline
from qtf_stream.model.robust import INTERVAL_INFLATION, tail_weight
from qtf_stream.model.temporal.running import (
    FAR,
    LONG,
    MEDIUM,
    PRIOR,
    SHORT,
    add,
    average,
    clip,
    fading,
    ratio,
    shrunk,
)

INEFFICIENCY = 1.25  # the variance of a centre, over that of a plain mean
OUTNUMBER = 1.5  # a regular is worth so many visitors, who could be one person's accounts


@helper
def set_level(
    anchor: Row,
    pairs: Table,
    readings: Table,
    window: Row,
    shared: Shared,
    news: Row,
    work: Work,
    scale: Scale,
    learning: bool,
) -> None:
    """From the filtered level `window.z`, set the shift to the truth, and the lasting errors.

    `window.truth` becomes the level that biases are measured from.
    """
    z, recent, shape, s = window.z, shared.pooled.recent, scale.shape, scale.unit / scale.shape
    regulars = visitors = heard = 0
    for reading in readings:
        if reading.sound and reading.regular:
            work.x[regulars] = (reading.h - reading.believed) / shape
            work.y[regulars] = (reading.value - reading.believed - z) / shape
            regulars += 1
        visitors += reading.sound and not reading.regular
        heard += reading.regular
    outnumbered = visitors > OUTNUMBER * regulars
    add(anchor.outnumbered, outnumbered, 1.0, fading(SHORT))
    if outnumbered or average(anchor.outnumbered) > 0.5:
        regulars = heard = 0
    # While some regulars are silent, the level stays where they all put it.
    whole = regulars > 0 and heard > average(anchor.panel) - 0.5
    add(anchor.panel, regulars, 1.0, fading(MEDIUM))
    own = shift = gap = 0.0
    if regulars:
        own, variance = centre(work.x[:regulars], FOR_BIASES, s, work.weight)
        if learning and whole and regulars > 1:
            add(anchor.spread, variance, 1.0, fading(MEDIUM))
            add(news.recent.spread, min(variance / s**2, MEDIUM), 1.0, 1.0)
        gap = centre(work.y[:regulars], FOR_READINGS, s, work.weight)[0]
        gap -= centre(work.x[:regulars], FOR_READINGS, s, work.weight)[0]
        gap *= _persistence(anchor, gap / s, learning)
    spread, lasting = _variances(anchor, recent, s)
    if whole:
        shift = _with_visitors(anchor, work, regulars, own, lasting / s**2, s)
    add(anchor.shift, shift, 1.0, fading(SHORT))
    window.truth, window.shift = z + shift * shape, (average(anchor.shift) + gap) * shape
    window.lasting = (INEFFICIENCY * lasting + gap * gap) * shape**2
    window.disagreement = spread * shape**2 + INTERVAL_INFLATION * scale.unit**2
    check = average(anchor.visitors) / s
    add(anchor.visitors, 0.0, 0.0, fading(LONG))
    for reading in readings:
        if learning and reading.sound and not reading.regular:
            error = (reading.value - reading.believed - z - own * shape) / scale.unit
            pair = pairs[reading.pair]
            _note_visitor(anchor, pair, reading, error, check, shared, news, scale, whole)


@inline
def _variances(anchor: Row, recent: Row, s: float) -> tuple[float, float]:
    """Of the biases that set the level, and of their centre."""
    panel = average(anchor.panel)
    if panel < 0.5:
        spread = shrunk(recent.crowd_spread, 1.0, 1.0) * s * s
        return spread, spread / (1 + recent.crowd.weight)
    elsewhere = shrunk(recent.spread, 1.0, 1.0) * s * s
    spread = shrunk(anchor.spread, elsewhere, 1 / max(panel - 1, 1 / LONG))
    return spread, spread / max(panel, 1.0)


@inline
def _with_visitors(
    anchor: Row, work: Work, regulars: int, own: float, doubt: float, s: float
) -> float:
    """Move the regulars' centre, whose variance in units is `doubt`, toward the visitors'."""
    theirs, evidence = own + average(anchor.visitors), anchor.visitors.weight * doubt
    if regulars < MAJORITY and evidence > 1:  # they make up the numbers to outvote a wild regular
        work.x[regulars:MAJORITY] = theirs
        own = centre(work.x[:MAJORITY], FOR_BIASES, s, work.weight)[0]
    # Their evidence is halved, as the visitors' biases were measured from this level too.
    return float(own + evidence / (evidence + 2) * (theirs - own))


@inline
def _persistence(anchor: Row, gap: float, learning: bool) -> float:
    """The share of the gap from the model to the readings' centre that lasts two more windows.

    A gap that passes is noise. One that lasts is a dispute which the readings cannot settle, and
    there their centre is the safer side. So the share starts at 1.
    """
    if learning:
        gap = clip(gap, FAR**2 * math.sqrt(shrunk(anchor.squared, 1.0, 1.0)))
        add(anchor.lagged, gap * anchor.gap, 1.0, fading(MEDIUM))
        add(anchor.squared, (gap * gap + anchor.gap**2) / 2, 1.0, fading(MEDIUM))
        anchor.gap = gap
    n, correlation = anchor.squared.weight, ratio(anchor.lagged.total, anchor.squared.total)
    return float((n * max(correlation, 0.0) + PRIOR) / (n + PRIOR)) ** 2


@inline
def _note_visitor(
    anchor: Row,
    pair: Row,
    reading: Row,
    error: float,
    check: float,
    shared: Shared,
    news: Row,
    scale: Scale,
    checking: bool,
) -> None:
    """A visitor's error, less its bias elsewhere, tells of the level. All here is in units."""
    recent, source, s = shared.pooled.recent, shared.sources[pair.source], scale.unit / scale.shape
    general = general_bias(source, reading.belief, scale) / scale.unit
    noise = 1 / (reading.lam * scale.unit**2)
    bias, crowd = general - crowd_centre(shared.pooled), shrunk(recent.crowd_spread, 1.0, 1.0)
    # Its bias is in doubt by the same amount on every visit, so many add up to only one vote.
    elsewhere = max(source.noise.weight - pair.noise.weight, 0.0)
    doubt = 1 / (1 / crowd + elsewhere / noise) + bias * bias / 4
    before = noise + pair.noise.weight * doubt
    surprise = (error - bias - check) ** 2
    surprise /= noise + _variances(anchor, recent, s)[0] / s**2
    weight = tail_weight(surprise) * noise / before / (before + doubt)
    add(anchor.visitors, (error - bias) * s, weight * checking, 1.0)
    if reading.pair:
        weight = tail_weight(bias * bias / crowd)
        squared = bias * bias + noise / (source.noise.weight + PRIOR)
        add(news.recent.crowd_spread, weight * squared, 1.0, 1.0)
        add(news.recent.crowd_noise, math.log(noise), 1.0, 1.0)
        if average(anchor.outnumbered) > 0.5:
            add(news.recent.crowd, general, weight, 1.0)
