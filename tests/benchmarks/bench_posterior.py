"""Seconds for 1,000 effective draws of the worst parameter, against pm.sample with nutpie.

Compilation is included and caches are cold. Both take 4 chains of 1,000 draws.
"""

import numpy as np
from harness import Row, fresh, show, timed


def challenger(pm, rng):
    from ppmle.model_file import load_model

    return load_model("challenger").build()


def eight_schools(pm, rng):
    from ppmle.model_file import load_model

    return load_model("eight_schools").build()


def regression_with_an_interaction(pm, rng):
    a, b = rng.normal(100, 15, 434), rng.integers(2, size=434)
    x = np.c_[np.ones(434), a, b, a * b]
    with pm.Model() as model:
        mean = x @ pm.Normal("beta", 0, 100, shape=4)
        pm.Normal(
            "y", mean, pm.HalfNormal("sigma", 50), observed=rng.normal(x @ [-11, 1, 51, -0.5], 18)
        )
    return model


def negative_binomial_of_2000_rows(pm, rng):
    x = np.c_[np.ones(2000), rng.normal(1, 1, (2000, 7))]
    y = rng.negative_binomial(2, 2 / (2 + np.exp(x @ np.linspace(0.4, -0.2, 8))))
    with pm.Model() as model:
        mean = pm.math.exp(x @ pm.Normal("beta", 0, 2, shape=8))
        pm.NegativeBinomial("y", mu=mean, alpha=pm.Exponential("alpha", 0.2), observed=y)
    return model


def random_intercepts_of_85_groups(pm, rng):
    group, x = rng.integers(85, size=900), rng.normal(size=900)
    y = rng.normal(rng.normal(1, 0.3, 85)[group] + 0.5 * x, 0.7)
    with pm.Model() as model:
        effects = pm.Normal("mu", 0, 5) + pm.HalfNormal("tau") * pm.Normal("z", shape=85)
        pm.Normal("y", effects[group] + pm.Normal("slope") * x, pm.HalfNormal("sigma"), observed=y)
    return model


MODELS = (
    challenger,
    eight_schools,
    regression_with_an_interaction,
    negative_binomial_of_2000_rows,
    random_intercepts_of_85_groups,
)


def run(build, ours):
    import arviz as az
    import pymc as pm

    if ours:
        from ppmle import sample
    else:
        import nutpie  # noqa: F401  (imports are left out of both timings)
    model = build(pm, np.random.default_rng(0))
    if ours:
        seconds, tree = timed(sample, model, random_seed=1, progressbar=False)
    else:
        options = {"chains": 4, "nuts_sampler": "nutpie", "random_seed": 1, "progressbar": False}
        seconds, tree = timed(pm.sample, model=model, **options)
    table = az.summary(tree, var_names=[rv.name for rv in model.free_RVs], round_to="none")
    return 1000 * seconds / table["ess_bulk"].min(), table


def rows():
    times = []
    for build in MODELS:
        (ours, table), (theirs, peer) = (fresh(run, build, flag) for flag in (True, False))
        errors = np.hypot(table["mcse_mean"], peer["mcse_mean"])
        assert ((table["mean"] - peer["mean"]).abs() < 5 * errors).all(), (table, peer)
        times.append((ours, theirs))
        work = f"posterior, 1,000 effective draws: {build.__name__.replace('_', ' ')}"
        yield Row(work, ours, "pm.sample with nutpie", theirs)
    ours, theirs = np.exp(np.log(times).mean(axis=0))
    yield Row("posterior, geometric mean of the five", ours, "pm.sample with nutpie", theirs)


if __name__ == "__main__":
    show(rows())
