"""Checks of fit: residuals, their tests, influence, and the data beside the model."""
