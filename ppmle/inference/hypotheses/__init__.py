"""NullHypothesis hypotheses and their tests."""
