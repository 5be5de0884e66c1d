"""Sources and sinks for qtf-stream. Internal: only the command line picks them."""
