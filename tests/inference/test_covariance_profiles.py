"""Random slopes where an sd may vanish: their profile limits, and their marginal MAP."""

import numpy as np
import pymc as pm
import pytest
from inference_cases import CHI2
from scipy import optimize

import ppmle

GROUPS, EACH = 12, 6
GROUP = np.arange(GROUPS).repeat(EACH)
RANGES = [(0, 9), (0, 9), (-1, 1), (-9, 9), (0.05, 9)]  # two sds, a correlation, a mean and sigma


def slopes_data(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=GROUP.size)
    intercepts = rng.normal(1, rng.choice([0.3, 0.8]), GROUPS)
    slopes = rng.normal(0, rng.choice([0.2, 0.6]), GROUPS)
    return x, rng.normal(intercepts[GROUP] + x * slopes[GROUP])


def least_deviance(x, y, ranges):
    """Of the marginal normal likelihood, from starts that include each sd's zero."""
    design = np.stack([np.ones_like(x), x], axis=1).reshape(GROUPS, EACH, 2)

    def deviance(theta):
        first, second, rho, mu, sigma = theta
        between = np.outer([first, second], [first, second]) * [[1, rho], [rho, 1]]
        cov = design @ between @ design.mT + sigma**2 * np.eye(EACH)
        errors = (y - mu).reshape(GROUPS, EACH, 1)
        return np.linalg.slogdet(cov)[1].sum() + (errors.mT @ np.linalg.solve(cov, errors)).sum()

    sds = (0.5, 0.4), (0.02, 0.4), (0.5, 0.02)
    starts = np.clip([[*s, r, 1, 1] for s in sds for r in (-0.7, 0.7)], *np.transpose(ranges))
    return min(optimize.minimize(deviance, start, bounds=ranges).fun for start in starts)


@pytest.mark.parametrize(
    "seed",
    [1, 7, 8, 113],
    ids=["an sd of zero", "a lower peak", "a change of sign", "any correlation beside no sd"],
)
def test_each_limit_is_at_the_cutoff_or_a_likely_end(seed):
    x, y = slopes_data(seed)
    with pm.Model():
        chol = pm.LKJCholeskyCov("C", n=2, eta=2, sd_dist=pm.HalfNormal.dist(2, size=2))[0]
        u = pm.MvNormal("u", 0, chol=chol, shape=(GROUPS, 2))[GROUP]
        pm.Normal("y", pm.Normal("mu") + u[:, 0] + u[:, 1] * x, pm.HalfNormal("sigma"), observed=y)
        found = ppmle.fit_mle().interval("profile", var_names=["C_stds", "C_corr"])
    least = least_deviance(x, y, RANGES)
    for k, limits in enumerate([*found["C_stds"].values, found["C_corr"].values[0, 1]]):
        for limit, end in zip(limits, RANGES[k], strict=True):
            drop = least_deviance(x, y, [*RANGES[:k], (limit, limit), *RANGES[k + 1 :]]) - least
            assert drop < CHI2 if limit == end else drop == pytest.approx(CHI2, abs=0.01)


@pytest.mark.parametrize("seed", [0, 3])
def test_a_hyperpriors_spike_at_zero_gives_way_to_the_proper_mode(seed):
    """The density has no limit as the sds and their scale vanish together, with no mass there."""
    rng = np.random.default_rng(seed)
    groups = int(rng.integers(8, 25))
    group = np.arange(groups).repeat(EACH)
    x, (intercepts, slopes) = rng.normal(size=group.size), rng.normal(size=(groups, 2)).T
    y = rng.normal(1 + intercepts[group] + (2 + 0.7 * slopes[group]) * x, 0.6)
    with pm.Model() as model:
        b = pm.Normal("b", 0, 5, shape=2)
        scale = pm.HalfNormal("scale", 2) if seed % 2 else pm.Exponential("scale", 1)
        z = pm.Normal("z", shape=(groups, 2))
        sds = pm.HalfNormal.dist(scale, shape=2)
        u = z @ pm.LKJCholeskyCov("c", n=2, eta=2, sd_dist=sds)[0].T
        line = b[0] + u[group, 0] + (b[1] + u[group, 1]) * x
        pm.Normal("y", line, pm.HalfNormal("sigma", 1), observed=y)
    mode = ppmle.fit_map(model, marginal=True)
    lines = [np.polyfit(x[group == g], y[group == g], 1, full=True) for g in range(groups)]
    within = np.sqrt(sum(line[1][0] for line in lines) / (group.size - 2 * groups))
    assert mode.status == "ok"
    assert float(mode.estimate["sigma"]) == pytest.approx(within, rel=0.05)
