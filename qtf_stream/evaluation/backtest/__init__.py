"""A backtest scores what each method would have published at the time."""
