"""The two rules for "Wald's interval holds", which answer different questions.

A comparison asks whether one fit's interval can be quoted. Too little coverage misleads and too
much does not, so its rule is one-sided: 93.5% for a 95% interval. A study asks whether the normal
limit has been reached, which too much coverage also denies, so its rule is two-sided: 94% to 96%.
"""

# For one fit. Both were tuned on the designs of tests/benchmarks/calibrate_verdict.py.
MOST_BEND = 0.4  # between the signed root and the Wald line, in standard errors
MOST_MISSES = 1.3  # times the nominal share of misses

# For a study, with Monte Carlo error allowed on top. Smaller departures do not matter in practice.
MOST_COVERAGE_GAP = 0.01
MOST_IRREGULAR = 0.01  # the share of replicates without a regular maximum
MOST_DISTANCE = 0.03  # Kolmogorov's, from the normal limit
