"""Applying rows to the store: repeats, corrections and retractions."""
