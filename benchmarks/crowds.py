"""Crowds: error and coverage on real ones, cheats, routing, memory and speed. Prints Markdown.

    python -m benchmarks.crowds

Exits 1 if a target is missed.
"""

import multiprocessing
import resource
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
from scipy.stats import gmean

import qtf_stream as qtf
from benchmarks import counters
from benchmarks.counters import Crowd, answers
from benchmarks.data import DATA, real_sets
from benchmarks.methods import markdown
from benchmarks.timing import FIRST_RELEASE, ROOT, check_out, python_on
from qtf_stream.evaluation.simulation.simulator import Crowd as SimulatedCrowd
from qtf_stream.evaluation.simulation.simulator import counts

SETS = (
    *(
        "vehicles",
        "bird-flocks",
        "leaf-severity",
        "flu-forecasts",
        "weather",
        "movie-reviews",
        "dots",
    ),
    *(f"more-crowds/{name}" for name in ("pedestrians-mturk", "calories-meals")),
    *(f"more-crowds/{name}" for name in ("trivia-gurcay", "election-polls")),
)
BY_LOG_ERROR = {"trivia-gurcay"}  # whose truths span six orders of magnitude
CLAIMS_SCORED, MOST_DRAWS = 40_000, 40
FIT = (  # prints the best of three times
    "import pandas, qtf_stream, timeit; claims = pandas.read_parquet('claims.parquet');"
    "print(min(timeit.repeat(lambda: qtf_stream.fit(claims), number=1, repeat=3)))"
)


def read(folder: Path) -> Crowd:
    """Each worker's last claim on each task, and the truths of those tasks."""
    claims = pd.read_parquet(folder / "claims.parquet").astype({"task": str, "worker": str})
    claims = claims.sort_values("time", kind="stable") if "time" in claims else claims
    claims = claims[["task", "worker", "value"]].drop_duplicates(["task", "worker"], keep="last")
    truth = pd.read_csv(folder / "truth.csv", dtype={"task": str}, index_col="task").truth.dropna()
    return claims, truth[truth.index.isin(claims.task)].astype(float)


def error_of(found: pd.Series, truth: pd.Series, by_log: bool) -> float:
    found = found[truth.index]
    errors = np.log(found.clip(lower=truth.min() / 1000) / truth) if by_log else found - truth
    return float(errors.abs().mean())


def score(folder: Path, size: int | None, known: bool, effort: float = 1) -> tuple[float, float]:
    """The error over the median's, and the coverage, with so many claims a task or with all."""
    (claims, truth), by_log, scores = read(folder), folder.name in BY_LOG_ERROR, []
    kept = claims.groupby("task").size().clip(upper=size).sum()
    draws = max(2, round(effort * min(MOST_DRAWS, CLAIMS_SCORED / kept)))
    for seed in range(draws if known or kept < len(claims) else 1):
        drawn = claims.sample(frac=1, random_state=seed).groupby("task").head(size or len(claims))
        given = truth.sample(max(8, len(truth) // 10) * known, random_state=seed)
        found, rest = (
            qtf.fit(drawn, known=answers(given)).truths.set_index("task"),
            truth.drop(given.index),
        )
        estimates = found.truth, drawn.groupby("task").value.median()
        covered = rest.between(found.lower[rest.index], found.upper[rest.index]).mean()
        scores.append([*(error_of(one, rest, by_log) for one in estimates), covered])
    ours, medians, coverage = np.mean(scores, axis=0)
    return ours / medians, coverage


def error_in(crowd: Crowd, known: pd.Series | None = None) -> float:
    """The mean log error, after the first 50 tasks."""
    claims, truth = crowd
    found = qtf.fit(claims, known=None if known is None else answers(known)).truths
    return error_of(found.set_index("task").truth, truth[50:], by_log=True)


def cost_of_ring(seed: int, **ring: float) -> float:
    honest = counters.counters(seed)
    return error_in(counters.with_ring(*honest, **ring)) / error_in(honest)


def cost_of_alike_answers(seed: int) -> float:
    crowd = counters.alike(seed)
    return error_in(crowd, crowd[1][:50]) / error_in(crowd)


def routed(seed: int, tasks: int = 1000, per_task: float = 4.5) -> tuple[float, float]:
    """The errors with `next_tasks` at this budget, and with five random workers on each task.

    Forty workers, whose noise is from 5% to 60%, arrive at random. A task starts with one claim.
    """
    rng, workers = np.random.default_rng(seed), 40
    truth, everyone = 10 * 100 ** rng.random(tasks), np.tile(np.arange(workers), (tasks, 1))
    bias, noise = rng.normal(0, 0.1, workers), rng.permutation(np.geomspace(0.05, 0.6, workers))
    values = truth[:, None] * rng.lognormal(bias, noise, everyone.shape)
    who = counters.panels(rng, tasks, workers, 5)
    five, truths = counters.to_crowd(np.take_along_axis(values, who, 1), who, truth)
    engine, waiting = qtf.Engine("robust-m"), []
    engine.update(five[::5])
    for worker in rng.integers(workers, size=round(tasks * (per_task - 1))):
        if len(waiting) == 5 or f"w{worker}" in [row[1] for row in waiting]:  # five work at once
            engine.update(pd.DataFrame(waiting, columns=["task", "worker", "value"]))
            waiting = []
        (task,) = engine.next_tasks(f"w{worker}").task
        waiting.append((task, f"w{worker}", values[int(task), worker]))
    engine.update(pd.DataFrame(waiting, columns=["task", "worker", "value"]))
    engine.settle()
    found = engine.truths(), qtf.fit(five, "robust-m").truths
    ours, fixed = (error_of(one.set_index("task").truth, truths, by_log=True) for one in found)
    return ours, fixed


def peak_memory(tasks: int, close_after: str | None) -> float:
    """In MB, of a process that is given so many tasks of six claims, a claim each second."""
    engine, (claims, _) = qtf.Engine(close_after=close_after), counters.counters(0, tasks=2000)
    for part in range(tasks // 2000):
        engine.update(
            counters.dated(claims.assign(task=f"{part}/" + claims.task), part * len(claims))
        )
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def against_the_release() -> dict[str, tuple[float, float]]:
    """The time of `fit` over the first release's: medians of five processes each, in turns."""
    rows = {}
    with tempfile.TemporaryDirectory() as scratch:
        check_out(FIRST_RELEASE, scratch)
        for tasks, workers, size in ((200_000, 1000, 5), (20_000, 1000, 50), (2_000_000, 1000, 5)):
            claims = counts(SimulatedCrowd(tasks, workers, size)).claims
            pq.write_table(claims, Path(scratch, "claims.parquet"))
            times = [
                [float(python_on(c, "-c", FIT, cwd=scratch)) for c in (ROOT, scratch)]
                for _ in range(5)
            ]
            ours, theirs = np.median(times, axis=0)
            name = f"`fit` on {len(claims):,} claims, {size} a task"
            rows[f"{name}: {ours:.2f} s against {theirs:.2f} s"] = ours / theirs, 1.3
    return rows


def on_real_crowds() -> bool:
    real_sets("truth.csv")
    cases = {"5 claims": (5, False), "All": (None, False)}
    cases |= {"5, a tenth known": (5, True), "All, a tenth known": (None, True)}
    scores = {c: {f"`{Path(s).name}`": score(DATA / s, *cases[c]) for s in SETS} for c in cases}
    errors, covers = (pd.DataFrame(scores).map(lambda pair, k=k: pair[k]) for k in (0, 1))
    mean, worst, cover = errors.apply(gmean), errors.max(), covers.mean()
    errors.loc["Geometric mean; mean"], covers.loc["Geometric mean; mean"] = mean, cover
    markdown(errors.map("{:.3f}; ".format) + covers.map("{:.0%}".format), "Set")
    met = (mean <= [0.945, 0.96, 1, 0.77]).all() and (worst[:2] <= [1.02, 1.03]).all()
    return bool(met and cover.iloc[0] >= 0.85 and 0.87 <= cover.iloc[2] <= 0.93)


def main() -> int:
    seeds, rows = range(10), {}
    for name, ring in (
        ("an ordinary answer", {}),
        ("a biased answer", {"bias": 0.4, "noise": 0.5}),
    ):
        rows[f"Four copies of {name}"] = np.mean([cost_of_ring(s, **ring) for s in seeds]), 1.25
    rows["Alike known answers"] = np.mean([cost_of_alike_answers(s) for s in seeds]), 1.05
    for tasks, budget, most in ((1000, 4.5, 1), (1000, 4.0, np.inf), (300, 4.5, 1)):
        ours, fixed = np.mean([routed(seed, tasks, budget) for seed in seeds], axis=0)
        rows[f"`next_tasks`, with {budget} answers on each of {tasks:,} tasks"] = ours / fixed, most
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for close_after, most in (("1h", 1.2), (None, np.inf)):
            few, many = pool.starmap(peak_memory, [(n, close_after) for n in (50_000, 500_000)], 1)
            rows[f"Memory with close_after={close_after}: {few:.0f} to {many:.0f} MB"] = (
                many / few,
                most,
            )
    table = pd.DataFrame(rows | against_the_release(), ["Ratio", "At most"]).T
    markdown(table.map("{:.3g}".format).replace("inf", ""), "Simulated")
    sys.stdout.flush()
    return int(not (on_real_crowds() and (table["Ratio"] <= table["At most"]).all()))


if __name__ == "__main__":
    raise SystemExit(main())
