"""Reads claims from files, and writes results to a folder."""
