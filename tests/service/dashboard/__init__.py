"""These tests drive the dashboard in a real browser, against a real run."""
