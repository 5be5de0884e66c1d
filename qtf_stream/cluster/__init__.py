"""Shards on Dask: the same engine on each, in step, behind one processor."""
