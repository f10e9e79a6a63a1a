"""What a PyMC model declares: its variables, their roles, labels and transforms."""
