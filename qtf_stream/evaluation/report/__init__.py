"""Presents a comparison of methods as sentences, plots and an HTML page."""
