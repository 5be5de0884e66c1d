"""The health of the run: status, metrics and the broker."""
