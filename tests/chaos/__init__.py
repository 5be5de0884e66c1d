"""A service, its brokers and its writers, under a seeded schedule of faults."""
