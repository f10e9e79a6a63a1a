"""Each kind of information, against statsmodels and closed forms."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from inference_cases import (
    COUNTS,
    DESIGN,
    SAMPLE,
    X,
    declare_normal,
    declare_poisson,
    fitted,
    glm,
    normal,
    poisson,
    uniform,
)
from numpy.testing import assert_allclose
from pytensor.compile.ops import wrap_py
from scipy import special, stats

import ppmle
from ppmle.inference.information.expected import expected_information, expected_loglik
from ppmle.numerics.quadrature import find_rule

GROUPS = np.arange(40) % 7


def test_sandwich_and_outer_product_match_statsmodels():
    reference = glm(cov_type="HC0")
    scores = reference.model.score_obs(reference.params)
    assert_allclose(poisson().cov("sandwich"), reference.cov_params(), rtol=1e-6)
    assert_allclose(poisson().cov("opg"), np.linalg.inv(scores.T @ scores), rtol=1e-6)
    assert_allclose(poisson().cov("expected"), glm().cov_params(), rtol=1e-6)
    assert poisson().se("expected").attrs["information"].endswith("summed exactly")


def test_clusters_carry_the_factor_of_stata():
    reference = glm(cov_type="cluster", cov_kwds={"groups": GROUPS, "use_correction": False})
    labels = [f"firm {g}" for g in GROUPS]
    assert_allclose(poisson().cov(cluster=labels), reference.cov_params() * 7 / 6, rtol=1e-6)


def test_weights_are_repeated_rows():
    weights = np.arange(40) % 3
    rows = np.repeat(np.arange(40), weights)
    weighted = fitted(declare_poisson, weights=weights)
    repeated = fitted(lambda: declare_poisson(DESIGN[rows], COUNTS[rows]))
    for kind in ("observed", "expected", "opg", "sandwich"):
        assert_allclose(weighted.cov(kind), repeated.cov(kind), rtol=1e-7)
    assert_allclose(weighted.cov(cluster=GROUPS), repeated.cov(cluster=GROUPS[rows]), rtol=1e-7)
    limits = weighted.interval(cluster=GROUPS), repeated.interval(cluster=GROUPS[rows])
    assert_allclose(limits[0]["beta"], limits[1]["beta"], rtol=1e-6)


@pytest.mark.filterwarnings("ignore:Data in y contains missing")
def test_clusters_follow_missing_responses():
    values = np.where(np.arange(40) % 9 == 0, np.nan, SAMPLE)
    seen = ~np.isnan(values)
    totals = np.bincount(GROUPS[seen], values[seen] - values[seen].mean())
    se = fitted(lambda: declare_normal(values)).se(cluster=GROUPS)["mu"]
    assert_allclose(se, np.sqrt(7 / 6 * totals @ totals) / seen.sum())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kind": "robust"}, "Use one of"),
        ({"kind": "opg", "cluster": GROUPS}, "needs kind='sandwich'"),
        ({"cluster": GROUPS[:5]}, "shape"),
        ({"cluster": np.zeros(40)}, "only one label"),
        ({"cluster": np.where(GROUPS, GROUPS, np.nan)}, "missing label"),
    ],
)
def test_bad_kinds_and_clusters_are_refused(options, message):
    with pytest.raises(ppmle.PpmleError, match=message):
        poisson().se(**options)


def test_a_joint_term_has_no_scores_but_has_expected_information():
    def declare():
        pm.MvNormal("y", pm.Normal("mu") * np.ones(6), 0.5 + np.eye(6), observed=SAMPLE[:6])

    fit = fitted(declare)
    for kind in ("opg", "sandwich"):
        with pytest.raises(ppmle.ModelError, match="one joint term"):
            fit.se(kind)
    se = fit.se("expected")
    assert_allclose(se["mu"], np.sqrt(0.5 + 1 / 6))
    assert "simulated" in se.attrs["information"]


def test_a_mean_with_one_observation_has_no_sandwich_error():
    fit = fitted(lambda: pm.Normal("y", pm.Normal("m", shape=2), 1, observed=[1.0, 2.0]))
    assert fit.se("sandwich")["m"].isnull().all()
    with pytest.raises(ppmle.ModelError, match="not positive definite"):
        fit.se("opg")


def test_a_custom_op_is_differenced():
    square = wrap_py([pt.dscalar], [pt.dscalar])(lambda x: np.asarray(np.exp(x)))
    fit = fitted(lambda: pm.Poisson("y", square(pm.Normal("m")), observed=COUNTS))
    assert_allclose(fit.se("sandwich")["m"], COUNTS.std() / COUNTS.mean() / 40**0.5, rtol=1e-5)
    assert_allclose(fit.se("expected")["m"], COUNTS.sum() ** -0.5, rtol=1e-5)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "family",
    [
        lambda a, b: stats.norm(1e4 * a, 1e-2 * b),
        lambda a, b: stats.t(4 + a, 0, 1e3 * b),
        lambda a, b: stats.gamma(a, scale=1e-3 * b),
        lambda a, b: stats.beta(a, b),
        lambda a, b: stats.weibull_min(5 * a, scale=b),
        lambda a, b: stats.truncnorm(-a, b),
        lambda a, b: stats.poisson(1e4 * a),
        lambda a, b: stats.nbinom(a, 0.05 * b),
    ],
    ids=["normal", "t", "gamma", "beta", "weibull", "truncated", "poisson", "negative binomial"],
)
def test_rules_recover_the_moments_of_any_family(family, seed):
    rng = np.random.default_rng(seed)
    law = family(*rng.uniform(0.6, 4, (2, 5)))
    logp = getattr(law, "logpmf", None) or law.logpdf
    rule = find_rule(logp, law.rvs(random_state=rng))
    mass = rule.widths * np.exp(np.where(rule.widths > 0, logp(rule.nodes), -np.inf))
    standard = (rule.nodes - law.mean()) / law.std()
    assert_allclose((mass * standard).sum(axis=0), 0, atol=1e-6)
    assert_allclose((mass * standard**2).sum(axis=0), 1, rtol=1e-4)


def test_no_rule_is_offered_for_a_density_that_does_not_add_up():
    assert find_rule(lambda y: -(y**2) / 2, np.array([0.3, 1.0])) is None


def test_the_tobit_matches_the_closed_form():
    """Amemiya's formula, for the location alone with unit scale."""

    def declare():
        latent = pm.Normal.dist(pm.Normal("b") * 4 * X, 1)
        pm.Censored("y", latent, lower=0, upper=None, observed=np.maximum(4 * X + SAMPLE / 2, 0))

    fit = fitted(declare)
    z = 4 * X * float(fit.estimate["b"])
    density, hazard = stats.norm.pdf(z), np.exp(stats.norm.logpdf(z) - special.log_ndtr(-z))
    information = (4 * X) ** 2 @ (special.ndtr(z) - z * density + density * hazard)
    assert_allclose(fit.se("expected")["b"], information**-0.5, rtol=1e-7)


def test_a_variable_that_feeds_another_is_averaged_over():
    def declare():
        d = pm.Bernoulli("d", pm.Beta("p", 1, 1), observed=X > 0)
        pm.Normal("y", pm.Normal("mu"), pm.math.sqrt(1 + d), observed=SAMPLE)

    with pm.Model() as model:
        declare()
    density = ppmle.prepare(model).likelihood()
    mean = expected_information(density, density.start({"p": 0.5}))
    assert_allclose(mean.value, 40 * np.diag([0.25, 0.75]), atol=1e-8)


def test_a_kink_has_expected_information_and_states_its_error():
    fit = fitted(lambda: pm.Laplace("y", pm.Normal("m"), 2.0, observed=SAMPLE[:39]))
    se = fit.se("expected")
    assert np.isnan(fit.se()["m"])
    assert 0 < se.attrs["relative_mcse"] < 0.03
    assert_allclose(se["m"], 2 / 39**0.5, rtol=4 * se.attrs["relative_mcse"])


def test_divergences_match_closed_forms():
    density = normal().solution.density
    here, there = density.start({"mu": 0, "sigma": 1}), density.start({"mu": 1, "sigma": 2})
    gap = expected_loglik(density, here, there[None], relative=True).value
    assert_allclose(-gap / 40, np.log(2) + 2 / 8 - 0.5, rtol=1e-7)
    density = uniform().solution.density
    points = np.array([density.start({"bound": x}) for x in (4.0, 5.0, 3.0)])
    assert_allclose(
        expected_loglik(density, points[0], points).value / 20, [-np.log(4), -np.log(5), -np.inf]
    )
    with pytest.raises(ppmle.ModelError, match="score of bound does not have mean zero"):
        expected_information(density, points[0])


def test_expected_information_adds_up_over_pieces_of_large_data():
    rng = np.random.default_rng(0)
    x, weights = rng.normal(size=20_000), rng.integers(3, size=20_000)
    with pm.Model() as model:
        pm.Bernoulli("y", pm.math.invprobit(pm.Flat("b") * x), observed=x > rng.normal(size=20_000))
    fit = ppmle.fit_mle(ppmle.prepare(model, weights=weights))
    eta = float(fit.estimate["b"]) * x
    each = stats.norm.pdf(eta) ** 2 / (stats.norm.cdf(eta) * stats.norm.sf(eta))
    assert fit.se("expected")["b"] == pytest.approx((weights * each @ x**2) ** -0.5, rel=1e-8)


def test_expected_information_of_a_negative_binomial_with_one_very_large_mean():
    rng = np.random.default_rng(3)
    x = np.r_[rng.normal(size=59), 14.0]
    y = rng.negative_binomial(0.8, 0.8 / (0.8 + np.exp(1 + x)))
    with pm.Model() as model:
        beta = pm.Normal("beta", shape=2)
        mu = pm.math.exp(beta[0] + beta[1] * x)
        pm.NegativeBinomial("y", mu=mu, alpha=pm.HalfNormal("alpha"), observed=y)
    fit = ppmle.fit_mle(model)
    design = np.column_stack([np.ones(60), x])
    mean, alpha = np.exp(design @ fit.estimate["beta"].values), fit.estimate["alpha"].item()
    information = design.T * (mean * alpha / (mean + alpha)) @ design
    se = fit.se("expected")
    assert mean.max() > 1e5 and "simulated" not in se.attrs["information"]
    np.testing.assert_allclose(se["beta"], np.sqrt(np.diag(np.linalg.inv(information))), rtol=1e-7)
