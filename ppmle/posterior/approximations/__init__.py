"""Nested Laplace approximations: the posterior without MCMC, and their checks on themselves."""
