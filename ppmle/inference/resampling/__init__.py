"""The replicate engine: simulated or resampled data sets, and their refits."""
