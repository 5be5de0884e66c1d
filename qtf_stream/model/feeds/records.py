"""What the model remembers, and what it is given.

A *source* is a named worker, and a *pair* is one source at one place. Everything in POOLED and
SOURCE is a sum, so each window can add to them on its own, on any shard and in any order.
`noise` explains *units* and the *shape*.

A state saves POOLED, SOURCE, PAIR, PLACE and LEAD under their fields' names, which are part of
its format.
"""

from typing import NamedTuple

from qtf_stream.model.beliefs import BELIEF
from qtf_stream.model.numeric.arrays import Floats, Row, Slots, Table, record
from qtf_stream.model.sums import SUMS
from qtf_stream.model.temporal.kalman import BANK, FILTERS
from qtf_stream.model.temporal.profile import HELD
from qtf_stream.model.temporal.running import LINE, MEAN, MOMENTS

SEATS = 6  # the sources at a place that known answers weigh one by one
TERMS, POOLED_TERMS = 4 + SEATS, 5  # of the regressions on known answers
CORRECTIONS = 6  # that are averaged
BINS = 48  # of the histogram of their errors
LEADS, LEAD_TERMS = 6, 5  # the regressions for a place's forecasts, and the terms of each

POOLED = record(
    recent=record(  # these fade with the windows seen,
        windows="f8",
        noise=MOMENTS,  # ln s^2 against ln size
        growth=MEAN,  # how noise grows with the level, from 0 (not at all) to 1 (in proportion)
        spread=MEAN,  # the variance of the regulars' biases at a place, in units
        crowd=MEAN,  # the centre of the visitors' biases, in units,
        crowd_spread=MEAN,  # and their variance
        crowd_noise=MEAN,  # ln of the variance of their noise, in units
        zeros=MEAN,  # how often a reading of 0 comes with all the others
        levels=MOMENTS,
        popularity=f"{FILTERS}f8",  # the filters' weights
    ),
    answers=record(  # these with the known answers seen,
        count="f8",
        xx=f"{POOLED_TERMS**2}f8",
        xy=f"{POOLED_TERMS}f8",
        truths=MOMENTS,
        miss=MEAN,  # the size of answer - estimate, in error scales,
        error=MEAN,  # and of what the correction leaves
        offset=MOMENTS,  # estimate - answer against the estimate, weighted by precision
        together=MEAN,  # the product of two errors in one window,
        squared=MEAN,  # and the square of one
        losses=f"{CORRECTIONS}f8",
        histogram=f"{BINS}f8",
    ),
    latest=MOMENTS,  # this is of the errors on the last window's answers alone,
    totals=record(negatives="f8", answered_places="f8", checked="f8", covered="f8"),  # never
)

SOURCE = record(
    line=MOMENTS,  # reading - truth against truth, weighted by precision
    noise=MEAN,  # a variance, in units
    lean=MEAN,  # its errors as a share of where they are clipped, from -1 to 1
    visits=SUMS,  # the moments of its readings as a visitor; `c` sums their squared units
)

PAIR = record(
    source="i4",
    visit="i4",  # the last of its place's visits that it had a reading in; 0 if it is new
    name="i8",  # its source's, as a number that is the same in every process
    number="i8",  # the window of its last reading
    value="f8",
    peers="f8",  # the median of the other readings then
    presence="f4",  # the share of its place's recent windows that it has reported in
    run="i4",  # how often it has repeated itself while its peers moved
    line=LINE,  # reading - truth against truth
    noise=MEAN,  # a variance, in units
    repeats=MEAN,  # how often it repeats a value other than 0,
    rests=MEAN,  # and 0
    chance="f4",  # of a repeat, as it was when the run began
    ties="i2",  # changes in a row to the very value of its twin
    moved="?",  # it has not always had the same value
    flag="i1",
    twin="i8",  # a name
    since="i8",  # the window in which its flag last changed
    course=LINE,  # reading against median, lately,
    habit=LINE,  # and in the long run
    scatter=MEAN,  # the variance about its habit, in units
    drift=MEAN,  # its recent departure from its habit, as a share of what is allowed
)

ORIGIN = record(  # a place as it stood after one window, from which forecasts are made
    number="i8",
    truth="f8",
    half_width="f8",
    trend="f8",  # the recent change in the truth, in a window
    level="f8",  # the filters' own,
    residual="f8",  # and the observation less that
    usual="f8",  # the level at that time on other days,
    trust="f8",  # and how well that is known, from 0 to 1
    size="f8",  # 0 if there has been no such window
    growth="f8",
    positive="?",  # no value had been negative
    step="f8",  # a typical change in a window, over the shape
)

LEAD = record(  # what trial forecasts of about one length have taught a place
    trial=ORIGIN,  # of the one that has yet to fall due
    xx=f"{LEAD_TERMS**2}f8",
    xy=f"{LEAD_TERMS}f8",
    coefficients=f"{LEAD_TERMS}f8",
    realised=MEAN,  # in the first lead alone: the share of all trials' changes that came about,
    damping="f8",  # and the share of a predicted change that is therefore published
    errors=MEAN,  # their size, over the shape
    error="f8",  # likewise, with its prior; 0 until the place has learnt
)

PLACE = record(
    visits="i8",  # the windows that it has had readings in
    number="i8",  # the last of them,
    clock="i8",  # and the local time half way through it
    heard="i8",  # the last window with readings, even if it was passed over
    origin=ORIGIN,
    held=HELD,
    born="i8",  # the window at which it was started afresh, or 0
    magnitude=MEAN,  # of the level, which is the place's *size*
    levels=LINE,
    past=MEAN,  # the last few levels
    noise=MEAN,  # ln s^2
    surprise=MEAN,  # ln of the recent squared errors, over what was expected
    fused="f8",  # the last observation given to the filters
    steps=MEAN,  # its squared change in a window, over the squared shape
    bank=BANK,
    anchor=record(  # the first three are over the shape, and the next three in units
        shift=MEAN,  # from the filtered level to the centre
        visitors=MEAN,  # from the regulars' centre to the visitors' corrected readings
        spread=MEAN,  # the variance of the regulars' biases
        gap="f8",  # from the model to the centre of the last window's readings,
        lagged=MEAN,  # its product with the gap before,
        squared=MEAN,  # and its square
        outnumbered=MEAN,  # how often the regulars are, by the visitors
        panel=MEAN,  # the number of regulars that set the level
    ),
    answers=record(
        origin="f8",  # the estimate at the first one
        number="i8",  # the window of the last
        seats=f"{SEATS}i8",  # names
        xx=f"{TERMS**2}f8",
        xy=f"{TERMS}f8",
        truths=LINE,
        error=MEAN,  # the size of what the correction leaves, in error scales
        passing=MEAN,  # the last few of those errors, in typical errors
        scale=MEAN,  # the usual standard deviation of an uncorrected reading
    ),
)

READING = record(  # a source's value in a window
    value="f8",
    pair="i4",  # 0, which stays blank, for an anonymous one
    regular="?",  # its source reports in most of the place's windows, or else is a *visitor*
    fresh="?",  # it is not a repeat of its source's last
    sound="?",  # it counts
    flag="i1",  # its source's, here and now
    believed="f8",  # the part of its value that is bias, by its starting belief
    belief=BELIEF,
    noise="f8",  # its source's at all places: a variance, in units
    h="f8",  # its bias, the variance of that, and its precision, as in `model.robust`
    vh="f8",
    lam="f8",
    weight="f8",  # its share in the truth
)

FORECAST = record(forecast="f8", forecast_lower="f8", forecast_upper="f8")

WINDOW = record(  # one with no readings is silent, and is filled
    place="i8",
    number="i8",
    clock="i8",  # the local time half way through it,
    later_clock="i8",  # and through the one that it forecasts
    low="f8",  # its bounds
    high="f8",
    percent="f8",  # of its place's capacity, that a value of 1 is; or 1 with no capacity
    start="i8",  # its readings
    stop="i8",
    answer="f8",  # its known answer, or NaN
    checks="?",  # its readings are independent of that
    z="f8",  # the estimate before known answers,
    variance="f8",  # the variance of its passing error,
    lasting="f8",  # and of its lasting error, if sources are independent
    disagreement="f8",  # the variance of an uncorrected reading; 0 if the window was passed over
    unit="f8",
    past="f8",  # the place's last few levels
    shift="f8",  # from the filtered level to the truth
    truth="f8",
    lower="f8",
    upper="f8",
    least_width="f8",  # of its interval, however many readings it had
    ahead=FORECAST,
)

RULES = record(  # from the options
    smooth="?",
    window="i8",
    half_life="i8",
    growth="f8",  # NaN where the claims decide
    offset="f8",
    level="f8",
    quantile="f8",  # of the normal distribution, for that level,
    tail_quantile="f8",  # and of a forecast's error, in mean absolute errors
    looks_ahead="?",  # it fills or forecasts
    horizon="i8",  # in windows
    shared_error="f8",
)


class Scale(NamedTuple):
    """How large errors are at a place, at its present level."""

    level: float
    size: float
    growth: float
    shape: float
    unit: float


class Shared(NamedTuple):
    """What all places share: as it stood after the last window, or what this one adds to it."""

    pooled: Row
    sources: Table


class Work(NamedTuple):
    """Working space. The first four have a few more cells than any window has readings."""

    x: Floats
    y: Floats
    weight: Floats
    by: Slots
    matrix: Floats  # for the regressions
    vectors: Floats
