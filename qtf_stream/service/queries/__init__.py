"""Answers queries from a copy of the published rows, away from the engine."""
