"""Accuracy, flags and size on sensor feeds. Prints Markdown.

    python -m benchmarks.feeds [--only real,town,flags,size]

Exits 1 if a target is missed.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import qtf_stream as qtf
from benchmarks.data import DATA, real_sets
from benchmarks.town import FAULTS, START, WINDOW, Town, town
from qtf_stream.engine.store.arrays import ROWS

FEEDS = {
    "street-cameras-15": "1s",
    "rooms-robod": "15min",
    "air-purpleair": "1d",
    "station-temperatures": "1d",
}
KEY = ["task", "window_start"]
SEEDS, DRAWS, KNOWN_SHARE = range(4), range(8), 0.05


class Score(NamedTuple):
    error: float  # the MAE over the median's
    coverage: float


def score(
    claims: pd.DataFrame, truth: pd.DataFrame, window: str, by_size: bool = False, **options: Any
) -> Score:
    """Of a stream's final rows, beside the median of the claims that count.

    Known windows are not scored. With `by_size`, errors are over their place's mean truth.
    """
    engine, length = qtf.Engine(window=window, **options), pd.Timedelta(window.replace("d", "D"))
    claims = claims.sort_values("time", kind="stable", ignore_index=True)
    claims = claims.assign(window_start=claims.time.dt.floor(length))
    for _, batch in claims.groupby(claims.window_start.rank(method="dense") // 50):
        engine.update(batch)
    engine.finalize()
    counting = claims.drop_duplicates([*KEY, "worker"], keep="last")
    rows = engine.truths().merge(counting.groupby(KEY).value.median().reset_index())
    size = truth.groupby("task").truth.transform("mean") if by_size else 1
    truth = truth.assign(size=size).rename(columns={"truth": "true"})
    rows = rows.merge(truth.drop(options["known"].index) if "known" in options else truth)
    ours, median = (((rows[n] - rows.true).abs() / rows["size"]).mean() for n in ("truth", "value"))
    return Score(ours / median, rows.true.between(rows.lower, rows.upper).mean())


def real_scores(folder: Path, draws: range) -> tuple[Score, Score]:
    """With no known answers, and then the mean over draws of some."""
    claims = pd.read_parquet(folder / "claims.parquet").astype({"task": str})
    truth = pd.read_csv(folder / "truth.csv", dtype={"task": str}, parse_dates=["window_start"])
    feed = claims, truth.dropna(), FEEDS[folder.name]
    samples = (feed[1].sample(frac=KNOWN_SHARE, random_state=draw) for draw in draws)
    return score(*feed), Score(*np.mean([score(*feed, known=known) for known in samples], axis=0))


def flags_by_window(made: Town) -> pd.DataFrame:
    """Each worker's flag just after each window's claims have come."""
    engine, flags = qtf.Engine(window="15min"), {}
    for number, batch in made.claims.groupby((made.claims.time - START) // WINDOW):
        engine.update(batch)
        flags[number] = engine.abilities().set_index("worker").flag
    return pd.DataFrame(flags).T


def delays(made: Town, flags: pd.DataFrame) -> pd.Series:
    """By fault, the windows from each failure to its first flag, or NaN."""
    spells = (flags[f.worker].loc[f.start : f.stop - 1].dropna() for f in made.faults.itertuples())
    firsts = [spell.index.min() if len(spell) else np.nan for spell in spells]
    return (firsts - made.faults.start).set_axis(made.faults.fault)


def real() -> Iterator[bool]:
    real_sets(f"{next(iter(FEEDS))}/claims.parquet")
    print("| Feed | MAE / the median's | Intervals cover | With 5% known | Intervals cover |")
    print("|---|--:|--:|--:|--:|")
    found = np.array([real_scores(DATA / "feeds" / name, DRAWS) for name in FEEDS]).reshape(-1, 4)
    overall = np.where([True, False] * 2, np.exp(np.log(found).mean(axis=0)), found.mean(axis=0))
    for name, row in zip([*(f"`{name}`" for name in FEEDS), "All"], [*found, overall], strict=True):
        print("| {} | {:.3f} | {:.0%} | {:.3f} | {:.0%} |".format(name, *row))
    yield from (overall[0] <= 0.98, found[:, 0].max() <= 1.02, overall[1] >= 0.6, overall[2] <= 0.6)
    yield from (0.85 <= coverage <= 0.97 for coverage in found[:, 3])


def towns() -> Iterator[bool]:
    print("| Town | MAE / the median's | Intervals cover |\n|---|--:|--:|")
    for name, setting in {
        "Sound sensors": {},
        "A fault at every place": {"faults": FAULTS},
        "People alone": {"sensors": 0, "passers_by": 1.5},
    }.items():
        made = (town(seed, **setting) for seed in SEEDS)
        scores = [score(t.claims, t.truth, "15min", by_size=True, shared_error=0) for t in made]
        error, coverage = np.mean(scores, axis=0)
        print(f"| {name} | {error:.3f} | {coverage:.0%} |", flush=True)
        yield error < 1 and 0.85 <= coverage <= 0.95


def flags() -> Iterator[bool]:
    found, false = [], []
    for made in (town(seed, FAULTS, places=20) for seed in SEEDS):
        found.append(delays(made, flagged := flags_by_window(made)))
        false.append(flagged.drop(columns=made.faults.worker).notna().to_numpy().mean())
    print("| Fault | Flagged | Median delay, in windows |\n|---|--:|--:|")
    for fault in FAULTS:
        waits = pd.concat(found)[fault]
        print(f"| {fault} | {waits.count()} of {len(waits)} | {waits.median():.0f} |")
        if fault in ("frozen", "dead"):
            yield waits.notna().mean() >= 0.85 and waits.median() <= 8
        yield waits.notna().mean() >= 0.5
    print(f"| None | {np.mean(false):.2%} of the time | |")
    yield np.mean(false) < 0.01


def size() -> Iterator[bool]:
    """What each further one adds to a running engine's arrays, with names and spare room."""
    stores = []
    for places in (1000, 9000):
        claims, engine = (
            town(0, places=places, days=1, passers_by=0).claims,
            qtf.Engine(window="15min"),
        )
        for _, batch in claims[claims.time < START + 8 * WINDOW].groupby("time"):
            engine.update(batch)
        stores.append(engine._estimator.store)
    print("| State | Bytes | Target |\n|---|--:|--:|")
    for what, kinds, target in (
        ("A place, with or without known answers", ("places", "profiles"), 8000),
        ("A pair of a source and a place", ("pairs",), 400),
    ):
        sizes = []
        for store in stores:
            names = getattr(store, kinds[0])
            arrays = [store.arrays.named[name] for kind in kinds for name in ROWS[kind]]
            sizes.append((sum(one.nbytes for one in (*arrays, *names.arrays.values())), names.size))
        nbytes, count = np.subtract(*sizes)
        print(f"| {what} | {nbytes / count:,.0f} | at most {target:,} |")
        yield nbytes / count <= target


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", default="town,flags,size,real")
    given, met = parser.parse_args(), []
    parts = {"real": real, "town": towns, "flags": flags, "size": size}
    for name in given.only.split(","):
        met += parts[name]()
        print()
    return int(not all(met))


if __name__ == "__main__":
    raise SystemExit(main())
