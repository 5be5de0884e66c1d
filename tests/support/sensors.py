"""One place and its fixed sensors, made without the product's simulator."""

import numpy as np
import pandas as pd

import qtf_stream as qtf
from tests.support.feeds import LIVE, START, WINDOW

DAY = 288  # windows


def wave(windows=DAY):
    return 55 + 35 * np.sin(np.arange(windows) / 15)


def panel(truth, biases, noise=1.0, seed=0):
    """A claim in every window from each of the workers s0, s1 and so on."""
    values = truth[:, None] + np.random.default_rng(seed).normal(
        biases, noise, (len(truth), len(biases))
    )
    window, source = np.indices(values.shape).reshape(2, -1)
    start = (START + pd.to_timedelta(5 * window, "min")).as_unit("us")
    claims = {
        "task": "lot",
        "worker": np.char.add("s", source.astype(str)),
        "value": values.ravel(),
    }
    return pd.DataFrame(claims | {"time": start + WINDOW / 2, "window_start": start})


def errors(claims, truth, **options):
    return qtf.fit(claims, **LIVE, **options).truths.truth.to_numpy() - truth
