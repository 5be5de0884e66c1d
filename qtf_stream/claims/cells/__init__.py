"""Reads one column's cells as text, numbers or times."""
