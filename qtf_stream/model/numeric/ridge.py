"""Ridge regression from its sufficient statistics, for kernels that may not allocate."""

from qtf_stream.model.numeric.arrays import Floats
from qtf_stream.model.numeric.jit import helper


@helper
def add_observation(
    xx: Floats, xy: Floats, x: Floats, y: float, weight: float, keep: float
) -> None:
    """Add to the weighted sums of x x' (row by row) and of x y, after fading them."""
    for i in range(len(xy)):
        xy[i] = keep * xy[i] + weight * x[i] * y
        for j in range(len(xy)):
            xx[i * len(xy) + j] = keep * xx[i * len(xy) + j] + weight * x[i] * x[j]


@helper
def solve(xx: Floats, xy: Floats, deviations: Floats, beta: Floats, matrix: Floats) -> None:
    """Turn `beta` from the coefficients' prior means into their posterior means.

    Their priors are normal, with these standard deviations, of which any may be 0. In units of
    those, the system is the identity plus a covariance matrix, so it needs no pivoting.
    """
    n = len(xy)
    for i in range(n):
        matrix[i, n] = xy[i]
        for j in range(n):
            matrix[i, n] -= xx[i * n + j] * beta[j]
            matrix[i, j] = deviations[i] * xx[i * n + j] * deviations[j] + (i == j)
        matrix[i, n] *= deviations[i]
    for i in range(n):
        matrix[i, i] = max(matrix[i, i], 1.0)  # as it would be without rounding
        for j in range(i + 1, n):
            factor = matrix[j, i] / matrix[i, i]
            for k in range(i + 1, n + 1):
                matrix[j, k] -= factor * matrix[i, k]
    for i in range(n - 1, -1, -1):
        for j in range(i + 1, n):
            matrix[i, n] -= matrix[i, j] * matrix[j, n]
        matrix[i, n] /= matrix[i, i]
        beta[i] += deviations[i] * matrix[i, n]
