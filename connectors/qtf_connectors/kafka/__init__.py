"""This package reads from and writes to Kafka topics, with kafka-python."""
