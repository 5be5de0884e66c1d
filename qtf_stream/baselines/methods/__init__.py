"""One file for each baseline. Each has a `fit`, which is found by the file's name."""
