"""The streaming baselines, against plain loops over their equations."""

import math
from collections import defaultdict
from statistics import fmean, median, pstdev

import numpy as np
import pandas as pd
import pytest

import qtf_stream as qtf
from tests.support.feeds import KEY, START, WINDOW, cycles, reports

cases = pytest.mark.parametrize(("seed", "half_life"), [(0, None), (1, "20min"), (2, "1h")])


def history(seed):
    """With newcomers, lone claims, silent places and windows in which all are silent."""
    claims = reports(cycles(4, 40, seed), 2.2, seed, workers=15)
    claims = claims[~((claims.window_start - START) // WINDOW).between(11, 14)]
    return claims.drop_duplicates([*KEY, "worker"], keep="last")


def steps(claims, half_life):
    """Each window's start, the decay since the last, and its claims by place."""
    before = claims.window_start.min()
    for start, rows in claims.groupby("window_start"):
        decay = 0.5 ** ((start - before) / pd.Timedelta(half_life)) if half_life else 1
        places = rows.groupby("task")
        yield start, decay, {p: dict(zip(own.worker, own.value, strict=True)) for p, own in places}
        before = start


def assert_gives(method, claims, half_life, expected):
    shuffled = claims.sample(frac=1, random_state=0)
    rows = qtf.fit(shuffled, method, window="5min", half_life=half_life).truths
    assert rows.set_index(KEY).truth.to_dict() == pytest.approx(expected, rel=1e-9)


@cases
def test_icrh(seed, half_life):
    loss, count, weight, truths = defaultdict(float), defaultdict(float), {}, {}
    for start, decay, places in steps(claims := history(seed), half_life):
        newcomer = fmean(weight.values()) if weight else 1
        for worker in loss:
            loss[worker], count[worker] = decay * loss[worker], decay * count[worker]
        for place, said in places.items():
            z = fmean(said.values(), [weight.get(worker, newcomer) for worker in said])
            truths[place, start], sd = z, pstdev(said.values())
            for worker, x in said.items():
                loss[worker] += (x - z) ** 2 / sd if sd else 0
                count[worker] += 1
        means = {worker: max(loss[worker] / count[worker], 1e-12) for worker in loss}
        weight = {w: 1e-7 - math.log(mean / sum(means.values())) for w, mean in means.items()}
    assert_gives("icrh", claims, half_life, truths)


@cases
def test_dynatd(seed, half_life):
    a, b, last, truths, variance = defaultdict(float), defaultdict(float), {}, {}, None
    for start, decay, places in steps(claims := history(seed), half_life):
        gaps = [x - median(said.values()) for said in places.values() for x in said.values()]
        variance = variance or fmean(gap**2 for gap in gaps) or 1
        workers = [worker for said in places.values() for worker in said]
        weight = {worker: (2 + a[worker]) / (2 * variance + b[worker]) for worker in workers}
        for worker in a:
            a[worker], b[worker] = decay * a[worker], decay * b[worker]
        for place, said in places.items():
            pull = fmean(weight[worker] for worker in workers) if place in last else 0
            z = fmean([*said.values(), last.get(place, 0)], [*map(weight.get, said), pull])
            truths[place, start] = last[place] = z
            for worker, x in said.items():
                a[worker], b[worker] = a[worker] + 1, b[worker] + (x - z) ** 2
    assert_gives("dynatd", claims, half_life, truths)


@cases
def test_ewma(seed, half_life):
    medians, truths = (claims := history(seed)).groupby(KEY).value.median(), {}
    for place, start in medians.index:
        past = medians[place][:start]
        ages = (start - past.index) / pd.Timedelta(half_life or "10min")
        truths[place, start] = np.average(past, weights=0.5**ages)
    assert_gives("ewma", claims, half_life, truths)


def test_last():
    claims = history(0).assign(time=lambda rows: rows.time.dt.floor("2min").clip(rows.window_start))
    newest = claims[claims.time == claims.groupby(KEY).time.transform("max")]
    assert newest.duplicated(KEY).any() and len(newest) < len(claims)
    assert_gives("last", claims, None, newest.groupby(KEY).value.mean().to_dict())
