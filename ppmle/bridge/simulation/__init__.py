"""New data, drawn from the model itself."""
