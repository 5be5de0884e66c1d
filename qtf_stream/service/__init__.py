"""The HTTP service: queries, events, health and metrics, beside a running pipeline."""
