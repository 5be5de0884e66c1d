"""Moving workers ahead between sweeps, where plain iteration creeps. Fixed points stay fixed."""

import math

import numpy as np

from qtf_stream.engine.solver.allreduce import Sharing
from qtf_stream.engine.solver.worker_step import step_workers
from qtf_stream.engine.store import groups
from qtf_stream.engine.store.schema import State
from qtf_stream.model import paper
from qtf_stream.model.numeric.arrays import Floats
from qtf_stream.model.numeric.extrapolation import extrapolate

CYCLES = 5, 5, 8  # sweeps between extrapolations. A fit that is still going needs to see more.
LONGEST_LEAP = 1.0  # in the logarithm of a precision


class Extrapolation:
    """For the robust methods, whose slow directions are few and involve many workers."""

    def __init__(self) -> None:
        self._iterates: list[Floats] = []
        self._cycles = list(CYCLES)

    def before_sweep(self, s: State) -> None:
        workers = s.workers
        bias = workers["h"] - s.groups["shift"][workers["group"]]
        self._iterates.append(np.concatenate((bias, np.log(workers["lam"]), np.log(workers["vh"]))))
        if len(self._iterates) < self._cycles[0]:
            return
        self._cycles = self._cycles[1:] or self._cycles
        iterates, self._iterates = np.array(self._iterates), []
        units = np.concatenate((np.sqrt(workers["lam"]), np.full(2 * len(workers), 0.5)))
        leap = (extrapolate(iterates, units) - iterates[-1]).reshape(3, -1)
        leap /= max(1.0, np.abs(leap[1:]).max() / LONGEST_LEAP)
        workers["h"] += leap[0]
        workers["lam"] *= np.exp(leap[1])
        workers["vh"] *= np.exp(leap[2])
        groups.tally(s)
        step_workers(s, math.inf, True)


class Stretching:
    """For the paper's methods, where each worker with a runaway precision is a slow direction."""

    def __init__(self, sharing: Sharing) -> None:
        self._sharing = sharing
        self._before: tuple[Floats, Floats] | None = None

    def before_sweep(self, s: State) -> None:
        workers, says = s.workers, s.says[1:]
        if self._before is not None:
            h, lam = self._before
            v = np.bincount(says["worker"], s.tasks["v"][says["task"]], len(workers))
            n = s.live["n"] + s.frozen["n"] + s.remote["n"]
            leverage = lam * self._sharing.total(v.astype(float)) / np.maximum(n, 1)
            workers["h"] = h + (workers["h"] - h) * paper.stretch(leverage)
        self._before = workers["h"].copy(), workers["lam"].copy()
