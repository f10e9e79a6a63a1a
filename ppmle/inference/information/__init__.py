"""Scores, the kinds of information, and the covariances that they give."""
