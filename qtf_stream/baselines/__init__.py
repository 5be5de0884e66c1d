"""The methods that QTF is compared with, one a file. They run in batch only."""
