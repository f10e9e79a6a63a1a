"""PyTensor graphs as such: evaluated, rewritten, analysed and translated to JAX."""
