"""The sources and sinks of qtf-stream. They are internal: only the command line picks them."""
