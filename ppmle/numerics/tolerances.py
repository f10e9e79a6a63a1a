"""Tolerances that several modules must agree on."""

# In twice the log-likelihood. Searches stop far closer than this to a maximum, so a restricted fit
# that beats the free one by more has found a higher maximum.
LR_NOISE = 1e-3
