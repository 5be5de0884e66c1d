"""The equations of a place over time."""
