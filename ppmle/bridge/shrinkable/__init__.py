"""Which parts of a model a shrinkage estimator may be applied to."""
