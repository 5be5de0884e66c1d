"""Silent windows and forecasts: their error, coverage, time and memory. Prints Markdown.

    python -m benchmarks.places

Exits 1 if a target is missed.
"""

import multiprocessing
import resource
import time

import numpy as np
import pandas as pd

import qtf_stream as qtf
from benchmarks.data import DATA, real_sets
from benchmarks.methods import markdown
from benchmarks.town import A_DAY, START, WINDOW, town, with_outages

DAYS, PLACES, AHEAD, SEEDS = 14, 6, 2, range(10)
# For each set of curves: a Monday in it, its zone, and how many of the places follow it.
CURVES = {
    "pedestrians": ("2019-01-07", "Australia/Melbourne", 4),
    "car-parks": ("2016-11-07", "Europe/London", 2),
}
KEY = ["task", "window_start"]


def real_curves(rng: np.random.Generator) -> np.ndarray:
    """Straight lines join the real counts, among the places that have nearly all of them."""
    hours, curves = np.arange(DAYS * A_DAY) / 4, []
    for name, (monday, zone, count) in CURVES.items():
        counts = pd.read_parquet(DATA / "curves" / name / "truth.parquet").sort_values(KEY)
        local = counts.window_start.dt.tz_convert(zone).dt.tz_localize(None)
        counts["hour"], sizes = (
            (local - pd.Timestamp(monday)) / pd.Timedelta("1h"),
            counts.groupby("task").size(),
        )
        for task in rng.choice(sizes.index[sizes > 0.95 * sizes.max()], count, replace=False):
            own = counts[counts.task == task]
            curves.append(np.interp(hours, own.hour, own.truth))
    curves = np.array(curves) * rng.lognormal(0, 0.03, (PLACES, len(hours)))
    return curves / curves.max(axis=1, keepdims=True)


def random_walks(rng: np.random.Generator) -> np.ndarray:
    walks = rng.normal(0, 0.03, (PLACES, DAYS * A_DAY)).cumsum(axis=1)
    return walks - walks.min(axis=1, keepdims=True) + 0.1


def score(seed: int, curves, errors: float = 1.0) -> pd.Series:
    """Errors are over each place's mean truth. The rival is the last window's median.

    The sources' errors are multiplied by `errors`.
    """
    shares = curves(np.random.default_rng(seed))
    made = town(seed, places=PLACES, days=DAYS, curves=shares)
    claims, truth = with_outages(made.claims, seed), made.truth.set_index(KEY).truth
    true = truth[pd.MultiIndex.from_arrays([claims.task, claims.time.dt.floor(WINDOW)])].to_numpy()
    claims = claims.assign(value=true + errors * (claims.value - true))
    found = qtf.fit(claims, window=WINDOW, fill="2d", horizon=AHEAD * WINDOW, shared_error=0)
    rows = found.truths.set_index(KEY).reindex(truth.index)
    medians = claims.groupby(["task", claims.time.dt.floor(WINDOW)]).value.median()
    last = medians.rename_axis(KEY).reindex(truth.index).groupby("task").ffill()
    later, week_ago = (
        truth.groupby("task").shift(-AHEAD),
        last.groupby("task").shift(7 * A_DAY - AHEAD),
    )
    silent, heard = rows.claims == 0, (rows.claims > 0) & later.notna()

    def error(guess: pd.Series, actual: pd.Series, among: pd.Series) -> float:
        return ((guess - actual).abs() / truth.groupby("task").transform("mean"))[among].mean()

    second = heard & week_ago.notna()
    return pd.Series(
        {
            "Silent windows / last value": error(rows.truth, truth, silent)
            / error(last, truth, silent),
            "Their intervals cover": truth.between(rows.lower, rows.upper)[silent].mean(),
            "Forecasts / last value": error(rows.forecast, later, heard)
            / error(last, later, heard),
            "Forecasts / last week": error(rows.forecast, later, second)
            / error(week_ago, later, second),
            "Forecasts cover": later.between(rows.forecast_lower, rows.forecast_upper)[
                heard
            ].mean(),
        }
    )


def readings(places: int, window: int, rng: np.random.Generator) -> pd.DataFrame:
    tasks = np.char.add("place-", np.arange(places).astype(str))
    values = rng.normal(50 + 20 * np.sin(window / 15), 2, places)
    return pd.DataFrame(
        {"task": tasks, "worker": tasks, "value": values, "time": START + window * WINDOW}
    )


def filling_time(silent: float, places: int = 10_000, **options: str) -> tuple[float, float]:
    """The mean milliseconds of an update with this share of the places silent: filled, and not.

    The two engines take turns, over 60 windows.
    """
    rng, seconds = np.random.default_rng(0), np.zeros((90, 2))
    engines = qtf.Engine(window=WINDOW, fill="1d", **options), qtf.Engine(window=WINDOW)
    for window in range(len(seconds)):
        claims = readings(places, window, rng)[round(silent * (places - 1)) * (window >= 30) :]
        for k, engine in enumerate(engines):
            started = time.perf_counter()
            engine.update(claims)
            seconds[window, k] = time.perf_counter() - started
    return tuple(1000 * seconds[30:].mean(axis=0))


def memory(places: int, windows: int) -> tuple[float, float]:
    """The process's peak and the engine's arrays, in bytes, with half of the places silent."""
    rng = np.random.default_rng(0)
    engine = qtf.Engine(window=WINDOW, fill="6h", horizon="30min", retain="1d")
    for window in range(windows):
        claims = readings(places, window, rng)
        engine.update(claims[(np.arange(places) + window // 10) % 2 == 0])
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024, engine._estimator.store.nbytes


def main() -> int:
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        sizes = [(1000, 400), (1000, 4000), (9000, 400)]
        short, long, wide = pool.starmap(memory, sizes, 1)
    costs = {}
    for share in (0.4, 1.0):
        filled, plain = filling_time(share)
        name = f"Milliseconds that filling adds to {plain:.0f}, with {share:.0%} of 10,000 silent"
        costs[name] = filled - plain, 20
    costs |= {
        f"Peak memory, 4,000 windows over 400 ({short[0] / 2**20:.0f} MB)": (
            long[0] / short[0],
            1.2,
        ),
        "The engine's bytes for each further place": ((wide[1] - short[1]) / 8000, np.inf),
    }
    costs = pd.DataFrame(costs, ["Result", "At most"]).T
    markdown(costs.map("{:,.2f}".format).replace("inf", ""), "Cost")

    real_sets("*/truth.parquet")
    cases = {"Real curves": (real_curves,), "Random walks": (random_walks,)}
    cases["The same, nearly exact sources"] = random_walks, 0.02
    seeds = {
        name: pd.DataFrame(score(seed, *case) for seed in SEEDS) for name, case in cases.items()
    }
    scores = pd.DataFrame({name: each.mean() for name, each in seeds.items()})
    scores.insert(1, "Their worst seed", seeds["Real curves"].max())
    markdown(scores.map("{:.3f}".format), "Measure")
    errors, covers = scores.iloc[[0, 2], [0, 2, 3]].to_numpy(), scores.iloc[[1, 4], 0]
    met = (errors <= [[0.5, 1.05, 1.05], [0.7, 1.05, 1.05]]).all() and scores.iloc[3, 0] < 1
    return int(
        not (met and covers.between(0.85, 0.95).all() and (costs.Result <= costs["At most"]).all())
    )


if __name__ == "__main__":
    raise SystemExit(main())
