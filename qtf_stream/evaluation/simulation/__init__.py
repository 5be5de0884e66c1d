"""Simulates crowds and cities, whose truths are therefore known."""
