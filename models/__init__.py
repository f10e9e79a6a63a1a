"""The built-in models, one in each file."""
