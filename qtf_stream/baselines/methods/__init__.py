"""Each baseline is one file, named after its `--method`, with a function `fit`."""
