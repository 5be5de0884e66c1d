"""This package turns bytes into records, and tables into bytes."""
