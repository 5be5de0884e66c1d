"""Holds the methods that QTF is compared with. They run in batch only."""
