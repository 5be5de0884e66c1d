"""These scenarios simulate a crowd that makes claims on independent tasks, from a seed."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from qtf_stream.claims.batch import TIME
from qtf_stream.claims.errors import InputError
from qtf_stream.model.numeric.arrays import Floats, Ints

START = np.datetime64("2025-01-01T00:00:00", "us")
GROSS_FACTORS = (0.0, 0.1, 10.0)


@dataclass(frozen=True)
class Crowd:
    """These settings are common to every scenario."""

    tasks: int = 1000
    workers: int = 100
    claims_per_task: float = 5
    gross_errors: float = 0.0  # the share of claims replaced by 0, a tenth or ten times
    seed: int = 0

    def __post_init__(self) -> None:
        if self.claims_per_task > self.workers:
            raise InputError(
                f"{self.workers} workers cannot make {self.claims_per_task:g} claims a task; "
                "raise --workers or lower --claims-per-task"
            )


@dataclass(frozen=True)
class Simulation:
    claims: pa.Table  # task, worker, value, time
    truth: pa.Table  # task, truth

    @classmethod
    def of(cls, claims: pa.Table, truth: pa.Table) -> "Simulation":
        return cls(claims.replace_schema_metadata({"about": "simulated by qtf-stream"}), truth)


def counts(
    crowd: Crowd, max_truth: int = 1000, log_uniform: bool = False, high_quality: float = 0.0
) -> Simulation:
    """Simulate the paper's section 6.3.3: log-normal ratios, h in [-0.5, 0.5], lambda in [3, 35].

    A share of the workers are `high_quality`, with h in [-0.05, 0.05] and lambda in [30, 35].
    """
    rng = np.random.default_rng(crowd.seed)
    truth: Floats
    if log_uniform:
        truth = np.round(5 * (max_truth / 5) ** rng.random(crowd.tasks))
    else:
        truth = rng.integers(5, max_truth, crowd.tasks, endpoint=True).astype(float)
    # The share takes no random numbers, so one seed gives the same crowd but for those workers.
    good = np.arange(crowd.workers) < round(high_quality * crowd.workers)
    max_bias = np.where(good, 0.05, 0.5)
    bias = rng.uniform(-max_bias, max_bias)
    noise = rng.uniform(np.where(good, 30, 3), 35) ** -0.5
    who = _assign_workers(crowd, rng)
    value = truth[:, None] * rng.lognormal(bias[who], noise[who])
    return _simulation(truth, who, _add_gross_errors(value, crowd, rng))


def percent(crowd: Crowd) -> Simulation:
    """Simulate percentages with additive errors: biases of sd 6, and noise of sd 4 to 20."""
    rng = np.random.default_rng(crowd.seed)
    truth = rng.integers(0, 100, crowd.tasks, endpoint=True).astype(float)
    report = percent_reporters(crowd, rng)
    who = _assign_workers(crowd, rng)
    return _simulation(truth, who, report(truth[:, None], who))


def percent_reporters(crowd: Crowd, rng: np.random.Generator) -> Callable[[Floats, Ints], Floats]:
    """Return a function that gives what the workers `who` would claim about some truths."""
    bias = rng.normal(0, 6, crowd.workers)
    noise = rng.uniform(4, 20, crowd.workers)
    return lambda truth, who: np.clip(
        _add_gross_errors(truth + rng.normal(bias[who], noise[who]), crowd, rng), 0, 100
    )


def _assign_workers(crowd: Crowd, rng: np.random.Generator) -> Ints:
    """Pick distinct workers for each task, by Floyd's algorithm run on all tasks at once."""
    if (size := int(crowd.claims_per_task)) != crowd.claims_per_task:
        raise InputError("only the city has a mean number of claims; make --claims-per-task whole")
    who = np.empty((crowd.tasks, size), np.int64)
    for k, last in enumerate(range(crowd.workers - size, crowd.workers)):
        drawn = rng.integers(0, last, crowd.tasks, endpoint=True)
        who[:, k] = np.where((who[:, :k] == drawn[:, None]).any(axis=1), last, drawn)
    return rng.permuted(who, axis=1)


def _add_gross_errors(value: Floats, crowd: Crowd, rng: np.random.Generator) -> Floats:
    gross = rng.random(value.shape) < crowd.gross_errors
    value[gross] *= rng.choice(GROSS_FACTORS, np.count_nonzero(gross))
    return value


def _simulation(truth: Floats, who: Ints, value: Floats) -> Simulation:
    tasks = names("task", len(truth))
    claims = {
        "task": tasks.take(np.arange(who.size) // who.shape[1]),
        "worker": names("worker", int(who.max()) + 1).take(who.ravel()),
        "value": np.round(value.ravel()),
        "time": pa.array(START + np.arange(who.size) * np.timedelta64(1, "s"), TIME),
    }
    return Simulation.of(pa.table(claims), pa.table({"task": tasks, "truth": truth}))


def names(prefix: str, count: int) -> pa.Array:
    """Return numbered names, such as task-07, padded so that they sort in order."""
    digits = pc.utf8_lpad(pa.array(np.arange(count)).cast(pa.string()), len(str(count - 1)), "0")
    return pc.binary_join_element_wise(prefix, digits, "-")
