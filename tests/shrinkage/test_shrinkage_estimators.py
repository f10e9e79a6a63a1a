"""Each rule against a published table, a textbook formula or a brute-force search."""

import pickle
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import integrate, stats

from ppmle import shrinkage as s

RNG = np.random.default_rng(0)
Y = RNG.normal(1, 3, 9)
SE = RNG.uniform(0.5, 2, 9)
COV = 0.6 ** np.abs(np.subtract.outer(range(9), range(9))) * np.outer(SE, SE)


def test_james_stein_reproduces_the_baseball_averages():
    # Efron and Morris (1975), JASA 70, tables 1 and 2.
    hits = np.array([18, 17, 16, 15, 14, 14, 13, 12, 11, 11, 10, 10, 10, 10, 10, 9, 8, 7])
    published = [290, 286, 281, 277, 273, 273, 268, 264, 259, 259, *[254] * 5, 249, 244, 239]
    result = s.james_stein(np.sqrt(45) * np.arcsin(2 * hits / 45 - 1), 1.0)
    assert_allclose(500 * (np.sin(result.estimate / np.sqrt(45)) + 1), published, atol=0.6)
    assert result.tuning["factor"] == pytest.approx(0.209, abs=5e-4)


def test_only_the_classical_form_shrinks_past_the_target():
    y = np.array([0.1, -0.2, 0.3, 0.1])
    classical = s.james_stein(y, 1.0, target=0.0, positive_part=False)
    assert_allclose(classical.estimate, (1 - 2 / (y @ y)) * y)
    assert classical.sure == pytest.approx(4 - 4 / (y @ y))
    assert not s.james_stein(y, 1.0, target=0.0).estimate.any()


def test_james_stein_towards_a_regression_shrinks_the_gls_residuals():
    design = np.c_[np.ones(9), 1e9 * np.arange(9)]
    gls = sm.GLS(Y, design / [1, 1e9], sigma=COV).fit()
    result = s.james_stein(Y, cov=COV, target=np.c_[design, 2 * design[:, 1]])
    assert_allclose(result.estimate, Y - (9 - 2 - 2) / gls.ssr * gls.resid)
    assert result.loss == "mahalanobis"
    assert result.mle_risk == 9


def test_squared_loss_with_unequal_errors_gives_bergers_rule():
    result = s.james_stein(Y, SE, target=0.0, positive_part=False, loss="squared")
    assert_allclose(result.estimate, Y - 7 * (Y / SE**2) / np.sum(Y**2 / SE**4))


@pytest.mark.parametrize(("p", "published"), [(64, 1.474), (1024, 2.226), (65536, 3.221)])
def test_minimax_soft_threshold(p, published):
    # Donoho and Johnstone (1994), Biometrika 81, as tabulated in R's ifultools.
    result = s.soft_threshold(np.zeros(p), 2.0, threshold="minimax")
    assert result.tuning["threshold"] == pytest.approx(2 * published, abs=1e-3)


def test_minimax_hard_threshold_beats_its_neighbours():
    best = s.hard_threshold(np.zeros(128), 1.0, threshold="minimax").tuning["threshold"]

    def worst_ratio(t):
        def risk(mu):
            kept = integrate.quad(lambda z: z**2 * np.exp(-z * z / 2), -t - mu, t - mu)[0]
            inside = stats.norm.cdf([-t - mu, t - mu]) @ [-1, 1]
            return 1 - kept / np.sqrt(2 * np.pi) + mu**2 * inside

        return max(risk(mu) / (1 / 128 + min(mu**2, 1)) for mu in np.linspace(0, 4, 41))

    assert worst_ratio(best) < min(worst_ratio(best - 0.05), worst_ratio(best + 0.05))


def test_a_numeric_threshold_is_in_the_units_of_y():
    y = [-3.0, 1.0, 2.0, 2.5]
    assert_allclose(s.soft_threshold(y, 5.0, threshold=2).estimate, [-1, 0, 0, 0.5])
    assert_allclose(s.hard_threshold(y, 5.0, threshold=2).estimate, [-3, 0, 0, 2.5])


@pytest.mark.parametrize("se", [1.5, np.linspace(0.5, 2, 60)], ids=["equal", "unequal"])
def test_the_sure_path_and_its_minimum_match_a_brute_force_search(se):
    z = np.round(np.random.default_rng(1).normal(0, 2.2, 60), 1)  # rounded, so with ties
    grid = np.unique(np.r_[0, np.abs(z)])
    brute = [np.sum(se**2 * (1 - 2 * (np.abs(z) <= t) + np.minimum(z**2, t**2))) for t in grid]
    chosen = s.soft_threshold(z * se, se).tuning["threshold_in_se"]
    assert chosen == pytest.approx(grid[np.argmin(brute)])
    assert_allclose(s.sure_path(z, 1.0).threshold_in_se, grid)
    assert s.sure_path(z * se, se).sure.min() == pytest.approx(min(brute))


def test_very_sparse_data_get_the_universal_threshold():
    result = s.soft_threshold(np.random.default_rng(2).normal(size=2000), 1.0)
    assert result.tuning["threshold"] == pytest.approx(np.sqrt(2 * np.log(2000)))
    assert "sparse" in result.findings[0]


@pytest.mark.parametrize("p", [18, 50, 100])
def test_a_few_dense_means_are_not_taken_for_sparse_ones(p):
    """The universal threshold has about 1.5 times the MLE's risk here."""
    found = s.risk(s.soft_threshold, np.full(p, 1.25), 1.0, reps=150, random_seed=0)
    assert found.value < found.mle_risk + 2 * found.mcse


@pytest.mark.parametrize(
    ("matrix", "fault"),
    [
        (np.diag([1, 1, 0.5, 0]), None),
        (np.diag([1, 1, 1, 0]), "3 eigenvalues equal 1"),
        (np.diag([1.1, 0.5, 0.5, 0]), "outside [0, 1]"),
        (np.triu(np.full((4, 4), 0.2)), "not symmetric"),
    ],
)
def test_admissibility(matrix, fault):
    result = s.linear(Y[:4], 1.0, matrix=matrix)
    assert result.tuning["admissible"] == (fault is None)
    assert fault is None or fault in result.findings[0]


def test_a_bayes_rule_for_correlated_errors_is_admissible_though_not_symmetric():
    prior = np.diag(np.arange(1.0, 10))
    assert s.linear(Y, cov=COV, matrix=prior @ np.linalg.inv(prior + COV)).tuning["admissible"]


def test_minimax_linear_reaches_its_worst_case_at_a_corner():
    bound = np.arange(9.0)
    result = s.minimax_linear(Y, SE, bound=bound)
    assert_allclose(result.estimate, bound**2 / (bound**2 + SE**2) * Y)
    corner = s.risk(partial(s.minimax_linear, bound=bound), bound, SE)
    assert corner.value == pytest.approx(result.tuning["worst_case_risk"])


DEFAULTS = [s.james_stein, s.ridge, s.soft_threshold, s.hard_threshold] + [
    partial(s.empirical_bayes, prior=prior)
    for prior in ("normal", "point_normal", "scale_mixture", "npmle")
]


@pytest.mark.parametrize("estimator", DEFAULTS)
@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_units_do_not_matter(estimator, unit):
    plain, scaled = estimator(Y, SE), estimator(unit * Y, unit * SE)
    assert_allclose(scaled.estimate / unit, plain.estimate, atol=1e-5)
    assert_allclose(scaled.sure / scaled.mle_risk, plain.sure / plain.mle_risk, atol=1e-5)


@pytest.mark.parametrize("estimator", DEFAULTS)
def test_a_result_survives_pickling_and_its_rule_gives_its_estimate(estimator):
    result = pickle.loads(pickle.dumps(estimator(Y, 1.3)))
    assert_allclose(result.rule(Y), result.summary().estimate)
    assert result.method in repr(result)


@pytest.mark.parametrize("estimator", DEFAULTS)
def test_identical_estimates_are_left_at_zero(estimator):
    assert np.abs(estimator(np.zeros(6), 1.0).summary().estimate).max() == 0


def test_arrays_import_neither_pymc_nor_jax():
    code = (
        "import sys, ppmle; s = ppmle.shrinkage; y = [1., 5, 2, 9];"
        "s.james_stein(y, 1); s.empirical_bayes(y, 1, prior='npmle'); s.risk(s.ridge, y, 1);"
        "assert not {'pymc', 'pytensor', 'jax', 'pandas', 'xarray'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
