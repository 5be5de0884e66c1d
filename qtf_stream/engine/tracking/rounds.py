"""Running the model on windows: for good when they are final, and on trial while they are open."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import pyarrow as pa

from qtf_stream.engine.options import Options
from qtf_stream.engine.store.claim_store import ClaimStore
from qtf_stream.engine.store.queues import drain, push_each
from qtf_stream.engine.tracking import steps
from qtf_stream.engine.tracking.readings import Readings, source_rows
from qtf_stream.engine.tracking.steps import CONCLUDE, LEARN, OBSERVE, ROUND
from qtf_stream.model.feeds.records import LEAD, LEADS, PLACE, RULES
from qtf_stream.model.intervals import heavy_tailed_quantile, quantiles
from qtf_stream.model.numeric.arrays import Floats, Ints, Row, Table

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
    rest = readings.windows, readings.rows, steps.new_work(readings.longest), rules
    if store.peers.alone or not learn:
        steps.run_rounds(_model(store), rounds, *rest, OBSERVE | CONCLUDE | LEARN * learn)
    else:
        for k in range(len(rounds)):
            steps.run_rounds(_model(store), rounds[k : k + 1], *rest, OBSERVE | LEARN)
            _share_news(store)
            steps.run_rounds(_model(store), rounds[k : k + 1], *rest, CONCLUDE | LEARN)
    readings.store_results()
    feeds, pairs = store.arrays.feeds, readings.rows["pair"]
    feeds.flags[pairs] = feeds.pairs["flag"][pairs]
    flagged = pairs[feeds.flags[pairs] != 0]
    for name in ("since", "twin"):
        feeds.alarms[name][flagged] = feeds.pairs[name][flagged]


@contextmanager
def on_trial(store: ClaimStore, readings: Readings, learn: bool) -> Iterator[None]:
    """Undo, on leaving, all that running these readings has done to the model."""
    windows = readings.windows
    places = np.unique(windows["place"][windows["stop"] > windows["start"]])
    rows: dict[str, Ints] = {"places": places, "pairs": readings.rows["pair"]}
    if learn:
        sources = np.arange(store.sources.size + 1)
        rows |= {"profiles": places, "pooled": np.arange(1), "sources": sources, "numbers": sources}
        if store.options.looks_ahead:
            rows["leads"] = lead_rows(places)
    saved = {name: _bytes(getattr(store.arrays.feeds, name))[at] for name, at in rows.items()}
    try:
        yield
    finally:
        if learn:  # other shards may have brought new ones
            store.arrays.feeds.sources.fill(0)
        for name, at in rows.items():
            _bytes(getattr(store.arrays.feeds, name))[at] = saved[name]


def lead_rows(places: Ints) -> Ints:
    return (LEADS * places[:, None] + np.arange(LEADS)).ravel()


def _bytes(table: Table) -> Table:
    """Its rows as plain bytes, which NumPy copies much faster than field by field."""
    return table.view(f"V{table.itemsize}")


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
