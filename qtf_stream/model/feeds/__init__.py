"""The model for places that are observed window after window."""
