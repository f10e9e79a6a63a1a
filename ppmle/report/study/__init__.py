"""The page of a Monte Carlo study."""
