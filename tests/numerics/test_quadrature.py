"""Sums over widely spread counts, against SciPy's moments."""

import numpy as np
import pytest
from scipy import stats

from ppmle.numerics.quadrature import find_rule

MEANS = np.array([0.3, 40.0, 3e3, 2e6])


def negative_binomial(shape):
    return stats.nbinom(shape, shape / (shape + MEANS))


@pytest.mark.parametrize(
    "counts",
    [
        *map(negative_binomial, [0.05, 0.7, 2.0, 300.0]),
        stats.poisson(MEANS),
        stats.geom(1 / (1 + MEANS)),
        stats.betabinom([5, 700, 30_000, 1_000_003], 0.6, 0.4),
        stats.randint(*np.array([[0, -5, 17, -100_000], [3, 900, 70_001, 3_000_000]])),
    ],
)
def test_a_rule_over_very_many_counts_gives_their_mean_and_variance(counts):
    rule = find_rule(counts.logpmf, counts.mean().astype(int))
    mass = rule.widths * counts.pmf(rule.nodes)
    np.testing.assert_allclose((mass * rule.nodes).sum(axis=0), counts.mean(), rtol=1e-7)
    squares = (rule.nodes - counts.mean()) ** 2
    np.testing.assert_allclose((mass * squares).sum(axis=0), counts.var(), rtol=1e-7)
    assert len(rule.nodes) < 2000
