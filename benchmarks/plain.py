"""`robust-m` in plain NumPy: the equations of docs/design/models.md, for one connected crowd."""

import numpy as np
import pandas as pd
from scipy.special import stdtrit


def robust_m(claims: pd.DataFrame, tolerance: float = 1e-4) -> tuple[pd.DataFrame, int]:
    """The truths with their intervals, and the number of sweeps."""
    task, names = pd.factorize(claims["task"])
    worker, _ = pd.factorize(claims["worker"])
    x = claims["value"].to_numpy()
    offset = 0.1 * np.percentile(x[x > 0], 10)
    y, m, n = np.log(x + offset), np.bincount(task), np.bincount(worker)
    z = pd.Series(y).groupby(task).median().to_numpy()
    deviation = np.abs(y - z[task])
    s2 = tau2 = s0 = (1.4826 * np.median(deviation[deviation > 0])) ** 2
    v, g = np.zeros(len(m)), np.ones(len(m))
    h, vh, lam = np.zeros(len(n)), np.full(len(n), s0), np.full(len(n), 1 / s0)
    step, sweeps, shift = np.inf, 0, 0.0
    while step > tolerance:
        corrected, precision = y - h[worker], lam[worker]
        surprise = precision * ((corrected - z[task]) ** 2 + v[task] + vh[worker])
        u = 5 / (4 + g[task] * surprise)
        g = np.maximum((3 + m) / (3 + np.bincount(task, u * surprise)), 0.1)
        total = np.bincount(task, say := u * precision)
        z, v = np.bincount(task, say * corrected) / total, 1 / (g * total)

        weight, r = u * g[task], y - z[task]
        a, b, c = (np.bincount(worker, weight * term) for term in (1, r, r * r + v[task]))
        old_h, old_lam, vh = h, lam, 1 / (lam * a + 1 / tau2)
        h = vh * (lam * b + shift / tau2)
        lam = (n + 3) / (c - 2 * h * b + (h * h + vh) * a + 3 * s2)
        shift, s2 = h.mean(), np.clip(1 / lam.mean(), 0.1 * s0, 10 * s0)
        tau2 = max(np.mean((h - shift) ** 2 + vh), s2 / 4)
        step = max((np.abs(h - old_h) * np.sqrt(lam)).max(), np.abs(old_lam / lam - 1).max() / 2)
        sweeps += 1
    half = stdtrit(np.arange(m.max() + 1) + 4, 0.95)[m] * np.sqrt(1.5 * v + tau2 / len(n))
    sides = {"truth": 0, "lower": -half, "upper": half}
    columns = {name: np.exp(z + shift + side) - offset for name, side in sides.items()}
    return pd.DataFrame({"task": names, **columns, "claims": m}), sweeps
