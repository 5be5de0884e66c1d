"""Numerical helpers for the compiled kernels."""
