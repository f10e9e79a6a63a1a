"""Integrals over latent variables, and the sparse linear algebra that they need."""
