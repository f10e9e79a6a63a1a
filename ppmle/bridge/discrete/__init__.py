"""Finite discrete latent variables, summed out exactly."""
