"""Statistic stores, dirty sets and change detection. No I/O."""
