"""Source to engine to sinks."""
