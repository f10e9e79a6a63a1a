"""Families that reach a simpler one as a shape goes to infinity, on data that ask for it."""

import math

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import optimize, stats

import ppmle

N = 20_000


def negative_binomial(shape, rng, mean=50):
    y = rng.binomial(2 * mean, 0.5, N)
    pm.NegativeBinomial("y", mu=pm.HalfFlat("mu"), alpha=shape, observed=y)
    return stats.poisson.logpmf(y, y.mean()).sum(), y.mean(), np.sqrt(y.mean() / N)


def negative_binomial_of_large_counts(shape, rng):
    return negative_binomial(shape, rng, mean=2000)


def student_t(shape, rng):
    y = rng.uniform(size=N)
    pm.StudentT("y", nu=shape, mu=pm.Flat("mu"), sigma=pm.HalfFlat("sigma"), observed=y)
    return stats.norm.logpdf(y, y.mean(), y.std()).sum(), y.mean(), y.std() / np.sqrt(N)


def beta_binomial(shape, rng):
    y, mu = rng.binomial(10, 0.5, N) + 10, pm.Uniform("mu")
    pm.BetaBinomial("y", n=40, alpha=mu * shape, beta=(1 - mu) * shape, observed=y)
    return binomial_fit(y)


def binomial_fit(y):
    p = y.mean() / 40
    return stats.binom.logpmf(y, 40, p).sum(), p, np.sqrt(p * (1 - p) / (40 * N))


def dirichlet_multinomial(shape, rng):
    y, mu = rng.multinomial(10, [0.5, 0.5], N) + np.array([10, 20]), pm.Uniform("mu")
    pm.DirichletMultinomial("y", n=40, a=shape * pm.math.stack([mu, 1 - mu]), observed=y)
    return binomial_fit(y[:, 0])


@pytest.mark.parametrize(
    "family",
    [
        negative_binomial,
        negative_binomial_of_large_counts,
        student_t,
        beta_binomial,
        dirichlet_multinomial,
    ],
)
def test_the_limit_is_reached_on_large_data(family):
    with pm.Model(), pytest.warns(ppmle.FitWarning, match="shape goes to infinity"):
        loglik, mean, se = family(pm.HalfFlat("shape"), np.random.default_rng(0))
        fit = ppmle.fit_mle()
    assert fit.status == "no_finite_maximum" and fit.estimate["shape"] == np.inf
    assert fit.loglik == pytest.approx(loglik, abs=1e-4)
    assert fit.estimate["mu"] == pytest.approx(mean, abs=1e-4 * se)
    assert fit.se()["mu"] == pytest.approx(se, rel=1e-4)


def as_shares(y, mu, a):
    rising = pt.gammaln(y + a) - pt.gammaln(a) - pt.gammaln(y + 1)
    return rising + a * pt.log(a / (a + mu)) + y * pt.log(mu / (a + mu))


def as_logs(y, mu, a):
    rising = pt.gammaln(y + a) - pt.gammaln(a) - pt.gammaln(y + 1)
    return rising + a * pt.log(a) + y * pt.log(mu) - (a + y) * pt.log(a + mu)


def fit_by_hand(logp, y):
    with pm.Model():
        pm.CustomDist("y", pm.HalfFlat("mu"), pm.HalfFlat("a"), logp=logp, observed=y)
        return ppmle.fit_mle()


@pytest.mark.parametrize("logp", [as_shares, as_logs])
def test_rounding_in_a_hand_written_density_fakes_no_maximum(logp):
    rng = np.random.default_rng(0)
    spread, tight = rng.negative_binomial(5, 0.1, 500), rng.binomial(6, 0.5, 500)
    fit = fit_by_hand(logp, spread)
    a, mu = float(fit.estimate["a"]), spread.mean()
    assert fit.status == "ok" and fit.estimate["mu"] == pytest.approx(mu)
    assert fit.loglik == pytest.approx(stats.nbinom.logpmf(spread, a, a / (a + mu)).sum())
    with pytest.warns(ppmle.FitWarning, match="a goes to infinity"):
        fit = fit_by_hand(logp, tight)
    assert fit.loglik == pytest.approx(stats.poisson.logpmf(tight, tight.mean()).sum(), abs=1e-3)


def test_the_supremum_is_extrapolated_where_rounding_hides_it():
    y = np.random.default_rng(0).binomial(100, 0.5, 5000)
    with pytest.warns(ppmle.FitWarning, match="rising as a goes to infinity"):
        fit = fit_by_hand(as_logs, y)
    assert fit.loglik == pytest.approx(stats.poisson.logpmf(y, y.mean()).sum(), abs=1e-3)
    assert fit.se()["mu"] == pytest.approx(np.sqrt(y.mean() / y.size), rel=1e-3)


def test_a_hurdle_model_reaches_its_poisson_limit():
    y = np.repeat([0, 1, 2, 3, 4], [30, 10, 25, 25, 10])
    with pm.Model(), pytest.warns(ppmle.FitWarning, match="rising as a goes to infinity"):
        psi, mu, a = pm.Uniform("psi"), pm.HalfFlat("mu"), pm.HalfFlat("a")
        pm.HurdleNegativeBinomial("y", psi=psi, mu=mu, alpha=a, observed=y)
        fit = ppmle.fit_mle()
    rate = optimize.brentq(lambda m: m / -np.expm1(-m) - y[30:].mean(), 1, 5)
    counts = stats.poisson.logpmf(y[30:], rate) - np.log(-np.expm1(-rate))
    assert fit.estimate["mu"] == pytest.approx(rate, rel=1e-5)
    assert fit.loglik == pytest.approx(counts.sum() + 30 * np.log(0.3) + 70 * np.log(0.7), abs=1e-5)


def test_a_limit_along_a_curve_keeps_what_is_constant_along_it():
    """A shifted gamma cannot lean to the left, so it becomes a normal."""
    y = 10 - np.random.default_rng(0).gamma(8, 1 / 3, 200)
    with pm.Model(), pytest.warns(ppmle.FitWarning, match="shift goes to minus infinity"):
        a, b, shift = pm.HalfFlat("a"), pm.HalfFlat("b"), pm.Flat("shift")
        pm.Deterministic("mean", shift + a / b)
        pm.Potential("y", pm.logp(pm.Gamma.dist(a, b), y - shift))
        fit = ppmle.fit_mle()
    assert fit.estimate["a"] == fit.estimate["b"] == np.inf and np.isnan(fit.se()["a"])
    assert fit.loglik == pytest.approx(stats.norm.logpdf(y, y.mean(), y.std()).sum(), abs=1e-3)
    assert fit.estimate["mean"] == pytest.approx(y.mean(), abs=1e-3)
    assert fit.se()["mean"] == pytest.approx(y.std() / np.sqrt(200), rel=1e-2)


def test_two_limits_at_once():
    """Neither group is overdispersed, and the first has no extra zeros."""
    first = np.repeat(np.arange(7), [9, 26, 29, 21, 10, 4, 1])
    y, second = (
        np.r_[first, np.repeat(np.arange(8), [40, 8, 14, 16, 12, 6, 3, 1])],
        np.arange(200) > 99,
    )
    with pm.Model(), pytest.warns(ppmle.FitWarning, match="no finite maximum"):
        mean = pt.exp(pm.Flat("a") + pm.Flat("b") * second)
        psi = 1 - pm.math.sigmoid(pm.Flat("zero_a") + pm.Flat("zero_b") * second)
        theta = pm.Exponential("theta", 0.1)
        pm.ZeroInflatedNegativeBinomial("y", psi=psi, mu=mean, alpha=theta, observed=y)
        table = ppmle.fit_mle().summary()
    assert table.estimate[["zero_a", "zero_b", "theta"]].tolist() == [-np.inf, np.inf, np.inf]
    assert table.loc["a", ["estimate", "se"]].tolist() == pytest.approx(
        [np.log(first.mean()), first.sum() ** -0.5], rel=1e-4
    )


def test_a_hierarchy_with_no_events_has_a_rate_of_zero():
    with pm.Model(), pytest.warns(ppmle.FitWarning):
        a, b = pm.HalfNormal("a", 3), pm.HalfNormal("b", 3)
        pm.Deterministic("rate", a / b)
        pm.Poisson("y", pm.Gamma("u", a, b, shape=8) * np.arange(1, 9), observed=np.zeros(8, int))
        fit = ppmle.fit_mle()
    assert fit.estimate["rate"] == 0 and fit.summary()["se"].isna().all()
    assert fit.loglik == pytest.approx(0, abs=1e-4)


def test_a_vast_shape_is_not_taken_for_infinity():
    y = np.random.default_rng(0).normal(0.3, 1e-5, 50)
    with pm.Model():
        pm.Beta("y", pm.HalfNormal("a", 3), pm.HalfNormal("b", 3), observed=y)
        fit = ppmle.fit_mle()
    assert fit.estimate["a"] == pytest.approx(0.3 * 0.21 / y.var(), rel=1e-3)


@pytest.mark.filterwarnings("ignore::ppmle.FitWarning")
def test_fewer_rows_than_predictors_are_fitted_exactly():
    with pm.Model():
        x, y = pm.Data("x", np.ones((1, 3))), pm.Data("values", np.ones(1))
        mean = x @ pm.Normal("b", 0, 3, shape=3) + pm.Normal("c", 0, 3)
        pm.Normal("y", mean, pm.HalfNormal("sigma", 3), observed=y)
        prepared = ppmle.prepare()
        for rng in map(np.random.default_rng, (2, 4, 9)):
            row = rng.normal(size=(1, 3)) * 10 ** rng.uniform(-1, 2, 3)
            pm.set_data({"x": row, "values": rng.normal(size=1) * 10 ** rng.uniform(-1, 3)})
            fit = ppmle.fit_mle(prepared)
            assert fit.status == "no_finite_maximum" and fit.loglik == np.inf
            assert fit.estimate["sigma"] == 0 and fit.estimate["b"].isnull().all()


def test_the_density_keeps_its_digits_at_every_shape():
    y = np.array([0, 3, 17])
    with pm.Model():
        pm.NegativeBinomial("y", mu=5.0, alpha=pm.HalfFlat("alpha"), observed=y)
        objective = ppmle.prepare().likelihood().objective()
    for alpha in (0.01, 999.0, 1001.0, 1e6, 9e7):
        rising = math.fsum(math.log((alpha + k) / (alpha + 5)) for n in y for k in range(n))
        rest = sum(n * math.log(5) - math.lgamma(n + 1) - alpha * math.log1p(5 / alpha) for n in y)
        assert objective.value(np.log([[alpha]]))[0] == pytest.approx(rising + rest, abs=1e-11)


@pytest.mark.parametrize("shape", [2.5, 4000.0])
def test_vectors_have_scipys_density(shape):
    counts, shares = np.array([[3, 0, 7], [4, 4, 2]]), np.array([0.2, 0.3, 0.5])
    points = np.array([[0.3, -1.0], [2.0, 0.5], [0.0, 0.1]])
    with pm.Model():
        free = pm.HalfFlat("shape")
        pm.DirichletMultinomial("counts", n=10, a=free * shares, observed=counts)
        pm.MvStudentT("points", nu=free, mu=np.zeros(2), scale=np.eye(2), observed=points)
        objective = ppmle.prepare().likelihood().objective()
    expected = stats.dirichlet_multinomial.logpmf(counts, shape * shares, 10).sum()
    expected += stats.multivariate_t.logpdf(points, np.zeros(2), df=shape).sum()
    assert objective.value(np.log([[shape]]))[0] == pytest.approx(expected, abs=1e-9)
