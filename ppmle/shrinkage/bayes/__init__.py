"""Empirical Bayes, with a file for each family of priors."""
