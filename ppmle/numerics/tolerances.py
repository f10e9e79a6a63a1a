"""The tolerances that decide a fit's status, or that several modules must agree on.

A height is a value of the log-density, so a difference of heights is half a likelihood-ratio
statistic. A decrement is the squared Newton decrement: the squared distance to the maximum in
standard errors, and twice the height still to gain. Coordinates are unconstrained.
"""

# Decrements.
EXACT = 1e-15  # a single fit has all its digits
CREEPING = 1e-8  # below this, one that stops falling fast is rounding or a run to infinity
CLOSE = 1e-4  # a hundredth of a standard error: rounding can hide what is left to gain

# Differences of height.
NO_GAIN = 1e-8  # a stride that gains less has arrived
SAME_HEIGHT = 1e-6  # maxima this close are equally high, as under a swap of labels
TOLERABLE_NOISE = 1e-5  # rounding beyond this can pass for a real change
RELATIVE_NOISE = 1e-9  # of the height: the same, for the long sums of large data
REAL_CHANGE = 1e-3  # ends a flat stretch: well above rounding, and too small to matter
JUMP = 1e-2  # over a hair's breadth, which no slope of a bounded function could give
LIMIT_ERROR = 1e-2  # an extrapolated supremum that is less sure than this is withheld
STEADY_GAIN = 0.1  # for each factor of e. A collapsing scale gains a half or more for each row
TOO_LOW = 10.0  # a maximum this far below the best is outside even a 99.999% interval

# In twice the log-likelihood. Searches stop far closer than this to a maximum, so a restricted fit
# that beats the free one by more has found a higher maximum.
LR_NOISE = 1e-3

# Sizes of coordinates.
FAR_OUT = 4.0  # on a log or logit scale, a factor of 50: nearer in, nothing is at a limit yet
POWER_LAW_FROM = 50.0  # no logarithm is this large, so such a coordinate grows by factors
COLLAPSED = 1e14  # standard errors in a coordinate's size: its peak is 50 floats wide
LEAST_RUN = 1e-3  # a coordinate that moves less between two far points is not running
HELD_FAST = 1e4  # one over a standard error: a collapsing scale does this to what it governs

# Curvatures, in coordinates where a regular maximum's is one.
RESOLVED = 1e-12  # the least eigenvalue, relative to the greatest, that one decomposition can see
CANCELLATION = 3e11  # a direction whose terms cancel by more than this is flat to rounding
STEADY_CURVATURE = 0.01  # a change this small over Newton's last step needs no further probe
LIKE_CURVATURE = 0.15  # the most that a probe may change it. On a run it changes by a factor
LIKE_SLOPE = 0.4  # the same, for the slope that the curvature foretells
LIKE_PARABOLA = 0.3  # the share by which the falls on both sides may miss the parabola's
FAR_FROM_A_PARABOLA = 3.0  # the log of a fall over the parabola's: a factor of 20
KINK = 1e-4  # a jump in the slope, times the coordinate's scale, beyond what curvature explains

# Moves, in standard errors.
SAME_PLACE = 0.1  # two maxima that are this close in every coordinate are one
SLIGHT_MOVE = 0.02  # a coordinate that a run moves less takes no part in it
SETTLED_MOVE = 1e-3  # a quantity that the rest of a run moves less has reached its limit
ROUNDING_MOVE = 1e-4  # along a ridge, where the others do not move at all but for rounding

# Shares.
UNDIMINISHED = 0.9  # a move or a gain that keeps this much of the last one does not converge
STEADY_RISE = 0.95  # of the last gain: so nearly a straight line that it has no maximum in sight
CANCELS_ON_RIDGE = 1e-6  # of a quantity's terms: what is left of them if it is constant there
CANCELS_ON_RUN = 1e-4  # the same along a run, which is straight only in the limit
NEARLY_CANCELS = 1e-2  # the same, short of the limit
SAME_SE = 1e-3  # a standard error that changes more along a ridge is withheld
STEADY_SE = 1e-2  # the same, between two far points of an unbounded run
NEGLIGIBLE = 1e-2  # of the fastest speed on a run, or of the way come: less is taken for none
AT_REST = 1e-12  # of a quantity: a last step this small along a run is rounding
RECOVERED = 0.1  # of the fall in a profile: if a kink's coordinates win this back, the SE is wrong
