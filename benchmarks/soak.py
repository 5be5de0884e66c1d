"""Run a service through a simulated month at full speed, and see whether anything grows.

    python -m benchmarks.soak [--days 30]

Places, people and files come and go all the time. Prints Markdown, and exits 1 if the last tenth
needs over 1.2 times the memory, state or commit time of the third.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.timing import QTF, report
from tests.broker import HOST, free_port

START, WINDOWS_AN_HOUR = pd.Timestamp("2025-03-10", tz="UTC"), 12  # the clocks change on the 30th
PLACES, PLACE_HOURS = 200, 5 * 24  # there are at any time, and how long each lasts
PEOPLE, PERSON_HOURS = 1000, 12
HOURS_A_DROP, KEPT_FILES = 2, 12  # each hour is a file
FLAGS = ["--window", "5min", "--grace", "1min", "--calendar", "Europe/London", "--fill", "1h"]
FLAGS += ["--horizon", "30min", "--retain", "1d", "--follow", "--timeout", "3"]
MEASURES = {"Memory": "{:.0f} MB", "State": "{:.1f} MB", "A commit": "{:.1f} ms"}
MOST_GROWTH = 1.2


def claims_of(hour: int) -> pd.DataFrame:
    """Each place has two sensors of its own, and a passer-by. One claim in 500 is unreadable."""
    rng, slots = np.random.default_rng(hour), np.arange(PLACES)
    slot, window, source = (a.ravel() for a in np.meshgrid(slots, range(WINDOWS_AN_HOUR), range(3)))
    place = slot + PLACES * ((hour + slot) // PLACE_HOURS)
    person = rng.integers(PEOPLE, size=len(slot))
    person += PEOPLE * ((hour + person) // PERSON_HOURS)
    hours = hour + (window + rng.random(len(slot))) / WINDOWS_AN_HOUR
    truth = (50 + place % 7 * 60) * (1.2 + np.sin(2 * np.pi * hours / 24 + place))
    values = truth * rng.lognormal(0.05 * np.sin(np.where(source, place + source, person)), 0.08)
    names = zip(place, source, person, strict=True)
    claims = {
        "task": [f"place-{number}" for number in place],
        "worker": [f"sensor-{at}-{k}" if k else f"person-{who}" for at, k, who in names],
        "value": np.where(rng.random(len(slot)) < 0.002, "error", values.round(1).astype(str)),
        "time": START + pd.to_timedelta((3600 * hours).astype(int), "s"),
    }
    return pd.DataFrame(claims)[rng.random(len(slot)) > 0.05]


def get(port: int, path: str) -> str:
    with closing(HTTPConnection(HOST, port, timeout=60)) as connection:
        connection.request("GET", path)
        return connection.getresponse().read().decode()


def wait_for(service: psutil.Popen, port: int, rows: int) -> None:
    while service.poll() is None:
        try:
            if json.loads(get(port, "/api/status"))["counts"]["read"] == rows:
                return
        except ConnectionError:  # it is starting
            pass
        time.sleep(0.1)
    raise SystemExit(f"the service exited with {service.returncode}")


def soak(folder: Path, days: int) -> pd.DataFrame:
    """What the service uses after each drop of files."""
    (inbox := folder / "in").mkdir()
    port, rows, samples = free_port(), 0, []
    command = [*QTF, "run", "in", *FLAGS, "--state", "state", "--out", "out", "--serve", str(port)]
    with psutil.Popen(command, cwd=folder, stderr=subprocess.DEVNULL) as service:
        try:
            for hour in range(24 * days):
                (claims := claims_of(hour)).to_csv(folder / "draft", index=False)
                (folder / "draft").rename(inbox / f"{hour:05}.csv")
                (inbox / f"{hour - KEPT_FILES:05}.csv").unlink(missing_ok=True)
                rows += len(claims)
                if (hour + 1) % HOURS_A_DROP == 0:
                    wait_for(service, port, rows)
                    samples.append(measure(service, port) | {"tenth": 1 + hour * 10 // (24 * days)})
        finally:
            service.terminate()
    print(f"{rows:,} rows in {24 * days} files.\n")
    return pd.DataFrame(samples)


def measure(service: psutil.Popen, port: int) -> dict[str, float]:
    for page in ("truths?latest=true", "abilities", "rejects"):  # as a dashboard would
        get(port, f"/api/{page}")
    families = text_string_to_metric_families(get(port, "/metrics"))
    metrics = {sample.name: sample.value for family in families for sample in family.samples}
    return {
        "Memory": service.memory_info().rss / 1e6,
        "State": metrics["qtf_state_bytes"] / 1e6,
        "files": service.num_fds(),
        "seconds": metrics["qtf_commit_seconds_sum"],
        "commits": metrics["qtf_commit_seconds_count"],
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--days", type=int, default=30)
    with tempfile.TemporaryDirectory() as scratch:
        samples = soak(Path(scratch), parser.parse_args().days)
    totals = samples.groupby("tenth")[["seconds", "commits"]].last()
    spent, tenths = totals.diff().fillna(totals), samples.groupby("tenth").mean()
    tenths["A commit"] = 1000 * spent.seconds / spent.commits
    print(f"| Tenth | {' | '.join(MEASURES)} | Open files |\n|--:|--:|--:|--:|--:|")
    for tenth, row in tenths.iterrows():
        cells = (form.format(row[name]) for name, form in MEASURES.items())
        print(f"| {tenth} | {' | '.join(cells)} | {row.files:.0f} |")
    print("\n| The last tenth over the third | Ratio | Target |\n|---|--:|--:|")
    growths = (tenths.loc[10] / tenths.loc[3])[list(MEASURES)]
    met = [
        report(n, f"{g:.2f}", f"at most {MOST_GROWTH}", g <= MOST_GROWTH)
        for n, g in growths.items()
    ]
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
