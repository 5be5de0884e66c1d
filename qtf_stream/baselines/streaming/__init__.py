"""The streaming baselines. Each `fit` takes a `History`, and gives every task's truth."""
