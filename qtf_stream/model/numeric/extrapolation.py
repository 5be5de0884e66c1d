"""Skipping ahead when a fixed-point iteration creeps."""

import numpy as np

from qtf_stream.model.numeric.arrays import Floats


def extrapolate(iterates: Floats, units: Floats) -> Floats:
    """Where successive iterates, one a row, are heading (reduced rank extrapolation).

    It is the combination of them, with weights that sum to 1, whose combined step is the
    shortest when each coordinate is multiplied by its `units`. If the iteration is linear
    and has fewer slow directions than there are steps, that is its limit.
    """
    steps = np.diff(iterates, axis=0) * units
    turns = np.diff(steps, axis=0)
    # einsum stays off BLAS, whose threads stall on a busy machine and vary the rounding.
    gram, target = np.einsum("ik,jk", turns, turns), np.einsum("ik,k", turns, steps[-1])
    weights = np.linalg.lstsq(gram, target, rcond=1e-13)[0]
    return np.asarray(iterates[-1] - np.einsum("i,ik", weights, np.diff(iterates[1:], axis=0)))
