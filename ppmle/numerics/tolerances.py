"""The tolerances that decide a fit's status, or that several modules must agree on.

A height is a value of the log-density, so a difference of heights is half a likelihood-ratio
statistic. A decrement is the squared Newton decrement: the squared distance to the maximum in
standard errors, and twice the height still to gain. Coordinates are unconstrained.
"""

# Differences of height.
NO_GAIN = 1e-8  # a step or a stride that gains less has arrived
SAME_HEIGHT = 1e-6  # maxima this close are equally high, as under a swap of labels
REAL_CHANGE = 1e-3  # ends a flat stretch, or beats a fit: well above rounding, too small to matter
TOLERABLE_NOISE = 1e-5  # rounding beyond this can pass for a real change
LIMIT_ERROR = 1e-2  # an extrapolated supremum that is less sure than this is withheld
TOO_LOW = 10.0  # a maximum this far below the best is outside even a 99.999% interval

# Sizes of coordinates.
FAR_OUT = 4.0  # on a log or logit scale, a factor of 50: nearer in, nothing is at a limit yet
POWER_LAW_FROM = 50.0  # no logarithm is this large, so such a coordinate grows by factors

# Shares.
UNDIMINISHED = 0.9  # a move or a gain that keeps this much of the last one does not converge
SLIGHT_MOVE = 0.02  # in standard errors: a coordinate that a run moves less takes no part in it

# Likelihood ratios.
# In twice the log-likelihood. Searches stop far closer than this to a maximum, so a restricted fit
# that beats the free one by more has found a higher maximum.
LR_NOISE = 1e-3
