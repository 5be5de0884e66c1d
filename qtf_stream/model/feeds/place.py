"""One window of one place: from its readings to an estimate, and what that teaches.

1. The filters predict the level, from the place's past and its profile.
2. Each reading is given its source's bias and precision at that level.
3. Those of faulty sources are left out.
4. The rest are corrected and fused, and the filters take that in.
5. The anchor sets the level among the sources' lasting disagreements.
"""

import math

from qtf_stream.model.beliefs import believed_error
from qtf_stream.model.feeds import anchor, faults, fusion, noise, sources
from qtf_stream.model.feeds.records import Scale, Shared, Work
from qtf_stream.model.health import INVERTED, SOUND, STUCK
from qtf_stream.model.hyperparameters import GROSS, MAD_TO_SD
from qtf_stream.model.numeric.arrays import Floats, Row, Table
from qtf_stream.model.numeric.jit import helper, inline
from qtf_stream.model.numeric.medians import median, sort
from qtf_stream.model.temporal import kalman, running
from qtf_stream.model.temporal.profile import usual_level
from qtf_stream.model.temporal.running import (
    FAR,
    LONG,
    MEDIUM,
    PRIOR,
    SHORT,
    TIE,
    add,
    average,
    fading,
)

REGULAR = 0.7  # a regular source reports in this share of a place's recent windows
FIRST_GUESS = 0.1  # of the noise, as a share of the readings, until they have shown any


@helper
def sorted_median(readings: Table, work: Work) -> float:
    """Leaves the values in order in `work.x`, which is where `observe` expects them."""
    m = len(readings)
    for k in range(m):
        work.x[k] = readings[k].value
    sort(work.x[:m])
    return float(work.x[(m - 1) // 2] + work.x[m // 2]) / 2


@inline
def began_wild(place: Row, middle: float) -> bool:
    """Whether a young place's first windows were far beyond this one, and are best forgotten."""
    return bool(place.visits < SHORT and average(place.magnitude) > GROSS * abs(middle) > 0)


@helper
def observe(
    place: Row,
    profile: Row,
    pairs: Table,
    readings: Table,
    window: Row,
    middle: float,
    shared: Shared,
    news: Shared,
    work: Work,
    rules: Row,
) -> None:
    """Fill in a window's estimate, given its readings' median. The profile is only read."""
    ordered, pooled, size = work.x[: len(readings)], shared.pooled, average(place.magnitude)
    news.pooled.totals.negatives += ordered[0] < 0
    place.heard = window.number
    if abs(middle) > GROSS * size > 0:
        _pass_over(place, readings, window, middle)
        return
    if len(ordered) > 1 and ordered[0] == 0:
        add(news.pooled.recent.zeros, ordered[-1] == 0, 1.0, 1.0)
    lone, (guess, differ) = len(ordered) == 1, _first_guess(ordered, middle, work.y)
    if lone and size:
        guess = _guess_from_step(place, pairs[readings[0].pair], middle) or guess
    # While most readings have always tied, there is no noise to learn or to smooth away.
    noisy = place.noise.weight > 0 or differ or lone
    filtering, growth = rules.smooth and noisy and size > 0, noise.growth_of(place, pooled, rules)
    add(place.magnitude, abs(middle), 1.0, fading(LONG))
    place.visits += 1

    # A few readings say little of the level, and judging their noise by their own would bias it.
    level, step = middle, 0.0
    passed = kalman.mean_level(place.bank) if lone else (abs(middle) + abs(place.fused)) / 2
    between = noise.scale_at(place, pooled, growth, passed, guess)
    if filtering:
        step = _predict(place, profile, window, between)
        gap = kalman.mean_level(place.bank) - middle
        level += gap if lone else 2 * running.clip(gap, FAR * between.unit) / (len(ordered) + 2)
    scale = noise.scale_at(place, pooled, growth, level, guess)

    _introduce(place, pairs, readings, shared, scale)
    faults.check_faults(pairs, readings, work, window.number, scale.unit)
    count = fusion.gather(readings, work)
    empty = _is_empty(work.y[:count], pooled)
    fused, variance = window.z, window.variance = fusion.fuse(readings, work, count, level)
    misfit = fusion.misfit_of(readings, work, count, fused)
    if filtering:
        squared = (fused - place.fused) ** 2 / max(window.number - place.number, 1)
        squared = min(squared, MEDIUM * (step + between.unit**2)) / between.shape**2
        add(place.steps, squared, 1.0, fading(MEDIUM))
        _update(place, readings, window, count == 1, pooled, news.pooled)
    else:
        kalman.start(place.bank, fused, variance)
    place.fused, window.unit = fused, scale.unit
    place.number, place.clock = window.number, window.clock

    if count == 1:  # only the filters can tell its noise
        misfit = fusion.misfit_of(readings, work, count, window.z)
    learning = misfit.freedom > 0 and not empty
    anchor.set_level(
        place.anchor, pairs, readings, window, shared, news.pooled, work, scale, learning
    )
    if learning and noisy:
        noise.learn_noise(place, news.pooled, scale, misfit)
    _teach_sources(place, pairs, readings, window, shared, news, scale, rules, learning)
    window.shift = -window.z if empty else window.shift
    window.z += window.shift
    _note_level(place, window, news.pooled)


@helper
def _pass_over(place: Row, readings: Table, window: Row, middle: float) -> None:
    """Give the median of a window far beyond all before, and learn only that the place may grow."""
    add(place.magnitude, GROSS * average(place.magnitude), 1.0, fading(LONG))
    window.z, window.variance = middle, middle * middle
    for reading in readings:
        reading.weight = 1 / len(readings)


@inline
def _first_guess(values: Floats, middle: float, work: Floats) -> tuple[float, bool]:
    """A guess at the noise from one window alone, and whether most of its readings differ."""
    guess = FIRST_GUESS * (abs(middle) or max(-values[0], values[-1]) or 1.0)
    for k in range(len(values)):
        work[k] = abs(values[k] - middle)
        guess = min(guess, work[k] / FAR) if work[k] else guess
    scatter = MAD_TO_SD * median(work[: len(values)])
    may_be_dead = len(values) == 2 and values[0] == 0  # and then their gap is no noise
    return guess if may_be_dead else scatter or guess, scatter > 0


@inline
def _guess_from_step(place: Row, pair: Row, value: float) -> float:
    """One source's step may well be the place's own. That between strangers is mostly noise."""
    step = abs(value - place.fused) * (0.7 if pair.visit else 1.4)
    return float(step) if step > TIE * abs(value) else 0.0


@inline
def _predict(place: Row, profile: Row, window: Row, scale: Scale) -> float:
    """Bring the filters up to a window. Returns the mean squared step that they were given."""
    then = usual_level(profile, place.clock, place.levels.x)
    now = usual_level(profile, window.clock, place.levels.x)
    step = running.shrunk(place.steps, (scale.unit / scale.shape) ** 2, 1.0) * scale.shape**2
    kalman.predict(place.bank, max(window.number - place.number, 1), step, then, now)
    return step


@inline
def _update(place: Row, readings: Table, window: Row, lone: bool, pooled: Row, news: Row) -> None:
    """Turn the window's fused estimate into the filtered one."""
    # At a young place that visitors keep up, the noise is in doubt, and too little does most harm.
    doubt = average(place.anchor.outnumbered) * SHORT / (place.visits + SHORT)
    bank, variance = place.bank, (1 + doubt) * window.variance
    share = kalman.update(bank, window.z, variance, lone, pooled.recent.popularity)
    window.z, window.variance = kalman.moments(bank)
    for k in range(kalman.FILTERS):  # a place with a longer history has more say
        news.recent.popularity[k] += bank.weight[k] * min(place.visits, MEDIUM) ** 2
    for reading in readings:
        reading.weight *= share


@helper
def _introduce(place: Row, pairs: Table, readings: Table, shared: Shared, scale: Scale) -> None:
    """Give each reading what is known of its source."""
    always = 1 - fading(SHORT) ** min(place.visits, LONG)  # the presence of one that never misses
    for reading in readings:
        pair = pairs[reading.pair]
        source = shared.sources[pair.source]
        left = sources.left_of_belief(source)
        reading.belief.bias_claims *= left
        reading.belief.noise_claims *= left
        reading.believed = believed_error(reading.belief, reading.value)
        reading.noise = sources.believed_noise(source, reading, scale.unit)
        if reading.pair:
            missed = min(place.visits - pair.visit, LONG)
            pair.presence = pair.presence * fading(SHORT) ** missed + 1 / SHORT
            # This bound keeps a wild bias from feeding on itself.
            most = abs(reading.value) + FAR * max(scale.size, abs(scale.level))
            most += abs(reading.believed)
            reading.h = running.clip(sources.bias_of(pair, reading, shared, scale), most)
        reading.fresh = not pair.visit or reading.value != pair.value
        reading.regular = pair.presence > REGULAR * always
        reading.flag = SOUND if reading.regular else sources.flag_of(source, shared.pooled)
        reading.sound = reading.flag not in (STUCK, INVERTED)
        reading.lam = 1 / (sources.noise_of(pair, reading) * scale.unit**2)


@inline
def _is_empty(values: Floats, pooled: Row) -> bool:
    """Whether most readings are 0, in a feed where 0 means an empty place and not clipped noise."""
    zeros = 0
    for value in values:
        zeros += value == 0
    together = running.shrunk(pooled.recent.zeros, 1.0, 1.0) >= 0.5
    return bool(2 * zeros > len(values) and together and not pooled.totals.negatives)


@helper
def _teach_sources(
    place: Row,
    pairs: Table,
    readings: Table,
    window: Row,
    shared: Shared,
    news: Shared,
    scale: Scale,
    rules: Row,
    learning: bool,
) -> None:
    """A stuck or inverted source learns nothing, so that it is as it was when it recovers."""
    for reading in readings:
        if not reading.pair:
            continue
        pair = pairs[reading.pair]
        source = news.sources[pair.source]
        if learning and pair.flag not in (STUCK, INVERTED):
            keep = sources.kept_after(rules, window.number - pair.number, 1.0)
            sources.learn_source(
                pair, shared.sources[pair.source], source, reading, window, scale, keep
            )
        if learning and not reading.regular:
            sources.note_visit(source.visits, reading.value, window, scale.unit)
        pair.visit, pair.number = place.visits, window.number


@inline
def _note_level(place: Row, window: Row, news: Row) -> None:
    window.past = running.shrunk(place.past, window.z, 0.0)
    add(place.past, window.z, 1.0, fading(PRIOR))
    add(place.answers.scale, math.sqrt(window.disagreement + window.variance), 1.0, fading(LONG))
    running.add_point(place.levels, window.z, 0.0, 1.0, fading(LONG))
    running.add_moments(news.recent.levels, window.z, 0.0, 1.0)
    news.recent.windows += 1
