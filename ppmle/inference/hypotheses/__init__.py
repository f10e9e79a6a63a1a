"""Null hypotheses and their tests."""
