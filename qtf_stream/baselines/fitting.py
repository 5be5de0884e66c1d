"""What a baseline returns, and how it counts its sweeps."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from qtf_stream.model.numeric.arrays import Floats

MAX_SWEEPS = 100


class Estimate(NamedTuple):
    """In the claims' units. None where the method has no such thing."""

    truth: Floats
    standard_error: Floats | None = None
    bias: Floats | None = None
    precision: Floats | None = None


class Sweeps:
    """A method loops over these, and sets `converged` in each. One that breaks off is not counted.

    A method that does not iterate leaves them alone: no sweeps, and converged.
    """

    def __init__(self, on_sweep: Callable[[int], None] | None = None) -> None:
        self.count, self.converged = 0, True
        self._on_sweep = on_sweep

    def exactly(self, count: int) -> Iterator[None]:
        self.converged = False
        while self.count < count:
            yield
            self.count += 1
            if self._on_sweep:
                self._on_sweep(self.count)

    def until_converged(self, limit: int = MAX_SWEEPS) -> Iterator[None]:
        for _ in self.exactly(limit):
            if self.converged:
                return
            yield
