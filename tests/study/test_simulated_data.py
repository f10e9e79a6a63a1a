"""Simulated responses follow the declared distribution, judged against SciPy's."""

import numpy as np
import pymc as pm
import pymc.dims as pmd
import pytest
from scipy import special, stats

import ppmle
from ppmle.bridge.simulation import responses
from ppmle.bridge.simulation.responses import draw_responses, simulate_data

X = np.linspace(-1, 1, 12)
ROW_CHOICES = {
    "own": None,
    "vector": np.array([0, 0, 0, 11, 11, 5, 3]),
    "matrix": np.random.default_rng(0).integers(12, size=(1500, 30)),
}


def draw(model, truth, count=1500, rows=None, **roles):
    density = ppmle.prepare(model, **roles).likelihood()
    return draw_responses(density, density.start(truth), count, np.random.default_rng(1), rows=rows)


def assert_uniform(shares):
    assert stats.kstest(np.ravel(shares), "uniform").pvalue > 1e-3


def assert_rate(events, chances):
    """Each row's events, not only their total, must follow that row's chance."""
    chances = np.broadcast_to(chances, events.shape)
    for chance in np.unique(chances):
        seen = events[chances == chance]
        assert stats.binomtest(int(seen.sum()), seen.size, chance).pvalue > 1e-4


def predictor(rows):
    return X if rows is None else X[rows]


@pytest.fixture(params=ROW_CHOICES)
def rows(request):
    return ROW_CHOICES[request.param]


def test_censored_draws_pile_up_at_the_limit(rows):
    with pm.Model() as model:
        latent = pm.Normal.dist(pm.Normal("b") * X, 1)
        pm.Censored("y", latent, lower=0, upper=None, observed=np.abs(X))
    (y,) = draw(model, {"b": 1.5}, rows=rows)
    mean = np.broadcast_to(1.5 * predictor(rows), y.shape)
    assert_rate(y == 0, stats.norm.cdf(-mean))
    assert_uniform((stats.norm.sf(y - mean) / stats.norm.sf(-mean))[y > 0])


@pytest.mark.parametrize("family", ["inverse cdf", "rejection"])
def test_truncated_draws(family):
    rows = ROW_CHOICES["matrix"][:200]
    with pm.Model() as model:
        rate = pm.math.exp(pm.Normal("b") * X)
        base = pm.Exponential.dist(rate) if family == "inverse cdf" else pm.Gamma.dist(1.0, rate)
        pm.Truncated("y", base, lower=0.2, upper=3, observed=1.5 + X)
    (y,) = draw(model, {"b": 0.7}, 200, rows)
    cdf = stats.expon(scale=np.exp(-0.7 * X[rows])).cdf
    assert_uniform((cdf(y) - cdf(0.2)) / (cdf(3) - cdf(0.2)))


def test_ordered_draws(rows):
    with pm.Model() as model:
        ordered = pm.distributions.transforms.ordered
        cuts = pm.Normal("cuts", [-1, 1], 1, transform=ordered)
        pm.OrderedLogistic("y", pm.Normal("b") * X, cuts, observed=np.arange(12) % 3)
    (y,) = draw(model, {"b": 2.0, "cuts": [-0.5, 1.0]}, rows=rows)
    assert_rate(y <= 0, special.expit(-0.5 - 2 * predictor(rows)))
    assert_rate(y <= 1, special.expit(1.0 - 2 * predictor(rows)))


def test_zero_inflated_draws(rows):
    with pm.Model() as model:
        mean = pm.math.exp(pm.Normal("b") * X)
        pm.ZeroInflatedPoisson("y", pm.Beta("psi", 1, 1), mean, observed=np.arange(12) % 3)
    (y,) = draw(model, {"b": 1.0, "psi": 0.7}, rows=rows)
    mean = np.exp(predictor(rows))
    assert_rate(y == 0, 0.3 + 0.7 * np.exp(-mean))
    assert_rate(y == 2, 0.7 * stats.poisson.pmf(2, mean))


def test_mixture_draws_are_independent_across_rows_and_sets():
    with pm.Model() as model:
        pm.NormalMixture("y", [0.3, 0.7], pm.Normal("mu", shape=2), 1.0, observed=X)
    (y,) = draw(model, {"mu": [-2, 2]}, 500, np.arange(31) % 12)
    assert_uniform(0.3 * stats.norm.cdf(y + 2) + 0.7 * stats.norm.cdf(y - 2))
    assert np.unique(y).size == y.size
    assert y.mean(axis=1).var() == pytest.approx((1 + 16 * 0.21) / 31, rel=0.2)


def test_multivariate_draws_with_as_many_rows_as_columns():
    cov = np.array([[1, 0.8, 0], [0.8, 2, -0.5], [0, -0.5, 1]])
    with pm.Model() as model:
        pm.MvNormal("y", pm.Normal("mu", shape=3), cov, observed=np.eye(3))
    (y,) = draw(model, {"mu": [1, 2, 3]})
    assert y.shape == (1500, 3, 3)
    assert_uniform(
        stats.chi2.cdf(((y - [1, 2, 3]) @ np.linalg.inv(cov) * (y - [1, 2, 3])).sum(2), 3)
    )


@pytest.mark.parametrize("censored", [False, True])
def test_a_variable_that_feeds_another_is_drawn_first(censored):
    with pm.Model() as model:
        d = pm.Bernoulli("d", pm.Beta("p", 1, 1), observed=X > 0)
        arguments = pm.Normal("mu"), 1.0 + 4 * d
        if censored:
            pm.Censored("y", pm.Normal.dist(*arguments), lower=-99, upper=99, observed=X)
        else:
            pm.Normal("y", *arguments, observed=X)
    d, y = draw(model, {"p": 0.2, "mu": 3.0}, 100, np.arange(30) % 12)
    assert_rate(d == 1, 0.2)
    assert_uniform(stats.norm.cdf(y, 3, 1 + 4 * d))


def test_missing_responses_stay_missing():
    seen = np.arange(12) % 4 > 0
    with pm.Model() as model, pytest.warns(pm.exceptions.ImputationWarning):
        pm.Normal("y", pm.Normal("b") * X, 1, observed=np.where(seen, X, np.nan))
    (y,) = draw(model, {"b": 5.0})
    assert_uniform(stats.norm.cdf(y, 5 * X[seen]))


def test_a_row_of_weight_k_becomes_k_independent_rows():
    weights = np.arange(12) % 4
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("b") * X, 1, observed=X)
    density = ppmle.prepare(model, weights=weights).likelihood()
    data, _ = simulate_data(density, density.start({"b": 5.0}), 500, np.random.default_rng(2))
    assert_uniform(stats.norm.cdf(data.responses[0], 5 * np.repeat(X, weights)))
    assert np.unique(data.responses[0]).size == 500 * weights.sum()
    assert data.weights == (None,)


def test_rows_are_right_when_the_pool_is_drawn_in_blocks(monkeypatch):
    monkeypatch.setattr(responses, "_POOL_ENTRIES", 600)
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("b") * X, 1, observed=X)
    rows = ROW_CHOICES["matrix"][:100]
    (y,) = draw(model, {"b": 9.0}, 100, rows)
    assert_uniform(stats.norm.cdf(y, 9 * X[rows]))
    assert np.unique(y).size == y.size


def test_an_autoregression_is_drawn_whole():
    with pm.Model() as model:
        start = pm.Normal.dist(0, 1)
        pm.AR("y", pm.Normal("rho", shape=1), 0.5, init_dist=start, observed=X)
    (y,) = draw(model, {"rho": [0.8]})
    assert_uniform(stats.norm.cdf(y[:, 1:], 0.8 * y[:, :-1], 0.5))
    with pytest.raises(ppmle.ModelError, match="not independent rows"):
        draw(model, {"rho": [0.8]}, rows=np.arange(5))


def test_a_model_written_with_named_dims():
    with pm.Model(coords={"obs": range(12)}) as model:
        x = pmd.Data("x", X, dims="obs")
        pmd.Normal("y", pmd.Normal("b") * x, 1.0, observed=pmd.as_xtensor(X, dims=("obs",)))
    (y,) = draw(model, {"b": 5.0}, 200)
    assert_uniform(stats.norm.cdf(y, 5 * X))


def test_a_users_sampler_that_ignores_size_is_called_for_each_data_set():
    def logp(value, mean):
        return -0.5 * (value - mean) ** 2

    def random(mean, rng=None, size=None):
        return rng.normal(mean)

    with pm.Model() as model:
        pm.CustomDist("y", pm.Normal("b") * X, logp=logp, random=random, observed=X)
    (y,) = draw(model, {"b": 5.0}, 200)
    assert_uniform(stats.norm.cdf(y, 5 * X))


def test_models_that_cannot_be_drawn_from_say_why():
    with pm.Model() as custom:
        pm.CustomDist("y", pm.Normal("b"), logp=lambda y, b: -((y - b) ** 2), observed=X)
    with pytest.raises(ppmle.ModelError, match="y has a density but no sampler"):
        draw(custom, {})
    with pm.Model() as potential:
        pm.Potential("terms", -((X - pm.Normal("b")) ** 2))
    with pytest.raises(ppmle.ModelError, match="Potential terms"):
        draw(potential, {})
    with pm.Model() as negative:
        pm.Normal("y", 0, pm.Normal("sd", 1), observed=X)
    with pytest.raises(ppmle.ModelError, match="values that its distribution allows"):
        draw(negative, {"sd": -1.0})


def shifted(mu, size):
    return 2 * pm.Normal.dist(mu, 0.5, size=size)


@pytest.mark.parametrize(
    "declare",
    [
        lambda mu, y: pm.CustomDist("y", mu, dist=shifted, observed=y),
        lambda mu, y: pm.Censored("y", pm.CustomDist.dist(mu, dist=shifted), -99, 99, observed=y),
        lambda mu, y: pm.Truncated("y", pm.CustomDist.dist(mu, dist=shifted), -99, 99, observed=y),
        lambda mu, y: pm.Mixture(
            "y", [0.5, 0.5], [pm.CustomDist.dist(mu, dist=shifted) for _ in "ab"], observed=y
        ),
    ],
)
def test_a_custom_distribution_is_drawn_at_the_truth_and_not_from_the_prior(declare):
    x = np.linspace(1, 2, 50)
    with pm.Model() as model:
        declare(pm.Normal("b", -5, 1) * pm.Data("x", x), 6 * x)
    study = ppmle.simulate(model.copy(), truth={"b": 3.0}, reps=200, lr_tests=0, random_seed=1)
    row, sd = study.summary().iloc[0], 0.5 / np.linalg.norm(x)
    assert abs(row["bias"]) < 0.3 * sd and row["sd"] == pytest.approx(sd, rel=0.2)
