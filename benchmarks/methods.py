"""Every method on the real sets with truth, and `auto` with known answers. Prints Markdown.

    python -m benchmarks.methods [--draws 40] [--methods auto mean]

Exits 1 if `auto` misses a target.
"""

import argparse
import sys

import numpy as np
import pandas as pd

import qtf_stream as qtf
from benchmarks.data import real_sets
from qtf_stream.engine.options import BASELINES, METHODS

CLAIMS_PER_TASK = 5


def markdown(table: pd.DataFrame, corner: str) -> None:
    print(f"\n| {corner} | {' | '.join(table.columns)} |\n|---|{'--:|' * len(table.columns)}")
    for name, row in table.iterrows():
        print(f"| {name} | {' | '.join(row)} |")


def with_known(claims: pd.DataFrame, truth: pd.DataFrame, draws: int) -> pd.Series:
    """A new tenth of the truths is known in each draw, and the rest are scored."""
    claims = claims.astype({"task": str}).drop_duplicates(["task", "worker"], keep="last")
    truth, scores = truth[truth.task.isin(claims.task)], []
    for seed in range(draws):
        drawn = claims.sample(frac=1, random_state=seed).groupby("task").head(CLAIMS_PER_TASK)
        known = truth.sample(max(8, len(truth) // 10), random_state=seed)
        rest = truth.drop(known.index).set_index("task").truth
        score = {"median": (drawn.groupby("task").value.median()[rest.index] - rest).abs().mean()}
        for name, answers in (("without", None), ("with", known)):
            found = qtf.fit(drawn, known=answers).truths.set_index("task").loc[rest.index]
            score[name] = (found.truth - rest).abs().mean()
            score[f"{name} cover"] = rest.between(found.lower, found.upper).mean()
        scores.append(score)
    return pd.DataFrame(scores).mean()


def geometric_mean(ratios: pd.DataFrame) -> pd.Series:
    return np.exp(np.log(ratios).mean(axis=1, skipna=False))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--draws", type=int, default=40)
    parser.add_argument("--methods", nargs="+", default=METHODS + BASELINES)
    options = parser.parse_args()
    ratios, known = {}, {}
    for folder in real_sets("truth.csv"):
        claims, name = pd.read_parquet(folder / "claims.parquet"), f"`{folder.name}`"
        truth = pd.read_csv(folder / "truth.csv", dtype={"task": str})
        protocol = {"claims_per_task": CLAIMS_PER_TASK, "draws": options.draws}
        table = qtf.evaluate(claims, truth, methods=options.methods, **protocol)
        ratios[name] = table.set_index("`" + table.method + "`").mae_ratio
        known[name] = with_known(claims, truth, options.draws)
        print(f"{folder.name} is done.", file=sys.stderr)

    ratios = pd.DataFrame(ratios)
    ratios.insert(0, "All", geometric_mean(ratios))
    ratios = ratios.sort_values("All")
    markdown(ratios.map(lambda ratio: "" if np.isnan(ratio) else f"{ratio:.3f}"), "Method")

    known = pd.DataFrame(known)
    harm = known.loc["with"] / known.loc["without"]
    markdown(harm.to_frame("MAE with a tenth known / without").T.map("{:.3f}".format), "`auto`")

    auto = ratios.loc["`auto`"]
    met = ratios.index[0] == "`auto`" and auto["All"] <= 0.92 and auto.max() <= 1.02
    return int(not (met and harm.max() <= 1.03))


if __name__ == "__main__":
    raise SystemExit(main())
