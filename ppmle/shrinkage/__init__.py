"""Shrinkage estimators and their risk."""
