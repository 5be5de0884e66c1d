"""Claims over time, made without the product's simulator."""

import numpy as np
import pandas as pd

import qtf_stream as qtf

START, WINDOW = pd.Timestamp("2025-01-01", tz="UTC"), pd.Timedelta("5min")
LIVE = {"window": "5min", "grace": "1min"}
FLAGS = ["--window", "5min", "--grace", "1min"]
KEY = ["task", "window_start"]


def at(clock, value=50, task="lot", worker=None, **more):
    """One claim, at a time of day."""
    time = f"2025-01-01T{clock}:00Z"
    return {"task": task, "worker": worker or f"w{clock}", "value": value, "time": time, **more}


def cycles(places=20, windows=288, seed=0):
    phase = np.random.default_rng([seed, 1]).random((places, 1))
    return 50 + 30 * np.sin(2 * np.pi * (np.arange(windows) / 288 + phase))


def reports(truth, rate=1.5, seed=0, workers=200, counting=False):
    """`truth` is by place and window. A whole `rate` is exact, and any other a Poisson mean."""
    rng = np.random.default_rng(seed)
    each = rate if isinstance(rate, int) else rng.poisson(rate, truth.size)
    place, window = np.unravel_index(np.repeat(np.arange(truth.size), each), truth.shape)
    who, true = rng.integers(workers, size=len(place)), truth[place, window]
    if counting:
        bias, noise = rng.uniform(-0.5, 0.5, workers), rng.uniform(3, 35, workers) ** -0.5
        value = np.round(true * rng.lognormal(bias[who], noise[who]))
    else:
        bias, noise = rng.normal(0, 6, workers), rng.uniform(4, 20, workers)
        value = np.clip(true + rng.normal(bias[who], noise[who]), 0, 100)
    start = (START + pd.to_timedelta(window * 5, "min")).as_unit("us")
    claims = {
        "task": np.char.add("place-", place.astype(str)),
        "worker": np.char.add("worker-", who.astype(str)),
        "value": value,
        "time": start + pd.to_timedelta(rng.integers(300, size=len(place)), "s"),
        "window_start": start,
        "true": true,
    }
    return pd.DataFrame(claims).sort_values("time", kind="stable", ignore_index=True)


def feed(engine, claims, windows=1):
    """So many windows at a time. Returns the changes."""
    steps = (claims.window_start - START) // (windows * WINDOW)
    return [engine.update(rows) for _, rows in claims.groupby(steps)]


def live(claims, windows=1, **options):
    """The final rows, beside the truth and the median."""
    engine = qtf.Engine(**LIVE | options)
    feed(engine, claims, windows)
    engine.finalize()
    return beside(engine.truths(), claims)


def beside(truths, claims):
    counting = claims.drop_duplicates([*KEY, "worker"], keep="last")
    plain = counting.groupby(KEY).agg(true=("true", "first"), median=("value", "median"))
    assert len(truths) == len(plain)
    return truths.merge(plain.reset_index(), validate="1:1")


def rmse(rows, column="truth"):
    return np.sqrt(((rows[column] - rows.true) ** 2).mean())


def tally(claims):
    """The claims that count in each window."""
    return claims.groupby(KEY).worker.nunique().to_dict()


def tally_of(truths):
    assert not truths.duplicated(KEY).any()
    return truths.set_index(KEY).claims.to_dict()
