"""One short seed of `make chaos`, on one broker, and proof that its checker can fail."""

import copy

import pytest

from tests.chaos import checker, schedule
from tests.support import tool

SEED = 0
COUNTS = {"kill_service": 5, "stop_service": 1, "pause_service": 2, "fill_disk": 2}
COUNTS |= {"rename_log": 4, "truncate_log": 4, "add_partition": 1, "rolling_restart": 1}


def test_nothing_is_lost_and_the_checker_would_notice(tmp_path, kafka_client):
    tool("java"), tool("mvn")
    outcome = schedule.run(SEED, COUNTS, 1, tmp_path)
    assert outcome.problems + checker.problems(outcome.evidence) == [], f"seed {SEED}"
    assert outcome.aborted and len(outcome.evidence.acknowledged) > 500
    for plant, message in PLANTS:
        plant(evidence := copy.deepcopy(outcome.evidence))
        if not any(message in problem for problem in checker.problems(evidence)):
            pytest.fail(f"the checker did not say {message!r}")


def send_again(rows, **changes):
    final = next(row for row in rows if row["final"])
    rows.append(final | {"revision": 10**9} | changes)


PLANTS = [
    (lambda seen: seen.acknowledged.append(seen.acknowledged[0]), "1 claims lost"),
    (lambda seen: seen.acknowledged.pop(), "1 claims doubled"),
    (lambda seen: send_again(seen.truths["Kafka"], truth=0.0), "1 final rows changed"),
    (lambda seen: send_again(seen.truths["the folder"], final=False), "1 final rows changed"),
]
