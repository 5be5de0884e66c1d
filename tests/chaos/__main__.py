"""`make chaos`: over 300 faults against three brokers. Exits 1 if anything is lost or wrong."""

import argparse
import random
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.chaos import checker, schedule
from tests.support.processes import KAFKA_FLAGS

COUNTS = {
    "kill_service": 70,
    "stop_service": 15,
    "pause_service": 35,
    "fill_disk": 25,
    "rename_log": 45,
    "truncate_log": 45,
    "kill_broker": 10,
    "pause_broker": 15,
    "change_leader": 35,
    "add_partition": 6,
    "rolling_restart": 4,
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--seed", type=int, default=random.randrange(10**6))
parser.add_argument("--share", type=float, default=1, help="of the usual number of faults")
parser.add_argument("--kafka-client", default="kafka-python")
parser.add_argument("--plant-loss", action="store_true", help="to see the checker fail")
parser.add_argument("--tmpfs", action="store_true", help="mount a small disk, which can be filled")
given, folder = parser.parse_args(), Path(tempfile.mkdtemp(prefix="qtf-chaos-"))
KAFKA_FLAGS += "--kafka-client", given.kafka_client
counts = {name: round(count * given.share) for name, count in COUNTS.items()}
if given.tmpfs:
    (folder / "disk").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=256m", "none", folder / "disk"], check=True)
problems = ["the run did not finish"]
try:
    outcome = schedule.run(given.seed, counts, 3, folder, given.tmpfs, given.plant_loss)
    problems = outcome.problems + checker.problems(outcome.evidence)
    print(f"{sum(counts.values())} faults; {len(outcome.evidence.acknowledged):,} claims", end=" ")
    print(f"acknowledged, and {outcome.aborted:,} aborted. The exits that a restart cured:")
    for message, count in outcome.exits.most_common():
        print(f"  {count} times: {message}")
finally:
    print(
        *problems,
        f"Seed {given.seed} {f'FAILED; see {folder}' if problems else 'passed'}.",
        sep="\n",
    )
if given.tmpfs:
    shutil.copytree(folder / "disk", folder / "disk-copy")
    subprocess.run(["umount", folder / "disk"], check=True)
if not problems:
    shutil.rmtree(folder)
sys.exit(bool(problems))
