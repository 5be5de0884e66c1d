"""Reads from and writes to Kafka topics, with kafka-python."""
