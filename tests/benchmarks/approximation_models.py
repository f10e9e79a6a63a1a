"""The models on which `approximate` is measured. All but `HARD` were fixed before it first ran."""

import numpy as np
import pymc as pm
from ppmle.models.challenger import example_data
from scipy.special import expit


def challenger(rng):
    flights = example_data()
    x = flights["temperature"].to_numpy(float) - 70
    eta = pm.Normal("level", 0, 10) + pm.Normal("slope", 0, 1) * x
    pm.Bernoulli("y", logit_p=eta, observed=flights["failure"].to_numpy())


def small_logistic(rng):
    x = np.column_stack([np.ones(30), rng.normal(size=(30, 5))])
    y = rng.random(30) < expit(x @ [-0.5, 1.5, -1, 0.5, 0, 0])
    pm.Bernoulli("y", logit_p=x @ pm.Normal("beta", 0, 5, shape=6), observed=y)


def negative_binomial(rng):
    x = rng.normal(size=25)
    y = rng.poisson(np.exp(1 + 0.5 * x) * rng.gamma(2, 0.5, 25))
    mean = pm.math.exp(pm.Normal("a", 0, 5) + pm.Normal("b", 0, 5) * x)
    pm.NegativeBinomial("y", mu=mean, alpha=pm.Exponential("alpha", 0.1), observed=y)


def gamma_shape(rng):
    shape, rate = pm.HalfNormal("shape", 10), pm.HalfNormal("rate", 10)
    pm.Gamma("y", shape, rate, observed=rng.gamma(2, 1, 8))


def robust_regression(rng):
    x = rng.normal(size=30)
    mean = pm.Normal("a", 0, 10) + pm.Normal("b", 0, 10) * x
    nu, sigma = pm.Gamma("nu", 2, 0.1), pm.HalfCauchy("sigma", 2)
    pm.StudentT("y", nu=nu, mu=mean, sigma=sigma, observed=1 + x + rng.standard_t(2, 30))


def censored_weibull(rng):
    life = pm.Weibull.dist(pm.HalfNormal("shape", 5), pm.LogNormal("scale", 0, 2))
    pm.Censored("y", life, None, 0.8, observed=np.minimum(rng.weibull(1.5, 20), 0.8))


def mixture(rng):
    y = rng.normal(np.where(rng.random(80) < 0.35, -1.5, 1.5), 1)
    ordered = pm.distributions.transforms.ordered
    means = pm.Normal("means", 0, 3, shape=2, transform=ordered, initval=[-1, 1])
    weights, sds = pm.Dirichlet("weights", [2, 2]), pm.LogNormal("sds", 0, 0.5, shape=2)
    pm.NormalMixture("y", weights, means, sds, observed=y)


def eight_schools(rng):
    z = pm.Normal("z", shape=8)
    theta = pm.Deterministic("theta", pm.Normal("mu", 0, 5) + pm.HalfCauchy("tau", 5) * z)
    se = [15.0, 10, 16, 11, 9, 11, 10, 18]
    pm.Normal("y", theta, se, observed=[28.0, 8, -3, 7, -1, 1, 18, 12])


def _intercepts(rng, groups, each, level, sd):
    """A linear predictor's true values, and its graph."""
    group, x = np.arange(groups).repeat(each), rng.normal(size=groups * each)
    u = pm.Deterministic("u", pm.HalfNormal("tau", 2) * pm.Normal("z", shape=groups))
    true = level + 0.5 * x + rng.normal(0, sd, groups)[group]
    return true, pm.Normal("a", 0, 3) + pm.Normal("b", 0, 3) * x + u[group]


def sparse_counts(rng):
    true, eta = _intercepts(rng, 50, 2, -1.0, 1.2)
    pm.Poisson("y", pm.math.exp(eta), observed=rng.poisson(np.exp(true)))


def binary_triples(rng):
    true, eta = _intercepts(rng, 60, 3, -0.5, 1.5)
    pm.Bernoulli("y", logit_p=eta, observed=rng.random(true.size) < expit(true))


def correlated_slopes(rng):
    group, x = np.arange(20).repeat(8), rng.normal(size=160)
    true = rng.multivariate_normal([0.3, 0.4], [[0.5, 0.2], [0.2, 0.25]], 20)
    root = pm.LKJCholeskyCov("cov", n=2, eta=2, sd_dist=pm.HalfNormal.dist(1))[0]
    u = pm.Normal("beta", 0, 3, shape=2) + pm.Normal("z", shape=(20, 2)) @ root.T
    y = rng.poisson(np.exp(true[group, 0] + true[group, 1] * x))
    pm.Poisson("y", pm.math.exp(u[group, 0] + u[group, 1] * x), observed=y)


def crossed_binary(rng):
    person, item = np.indices((25, 12)).reshape(2, -1)
    true = 0.3 + rng.normal(0, 1.2, 25)[person] + rng.normal(0, 0.8, 12)[item]
    eta = pm.Normal("a", 0, 3)
    for name, index in (("person", person), ("item", item)):
        eta += pm.HalfNormal(f"sd_{name}", 2) * pm.Normal(name, shape=len(set(index)))[index]
    pm.Bernoulli("y", logit_p=eta, observed=rng.random(true.size) < expit(true))


def random_walk(rng, steps=100, sd=0.25, level=0.7):
    true = rng.normal(0, sd, steps).cumsum()
    first = pm.Normal.dist(0, 5)
    h = pm.GaussianRandomWalk("h", 0, pm.HalfNormal("step"), init_dist=first, shape=steps)
    pm.Poisson("y", pm.math.exp(h), observed=rng.poisson(np.exp(true - true.mean() + level)))


def _field(rng, side):
    path = np.eye(side, k=1, dtype=int) + np.eye(side, k=-1, dtype=int)
    W = np.kron(path, np.eye(side, dtype=int)) + np.kron(np.eye(side, dtype=int), path)
    precisions, axes = np.linalg.eigh(np.diag(W.sum(1)) - W)
    true = axes[:, 1:] @ (rng.normal(size=len(W) - 1) / np.sqrt(precisions[1:]))
    return true, pm.Normal("a", 0, 3) + pm.HalfNormal("tau") * pm.ICAR("field", W=W)


def disease_map(rng):
    true, eta = _field(rng, 8)
    eta += pm.HalfNormal("sigma") * pm.Normal("noise", shape=64)
    y = rng.poisson(np.exp(0.7 + 0.8 * true + rng.normal(0, 0.3, 64)))
    pm.Poisson("y", pm.math.exp(eta), observed=y)


def latent_gp(rng):
    x = np.linspace(0, 10, 25)
    kernel = pm.HalfNormal("amplitude", 2) ** 2 * pm.gp.cov.Matern52(1, pm.Gamma("length", 4, 2))
    f = pm.gp.Latent(cov_func=kernel).prior("f", x[:, None])
    pm.Binomial("y", 4, logit_p=f, observed=rng.binomial(4, expit(1.5 * np.sin(x))))


def stochastic_volatility(rng):
    true = np.zeros(200)
    for t in range(1, 200):
        true[t] = 0.9 * true[t - 1] + rng.normal(0, 0.5)
    rho, first = pm.Beta("rho", 10, 2), pm.Normal.dist(0, 1)
    h = pm.AR("h", rho[None], pm.HalfNormal("step"), init_dist=first, ar_order=1, shape=200)
    sd = pm.math.exp((pm.Normal("level", 0, 3) + h) / 2)
    pm.Normal("y", 0, sd, observed=rng.normal(0, np.exp(true / 2)))


def many_groups(rng):
    true, eta = _intercepts(rng, 1500, 3, -0.5, 0.8)
    pm.Poisson("y", pm.math.exp(eta), observed=rng.poisson(np.exp(true)))


def long_walk(rng):
    random_walk(rng, 1000, 0.1, 1.5)


def large_field(rng):
    true, eta = _field(rng, 32)
    pm.Poisson("y", pm.math.exp(eta), observed=rng.poisson(np.exp(1 + 0.7 * true)))


def sparse_crossed(rng):
    person, item = np.arange(200).repeat(2), rng.integers(15, size=400)
    true = -0.5 + rng.normal(0, 2, 200)[person] + rng.normal(0, 1, 15)[item]
    eta = pm.Normal("a", 0, 3)
    for name, index, count in (("person", person, 200), ("item", item, 15)):
        eta += pm.HalfNormal(f"sd_{name}", 2) * pm.Normal(name, shape=count)[index]
    pm.Bernoulli("y", logit_p=eta, observed=rng.random(true.size) < expit(true))


def binary_slopes(rng):
    group, x = np.arange(150).repeat(5), rng.normal(size=750)
    true = rng.normal([0, 1], [1.5, 1], (150, 2))
    u = pm.Normal("beta", 0, 3, shape=2) + pm.HalfNormal("sd", 2, shape=2) * pm.Normal(
        "z", shape=(150, 2)
    )
    y = rng.random(750) < expit(true[group, 0] + true[group, 1] * x)
    pm.Bernoulli("y", logit_p=u[group, 0] + u[group, 1] * x, observed=y)


def rare_disease(rng):
    true, eta = _field(rng, 14)
    eta += pm.HalfNormal("sigma") * pm.Normal("noise", shape=196)
    y = rng.poisson(np.exp(-1.5 + true + rng.normal(0, 0.8, 196)))
    pm.Poisson("y", pm.math.exp(eta), observed=y)


def horseshoe(rng):
    x = rng.normal(size=(40, 10))
    scales = pm.HalfCauchy("tau", 0.3) * pm.HalfCauchy("local", 1, shape=10)
    beta = pm.Deterministic("beta", scales * pm.Normal("z", shape=10))
    pm.Normal("y", x @ beta, pm.HalfNormal("sigma"), observed=x[:, 0] + rng.normal(size=40))


def outlying_groups(rng):
    true = np.r_[rng.normal(0, 0.5, 18), 4, -5]
    u = pm.StudentT("u", nu=2, mu=pm.Normal("mu", 0, 5), sigma=pm.Gamma("tau", 3, 5), shape=20)
    pm.Normal("y", u, 1, observed=true + rng.normal(size=20))


def gamma_frailty(rng):
    shape, group = pm.Gamma("shape", 2, 1), np.arange(40).repeat(2)
    rate = pm.LogNormal("rate", 0, 2) * pm.Gamma("frailty", shape, shape, shape=40)[group]
    pm.Poisson("y", rate, observed=rng.poisson(rng.gamma(0.7, 1 / 0.7, 40)[group]))


def wide_logistic(rng):
    x = rng.normal(size=(120, 40))
    y = rng.random(120) < expit(x @ rng.normal(0, 0.4, 40))
    pm.Bernoulli("y", logit_p=x @ pm.Normal("beta", 0, 2, shape=40), observed=y)


PLAIN = (
    *(challenger, small_logistic, negative_binomial, gamma_shape, robust_regression),
    *(censored_weibull, mixture),
)
HIERARCHICAL = (
    *(eight_schools, sparse_counts, binary_triples, correlated_slopes, crossed_binary),
    *(random_walk, disease_map, latent_gp, stochastic_volatility),
)
LARGE = many_groups, long_walk, large_field  # 1,000 effects or more
# Written after the method, to strain it and to try its warnings.
HARD = (
    *(sparse_crossed, binary_slopes, rare_disease, horseshoe, outlying_groups, gamma_frailty),
    wide_logistic,
)
MODELS = {declare.__name__: declare for declare in PLAIN + HIERARCHICAL + LARGE + HARD}


def build(name):
    with pm.Model() as model:
        MODELS[name](np.random.default_rng(15))
    return model
