"""The paper's Table 4 (vehicles) and figures 7 to 10. Prints Markdown, and draws to a folder.

python -m benchmarks.paper [FOLDER]
"""

import argparse
import os
import sys
from collections.abc import Iterable
from functools import cache
from pathlib import Path

import pandas as pd

import qtf_stream as qtf
from benchmarks.data import DATA
from qtf_stream.evaluation.report import plots
from qtf_stream.evaluation.simulation.simulator import Crowd, counts

SEEDS = range(5)
NUMERIC = ("median", "gtm", "tbp", "qtf-a", "qtf-m")
TIMED = ("avglog", "truthfinder", "lca", *NUMERIC)
CLAIMS = (3, 5, 10, 30, 100)  # a task; the paper does not say what its simulation has
DRAWN_CLAIMS = 3  # of those, the one that gives the gains that it quotes
MAX_TRUTHS = (100, 250, 500, 750, 1000)
RATES = (0.05, 0.2, 0.35, 0.5)
PROTOCOL = {"min_worker_claims": 40, "tasks": 150, "claims_per_task": 5, "draws": 20, "round": True}

# Quoted from the paper. Table 4 has RMSE and MAPE; section 6.3.3 has QTF-M's gain on the median.
TABLE_4 = {
    "mv": (14.00, 0.166),
    "avglog": (7.25, 0.0869),
    "invest": (7.78, 0.0885),
    "truthfinder": (6.13, 0.0676),
    "lca": (8.01, 0.112),
    "median": (5.43, 0.0678),
    "gtm": (5.28, 0.0675),
    "tbp": (4.64, 0.0629),
    "qtf-a": (4.89, 0.0664),
    "qtf-m": (4.35, 0.0585),
}
GAINS = {
    "Figure 7, truths to 1,000": ((1000, False, 0.0), "21.2%", "about 22%"),
    "Figure 9, high-quality rate 0.05": ((200, True, 0.05), "22.1%", "21.4%"),
    "Figure 9, high-quality rate 0.5": ((200, True, 0.5), "16.9%", "16.6%"),
}


def show(title: str, heading: Iterable[object], rows: Iterable[Iterable[object]]) -> None:
    heading = list(heading)
    print(f"\n## {title}\n\n| {' | '.join(map(str, heading))} |")
    print("|---|" + "--:|" * (len(heading) - 1))
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)


def vehicles() -> None:
    claims = pd.read_parquet(DATA / "vehicles" / "claims.parquet")
    truth = pd.read_csv(DATA / "vehicles" / "truth.csv", dtype={"task": str})

    def scores(most: float = 100, **options: object) -> pd.DataFrame:
        options = {"claims": claims, "truth": truth[truth.truth <= most]} | PROTOCOL | options
        return qtf.evaluate(**options).set_index("method")

    table, rows = scores(methods=TABLE_4), []
    for method, (rmse, mape) in TABLE_4.items():
        ours = table.loc[method]
        ratio = f"{ours.rmse_ratio:.2f} ({ours.rmse_ratio_low:.2f} to {ours.rmse_ratio_high:.2f})"
        errors = f"{ours.rmse:.2f}", f"{rmse:.2f}", ratio, f"{rmse / TABLE_4['median'][0]:.2f}"
        rows.append([f"`{method}`", *errors, f"{ours.mape:.4f}", f"{mape:.4f}"])
    heading = ["Method", "RMSE", "Paper", "Over the median's (95%)", "Paper", "MAPE", "Paper"]
    show("Table 4, vehicles", heading, rows)

    pair = ["median", "qtf-m"]
    earliest = claims.sort_values("time", kind="stable").groupby("task").head(10)
    variants = {
        "Another seed": scores(methods=pair, seed=1),
        "Workers with 10 claims or more, as in the paper": scores(
            methods=pair, min_worker_claims=10
        ),
        "That, and each photo's first 10 claims": scores(
            methods=pair, min_worker_claims=10, claims=earliest
        ),
        "Truths to 80": scores(80, methods=pair),
        f"All truths, to {truth.truth.max():.0f}": scores(truth.truth.max(), methods=pair),
    }
    rows = [
        [name, *(f"{x:.2f}" for x in (*table.rmse[pair], table.rmse_ratio["qtf-m"]))]
        for name, table in variants.items()
    ]
    show("Table 4, RMSE under other filters", ["Change", "`median`", "`qtf-m`", "Ratio"], rows)


@cache
def simulated(
    scenario: tuple[int, bool, float] = (1000, False, 0.0),
    claims: int = DRAWN_CLAIMS,
    tasks: int = 1000,
    methods: tuple[str, ...] = NUMERIC,
) -> pd.DataFrame:
    """Each method's mean scores over the seeds. `scenario` is the arguments of `counts`."""
    crowds = (counts(Crowd(tasks, 100, claims, seed=seed), *scenario) for seed in SEEDS)
    tables = [qtf.evaluate(one.claims, one.truth, methods=methods, round=True) for one in crowds]
    means = pd.concat(tables).groupby("method")[["rmse", "mape", "cpu_seconds"]].mean()
    return means.loc[list(methods)]


def figure(path: Path, label: str, points: dict[float, pd.DataFrame], metric: str) -> None:
    name, spec = {"rmse": ("RMSE", ".2f"), "mape": ("MAPE", ".3f")}.get(metric, ("CPU s", ".3f"))
    table = pd.DataFrame({x: scores[metric] for x, scores in points.items()}).T
    with plots.style():
        log = "y" if metric == "cpu_seconds" else ""
        plots.curves(table, label, name, log).savefig(path.with_suffix(".png"), dpi=200)
    rows = [[f"{x:g}", *(format(y, spec) for y in row)] for x, row in table.iterrows()]
    show(f"{path.name}: {name}", [label, *(f"`{method}`" for method in table)], rows)


def figures(folder: Path) -> None:
    for number, label, scenarios in (
        (7, "Largest truth", {most: (most, False, 0.0) for most in MAX_TRUTHS}),
        (8, "Largest truth", {most: (most, True, 0.0) for most in MAX_TRUTHS}),
        (9, "High-quality rate", {rate: (200, True, rate) for rate in RATES}),
    ):
        points = {x: simulated(scenario) for x, scenario in scenarios.items()}
        figure(folder / f"figure-{number}a", label, points, "rmse")
        figure(folder / f"figure-{number}b", label, points, "mape")
    points = {n: simulated(claims=5, tasks=n, methods=TIMED) for n in (250, 500, 1000)}
    figure(folder / "figure-10a", "Tasks", points, "cpu_seconds")
    points = {n: simulated(claims=n, tasks=500, methods=TIMED) for n in (3, 5, 10)}
    figure(folder / "figure-10b", "Claims a task", points, "cpu_seconds")


def gains() -> None:
    rows = []
    for name, (scenario, *quoted) in GAINS.items():
        tables = [simulated(scenario, claims, methods=("median", "qtf-m")) for claims in CLAIMS]
        for metric, paper in zip(("rmse", "mape"), quoted, strict=True):
            ours = (1 - table[metric]["qtf-m"] / table[metric]["median"] for table in tables)
            rows.append([f"{name}: {metric.upper()}", paper, *(f"{gain:.1%}" for gain in ours)])
    show("QTF-M's gain on the median, by claims a task", ["Setting", "Paper", *CLAIMS], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", nargs="?", type=Path, default=Path("results/paper"))
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    if found := (DATA / "vehicles").is_dir():
        vehicles()
    else:
        print(f"Skipping Table 4: `vehicles` is not in {DATA}; set QTF_DATA.", file=sys.stderr)
    gains()
    figures(folder)
    print(f"The figures are in {folder}", file=sys.stderr)
    sys.exit(not found and bool(os.environ.get("CI")))


if __name__ == "__main__":
    main()
