"""Fits, intervals, tests, the posterior and their comparison."""
