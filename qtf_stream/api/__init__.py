"""`fit` and `Engine`: DataFrames in and out."""
