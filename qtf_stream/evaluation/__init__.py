"""Measures methods against known truths, and simulates data that has them."""
