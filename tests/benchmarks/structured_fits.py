"""Fits whose time turns on their structure: a covariance, a factor, or many empty cells."""

import numpy as np
from harness import Row, fresh, timed


def gaussian_process(points):
    import pymc as pm

    rng = np.random.default_rng(0)
    x = np.sort(rng.uniform(0, 10, points))
    y = np.sin(1.5 * x) + rng.normal(0, 0.3, points)
    with pm.Model() as model:
        length, height = pm.Gamma("length", 2, 1), pm.HalfNormal("height", 2)
        process = pm.gp.Marginal(cov_func=height**2 * pm.gp.cov.Matern52(1, length))
        process.marginal_likelihood("y", X=x[:, None], y=y, sigma=pm.HalfNormal("noise"))
    return model


def process_by_ppmle(points):
    from ppmle import fit_map

    seconds, fit = timed(fit_map, gaussian_process(points))
    return seconds, fit.estimate["length"].item(), fit.se()["length"].item()


def process_by_find_map(points):
    import pymc as pm

    seconds, found = timed(pm.find_MAP, model=gaussian_process(points), progressbar=False)
    return seconds, found["length"]


def gaussian_processes():
    mine, estimate, se = fresh(process_by_ppmle, 800)
    peer, theirs = fresh(process_by_find_map, 800)
    assert abs(estimate - theirs) < 0.1 * se
    yield Row("MAP, marginal Gaussian process of 800 points", mine, "find_MAP", peer)
    yield Row("the same of 1,000 points", fresh(process_by_ppmle, 1000)[0])


def counts_by_level(intercept, rows=30_000, levels=1200):
    rng = np.random.default_rng(0)
    level, x = rng.integers(levels, size=rows), rng.normal(size=(rows, 3))
    y = rng.poisson(np.exp(rng.normal(intercept, 0.7, levels)[level] + x @ [0.3, -0.2, 0.1]))
    return level, x, y


def levels_by_ppmle(intercept):
    import pymc as pm

    from ppmle import fit_mle

    level, x, y = counts_by_level(intercept)

    def fit():
        with pm.Model() as model:
            eta = pm.Flat("a", shape=int(level.max()) + 1)[level] + x @ pm.Flat("beta", shape=3)
            pm.Poisson("y", pm.math.exp(eta), observed=y)
        table = fit_mle(model).summary()
        return table[["estimate", "se"]].to_numpy()

    return timed(fit)


def levels_by_statsmodels(intercept):
    import statsmodels.api as sm

    level, x, y = counts_by_level(intercept)
    design = np.column_stack([np.eye(level.max() + 1)[level], x])

    def fit():
        found = sm.Poisson(y, design, check_rank=False).fit(disp=False)
        return np.column_stack([found.params, found.bse])

    return timed(fit)


def fixed_effects():
    (mine, ours), (peer, theirs) = fresh(levels_by_ppmle, 1), fresh(levels_by_statsmodels, 1)
    np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-7)
    yield Row("Poisson, 30,000 rows and 1,200 fixed effects", mine, "statsmodels", peer)
    mine, ours = fresh(levels_by_ppmle, -2)
    level, _, y = counts_by_level(-2)
    empty = np.bincount(level, y) == 0
    np.testing.assert_array_equal(np.isneginf(ours[:-3, 0]), empty)
    yield Row(f"the same, with {empty.sum()} of them at minus infinity", mine)


def hazards_by_ppmle(verb, intervals=70, patients=44):
    import pymc as pm

    import ppmle.inference.fitting

    rng = np.random.default_rng(0)
    treated, end = rng.integers(2, size=patients), rng.uniform(20, intervals, patients)
    time = np.minimum(life := rng.exponential(40 * np.exp(-0.7 * treated)), end)
    exposure = np.clip(time[:, None] - np.arange(intervals), 0, 1)
    deaths = np.eye(intervals, dtype=int)[time.astype(int)] * (life < end)[:, None]
    with pm.Model() as model:
        hazard = pm.Gamma("hazard", 0.01, 0.01, shape=intervals)
        risk = pm.math.exp(pm.Normal("beta", 0, 1000) * treated)
        pm.Poisson("y", exposure * risk[:, None] * hazard, observed=deaths)
    seconds, fit = timed(getattr(ppmle, verb), model)
    empty = exposure.any(axis=0) & ~deaths.any(axis=0)
    assert (fit.estimate["hazard"][empty] == 0).all()
    return seconds, int(empty.sum())


def empty_intervals():
    for method, verb in (("MLE", "fit_mle"), ("MAP", "fit_map")):
        seconds, empty = fresh(hazards_by_ppmle, verb)
        yield Row(f"{method}, 70 hazards with vague gamma priors, {empty} with no event", seconds)
