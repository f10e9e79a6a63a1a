"""The rows to predict, as users give them, turned into values for the model's arrays."""
