"""Likelihood inference: fits, standard errors, intervals and tests."""
