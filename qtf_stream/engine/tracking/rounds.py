"""Running the model on windows: for good when they are final, and on trial while they are open."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import groupby

import numpy as np
import pyarrow as pa

from qtf_stream.engine.options import Options
from qtf_stream.engine.store.claim_store import ClaimStore
from qtf_stream.engine.store.queues import drain, push_each
from qtf_stream.engine.threads import threads
from qtf_stream.engine.tracking import steps
from qtf_stream.engine.tracking.readings import Readings, source_rows
from qtf_stream.engine.tracking.steps import CONCLUDE, FOLD, LEARN, OBSERVE, ROUND, Lane
from qtf_stream.model.feeds.records import LEAD, LEADS, PLACE, RULES
from qtf_stream.model.intervals import heavy_tailed_quantile, quantiles
from qtf_stream.model.numeric.arrays import Floats, Ints, Row, Table, as_bytes, distinct

LARGE = 200  # windows in a round, which repay the cost of handing half of them to another thread
BLANKS = np.zeros(1, PLACE), np.zeros(1, LEAD)

# What a shard has to tell the others after a round: for all places, and for these sources.
News = tuple[Floats, pa.LargeStringArray, Floats]


def rules_of(options: Options) -> Row:
    rules, micros = np.zeros(1, RULES)[0], options.micros
    rules.smooth, rules.window, rules.half_life = options.smooth, micros.window, micros.half_life
    rules.growth = np.nan if options.multiplicative is None else options.multiplicative
    rules.offset = (options.multiplicative and options.offset) or 0.0
    rules.level, rules.quantile = options.level, quantiles(options.level, robust=False)[0]
    rules.tail_quantile = heavy_tailed_quantile(options.level)
    rules.looks_ahead, rules.horizon = options.looks_ahead, micros.horizon // micros.window
    rules.shared_error = options.shared_share
    return rules


def run(store: ClaimStore, readings: Readings, numbers: Ints, rules: Row, learn: bool) -> None:
    """Take the readings through the rounds with these numbers. To `learn`, all shards must."""
    rounds = np.empty(len(numbers), ROUND)
    rounds["number"], held = numbers, readings.windows["number"]
    rounds["start"], rounds["stop"] = (
        held.searchsorted(numbers),
        held.searchsorted(numbers, "right"),
    )
    runner, start = Rounds(store, readings, rounds, rules, learn), 0
    if learn and not store.peers.alone:
        runner.with_shards()
    else:
        for is_large, alike in groupby((rounds["stop"] - rounds["start"] >= LARGE).tolist()):
            some = range(start, start := start + len(list(alike)))
            (runner.in_lanes if is_large else runner.at_once)(some)
    readings.store_results()
    feeds, pairs = store.arrays.feeds, readings.rows["pair"]
    feeds.flags[pairs] = feeds.pairs["flag"][pairs]
    flagged = pairs[feeds.flags[pairs] != 0]
    for name in ("since", "twin"):
        feeds.alarms[name][flagged] = feeds.pairs[name][flagged]


class Rounds:
    """Three ways to run rounds, which differ only in where a round's news is gathered from."""

    def __init__(
        self, store: ClaimStore, readings: Readings, rounds: Table, rules: Row, learn: bool
    ) -> None:
        self._store, self._readings, self._rounds = store, readings, rounds
        self._rules, self._learning = rules, LEARN * learn

    def at_once(self, some: range) -> None:
        self._run(_model(self._store), self._lane(), some, OBSERVE | FOLD | CONCLUDE)

    def in_lanes(self, some: range) -> None:
        """Places are independent within a round, so the threads meet only to fold in the news."""
        model, whole = _model(self._store), self._lane()
        first, *masks = np.eye(steps.LANES, dtype=bool)
        lanes = [whole._replace(places=first)]
        for mask in masks:
            pooled, sources, touched = (np.zeros(len(one), one.dtype) for one in whole[1:4])
            lanes.append(Lane(mask, pooled, sources, touched, self._lane().work))

        def advance(k: int, lane: Lane) -> None:
            if k > some.start:
                self._run(model, lane, range(k - 1, k), CONCLUDE)
            if k < some.stop:
                self._run(model, lane, range(k, k + 1), OBSERVE)

        with threads(len(lanes)) as in_parallel:
            for k in some:
                in_parallel(partial(advance, k), lanes)
                for lane in lanes[1:]:
                    steps.move_news(
                        _floats(lane.pooled), _floats(lane.sources), lane.touched, model
                    )
                self._run(model, whole, range(k, k + 1), FOLD)
            in_parallel(partial(advance, some.stop), lanes)

    def with_shards(self) -> None:
        for k in range(len(self._rounds)):
            self._run(_model(self._store), self._lane(), range(k, k + 1), OBSERVE)
            _share_news(self._store)
            self._run(_model(self._store), self._lane(), range(k, k + 1), FOLD | CONCLUDE)

    def _lane(self) -> Lane:
        """One with every place, whose news is the model's own."""
        feeds, work = self._store.arrays.feeds, steps.new_work(self._readings.longest)
        return Lane(np.ones(steps.LANES, bool), feeds.pooled[1:], feeds.news, feeds.touched, work)

    def _run(self, model: steps.Model, lane: Lane, some: range, what: int) -> None:
        rounds, readings = self._rounds[some.start : some.stop], self._readings
        given = rounds, readings.windows, readings.rows, self._rules
        steps.run_rounds(model, lane, *given, what | self._learning)


@contextmanager
def on_trial(store: ClaimStore, readings: Readings, learn: bool) -> Iterator[None]:
    """Undo, on leaving, all that running these readings has done to the model."""
    windows = readings.windows
    places = distinct(windows["place"][windows["stop"] > windows["start"]])
    rows: dict[str, Ints] = {"places": places, "pairs": readings.rows["pair"]}
    if learn:
        sources = np.arange(store.sources.size + 1)
        rows |= {"profiles": places, "pooled": np.arange(1)}
        rows |= dict.fromkeys(("sources", "numbers", "verdicts"), sources)
        if store.options.looks_ahead:
            rows["leads"] = lead_rows(places)
    saved = {name: as_bytes(getattr(store.arrays.feeds, name))[at] for name, at in rows.items()}
    try:
        yield
    finally:
        if learn:  # other shards may have brought new ones
            store.arrays.feeds.sources.fill(0)
            store.arrays.feeds.verdicts.fill(0)
        for name, at in rows.items():
            as_bytes(getattr(store.arrays.feeds, name))[at] = saved[name]


def lead_rows(places: Ints) -> Ints:
    return (LEADS * places[:, None] + np.arange(LEADS)).ravel()


def _floats(table: Table) -> Floats:
    return np.asarray(table.view(float).reshape(len(table), -1))


def _model(store: ClaimStore) -> steps.Model:
    feeds = store.arrays.feeds
    return steps.Model(feeds, *BLANKS, *map(_floats, (feeds.pooled, feeds.sources, feeds.news)))


def _share_news(store: ClaimStore) -> None:
    """Replace this shard's news by the sum of all the shards'."""
    feeds = store.arrays.feeds
    rows = np.empty(len(feeds.sources), np.int32)
    rows = np.setdiff1d(rows[: drain(feeds.touched, rows)], [0])
    own = _floats(feeds.pooled)[1], store.sources.names(rows - 1), _floats(feeds.news)[rows]
    pooled, names, news = store.peers.allreduce(own, _add_news)
    rows, feeds = source_rows(store, names), store.arrays.feeds
    _floats(feeds.pooled)[1], _floats(feeds.news)[rows] = pooled, news
    push_each(feeds.touched, rows.astype(np.int64))


def _add_news(parts: list[News]) -> News:
    pooled, names, news = zip(*parts, strict=True)
    coded = pa.concat_arrays(names).dictionary_encode()
    total = np.zeros((len(coded.dictionary), news[0].shape[1]))
    np.add.at(total, coded.indices.to_numpy(), np.concatenate(news))
    return np.sum(pooled, axis=0), coded.dictionary, total
