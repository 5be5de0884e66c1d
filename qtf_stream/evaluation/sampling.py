"""Sampling decides which claims the methods see, and what they are scored against."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from numbers import Integral
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from qtf_stream.claims.errors import InputError
from qtf_stream.claims.side_tables import Answers

HOLD_OUT_ONE_IN = 5


@dataclass(frozen=True)
class Sampling:
    """These are the options of the paper's protocol (section 6.2). None means no limit."""

    claims_per_task: int | None = None
    tasks: int | None = None
    draws: int = 1
    seed: int = 0
    min_task_claims: int = 1
    min_worker_claims: int = 1
    round: bool = False

    def __post_init__(self) -> None:
        for name, given in vars(self).items():
            if name == "round" or (given is None and name in ("claims_per_task", "tasks")):
                continue
            least = 0 if name == "seed" or name.startswith("min_") else 1
            if not isinstance(given, Integral) or int(given) < least:
                raise InputError(f"{name} is {given!r}; give a whole number, {least} or more")


class Draw(NamedTuple):
    claims: pd.DataFrame  # task, worker, value
    targets: pd.DataFrame  # task, truth; a label in the index is the same target in every draw


@dataclass(frozen=True, eq=False)
class Dataset:
    """A dataset holds the claims that pass the filters, and their tasks' truths, to draw from."""

    claims: pd.DataFrame  # sorted, so that the order in which they came cannot matter
    truth: pd.DataFrame | None
    scorable: "pd.Index[str]"  # the tasks with a truth or, if there are none, a claim to spare
    filtered_claims: int
    unclaimed_truths: int
    known: tuple[str, ...] = ()  # the tasks whose answers the methods are given

    @classmethod
    def build(
        cls, table: pa.Table, truth: Answers | None, sampling: Sampling, known: Collection[str] = ()
    ) -> "Dataset":
        """Filter the claims and match them with the truths, or say why nothing can be scored."""
        if known and not (truth := {k: v for k, v in (truth or {}).items() if k not in known}):
            raise InputError("known answers cannot be scored; give truths for other tasks as well")
        if not len(table):
            raise InputError("there are no claims; give at least one")
        claims = table.select(["task", "worker", "value"]).to_pandas().fillna({"worker": ""})
        claims = claims.sort_values(["task", "worker", "value"], ignore_index=True)
        kept = _filter(claims, sampling)
        filtered = len(claims) - len(kept)
        if truth is None:
            scorable = pd.Index(kept.task[kept.duplicated("task")].unique())
            if scorable.empty:
                raise InputError("no task has two claims, so none can be held out; give truths")
            return cls(kept, None, scorable, filtered, 0)

        tasks = pd.Index(claims.task.unique()).tolist()
        if not (claimed := [task for task in tasks if task in truth]):
            raise no_overlap(tasks, sorted(truth))
        targets = pd.DataFrame({"task": claimed, "truth": [truth[task] for task in claimed]})
        targets = targets.merge(kept[["task"]].drop_duplicates())
        if targets.empty:
            raise InputError("no task with a truth is left; lower the minimum numbers of claims")
        unclaimed = len(truth) - len(claimed)
        return cls(kept, targets, pd.Index(targets.task), filtered, unclaimed, tuple(known))

    def draws(self, sampling: Sampling) -> Iterator[Draw]:
        """Yield seeded random draws. Fewer draws, or fewer claims a task, are a subset of more."""
        for number in range(sampling.draws):
            rng = np.random.default_rng([sampling.seed, number])
            claims, targets = self.claims.take(rng.permutation(len(self.claims))), self.truth
            if sampling.tasks is not None:
                picks = rng.permutation(len(self.scorable))[: sampling.tasks]
                chosen = pd.Index([*self.scorable[picks], *self.known])
                claims = claims[chosen.get_indexer(pd.Index(claims.task)) >= 0]
                targets = None if targets is None else targets.iloc[np.sort(picks)]
            if targets is None:
                claims, targets = hold_out(claims)
            if sampling.claims_per_task is not None:
                claims = claims.groupby("task", sort=False).head(sampling.claims_per_task)
            yield Draw(claims.sort_index(), targets)


def hold_out(shuffled: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Split claims into those to fit and those that stand in for truths. Every task keeps one."""
    by_task = shuffled.groupby("task", sort=False)["value"]
    size = by_task.transform("size")
    held = (size > 1) & (by_task.cumcount() < (size // HOLD_OUT_ONE_IN).clip(lower=1))
    return shuffled[~held], shuffled[held].rename(columns={"value": "truth"})[["task", "truth"]]


def _filter(claims: pd.DataFrame, sampling: Sampling) -> pd.DataFrame:
    """Drop the workers, and then the tasks, with too few claims. An anonymous worker has one."""
    made = claims.groupby("worker")["value"].transform("size").where(claims.worker != "", 1)
    claims = claims[made >= sampling.min_worker_claims]
    if claims.empty:
        raise InputError(
            f"no worker has {sampling.min_worker_claims:,} claims; "
            f"lower the minimum to {made.max():,} or less"
        )
    received = claims.groupby("task")["value"].transform("size")
    if received.max() < sampling.min_task_claims:
        raise InputError(
            f"no task has {sampling.min_task_claims:,} claims; "
            f"lower the minimum to {received.max():,} or less"
        )
    return claims[received >= sampling.min_task_claims]


def no_overlap(claimed: list[str], answered: list[str]) -> InputError:
    return InputError(
        f"no task has both claims and a truth. The claims have {_examples(claimed)}, and the "
        f"truths have {_examples(answered)}. Make the ids match as text, in which 007 is not 7"
    )


def _examples(ids: list[str]) -> str:
    return f"ids such as {', '.join(map(repr, ids[:3]))}" if ids else "no rows"
