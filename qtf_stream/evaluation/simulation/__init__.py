"""Simulated crowds and cities, whose truths are known."""
