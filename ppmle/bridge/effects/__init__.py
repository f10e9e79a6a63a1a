"""The marginal likelihood, with random effects integrated out."""
