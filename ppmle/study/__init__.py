"""Monte Carlo studies of the MLE."""
