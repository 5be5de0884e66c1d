"""Incremental CRH (Li et al. 2016, "Conflicts to Harmony").

Each window gets one step of CRH, with weights from the losses in the windows before it. The
equations are reconstructed, and have not been checked against the paper.

Chosen here: a worker's loss is a mean, as in `crh`, and a new worker has the mean weight.
"""

import numpy as np

from qtf_stream.baselines.history import History
from qtf_stream.baselines.methods import crh
from qtf_stream.model.numeric.arrays import Floats


def fit(history: History) -> Floats:
    truth = np.empty(len(history.place))
    (loss, count), weight = np.zeros((2, len(history.claims.n))), np.ones(len(history.claims.n))
    for step in history.steps():
        claims = step.claims
        shift = claims.task_mean(claims.deviation, weight[step.workers][claims.worker])
        truth[step.tasks] = claims.median + shift
        history.fade(step.gap, loss, count)
        loss[step.workers] += claims.worker_sum(crh.losses(claims, shift, claims.sd()))
        count[step.workers] += claims.n
        seen = count > 0
        weight[seen] = crh.weights(loss[seen] / count[seen])
        weight[~seen] = weight[seen].mean()
    return truth
