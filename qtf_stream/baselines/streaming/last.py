"""The newest claim in the window. Claims of the very same time count as their mean."""

import numpy as np

from qtf_stream.baselines.history import History
from qtf_stream.model.numeric.arrays import Floats


def fit(history: History) -> Floats:
    claims, time = history.claims, history.time[history.claims.order]
    newest = np.maximum.reduceat(time, claims.starts[:-1])
    return claims.task_mean(claims.value, time == newest[claims.task])
