"""Putting claims in order of event time."""
