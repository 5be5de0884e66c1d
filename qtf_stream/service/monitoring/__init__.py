"""Follows the run, and reports its status, readiness and metrics."""
