"""Event time: filtering, decay, closing and eviction."""
