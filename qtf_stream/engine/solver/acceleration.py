"""Moving workers ahead between sweeps, where plain iteration creeps. Fixed points stay fixed."""

import numpy as np

from qtf_stream.engine.solver.allreduce import Exchange
from qtf_stream.engine.store.schema import Graph, Statistics, Workers
from qtf_stream.model import paper
from qtf_stream.model.numeric.arrays import Floats
from qtf_stream.model.numeric.extrapolation import extrapolate

CYCLES = 5, 5, 8  # sweeps between extrapolations. A fit that is still going needs to see more.
LONGEST_JUMP = 1.0  # in the logarithm of a precision


class Extrapolation:
    """For the robust methods, whose slow directions are few and involve many workers."""

    def __init__(self) -> None:
        self._iterates: list[Floats] = []
        self._cycles = list(CYCLES)

    def apply(self, workers: Workers) -> bool:
        """Take note of this iterate and, at the end of a cycle, jump. Returns whether it did."""
        rows = workers.rows
        bias = rows["h"] - workers.groups["shift"][rows["group"]]
        self._iterates.append(np.concatenate((bias, np.log(rows["lam"]), np.log(rows["vh"]))))
        if len(self._iterates) < self._cycles[0]:
            return False
        self._cycles = self._cycles[1:] or self._cycles
        iterates, self._iterates = np.array(self._iterates), []
        units = np.concatenate((np.sqrt(rows["lam"]), np.full(2 * len(rows), 0.5)))
        jump = (extrapolate(iterates, units) - iterates[-1]).reshape(3, -1)
        jump /= max(1.0, np.abs(jump[1:]).max() / LONGEST_JUMP)
        rows["h"] += jump[0]
        rows["lam"] *= np.exp(jump[1])
        rows["vh"] *= np.exp(jump[2])
        return True


class OverRelaxation:
    """For the paper's methods, where each worker with a runaway precision is a slow direction."""

    def __init__(self) -> None:
        self._before: tuple[Floats, Floats] | None = None

    def apply(self, graph: Graph, statistics: Statistics, exchange: Exchange) -> None:
        """Lengthen the step that each bias has just taken."""
        workers, claims = graph.workers.rows, graph.claims.active[1:]
        if self._before is not None:
            h, lam = self._before
            v = np.bincount(claims["worker"], graph.tasks.rows["v"][claims["task"]], len(workers))
            n = statistics.live["n"] + statistics.evicted["n"] + statistics.remote["n"]
            leverage = lam * exchange.sum(v.astype(float)) / np.maximum(n, 1)
            workers["h"] = h + (workers["h"] - h) * paper.relaxation(leverage)
        self._before = workers["h"].copy(), workers["lam"].copy()
