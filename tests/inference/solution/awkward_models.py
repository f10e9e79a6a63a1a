"""Models whose maximum-likelihood answer is known from elsewhere and is easy to get wrong.

No answer comes from PyMC or ppmle: each is a closed form, a linear programme or a SciPy search
on SciPy's own densities.
"""

from dataclasses import dataclass, field

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.compile.ops import wrap_py
from scipy import optimize, special, stats

CASES = {}


@dataclass
class Case:
    model: pm.Model
    status: str
    estimate: dict
    se: dict = field(default_factory=dict)  # NaN where it must be withheld
    loglik: float | None = None


def case(build):
    CASES[build.__name__] = build
    return build


def reference(model, loglik, **starts):
    """A regular case, by Nelder-Mead from a good start and differences for the curvature."""

    def loss(x):
        with np.errstate(all="ignore"):
            value = loglik(*x)
        return -value if np.isfinite(value) else np.inf

    x = np.array(list(starts.values()), float)
    for _ in range(3):
        x = optimize.minimize(loss, x, method="Nelder-Mead", tol=1e-11).x
    steps = np.diag(3e-4 * np.maximum(np.abs(x), 0.1))
    bends = [
        [loss(x + a + b) - loss(x + a - b) - loss(x - a + b) + loss(x - a - b) for b in steps]
        for a in steps
    ]
    se = np.sqrt(np.diag(np.linalg.inv(bends / (4 * np.outer(steps.sum(0), steps.sum(0))))))
    named = [dict(zip(starts, values, strict=True)) for values in (x, se)]
    return Case(model, "ok", *named, -loss(x))


@case
def pareto_minimum():
    y = 3e4 * (1 + np.random.default_rng(1).pareto(2.5, 60))
    with pm.Model() as model:
        pm.Pareto("y", pm.Gamma("alpha", 2, 1), pm.HalfNormal("m", 1e5), observed=y)
    alpha = 1 / np.log(y / y.min()).mean()
    se = {"m": np.nan, "alpha": alpha / np.sqrt(y.size)}
    loglik = stats.pareto.logpdf(y, alpha, scale=y.min()).sum()
    return Case(model, "nonregular", {"m": y.min(), "alpha": alpha}, se, loglik)


@case
def uniform_both_ends_far_away():
    y = np.random.default_rng(2).uniform(5000, 5003, 40)
    with pm.Model() as model:
        pm.Uniform("y", pm.Normal("low", 0, 1), pm.Normal("high", 1, 1), observed=y)
    estimate, se = {"low": y.min(), "high": y.max()}, {"low": np.nan, "high": np.nan}
    return Case(model, "nonregular", estimate, se, -y.size * np.log(np.ptp(y)))


@case
def frontier_with_exponential_errors():
    rng = np.random.default_rng(3)
    x = np.column_stack([np.ones(50), rng.uniform(0, 10, 50), rng.normal(size=50)])
    y = x @ [2.0, 0.7, -1.0] + rng.exponential(0.5, 50)
    with pm.Model() as model:
        floor, rate = x @ pm.Normal("beta", 0, 5, shape=3), pm.HalfNormal("rate", 5)
        pm.CustomDist("y", floor, rate, observed=y, dist=_shifted_exponential)
    beta = optimize.linprog(-x.sum(axis=0), A_ub=x, b_ub=y, bounds=(None, None)).x
    rate = 1 / (y - x @ beta).mean()
    se = {"beta": np.nan, "rate": rate / np.sqrt(50)}
    return Case(model, "nonregular", {"beta": beta, "rate": rate}, se, 50 * (np.log(rate) - 1))


def _shifted_exponential(floor, rate, size):
    return floor + pm.Exponential.dist(rate, size=size)


@case
def quantile_regression():
    rng, q = np.random.default_rng(4), 0.9
    x = np.column_stack([np.ones(80), np.arange(1940, 2020), rng.normal(size=80)])
    y = x @ [-50.0, 0.03, 1.0] + rng.standard_t(3, 80)
    with pm.Model() as model:
        mu = x @ pm.Normal("beta", 0, 5, shape=3)
        pm.AsymmetricLaplace("y", mu=mu, b=pm.HalfNormal("b", 5), q=q, observed=y)
    cost = np.r_[np.zeros(3), np.full(80, q), np.full(80, 1 - q)]
    bounds = [(None, None)] * 3 + [(0, None)] * 160
    beta = optimize.linprog(cost, A_eq=np.c_[x, np.eye(80), -np.eye(80)], b_eq=y, bounds=bounds).x
    return Case(model, "nonregular", {"beta": beta[:3]}, {"beta": np.nan})


@case
def median_of_an_even_sample():
    y = np.random.default_rng(5).laplace(-40, 3, 30)
    with pm.Model() as model:
        pm.Laplace("y", pm.Normal("mu", 0, 10), pm.HalfNormal("b", 5), observed=y)
    b = np.abs(y - np.median(y)).mean()
    se = {"mu": np.nan, "b": b / np.sqrt(30)}
    return Case(model, "nonregular", {"mu": np.median(y), "b": b}, se, -30 * (np.log(2 * b) + 1))


@case
def triangular_mode():
    y = np.random.default_rng(6).triangular(0, 0.3, 1, 40)
    with pm.Model() as model:
        pm.Triangular("y", lower=0, c=pm.Beta("c", 8, 2), upper=1, observed=y)
    heights = [stats.triang.logpdf(y, c).sum() for c in y]
    return Case(model, "nonregular", {"c": y[np.argmax(heights)]}, {"c": np.nan}, max(heights))


@case
def step_change_point():
    t = np.arange(1900.0, 1980.0)
    y = np.random.default_rng(7).poisson(np.where(t < 1921, 3.5, 1.2))
    with pm.Model() as model:
        before, after = pm.Exponential("before", 1), pm.Exponential("after", 1)
        rate = pm.math.switch(t < pm.Uniform("change", 1900, 1979), before, after)
        pm.Poisson("y", rate, observed=y)
    heights = [
        sum(stats.poisson.logpmf(part, part.mean()).sum() for part in (y[:k], y[k:]))
        for k in range(1, 80)
    ]
    k = 1 + np.argmax(heights)
    estimate = {"before": y[:k].mean(), "after": y[k:].mean()}
    return Case(model, "nonregular", estimate, {"change": np.nan}, max(heights))


@case
def empty_category():
    counts = np.array([12, 0, 30, 8])
    with pm.Model() as model:
        pm.Categorical("y", pm.Dirichlet("p", np.ones(4)), observed=np.repeat(range(4), counts))
    p = counts / 50
    se = np.where(p > 0, np.sqrt(p * (1 - p) / 50), np.nan)
    return Case(model, "boundary", {"p": p}, {"p": se}, special.xlogy(counts, p).sum())


@case
def no_excess_zeros():
    y = np.repeat([0, 1, 2, 3, 4, 5], [3, 12, 15, 11, 6, 3])
    with pm.Model() as model:
        pm.ZeroInflatedPoisson("y", pm.Beta("psi", 2, 2), pm.Gamma("mu", 2, 1), observed=y)
    se = {"psi": np.nan, "mu": np.sqrt(y.mean() / y.size)}
    loglik = stats.poisson.logpmf(y, y.mean()).sum()
    return Case(model, "boundary", {"psi": 1.0, "mu": y.mean()}, se, loglik)


@case
def beta_binomial_without_overdispersion():
    y = np.repeat([4, 5, 6, 7, 8], [4, 9, 14, 9, 4])
    with pm.Model() as model:
        a, b = pm.HalfNormal("a", 5), pm.HalfNormal("b", 5)
        pm.Deterministic("mean", a / (a + b))
        pm.BetaBinomial("y", alpha=a, beta=b, n=20, observed=y)
    se = {"a": np.nan, "mean": np.sqrt(0.3 * 0.7 / 800)}
    estimate = {"a": np.inf, "b": np.inf, "mean": 0.3}
    return Case(model, "no_finite_maximum", estimate, se, stats.binom.logpmf(y, 20, 0.3).sum())


@case
def student_t_on_light_tails():
    y = np.random.default_rng(8).uniform(-1, 3, 300)
    with pm.Model() as model:
        nu, mu, sigma = pm.Gamma("nu", 2, 0.1), pm.Normal("mu", 0, 5), pm.HalfNormal("sigma", 5)
        pm.StudentT("y", nu=nu, mu=mu, sigma=sigma, observed=y)
    estimate = {"nu": np.inf, "mu": y.mean(), "sigma": y.std()}
    se = {"nu": np.nan, "mu": y.std() / np.sqrt(300), "sigma": y.std() / np.sqrt(600)}
    return Case(
        model, "no_finite_maximum", estimate, se, stats.norm(y.mean(), y.std()).logpdf(y).sum()
    )


@case
def poisson_reference_group_of_zeros():
    group = np.repeat(range(3), 6)
    y = np.r_[np.zeros(6, int), [2, 4, 1, 3, 5, 2], [7, 9, 6, 8, 11, 5]]
    with pm.Model() as model:
        level, shift = pm.Normal("level", 0, 5), pm.Normal("shift", 0, 5, shape=2)
        pm.Deterministic("contrast", shift[1] - shift[0])
        pm.Poisson("y", pm.math.exp(level + np.eye(3)[group, 1:] @ shift), observed=y)
    estimate = {"level": -np.inf, "shift": np.inf, "contrast": np.log(46 / 17)}
    se = {"level": np.nan, "contrast": np.sqrt(1 / 46 + 1 / 17)}
    loglik = stats.poisson.logpmf(y, np.array([0, 17 / 6, 46 / 6])[group]).sum()
    return Case(model, "no_finite_maximum", estimate, se, loglik)


@case
def one_group_fits_exactly():
    y = np.r_[np.random.default_rng(9).lognormal(1, 0.5, 25), 4.0, 4.0]
    group, logs = np.repeat([0, 1], [25, 2]), np.log(y[:25])
    with pm.Model() as model:
        mu, sigma = pm.Normal("mu", 0, 5, shape=2), pm.HalfNormal("sigma", 2, shape=2)
        pm.LogNormal("y", mu[group], sigma[group], observed=y)
    estimate = {"mu": [logs.mean(), np.log(4)], "sigma": [logs.std(), 0]}
    se = {"mu": [logs.std() / 5, np.nan], "sigma": [logs.std() / np.sqrt(50), np.nan]}
    return Case(model, "no_finite_maximum", estimate, se, np.inf)


@case
def product_of_two_probabilities():
    with pm.Model() as model:
        present, seen = pm.Beta("present", 2, 2), pm.Beta("seen", 2, 2)
        pm.Binomial("y", 50, pm.Deterministic("both", present * seen), observed=[18, 22])
    estimate = {"present": np.nan, "seen": np.nan, "both": 0.4}
    se = {"seen": np.nan, "both": np.sqrt(0.24 / 100)}
    return Case(model, "not_identified", estimate, se, stats.binom.logpmf([18, 22], 50, 0.4).sum())


@case
def softmax_without_a_reference():
    counts = np.array([20, 50, 30])
    with pm.Model() as model:
        p = pm.Deterministic("p", pm.math.softmax(pm.Normal("eta", 0, 2, shape=3)))
        pm.Multinomial("y", 100, p, observed=counts)
    p = counts / 100
    se = {"eta": np.nan, "p": np.sqrt(p * (1 - p) / 100)}
    return Case(model, "not_identified", {"eta": np.nan, "p": p}, se)


@case
def sine_of_unknown_frequency():
    rng = np.random.default_rng(10)
    t = np.sort(rng.uniform(0, 10, 60))
    y = rng.normal(2 * np.sin(3.7 * t), 0.7)
    with pm.Model() as model:
        wave = pm.HalfNormal("height", 3) * pm.math.sin(pm.Uniform("omega", 0, 5) * t)
        pm.Normal("y", wave, pm.HalfNormal("sigma", 2), observed=y)

    def loglik(height, omega, sigma):
        return stats.norm.logpdf(y, height * np.sin(omega * t), sigma).sum()

    return reference(model, loglik, height=2, omega=3.7, sigma=0.7)


@case
def dose_response_that_starts_saturated():
    dose = np.linspace(400, 700, 12)
    y = np.random.default_rng(11).binomial(30, special.expit((dose - 560) / 25))
    with pm.Model() as model:
        eta = (dose - pm.Normal("middle", 0, 1000)) / pm.HalfNormal("width", 1)
        pm.Binomial("y", 30, pm.math.sigmoid(eta), observed=y)

    def loglik(middle, width):
        return stats.binom.logpmf(y, 30, special.expit((dose - middle) / width)).sum()

    return reference(model, loglik, middle=560, width=25)


@case
def censored_student_t():
    y = np.minimum(1 + 2 * np.random.default_rng(12).standard_t(3, 150), 3.0)
    with pm.Model() as model:
        nu, mu, sigma = pm.Gamma("nu", 2, 0.1), pm.Normal("mu", 0, 5), pm.HalfNormal("sigma", 5)
        pm.Censored("y", pm.StudentT.dist(nu=nu, mu=mu, sigma=sigma), None, 3.0, observed=y)

    def loglik(*t):
        return np.where(y == 3, stats.t.logsf(y, *t), stats.t.logpdf(y, *t)).sum()

    return reference(model, loglik, nu=3, mu=1, sigma=2)


@case
def skew_normal_from_its_stationary_point():
    y = stats.skewnorm.rvs(3, 10, 2, 150, random_state=13)
    with pm.Model() as model:
        alpha, mu, sigma = (
            pm.Normal("alpha", 0, 3),
            pm.Normal("mu", 0, 9),
            pm.HalfNormal("sigma", 5),
        )
        pm.SkewNormal("y", alpha=alpha, mu=mu, sigma=sigma, observed=y)
    return reference(model, lambda *t: stats.skewnorm.logpdf(y, *t).sum(), alpha=3, mu=10, sigma=2)


@case
def python_op_without_a_gradient():
    t = np.linspace(0.5, 12, 40)
    y = np.random.default_rng(14).gumbel(5 * special.j0(0.4 * t), 0.3)

    @wrap_py(itypes=[pt.dscalar, pt.dscalar], otypes=[pt.dvector])
    def ripple(height, rate):
        return height * special.j0(rate * t)

    with pm.Model() as model:
        mean = ripple(pm.Normal("height", 3, 5), pm.HalfNormal("rate", 0.5))
        pm.Gumbel("y", mean, pm.HalfNormal("scale", 1), observed=y)

    def loglik(height, rate, scale):
        return stats.gumbel_r.logpdf(y, height * special.j0(rate * t), scale).sum()

    return reference(model, loglik, height=5, rate=0.4, scale=0.3)
