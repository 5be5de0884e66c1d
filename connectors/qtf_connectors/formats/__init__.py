"""Turns bytes into records, and tables into bytes."""
