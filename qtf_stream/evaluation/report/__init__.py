"""A comparison of methods, in words, plots and HTML."""
