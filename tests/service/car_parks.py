"""Two days of a small city, in which something is wrong at each of the first few places."""

import numpy as np
import pandas as pd

from tests.support.feeds import START, WINDOW

WINDOWS, FROZEN = 576, range(100, 160)
LONG = "The multi-storey car park behind the old railway station " * 3 + "(north)"
FLAGS = ["--window", "5min", "--grace", "1min", "--fill", "1h", "--horizon", "30min"]
FLAGS += ["--task-table", "places.csv", "--state", "state"]


def car_parks(folder):
    """Write the table of places, and return the claims.

    `roving` reports at places 1 and 2, and freezes at 2 for a while. `loop-6` freezes at the end.
    Place 3 has been silent for two hours, and 4 for half an hour. They and 5 are the fullest.
    """
    rng, rows = np.random.default_rng(0), []
    for place in range(1, 13):
        level = {3: 99, 4: 97, 5: 93}.get(place, 50 + 25 * np.sin(np.arange(WINDOWS) / 9 + place))
        heard = np.arange(WINDOWS - {3: 24, 4: 6}.get(place, 0))
        for worker in [f"{kind}-{place}" for kind in ("loop", "sign", "camera")] + ["roving"] * (
            place < 3
        ):
            value = np.clip(level + rng.normal(0, 0.8, WINDOWS), 0, 100).round(2)
            if (worker, place) == ("roving", 2):
                value[FROZEN] = 5
            if worker == "loop-6":
                value[-40:] = 5
            time = START + heard * WINDOW + pd.Timedelta("1min")
            rows.append(
                pd.DataFrame(
                    {
                        "task": f"place-{place}",
                        "worker": worker,
                        "value": value[heard],
                        "time": time,
                    }
                )
            )
    places = pd.DataFrame({"task": [f"place-{k}" for k in range(1, 13)], "capacity": 100})
    places["name"] = places.task.map({"place-1": "=1+1", "place-5": LONG})
    places["latitude"], places["longitude"] = 52 + places.index / 100, places.index % 3 / 100
    places.to_csv(folder / "places.csv", index=False)
    return pd.concat(rows).sort_values("time", kind="stable", ignore_index=True)
