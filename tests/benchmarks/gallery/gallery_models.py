"""Models that are not built in, as varied as PyMC's example gallery. They were fixed before timing.

Each function declares a model in the enclosing context, on data of `size` times its usual size.
"""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from scipy.interpolate import BSpline
from scipy.special import expit

MODELS = {}


def listed(declare):
    MODELS[declare.__name__] = declare
    return declare


def build(name, size=1):
    with pm.Model() as model:
        MODELS[name](np.random.default_rng(0), size)
    return model


def design(rng, rows, columns):
    """An intercept and standard normal predictors."""
    return np.column_stack([np.ones(rows), rng.normal(size=(rows, columns - 1))])


# Generalised linear models


@listed
def logistic(rng, size):
    x = design(rng, 1000 * size, 8)
    y = rng.random(len(x)) < expit(x @ np.linspace(-1, 1, 8))
    pm.Bernoulli("y", logit_p=x @ pm.Normal("beta", 0, 2.5, shape=8), observed=y)


@listed
def negative_binomial(rng, size):
    x, exposure = design(rng, 800 * size, 4), rng.uniform(0.5, 2, 800 * size)
    y = rng.poisson(exposure * np.exp(x @ [1, 0.4, -0.3, 0]) * rng.gamma(2, 0.5, len(x)))
    mean = exposure * pm.math.exp(x @ pm.Normal("beta", 0, 2.5, shape=4))
    pm.NegativeBinomial("y", mu=mean, alpha=pm.Exponential("alpha", 0.2), observed=y)


@listed
def zero_inflated(rng, size):
    x = design(rng, 500 * size, 3)
    y = rng.poisson(np.exp(x @ [1, 0.5, -0.2])) * (rng.random(len(x)) < expit(x[:, :2] @ [1, 0.7]))
    present = pm.math.invlogit(x[:, :2] @ pm.Normal("gamma", 0, 2, shape=2))
    mean = pm.math.exp(x @ pm.Normal("beta", 0, 2, shape=3))
    pm.ZeroInflatedPoisson("y", psi=present, mu=mean, observed=y)


@listed
def robust_regression(rng, size):
    x = design(rng, 300 * size, 4)
    y = x @ [1, 2, -1, 0] + 0.7 * rng.standard_t(3, len(x))
    mean, sigma = x @ pm.Normal("beta", 0, 10, shape=4), pm.HalfNormal("sigma", 5)
    pm.StudentT("y", nu=pm.Gamma("nu", 2, 0.1), mu=mean, sigma=sigma, observed=y)


@listed
def beta_regression(rng, size):
    x = design(rng, 400 * size, 3)
    share = expit(x @ [-0.5, 0.6, 0.2])
    mean = pm.math.invlogit(x @ pm.Normal("beta", 0, 2.5, shape=3))
    y = rng.beta(12 * share, 12 * (1 - share))
    pm.Beta("y", mu=mean, nu=pm.Gamma("precision", 2, 0.1), observed=y)


@listed
def multinomial_logit(rng, size):
    x = design(rng, 600 * size, 3)
    utility = np.column_stack([np.zeros(len(x)), x @ rng.normal(0, 0.6, (3, 3))])
    y = (utility + rng.gumbel(size=utility.shape)).argmax(axis=1)
    others = x @ pm.Normal("beta", 0, 2.5, shape=(3, 3))
    logits = pt.concatenate([pt.zeros((len(x), 1)), others], axis=1)
    pm.Categorical("y", logit_p=logits, observed=y)


@listed
def ordinal(rng, size):
    x = rng.normal(size=(800 * size, 3))
    y = np.searchsorted([-1.5, -0.3, 0.6, 2], x @ [0.8, -0.5, 0.2] + rng.logistic(size=len(x)))
    ordered = pm.distributions.transforms.ordered
    cutpoints = pm.Normal("cutpoints", [-2, -1, 1, 2], 3, transform=ordered)
    eta = x @ pm.Normal("beta", 0, 2.5, shape=3)
    pm.OrderedLogistic("y", eta=eta, cutpoints=cutpoints, observed=y, compute_p=False)


# Survival


@listed
def censored_weibull(rng, size):
    x = design(rng, 700 * size, 4)
    failure = np.exp(x @ [1, 0.4, -0.3, 0.1]) * rng.weibull(1.5, len(x))
    time = np.minimum(failure, rng.exponential(6, len(x)))
    scale = pm.math.exp(x @ pm.Normal("beta", 0, 2.5, shape=4))
    latent = pm.Weibull.dist(pm.Gamma("shape", 2, 1), scale)
    pm.Censored(
        "y", latent, lower=None, upper=np.where(failure == time, np.inf, time), observed=time
    )


@listed
def piecewise_hazards(rng, size):
    treated = rng.integers(2, size=200 * size)
    failure = rng.exponential(4 * np.exp(0.5 * treated))
    time, edges = np.minimum(failure, rng.uniform(2, 12, treated.size)), np.arange(10.0)
    exposure = np.clip(time[:, None] - edges, 0, 1)
    died = (failure == time)[:, None] & (np.floor(time)[:, None] == edges)
    subject, interval = np.nonzero(exposure)
    hazard = pm.Gamma("hazard", 1, 1, shape=edges.size)[interval]
    risk = pm.math.exp(pm.Normal("beta", 0, 2.5) * treated[subject])
    pm.Poisson("y", exposure[subject, interval] * hazard * risk, observed=died[subject, interval])


# Mixtures


@listed
def normal_mixture(rng, size):
    component = rng.choice(3, 500 * size, p=[0.3, 0.5, 0.2])
    y = rng.normal(np.array([-4, 0, 5])[component], np.array([1, 0.8, 1.4])[component])
    means = pm.Normal("mu", [-3, 0, 3], 5, transform=pm.distributions.transforms.ordered)
    weights, sigma = pm.Dirichlet("w", np.ones(3)), pm.HalfNormal("sigma", 3, shape=3)
    pm.NormalMixture("y", w=weights, mu=means, sigma=sigma, observed=y)


@listed
def occupancy(rng, size):
    x = design(rng, 150 * size, 2)
    y = rng.binomial(5, 0.4 * (rng.random(len(x)) < expit(x @ [0.3, 1])))
    present = pm.Bernoulli("present", logit_p=x @ pm.Normal("beta", 0, 2, shape=2))
    pm.Binomial("y", 5, present * pm.Beta("detection", 1, 1), observed=y)


# Hierarchies


@listed
def varying_intercepts(rng, size):
    groups = 85 * size
    group, x = rng.integers(groups, size=900 * size), rng.integers(2, size=900 * size)
    y = rng.normal(1.5 + rng.normal(0, 0.35, groups)[group] - 0.7 * x, 0.75)
    level = pm.Normal("level", pm.Normal("mu", 0, 10), pm.Exponential("tau", 1), shape=groups)
    mean = level[group] + pm.Normal("beta", 0, 10) * x
    pm.Normal("y", mean, pm.Exponential("sigma", 1), observed=y)


@listed
def correlated_slopes(rng, size):
    groups = 50 * size
    group, x = np.repeat(np.arange(groups), 12), design(rng, 600 * size, 2)
    lines = rng.multivariate_normal([2, 1], [[1, 0.25], [0.25, 0.36]], groups)
    y = rng.normal((lines[group] * x).sum(axis=1), 0.8)
    factor, *_ = pm.LKJCholeskyCov("cov", n=2, eta=2, sd_dist=pm.Exponential.dist(1, shape=2))
    effects = pm.Normal("z", shape=(groups, 2)) @ factor.T
    mean = ((pm.Normal("beta", 0, 5, shape=2) + effects[group]) * x).sum(axis=1)
    pm.Normal("y", mean, pm.HalfNormal("sigma", 2), observed=y)


@listed
def poisson_hierarchy(rng, size):
    groups = 60 * size
    group, x = np.repeat(np.arange(groups), 5), design(rng, 300 * size, 3)
    y = rng.poisson(np.exp(x @ [1, 0.3, -0.2] + rng.normal(0, 0.5, groups)[group]))
    effects = pm.HalfNormal("tau", 1) * pm.Normal("z", shape=groups)
    eta = x @ pm.Normal("beta", 0, 2.5, shape=3) + effects[group]
    pm.Poisson("y", pm.math.exp(eta), observed=y)


@listed
def item_response(rng, size):
    people, items = 80 * size, 15
    person, item = np.divmod(np.arange(people * items), items)
    logit = 0.3 + rng.normal(0, 1.1, people)[person] - rng.normal(0, 0.8, items)[item]
    ability = pm.Normal("ability", 0, pm.HalfNormal("sd_ability", 2), shape=people)
    difficulty = pm.Normal("difficulty", 0, pm.HalfNormal("sd_difficulty", 2), shape=items)
    eta = pm.Normal("mu", 0, 2) + ability[person] - difficulty[item]
    pm.Bernoulli("y", logit_p=eta, observed=rng.random(person.size) < expit(logit))


# Gaussian processes and splines


def wiggly(rng, rows):
    x = np.sort(rng.uniform(0, 10, rows))
    return x, np.sin(1.3 * x) + 0.5 * np.cos(0.5 * x) + rng.normal(0, 0.3, rows)


@listed
def marginal_gp(rng, size):
    x, y = wiggly(rng, round(120 * size))
    amplitude, length = pm.HalfNormal("amplitude", 2), pm.Gamma("length", 2, 1)
    process = pm.gp.Marginal(cov_func=amplitude**2 * pm.gp.cov.Matern52(1, length))
    process.marginal_likelihood("y", x[:, None], y, sigma=pm.HalfNormal("sigma", 1))


@listed
def hilbert_space_gp(rng, size):
    x, y = wiggly(rng, 200 * size)
    amplitude, length = pm.HalfNormal("amplitude", 2), pm.InverseGamma("length", 5, 6)
    covariance = amplitude**2 * pm.gp.cov.Matern52(1, length)
    curve = pm.gp.HSGP(m=[25], c=1.5, cov_func=covariance).prior("f", x[:, None])
    pm.Normal("y", curve, pm.HalfNormal("sigma", 1), observed=y)


@listed
def spline(rng, size):
    x, y = wiggly(rng, 800 * size)
    knots = np.r_[[0] * 3, np.linspace(0, 10, 12), [10] * 3]
    basis = BSpline.design_matrix(x, knots, 3).toarray()
    mean = basis @ pm.Normal("w", 0, 3, shape=basis.shape[1])
    pm.Normal("y", mean, pm.Exponential("sigma", 1), observed=y)


# Series and differential equations


@listed
def autoregression(rng, size):
    y = np.zeros(400 * size)
    for t in range(2, y.size):
        y[t] = 0.3 + 0.6 * y[t - 1] - 0.25 * y[t - 2] + rng.normal(0, 0.8)
    rho, sigma = pm.Normal("rho", 0, 1, shape=3), pm.HalfNormal("sigma", 2)
    start = pm.Normal.dist(0, 5, shape=2)
    pm.AR("y", rho=rho, sigma=sigma, constant=True, init_dist=start, observed=y)


@listed
def local_level(rng, size):
    steps = 200 * size
    y = np.cumsum(rng.normal(0, 0.3, steps)) + rng.normal(0, 0.6, steps)
    drift, start = pm.HalfNormal("drift", 1), pm.Normal.dist(0, 5)
    level = pm.GaussianRandomWalk("level", sigma=drift, init_dist=start, shape=steps)
    pm.Normal("y", level, pm.HalfNormal("sigma", 1), observed=y)


@listed
def predator_and_prey(rng, size):
    """Lotka and Volterra's equations by the midpoint rule, seen at every fourth step."""
    steps, start = 120 * size, np.array([3.0, 1.0])

    def advance(state, rates, stack):
        def slope(s):
            return stack([s[0] * (rates[0] - rates[1] * s[1]), s[1] * (rates[2] * s[0] - rates[3])])

        return state + 12 / steps * slope(state + 6 / steps * slope(state))

    path = [start]
    for _ in range(steps):
        path.append(advance(path[-1], [0.9, 0.5, 0.4, 0.8], np.array))
    y = rng.lognormal(np.log(path[1::4]), 0.15)
    rates = pm.LogNormal("rates", np.log([1, 0.5, 0.5, 1]), 0.3)
    states = pytensor.scan(
        lambda state, rates: advance(state, rates, pt.stack),
        outputs_info=[pt.as_tensor(start)],
        non_sequences=[rates],
        n_steps=steps,
        return_updates=False,
    )
    pm.LogNormal("y", pt.log(states[::4]), pm.HalfNormal("sigma", 0.5), observed=y)


# Missing data, and a nonlinear mean


@listed
def missing_predictor(rng, size):
    x = rng.normal(1, 1.5, 250 * size)
    y = rng.normal(0.5 + 0.8 * x, 1)
    seen = np.ma.masked_where(rng.random(x.size) < 0.15, x)
    filled = pm.Normal("x", pm.Normal("x_mean", 0, 5), pm.HalfNormal("x_sd", 5), observed=seen)
    mean = pm.Normal("a", 0, 5) + pm.Normal("b", 0, 5) * filled
    pm.Normal("y", mean, pm.HalfNormal("sigma", 5), observed=y)


@listed
def dose_response(rng, size):
    dose = np.tile(np.geomspace(0.1, 100, 10), 8 * size)
    y = rng.normal(2 + 10 / (1 + (4 / dose) ** 1.3), 1)
    half, hill = pm.LogNormal("half", 1, 1.5), pm.LogNormal("hill", 0, 0.5)
    mean = pm.Normal("floor", 0, 10) + pm.Normal("rise", 0, 20) / (1 + (half / dose) ** hill)
    pm.Normal("y", mean, pm.HalfNormal("sigma", 3), observed=y)
