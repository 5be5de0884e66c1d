"""This package reads claims from files, and writes results to a folder."""
