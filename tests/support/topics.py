"""Writing and reading topics with kafka-python alone."""

import json
import uuid
from contextlib import closing

import pandas as pd
from kafka import KafkaConsumer, KafkaProducer, TopicPartition


def new_topic(broker, partitions=1, name=None, **configs):
    name = name or f"t{uuid.uuid4().hex[:10]}"
    with closing(broker.admin()) as admin:
        admin.create_topics({name: {"num_partitions": partitions, "configs": configs}})
        admin.wait_for_topics([name])
    return name


def produce(broker, topic, values, settings=None, **message):
    """Values are bytes, None, dicts, or a frame of claims, which is keyed by task."""
    keys = [None] * len(values)
    if isinstance(values, pd.DataFrame):
        keys = [task.encode() for task in values.task]
        values = (
            values.to_json(orient="records", lines=True, date_format="iso")
            .encode()
            .split(b"\n")[:-1]
        )
    with closing(KafkaProducer(bootstrap_servers=broker.address, **settings or {})) as producer:
        values = [json.dumps(v).encode() if isinstance(v, dict) else v for v in values]
        sends = [
            producer.send(topic, value, **{"key": key} | message)
            for key, value in zip(keys, values, strict=True)
        ]
        for send in sends:
            send.get(30)


def consume(broker, topic):
    with closing(KafkaConsumer(bootstrap_servers=broker.address, fetch_max_wait_ms=10)) as consumer:
        parts = [TopicPartition(topic, p) for p in consumer.partitions_for_topic(topic)]
        if not parts:
            return []
        consumer.assign(parts)
        consumer.seek_to_beginning()
        ends, messages = consumer.end_offsets(parts), []
        while any(consumer.position(part) < ends[part] for part in parts):
            for batch in consumer.poll(200, 10_000).values():
                messages += batch
    return messages


def last_per_key(broker, topic):
    """What compaction would leave."""
    values = {message.key: message.value for message in consume(broker, topic)}
    rows = pd.DataFrame(json.loads(value) for value in values.values() if value is not None)
    return rows.drop(columns=["deleted", "epoch", "revision"], errors="ignore")
