"""Maximisation and its diagnosis, on arrays and callables alone."""
