"""Takes HTTP requests: it holds the server, its routes and access control."""
