"""Event time: decay, closing and eviction."""
