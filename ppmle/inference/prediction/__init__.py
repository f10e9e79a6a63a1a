"""Predictions, and slopes and contrasts that are averaged over the rows."""
