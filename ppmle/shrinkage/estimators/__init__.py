"""Linear, Stein and threshold rules."""
