"""Estimation by EM: the task step, the worker step and the loops over them."""
