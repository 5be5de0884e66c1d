"""Every recipe in the manual gives the reference claims, and every sample has a recipe."""

import csv
import json
import re
import shlex
from contextlib import closing

import pytest
from kafka import KafkaProducer

from tests.support import ROOT, summary_of
from tests.support.processes import qtf_command
from tests.support.topics import new_topic

SAMPLES = ROOT / "tests" / "formats"
BLOCKS = re.findall(r"```shell\n(.*?)```", (ROOT / "docs/guides/read-claims.md").read_text(), re.S)
COMMANDS = [shlex.split(line) for line in "".join(BLOCKS).replace("\\\n", "").splitlines()]
RECIPES = {sample: flags for _, _, sample, *flags in COMMANDS}


def claims_in(text):
    rows = csv.DictReader(text.splitlines())
    return sorted(
        (row["task"].split(":")[-1], row["worker"].split(":")[-1], row["value"], row["time"])
        for row in rows
    )


REFERENCE = claims_in((SAMPLES / "reference.csv").read_text())


def test_every_sample_has_a_recipe():
    samples = {*SAMPLES.glob("*"), *SAMPLES.glob("edge/*")} - {SAMPLES / "edge"}
    assert samples == {SAMPLES / sample for sample in RECIPES}


@pytest.mark.parametrize("sample", RECIPES)
def test_a_recipe_gives_the_reference_claims(sample):
    done = qtf_command("claims", SAMPLES / sample, *RECIPES[sample])
    timeless = [(*claim[:3], "") for claim in REFERENCE]
    assert claims_in(done.stdout) == (timeless if "wide" in sample else REFERENCE)
    assert " 0 rejected" in done.stderr


@pytest.mark.parametrize("sample", [sample for sample in RECIPES if ".kafka." in sample])
def test_saved_messages_read_the_same_from_a_broker(broker, sample):
    topic = new_topic(broker)
    with closing(KafkaProducer(bootstrap_servers=broker.address)) as producer:
        for line in (SAMPLES / sample).read_text().splitlines():
            key, headers, value = json.loads(line).values()
            pairs = [(name, text.encode()) for name, text in headers.items()]
            producer.send(topic, value and value.encode(), key.encode(), pairs).get(30)
    done = qtf_command("claims", broker.url(topic), *RECIPES[sample])
    assert claims_in(done.stdout) == REFERENCE


def test_a_delete_is_found_by_its_primary_key_without_the_message_s_key():
    sample = SAMPLES / "edge/debezium_update_delete.kafka.jsonl"
    values = [json.loads(line)["value"] for line in sample.read_text().splitlines()]
    flags = [*RECIPES["debezium.jsonl"], "--where", "after.site!=x", "--where", "after.id!="]
    done = qtf_command("claims", "-", *flags, stdin="\n".join(filter(None, values)).encode())
    assert claims_in(done.stdout) == REFERENCE


@pytest.mark.parametrize(
    ("sample", "found"),
    [
        ("ngsi_v2_crowdflow.jsonl", "data[].peopleCount.value"),
        ("labelstudio_number.json", "annotations[].result[].value.number"),
        ("zooniverse_classifications.csv", "annotations[].value"),
        ("cloudevents_binary.kafka.jsonl", "$headers.ce_time"),
        ("mturk_batch.csv", "Answer.count"),
        ("hive", "task"),
    ],
)
def test_an_absent_value_exits_2_and_lists_the_fields(sample, found):
    wrong = "annotations[].amount" if "zoo" in sample else "amount"
    done = qtf_command("claims", SAMPLES / sample, *RECIPES[sample], "--value", wrong, code=2)
    assert f"no column {wrong!r}" in done.stderr and "--value" in done.stderr
    assert found in re.search(r"\(found: (.*)\)", done.stderr)[1].split(", ")


def test_the_summary_counts_expanded_rows_and_the_state_holds_to_its_flags(tmp_path):
    sample = "zooniverse_classifications.csv"
    command = [
        "run",
        SAMPLES / sample,
        *RECIPES[sample],
        "--out",
        tmp_path,
        "--state",
        tmp_path / "s",
    ]
    for _ in range(2):
        qtf_command(*command, "--batch-size", 2)
        summary = summary_of(tmp_path)
        assert (summary["read"], summary["accepted"], summary["filtered"]) == (18, 9, 9)
    refusal = qtf_command(*command, "--timezone", "Asia/Tokyo", code=2).stderr
    assert "--timezone Asia/Tokyo would change its meaning" in refusal
