"""What is published, and when a row has changed enough to be."""
