"""The engine's tables, and the parts into which they are grouped.

Tasks and workers are the two sides of a graph whose edges are claims. Each is known by its
*slot*, the number of its row. An *active* claim is the one that counts for a worker on a task,
and it is on two linked lists: its task's and its worker's. Row 0 of the claims is never used, so
a zero link ends a list and an array grown with zeros is valid.

A kernel takes only the parts that it uses. The symbols are those of `model/robust.py`.
"""

from typing import NamedTuple, TypeAlias

from qtf_stream.model.crowds.copying import EVIDENCE
from qtf_stream.model.feeds.records import FORECAST
from qtf_stream.model.numeric.arrays import Ints, Row, Table, record

NONE = -1  # no task, or no worker
UNSOLVED = -1.0  # the weight of a claim that is not in its worker's sums
OPEN, CLOSING, FINAL = range(3)  # a task's stage; a closing window is to be published once more

CLAIM = record(
    value="f8",  # NaN once removed; compaction then reclaims the row
    weight="f8",  # in its worker's sums, where its task's z and v give the rest; or UNSOLVED
    task="i4",
    worker="i4",
    next_in_task="i4",
    next_in_worker="i4",
)
DETAIL = record(time="i8", id="i4", superseded="i4")  # kept apart, as solving never reads it
TERM = record(corrected="f8", weight="f8", flag="i1")  # how a tracked claim entered its truth
SUPERSEDED = record(
    value="f8",  # NaN once retracted, or active again
    time="i8",
    rank="i8",  # breaks ties in time: the higher wins. Under `mean`, it counts its list
    id="i4",
    active="i4",  # the claim that it lost to
    next="i4",
    left="i4",  # its children in the heap of those that lost to the same claim,
    right="i4",
    best="i4",  # whose root is kept in the first row of their list
)


class Claims(NamedTuple):
    active: Table  # of CLAIM
    details: Table  # of DETAIL, one for each of those
    terms: Table  # likewise of TERM, if places are tracked
    superseded: Table  # those that lost under the repeats rule or, under `mean`, make up a claim
    by_id: Ints  # for each claim id: its active row, minus its superseded row, or 0
    pairs: Ints  # a hash table of active rows by task and worker, for tasks too long to scan


ENTRY = record(address="i4", next="i4")


class Matches(NamedTuple):
    """A chained hash table of claims, by what a retraction without an id may say of them."""

    heads: Ints
    entries: Table  # of ENTRY


TASK = record(
    z="f8",
    v="f8",
    g="f8",
    median="f8",  # of the claims that are heard
    prior_variance="f8",  # for the paper's methods
    capacity="f8",  # or 0
    last="i8",  # the time of its newest claim
    voices="i4",  # the claims that are heard,
    tied="i4",  # and those of them that equal the median
    head="i4",  # the newest claim on its list
    claims="i4",
    listed="i4",  # the length of its list, removed claims included
    marks="i4",  # how often it has been marked dirty since it was last solved
    answer="i4",  # which of the known answers is its own, from 1; or 0
    changed="?",  # its claims have changed since it was last solved
    mostly_zero="?",  # so its truth is 0, and it says nothing of its workers
    filled="?",  # it is a silent window, which has a row all the same
    indexed="?",  # its claims are in `Matches`
    stage="i1",
)


class Tasks(NamedTuple):
    rows: Table  # of TASK
    dirty: Ints  # a queue of those to solve now,
    deferred: Ints  # of huge ones that can wait,
    unpublished: Ints  # and of those whose published row may be out of date


WORKER = record(
    h="f8",
    vh="f8",
    lam="f8",
    roles="i1",  # as in `model.crowds.voices`
    flag="i1",
    drifted="?",  # its tasks are to be solved again, and not only published again
    anonymous="?",
    patience="f4",  # the changes to its tasks after which it is to be examined for copying
    name="i8",  # its `name_numbers`; or 0 if it is anonymous
    seen_h="f8",  # h and lam when its tasks were last rescheduled
    seen_lam="f8",
    peak_c="f8",  # the largest that its live c has been, which bounds the rounding error in it
    peak_squares="f8",  # likewise, of yy + rr
    claims="i8",
    remote_claims="i8",  # on other shards
    last="i8",  # the time of its newest claim here
    head="i4",  # the newest claim on its list
    cursor="i4",  # the next claim to reschedule, if the budget ran out halfway
    group="i4",  # the slot of its group's leader
    next_member="i4",  # on a circular list
    counted="i8",  # as how many workers it is in its group's and the crowd's sums
    since="i8",  # the time from which it has had its flag, if the model can tell; or NO_TIME
    twin="i8",  # the name of the worker that it copies; or 0
)
SUSPECT = record(name="i8", evidence=EVIDENCE)  # the evidence is from the tasks that were evicted
GROUP = record(
    shift="f8",  # the mean of h
    centre="f8",  # the robust centre of h - shift. The two add up to the group's level.
    excess="f8",  # the sum of h - shift, which is zero between worker steps
    seen_level="f8",  # the level and its variance when the members were last rescheduled
    seen_shared="f8",
    members="i4",
    steps="i4",  # by its members, since the centre was worked out
    counted="i8",
)


class Workers(NamedTuple):
    rows: Table  # of WORKER
    groups: Table  # of GROUP, each in its leader's slot
    suspects: Table  # of SUSPECT
    beliefs: Table  # of BELIEF
    dirty: Ints  # a queue of those to estimate again,
    urgent: Ints  # of those whose tasks are to be rescheduled first,
    routine: Ints  # of those whose tasks come after them,
    unpublished: Ints  # of those whose published row may be out of date,
    unexamined: Ints  # of those who are to be examined for copying,
    dirty_groups: Ints  # and of groups whose mean bias has moved


COUNTERS = record(
    active="i8",  # the rows in use, of each kind
    superseded="i8",
    pairs="i8",
    entries="i8",  # in `Matches`, counting any that it has had no room for
    tasks="i8",
    workers="i8",
    claims="i8",  # active rows that hold a claim
    live_tasks="i8",  # tasks that have one
    negatives="i8",
    longest="i8",  # of the tasks' lists
    garbage="i8",  # roughly, the rows that compaction would free
    accepted="i8",  # what became of the rows received
    repeated="i8",
    retracted="i8",
    visits="i8",  # work done, in claims read
    newest="i8",  # the latest time of any claim
    oldest="i8",  # no open task's last claim is earlier
    frontier="i8",  # the windows before this one are final, or the tasks quiet since this time
    present="i8",  # silent places have been filled up to this window
    evicted_tasks="i8",
    evicting="i8",  # 1 once final windows have begun to leave memory
    absorbed="i8",  # the windows before this one are in the tracker's model
    unswept="i8",  # the readings absorbed since its pairs were looked over
)


class Graph(NamedTuple):
    """The parts that it takes to follow a link from a task to its workers, or back."""

    claims: Claims
    tasks: Tasks
    workers: Workers
    counters: Row  # of COUNTERS


class Statistics(NamedTuple):
    """Each worker's sufficient statistics, as rows of SUMS. The four add up to the whole."""

    live: Table  # over the claims in memory
    evicted: Table  # over those that have left it
    remote: Table  # over those of other shards
    deltas: Table  # the changes to `live` that the worker step has yet to add


WINDOW = record(
    number="i8",  # counted in windows from 1970
    truth="f8",  # as the tracker last estimated them
    lower="f8",
    upper="f8",
    least_width="f8",
    ahead=FORECAST,
    place="i4",
    previous="i4",  # on its place's list
    next="i4",
    linked="?",
)
PLACE = record(
    oldest="i4",  # the ends of its list of windows in memory
    newest="i4",
    pool="i4",  # the anonymous worker that stands for all of those in its evicted windows
    last="i8",  # the time of its newest claim that has been evicted
    latest="i8",  # the window of its row in `Published.latest`
)


class Windows(NamedTuple):
    """With windows, a task is one window of a place, and has a row here in the same slot."""

    rows: Table  # of WINDOW
    places: Table  # of PLACE
    changed: Ints  # a queue of those whose claims have changed


ALARM = record(since="i8", twin="i8")  # as in its pair
VERDICT = record(since="i8", flag="i1")  # a source's flag over all places, and its first round


class Feeds(NamedTuple):
    """The tracker's model, whose records are in `model.feeds`. Pair 0 and source 0 stay blank."""

    places: Table
    profiles: Table
    leads: Table  # several for each place, if it is to be filled or forecast
    pairs: Table
    flags: Ints  # each pair's, as of its last window even if that is open
    alarms: Table  # of ALARM, for those that have one
    sources: Table
    news: Table  # what the present round adds to the sources
    numbers: Ints  # the last round that each source was in
    verdicts: Table  # of VERDICT, as of that round
    touched: Ints  # a queue of the sources that have news
    pooled: Table  # two rows: the statistics, and the present round's news


class Calibration(NamedTuple):
    """What known answers have shown of the errors that workers share."""

    crowd: Table  # one row of CALIBRATION
    groups: Table  # of GROUP_BIAS, each in its leader's slot
    lessons: Table  # of LESSON, for each worker


TRUTH_ROW = record(
    **dict.fromkeys(("truth", "lower", "upper", "least_width"), "f8"),
    claims="i4",
    shown="?",
    outdated="?",  # its settings have changed, so it is published again even if it does not move
)
ABILITY_ROW = record(
    bias="f8", precision="f8", claims="i8", since="i8", twin="i8", multiplicative="?", flag="i1"
)


class Published(NamedTuple):
    """The rows last published. There is none for a task not `shown`, or a worker with no claims."""

    truths: Table  # of TRUTH_ROW, for each task
    latest: Table  # of TRUTH_ROW, each place's last final row
    forecasts: Table  # of FORECAST, for each window,
    latest_forecasts: Table  # and likewise each place's
    abilities: Table  # of ABILITY_ROW


Settings: TypeAlias = Row  # kernels only read it
SETTINGS = record(
    robust="?",  # for EM. These come from the options,
    repeats="i1",
    windowed="?",
    tracking="?",
    low="f8",
    high="f8",
    level="f8",
    target_width="f8",
    target_share="f8",
    shared_error="f8",
    half_life="i8",
    multiplicative="?",  # and these from the hyperparameters
    empties="?",
    offset="f8",
    s0="f8",
    ties="f8",
    near_ties="f8",
    level_variance="f8",
    warm="?",  # there is a fit to start from, so it matters what a claim makes dirty
    clock="i8",  # the event time that claims' ages are measured from
)

Priors: TypeAlias = Row  # they are estimated from all the workers and places (empirical Bayes)
PRIORS = record(
    s2="f8",
    tau2="f8",
    seen_s2="f8",  # when every worker was last marked dirty
    seen_tau2="f8",
    counted="i8",  # the workers in the next two sums
    sum_lam="f8",
    scatter="f8",  # the sum of (h - shift)^2 + vh
)
