"""Bytes to records, and tables to bytes."""
