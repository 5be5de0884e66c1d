"""Compares what the writers had acknowledged with what was counted and published.

Nothing here comes from the product, and it reads Kafka with another client.
"""

import json
from collections import Counter, defaultdict
from contextlib import closing
from datetime import datetime
from math import inf
from typing import NamedTuple

import pyarrow.parquet as pq
from confluent_kafka import Consumer, KafkaError, TopicPartition

WINDOW_SECONDS = 300
NUMBERS = ("truth", "lower", "upper", "claims")


class Evidence(NamedTuple):
    acknowledged: list  # of claims
    truths: dict  # for each destination, the rows that it was given, in order
    abilities: dict  # likewise
    rejects: list
    summary: dict
    group_lag: int


def gather(acknowledged, address, topic, prefix, folder):
    settings = {"bootstrap.servers": address, "group.id": "qtf-stream", "log_level": 0}
    settings |= {"enable.auto.commit": False, "enable.partition.eof": True}
    with closing(Consumer(settings)) as consumer:
        truths, abilities = (
            {
                "Kafka": _messages(consumer, f"{prefix}.{name}"),
                "the folder": [
                    row
                    for file in (
                        *sorted(folder.glob(f"updates/{name}/[!.]*")),
                        f"{folder / name}.parquet",
                    )
                    for row in pq.read_table(file).to_pylist()
                ],
            }
            for name in ("truths", "abilities")
        )
        rejects = _messages(consumer, f"{prefix}.rejects")
        parts = consumer.committed(_partitions(consumer, topic), 60)
        lag = sum(consumer.get_watermark_offsets(p, 60)[1] - max(p.offset, 0) for p in parts)
    summary = json.loads((folder / "summary.json").read_text())
    return Evidence(acknowledged, truths, abilities, rejects, summary, lag)


def problems(evidence):
    """Each thing that is wrong, in words."""
    claims, found = evidence.acknowledged, []
    by_window = Counter((claim["task"], _window(claim["time"])) for claim in claims)
    by_worker = Counter(claim["worker"] for claim in claims)
    for where, rows in evidence.truths.items():
        histories = _by_key(rows, lambda row: (row["task"], _window(row["window_start"])))
        found += _compare(by_window, histories, f"the truths in {where}")
        if changed := [key for key, history in histories.items() if not _stayed_final(history)]:
            found.append(f"{len(changed)} final rows changed in {where}, such as {changed[0]}")
    for where, rows in evidence.abilities.items():
        histories = _by_key(rows, lambda row: row["worker"])
        found += _compare(by_worker, histories, f"the abilities in {where}")
    if (counted := evidence.summary["accepted"]) != len(claims):
        found.append(f"the summary counts {counted} claims, and {len(claims)} were acknowledged")
    if evidence.rejects:
        found.append(f"{len(evidence.rejects)} rejects, such as {evidence.rejects[0]}")
    if evidence.group_lag:
        found.append(f"the consumer group is {evidence.group_lag} offsets behind")
    return found


def _compare(expected, histories, what):
    published = Counter({key: history[-1]["claims"] for key, history in histories.items()})
    return [
        f"{wrong.total()} claims {how} in {what}, as at {next(iter(wrong))}"
        for how, wrong in (("lost", expected - published), ("doubled", published - expected))
        if wrong
    ]


def _stayed_final(history):
    """A row may be sent again. An older revision may too, and a consumer passes over that."""
    finals = [row for row in history if row["final"]]
    since = min((row.get("revision", inf) for row in finals), default=inf)
    reopened = any(not row["final"] and row.get("revision", inf) >= since for row in history)
    versions = {tuple(row[name] for name in NUMBERS) for row in finals}
    return len(versions) == 1 and not reopened and history[-1]["final"]


def _by_key(rows, key_of):
    histories = defaultdict(list)
    for row in rows:
        histories[key_of(row)].append(row)
    return histories


def _window(time):
    moment = datetime.fromisoformat(time) if isinstance(time, str) else time
    return int(moment.timestamp()) // WINDOW_SECONDS


def _partitions(consumer, topic):
    numbers = consumer.list_topics(topic, 60).topics[topic].partitions
    return [TopicPartition(topic, number, 0) for number in numbers]


def _messages(consumer, topic):
    consumer.assign(parts := _partitions(consumer, topic))
    unfinished, rows = {part.partition for part in parts}, []
    while unfinished:
        message = consumer.poll(60)
        if not message.error():
            rows.append(json.loads(message.value()))
        elif message.error().code() == KafkaError._PARTITION_EOF:
            unfinished.discard(message.partition())
    consumer.unassign()
    return rows
