"""A likelihood or a posterior as a compiled function of parameters and data."""
