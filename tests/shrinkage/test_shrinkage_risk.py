"""Exact risks, the theorems about them, and SURE's unbiasedness."""

from functools import partial

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from ppmle import shrinkage as s

RNG = np.random.default_rng(0)
MEAN = RNG.normal(0.5, 1.5, 8)
SE = RNG.uniform(0.5, 2, 8)
COV = 0.6 ** np.abs(np.subtract.outer(range(8), range(8))) * np.outer(SE, SE)
DESIGN = np.c_[np.ones(8), np.arange(8)]
ERRORS = {"equal": {"se": 1.3}, "unequal": {"se": SE}, "correlated": {"cov": COV}}
CLASSICAL = partial(s.james_stein, target=0.0, positive_part=False)
UNIVERSAL = partial(s.soft_threshold, threshold="universal")
LINEAR = partial(s.linear, matrix=RNG.normal(0, 0.3, (8, 8)))
MINIMAX = partial(s.minimax_linear, bound=np.arange(8))
SMOOTH = {
    "classical": CLASSICAL,
    "james_stein": s.james_stein,
    "regression": partial(s.james_stein, target=DESIGN),
    "ridge": partial(s.ridge, penalty=0.7, target="mean"),
    "tuned_ridge": partial(s.ridge, target=DESIGN),
    "linear": LINEAR,
    "soft": partial(s.soft_threshold, threshold=1.0),
    "normal_prior": partial(s.empirical_bayes, target=DESIGN),
}


def opaque(estimator, **options):
    """The same rule, but as a user's function whose closed forms cannot be looked up."""
    return lambda y, se: estimator(np.asarray(y), **options).estimate


@pytest.mark.parametrize(
    ("mean", "want"),
    [
        (np.zeros(100), [2.0, 0.0357, 2.6621]),
        (np.r_[10.0, np.zeros(99)], [51.2462, 10.2457, 3.6355]),
        (np.full(100, 5.0), [96.3006, 1011.0779, 147.9077]),
    ],
)
def test_exact_risks_at_p_100(mean, want):
    risks = [s.risk(e, 2 * mean, 2.0) for e in (CLASSICAL, UNIVERSAL, s.hard_threshold)]
    assert_allclose([r.value / 4 for r in risks], want, atol=1e-4)
    assert not any(r.mcse for r in risks)


@pytest.mark.parametrize(
    ("estimator", "errors", "loss"),
    [
        (CLASSICAL, "equal", "squared"),
        (SMOOTH["regression"], "correlated", "mahalanobis"),
        (s.ridge, "equal", "squared"),
        (SMOOTH["ridge"], "correlated", "squared"),
        (LINEAR, "correlated", "mahalanobis"),
        (MINIMAX, "unequal", "squared"),
        (SMOOTH["soft"], "unequal", "squared"),
        (s.hard_threshold, "unequal", "mahalanobis"),
    ],
)
def test_closed_forms_match_simulation(estimator, errors, loss):
    given = ERRORS[errors]
    exact = s.risk(estimator, MEAN, **given, loss=loss)
    simulated = s.risk(opaque(estimator, **given), MEAN, **given, loss=loss, random_seed=1)
    assert exact.reps == 0 < simulated.mcse
    assert abs(exact.value - simulated.value) < 4 * simulated.mcse
    assert abs(exact.bias_squared - simulated.bias_squared) < 4 * simulated.mcse


def test_james_stein_beats_the_mle_and_meets_its_bound_everywhere():
    for p in (3, 4, 30, 5000):
        for length in (0, 0.5, 3, 40, 1e3, 1e5):
            mean = np.r_[length, np.zeros(p - 1)]
            classical = s.risk(CLASSICAL, mean, 1.0).value
            positive = s.risk(partial(s.james_stein, target=0.0), mean, 1.0).value
            assert positive - 1e-9 <= classical <= s.james_stein_bound(mean, 1.0, target=0) + 1e-9
            assert classical < p


def test_bergers_rule_beats_the_mle_in_squared_error():
    found = s.risk(partial(s.james_stein, loss="squared"), MEAN / 3, cov=COV, random_seed=1)
    assert found.value + 2 * found.mcse < np.trace(COV)


def test_the_soft_threshold_bound_holds():
    rng = np.random.default_rng(3)
    for _ in range(200):
        p = rng.integers(2, 300)
        mean = rng.normal(0, 10 ** rng.uniform(-2, 2), p) * (rng.random(p) < rng.random())
        se = rng.uniform(0.2, 3, p)
        assert s.risk(UNIVERSAL, mean, se).value <= s.soft_threshold_bound(mean, se)


def test_risk_curves_tell_dense_means_from_sparse_ones():
    curve = partial(s.risk_curve, {"js": CLASSICAL, "soft": UNIVERSAL}, p=100, norm=[0, 10])
    assert_allclose(curve().value, [2, 0.0357, 51.2462, 98.9759], atol=1e-4)
    assert_allclose(curve(nonzero=1).value, [2, 0.0357, 51.2462, 10.2457], atol=1e-4)
    assert curve().james_stein_bound.iloc[-1] == pytest.approx(2 + 98 * 100 / 198)


@pytest.mark.parametrize("loss", ["squared", "mahalanobis"])
@pytest.mark.parametrize("errors", ERRORS)
@pytest.mark.parametrize("name", SMOOTH)
def test_sure_matches_a_numerical_divergence(name, errors, loss):
    """The differences go through any tuning, so this also checks the allowance for it."""
    estimate = partial(SMOOTH[name], **ERRORS[errors], loss=loss)
    cov = COV if errors == "correlated" else np.eye(8) * ERRORS[errors]["se"] ** 2
    weight = np.eye(8) if loss == "squared" else np.linalg.inv(cov)
    for y in (3 * MEAN, MEAN / 5):
        columns = [estimate(y + h).estimate - estimate(y - h).estimate for h in 1e-5 * np.eye(8)]
        jacobian, step = np.transpose(columns) / 2e-5, estimate(y).estimate - y
        want = step @ weight @ step + np.trace(weight @ (2 * jacobian - np.eye(8)) @ cov)
        assert estimate(y).sure == pytest.approx(want, rel=1e-4, abs=1e-4)


@pytest.mark.parametrize(
    "options",
    [
        {"prior": "point_normal"},
        {"prior": "scale_mixture"},
        {"prior": "npmle", "grid": [-3, 0, 2, 5, 8]},
    ],
)
def test_sure_of_mixture_priors_allows_for_refitting(options):
    y, estimator = np.r_[MEAN[:5] / 2, 6, -4, 7], partial(s.empirical_bayes, se=SE, **options)
    numerical = s.sure(opaque(estimator), y, SE)
    assert estimator(y).sure == pytest.approx(numerical.sure, abs=0.02)


@pytest.mark.parametrize(
    ("estimator", "reps"),
    [
        (s.james_stein, 2000),
        (s.ridge, 2000),
        (UNIVERSAL, 2000),
        (partial(s.minimax_linear, bound=2.0), 2000),
        (s.soft_threshold, 600),
        (s.empirical_bayes, 600),
        (partial(s.empirical_bayes, prior="npmle"), 300),
    ],
)
def test_the_mean_of_sure_is_the_simulated_risk(estimator, reps):
    rng, mean = np.random.default_rng(4), np.r_[np.zeros(15), np.linspace(-6, 6, 15)]
    fits = [estimator(rng.normal(mean), 1.0) for _ in range(reps)]
    gaps = np.array([fit.sure - fit.realised_loss(mean) for fit in fits])
    error = gaps.std() / np.sqrt(reps)
    assert abs(gaps.mean()) < 3.5 * error
    if "optimism" in fits[0].tuning:  # without the correction, the same check would fail
        assert np.mean([fit.tuning["optimism"] for fit in fits]) - gaps.mean() > 7 * error


def test_sure_allows_for_the_jump_to_the_universal_threshold():
    """At this mean the guard for sparse data fires about half the time."""
    rng, mean = np.random.default_rng(6), np.r_[np.full(110, 3.0), np.zeros(890)]
    fits = [s.soft_threshold(rng.normal(mean), 1.0) for _ in range(800)]
    assert 0.3 < np.mean([bool(fit.findings) for fit in fits]) < 0.7
    risk = np.mean([fit.realised_loss(mean) for fit in fits])
    assert np.mean([fit.sure for fit in fits]) == pytest.approx(risk, rel=0.03)


def test_sure_is_withheld_for_hard_thresholding():
    result = s.hard_threshold(MEAN, 1.0)
    assert np.isnan(result.sure)
    assert "jumps" in result.sure_withheld in repr(result)


@pytest.mark.parametrize("xp", [jnp, np], ids=["jax", "numpy"])
def test_sure_of_a_users_function(xp):
    def own(y, se):
        return (1 - 6 * se**2 / xp.sum(xp.square(y))) * y

    result = s.sure(own, MEAN, 1.3)
    want = 8 * 1.3**2 - 36 * 1.3**4 / (MEAN @ MEAN)
    assert result.sure == pytest.approx(want, rel=1e-12 if xp is jnp else 1e-7)
    assert ("central differences" in repr(result)) == (xp is np)


@pytest.mark.parametrize("xp", [jnp, np], ids=["jax", "numpy"])
def test_a_jump_withholds_sure_and_a_kink_does_not(xp):
    jump = s.sure(lambda y, se: 0.9 * y + 0.01 * xp.sign(y - 1), MEAN, SE)
    assert np.isnan(jump.sure)
    assert "jumps by 0.02" in jump.sure_withheld
    kink = s.sure(lambda y, se: y - xp.minimum(xp.maximum(y, -1), 1), MEAN, cov=COV)
    assert kink.sure == pytest.approx(s.soft_threshold(MEAN, cov=COV, threshold=1).sure)


def test_sure_in_another_loss_does_not_change_the_estimator():
    result = s.sure(s.james_stein, MEAN, SE, loss="squared")
    assert_allclose(result.estimate, s.james_stein(MEAN, SE).estimate)
    assert result.mle_risk == pytest.approx(SE @ SE)


def test_large_problems_use_random_directions():
    y = np.random.default_rng(5).normal(0, 2, 3000)
    result = s.sure(opaque(s.james_stein, se=1.0), y, 1.0)
    assert result.sure == pytest.approx(s.james_stein(y, 1.0).sure, abs=1)
    assert "random directions" in result.findings[-1]
