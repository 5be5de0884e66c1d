"""Requests: the server, its routes and who may use them."""
