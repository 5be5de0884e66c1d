"""Files as a source, and a folder as a sink."""
