"""Empirical Bayes against general-purpose optimisers, optimality conditions and coverage."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

from ppmle import shrinkage as s

RNG = np.random.default_rng(0)
SE = RNG.uniform(0.5, 2, 200)
Y = RNG.normal(0, 4, 200) * (RNG.random(200) < 0.3) + SE * RNG.normal(size=200)


def maximise(loglik, start):
    options = {"xatol": 1e-8, "fatol": 1e-10}
    found = optimize.minimize(lambda x: -loglik(*x), start, method="Nelder-Mead", options=options)
    return -found.fun, found.x


def test_normal_prior_with_correlated_errors():
    y, cov = Y[:12] * 2, 0.5 ** np.abs(np.subtract.outer(range(12), range(12)))

    def loglik(mu, tau):
        return stats.multivariate_normal.logpdf(y - mu, cov=cov + tau**2 * np.eye(12))

    best, (mu, tau) = maximise(loglik, [0, 2])
    keep = tau**2 * np.linalg.inv(cov + tau**2 * np.eye(12))
    result = s.empirical_bayes(y, cov=cov)
    assert result.loglik == pytest.approx(best)
    assert_allclose(result.estimate, mu + keep @ (y - mu), atol=1e-5)
    assert_allclose(result.sd**2, np.diag(keep @ cov), atol=1e-5)


def test_normal_prior_finds_the_higher_of_two_maxima():
    y, se = np.r_[0.0, 0.0, 40, -40, 40, -40], np.r_[0.01, 0.01, 5, 5, 5, 5]
    scan = [stats.norm.logpdf(y, 0, np.hypot(se, tau)).sum() for tau in np.linspace(0, 60, 601)]
    assert scan[0] > scan[1]
    assert s.empirical_bayes(y, se, target=0.0).loglik == pytest.approx(max(scan), abs=1e-4)


def test_eight_schools_collapse_but_their_intervals_do_not():
    y, se = np.array([[28, 8, -3, 7, -1, 1, 18, 12], [15, 10, 16, 11, 9, 11, 10, 18]], float)
    result = s.empirical_bayes(y, se)
    assert result.tuning["tau"] == 0
    assert_allclose(result.estimate, 7.686, atol=1e-3)
    lower, upper = result.interval(ci_prob=0.6827)
    # The mean squared error of the estimate, under flat priors on the centre and on tau^2.
    tau2 = np.linspace(0, 400, 20_001)[:, None] ** 2
    total = se**2 + tau2
    precision = (1 / total).sum(axis=1, keepdims=True)
    centre = (y / total).sum(axis=1, keepdims=True) / precision
    weight = (
        stats.norm.pdf(y, centre, np.sqrt(total)).prod(axis=1) * np.sqrt(tau2 / precision)[:, 0]
    )
    pull = se**2 / total
    error = pull * tau2 + pull**2 / precision + (y - pull * (y - centre) - result.estimate) ** 2
    assert_allclose((upper - lower) / 2, np.sqrt(weight @ error / weight.sum()), rtol=1e-3)


def test_point_normal_prior():
    def parts(null, tau):
        spike, slab = stats.norm.pdf(Y, 0, SE), stats.norm.pdf(Y, 0, np.hypot(SE, tau))
        return np.array([null * spike, (1 - null) * slab])

    best, (null, tau) = maximise(lambda *x: np.log(parts(*x).sum(0)).sum(), [0.6, 3])
    slab, keep = parts(null, tau)[1] / parts(null, tau).sum(0), tau**2 / (tau**2 + SE**2)
    result = s.empirical_bayes(Y, SE, prior="point_normal")
    assert result.loglik == pytest.approx(best)
    assert_allclose(result.estimate, slab * keep * Y, atol=1e-5)
    assert_allclose(result.sd**2, slab * keep * (SE**2 + (1 - slab) * keep * Y**2), atol=1e-5)
    # With 200 entries, allowing for the fitted prior's error changes little.
    assert_allclose(result.lfsr, 1 - slab * stats.norm.cdf(np.abs(Y) * keep**0.5 / SE), atol=0.03)


@pytest.mark.parametrize("seed", range(12))
def test_npmle_is_within_a_hair_of_the_best_prior_on_any_grid(seed):
    """No point may have a gradient above 1 (Lindsay, 1983), on the grid or off it."""
    rng = np.random.default_rng(seed)
    p = rng.integers(2, 300)
    se = np.exp(rng.normal(0, seed % 3, p))
    y = rng.standard_t(1 + seed % 4, p) + se * rng.normal(size=p)
    result = s.empirical_bayes(y, se, prior="npmle")
    atoms, weights = result.tuning["atoms"], result.tuning["weights"]
    table = stats.norm.pdf(y, atoms[:, None], se)
    density = weights @ table
    assert result.loglik == pytest.approx(np.log(density).sum())
    assert_allclose(result.estimate, (weights * atoms) @ table / density, atol=1e-9)
    anywhere = np.r_[atoms, y, y + se / 2, y - se / 2]
    assert np.mean(stats.norm.pdf(y, anywhere[:, None], se) / density, axis=1).max() < 1.005


def test_npmle_of_widely_spread_data_has_many_atoms_and_is_still_optimal():
    y = np.random.default_rng(2).normal(0, 200, 300)
    tuning = s.empirical_bayes(y, 1.0, prior="npmle").tuning
    table = stats.norm.pdf(y, tuning["atoms"][:, None])
    assert len(table) > 200
    assert_allclose(np.mean(table / (tuning["weights"] @ table), axis=1), 1, atol=1e-5)


def test_npmle_on_a_given_grid_matches_em():
    grid = np.linspace(-10, 10, 9)
    table, weights = stats.norm.pdf(Y, grid[:, None], SE), np.full(9, 1 / 9)
    for _ in range(5000):
        weights *= np.mean(table / (weights @ table), axis=1)
    result = s.empirical_bayes(Y, SE, prior="npmle", grid=grid)
    assert result.loglik == pytest.approx(np.log(weights @ table).sum(), abs=1e-6)


@pytest.mark.parametrize("prior", ["normal", "point_normal", "scale_mixture", "npmle"])
def test_intervals_cover_with_few_entries(prior):
    rng, hits = np.random.default_rng(1), []
    for _ in range(50):
        mean = rng.normal(0, 1.5, 12)
        table = s.empirical_bayes(rng.normal(mean), 1.0, prior=prior).summary()
        hits.append(np.mean((table.lower <= mean) & (mean <= table.upper)))
        # An interval excludes zero exactly when the sign is that certain.
        assert ((table.lower > 0) | (table.upper < 0)).equals(table.lfsr < 0.025)
    assert 0.9 < np.mean(hits) < 0.99


@pytest.mark.parametrize("prior", ["normal", "point_normal", "scale_mixture", "npmle"])
def test_precise_estimates_keep_their_own_intervals(prior):
    y = np.array([-3e6, 1e6, 2e6, 7e6, 4e6])
    lower, upper = s.empirical_bayes(y, 1.0, prior=prior).interval()
    assert_allclose([lower - y, upper - y], [[-1.96] * 5, [1.96] * 5], atol=0.25)


def test_scale_mixture_matches_em_on_its_own_sds_and_beats_the_point_normal():
    rng = np.random.default_rng(5)
    se = rng.uniform(0.5, 2, 400)
    y = rng.normal(rng.standard_t(2, 400) * (rng.random(400) < 0.5), se)
    result = s.empirical_bayes(y, se, prior="scale_mixture")
    sds = result.tuning["sds"][:, None]
    table, weights = stats.norm.pdf(y, 0, np.hypot(se, sds)), np.full(len(sds), 1 / len(sds))
    for _ in range(20_000):
        weights *= table @ (1 / (weights @ table)) / y.size
    shares = weights[:, None] * table / (weights @ table)
    assert_allclose(
        result.estimate, y * (shares * sds**2 / (sds**2 + se**2)).sum(axis=0), atol=1e-3
    )
    assert result.loglik == pytest.approx(np.log(weights @ table).sum(), abs=1e-4)
    assert result.loglik > s.empirical_bayes(y, se, prior="point_normal").loglik


def test_the_scale_mixtures_false_sign_rates_are_on_the_safe_side():
    rng, wrong, claimed = np.random.default_rng(6), 0, 0.0
    for _ in range(10):
        mean = rng.laplace(0, 2, 500) * (rng.random(500) < 0.3)
        y = rng.normal(mean)
        lfsr = s.compare(y, 1.0, methods="scale_mixture").summary()["scale_mixture_lfsr"].to_numpy()
        wrong, claimed = wrong + (mean * y <= 0)[lfsr < 0.3].sum(), claimed + lfsr[lfsr < 0.3].sum()
    assert 0.3 * claimed < wrong < claimed + 2 * np.sqrt(claimed)
