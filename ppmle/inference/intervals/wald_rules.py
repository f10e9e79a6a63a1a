"""The two rules for "Wald's interval holds", which answer different questions.

A comparison asks whether one fit's interval can be quoted, and judges each of its tails. A study
asks whether the normal limit has been reached, and judges the coverage: 94% to 96%.
"""

# For one fit: r* at a Wald limit, over the normal quantile that it should be. At 95%, a tail then
# misses between 1.4% and 3.7% of the time, so the two cover at least 92.5%. Outside this range, the
# limit to quote differs from Wald's by about a tenth of the half-width or more.
LEAST_ROOT, MOST_ROOT = 0.91, 1.125
MOST_BEND = 0.4  # of the signed root from the Wald line, beyond which a sandwich is in doubt too

# For a study, with Monte Carlo error allowed on top. Smaller departures do not matter in practice.
MOST_COVERAGE_GAP = 0.01
MOST_IRREGULAR = 0.01  # the share of replicates without a regular maximum
MOST_DISTANCE = 0.03  # Kolmogorov's, from the normal limit
