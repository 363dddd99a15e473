"""Errors, timestamps, JSON spans and Numba helpers that every layer uses."""
