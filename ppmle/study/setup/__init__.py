"""What a study draws, at which true values, and what theory predicts of it."""
