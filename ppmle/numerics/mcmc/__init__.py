"""BlackJAX's kernels, and the warm-up around them."""
