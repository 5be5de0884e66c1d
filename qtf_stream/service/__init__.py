"""The HTTP service shows a running pipeline's results and health.

`http` takes requests, `monitoring` follows the run, and `queries` holds the published rows. Each of
them imports only those after it.
"""
