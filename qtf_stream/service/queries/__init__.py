"""Queries over a copy of the published rows."""
