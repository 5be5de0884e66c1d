"""Measuring methods against known truths."""
