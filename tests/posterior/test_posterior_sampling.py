"""`sample` against posteriors that are known exactly."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
import xarray as xr
from pytensor.compile.ops import wrap_py
from scipy import stats

import ppmle
from ppmle import ModelError, SamplingWarning
from ppmle.posterior.columns import Columns
from ppmle.posterior.diagnostics import diagnose
from ppmle.posterior.initialise import initialise
from ppmle.posterior.propriety import check_proper

pytestmark = pytest.mark.filterwarnings("error::ppmle.SamplingWarning")

SCHOOLS = np.array([28.0, 8, -3, 7, -1, 1, 18, 12]), np.array([15.0, 10, 16, 11, 9, 11, 10, 18])


def follows(draws, distribution, most=0.05):
    assert stats.kstest(np.ravel(draws), distribution.cdf).statistic < most


def normal_model(y):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", 0, 0.01), pm.HalfNormal("sigma", 0.01), observed=y)
    return model


def test_flat_priors_ignore_the_declared_ones_and_the_units():
    y = np.random.default_rng(0).normal(1e6, 1e3, 12)
    prepared = ppmle.prepare(normal_model(y))
    tree = ppmle.sample(prepared, prior="flat", random_seed=1)
    squares = ((y - y.mean()) ** 2).sum()
    follows(tree["posterior"]["sigma"] ** 2, stats.invgamma(5, scale=squares / 2))
    follows(tree["posterior"]["mu"], stats.t(10, y.mean(), np.sqrt(squares / 120)))
    again = ppmle.sample(prepared, prior="flat", random_seed=1)
    xr.testing.assert_identical(tree["posterior"], again["posterior"])


@pytest.mark.parametrize("centred", [True, False])
def test_eight_schools_in_either_form(centred):
    y, se = SCHOOLS
    with pm.Model() as model:
        mu, tau = pm.Normal("mu", 0, 5), pm.HalfCauchy("tau", 5)
        theta = (
            pm.Normal("theta", mu, tau, shape=8) if centred else mu + tau * pm.Normal("z", shape=8)
        )
        pm.Normal("y", theta, se, observed=y)
    tree = ppmle.sample(model, random_seed=2)
    grid = np.linspace(0, 80, 1601)
    density = [stats.multivariate_normal(cov=np.diag(se**2 + t**2) + 25).pdf(y) for t in grid]
    mass = np.cumsum(density * stats.halfcauchy(scale=5).pdf(grid))
    draws = tree["posterior"]["tau"].values.ravel()
    assert stats.kstest(draws, lambda t: np.interp(t, grid, mass / mass[-1])).statistic < 0.05
    assert not tree["sample_stats"]["diverging"].any()


@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning", "ignore:invalid value")
def test_the_tree_has_every_group_and_the_imputed_values():
    counts, exposure = np.array([1, 4, np.nan, 3, 6]), np.array([1.0, 2, 3, 1, 2])
    with pm.Model(coords={"site": list("abcde")}) as model:
        rate = pm.Gamma("rate", 2, 1)
        pm.Poisson(
            "y", rate * pm.Data("exposure", exposure, dims="site"), observed=counts, dims="site"
        )
        pm.Deterministic("doubled", 2 * pm.Poisson("new", rate))
    tree = ppmle.sample(model, random_seed=3)
    draws = tree["posterior"]
    follows(draws["rate"], stats.gamma(16, scale=1 / 7))
    assert draws["y"].dims == ("chain", "draw", "site")
    assert (draws["y"].sel(site="b") == 4).all()
    assert draws["y"].sel(site="c").mean() == pytest.approx(3 * 16 / 7, rel=0.05)
    assert draws["y"].sel(site="c").var() == pytest.approx(48 / 7 + 9 * 16 / 49, rel=0.15)
    assert (draws["doubled"] == 2 * draws["new"]).all()
    seen = ~np.isnan(counts)
    np.testing.assert_array_equal(tree["observed_data"]["y_observed"], counts[seen])
    np.testing.assert_array_equal(tree["constant_data"]["exposure"], exposure)
    np.testing.assert_allclose(
        tree["log_likelihood"]["y_observed"],
        stats.poisson.logpmf(counts[seen], draws["rate"].values[..., None] * exposure[seen]),
    )


def test_a_wall_is_sampled_without_divergences():
    x = np.random.default_rng(0).uniform(0, 10, 20)
    with pm.Model() as model:
        pm.Uniform("x", 0, pm.HalfNormal("beta", 30), observed=x)
    tree = ppmle.sample(model, prior="flat", random_seed=1)
    follows(tree["posterior"]["beta"], stats.pareto(19, scale=x.max()), 0.06)


def test_a_python_op_is_sampled():
    @wrap_py(itypes=[pt.dscalar], otypes=[pt.dscalar])
    def twice(x):
        return np.asarray(2 * x)

    with pm.Model() as model:
        pm.Normal("y", twice(pm.Normal("mu")), 1, observed=[1.0, 3.0])
    tree = ppmle.sample(model, draws=350, chains=2, tune=60, random_seed=1)
    follows(tree["posterior"]["mu"], stats.norm(8 / 9, 1 / 3), 0.08)


def test_thousands_of_coordinates_need_no_hessian():
    y = np.random.default_rng(0).normal(size=2500)
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", shape=2500), 1, observed=y)
    with pytest.warns(SamplingWarning):
        tree = ppmle.sample(model, draws=100, chains=2, tune=100, random_seed=1)
    follows((tree["posterior"]["mu"] - y / 2)[:, ::10], stats.norm(0, np.sqrt(0.5)), 0.02)


def test_several_modes_show_in_r_hat():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", 0, 5) ** 2, 0.5, observed=[9.0, 9.2, 8.9])
    with pytest.warns(SamplingWarning, match="several modes.*R-hat"):
        ppmle.sample(model, draws=200, random_seed=1)


def test_discrete_latents_go_through_pymc():
    with pm.Model() as model:
        pm.Normal("y", pm.Bernoulli("on", 0.5), 1, observed=[1.0, 0.8])
    with pytest.warns(ppmle.SamplingWarning, match="effective sample size"):
        comparison = ppmle.compare(
            model, draws=150, chains=2, tune=20, random_seed=1, progressbar=False
        )
    assert comparison.summary().loc["on", "posterior_mean"] == pytest.approx(0.69, abs=0.1)
    assert "discrete" in comparison.omitted["MLE"]
    assert "log_likelihood" in comparison.posterior.children


def separated():
    x = np.array([-2.0, -1, 1, 2])
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=pm.Normal("slope") * x, observed=x > 0)
    return model


def ridge():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("a") + pm.Normal("b"), 1, observed=[0.0, 1.0, 3.0])
    return model


def poisson_limit():
    y = np.random.default_rng(0).negative_binomial(2, 0.3, 200)
    with pm.Model() as model:
        pm.NegativeBinomial(
            "y", mu=pm.HalfNormal("mu", 9), alpha=pm.Exponential("alpha", 1), observed=y
        )
    return model


def schools(count):
    with pm.Model() as model:
        theta = pm.Normal("theta", pm.Normal("mu"), pm.HalfNormal("tau"), shape=count)
        pm.Normal("y", theta, SCHOOLS[1][:count], observed=SCHOOLS[0][:count])
    return model


def no_successes():
    with pm.Model() as model:
        pm.Bernoulli("y", pm.Beta("p", 2, 2), observed=np.zeros(5, int))
    return model


def check_flat(model):
    prepared = ppmle.prepare(model)
    density = prepared.posterior(flat=True).with_jacobian()
    start = density.start()
    check_proper(
        density, start, initialise(density, start), [rv.name for rv in prepared.roles.random]
    )


@pytest.mark.parametrize(
    ("build", "name"),
    [
        (separated, "slope"),
        (ridge, "a and b"),
        (poisson_limit, "alpha"),
        (lambda: normal_model([1.0, 2.0]), "sigma"),
        (lambda: schools(2), "tau"),
    ],
)
def test_an_improper_flat_posterior_is_refused(build, name):
    with pytest.raises(ModelError, match=f"improper.*{name}"):
        ppmle.sample(build(), prior="flat")


@pytest.mark.parametrize(
    "build", [lambda: normal_model([1.0, 2.0, 4.0]), lambda: schools(3), no_successes]
)
def test_a_barely_proper_one_is_not(build):
    check_flat(build())


@pytest.mark.parametrize("keywords", [{"prior": "weak"}, {"draws": 0}, {"target_accept": 1.0}])
def test_bad_keywords_are_named(keywords):
    with pytest.raises(ModelError, match=next(iter(keywords))):
        ppmle.sample(ridge(), **keywords)


def test_one_bad_entry_among_many_is_found():
    values = np.random.default_rng(0).normal(size=(4, 300, 260))
    values[0, :, 255] += 1
    diagnostics = diagnose(Columns.of([values]), [f"x[{i}]" for i in range(260)], None)
    assert diagnostics.failed
    assert "disagree on x[255]" in diagnostics.findings[0]


@pytest.mark.parametrize("effects", ["non-centred", "fixed"])
def test_a_large_model_mixes_along_the_ridge_of_an_uncentred_predictor(effects):
    """Over 300 coordinates, the mass matrix is diagonal. With known scales the answer is exact."""
    rng, groups = np.random.default_rng(0), 320
    group, year = np.arange(groups).repeat(3), rng.normal(2000, 5, 3 * groups)
    y = 0.1 * year + rng.normal(size=groups)[group] + rng.normal(size=year.size)
    spread = 1.0 if effects == "non-centred" else 1000.0
    with pm.Model() as model:
        mean = pm.Normal("slope", 0, 10) * year + pm.Normal("u", 0, spread, shape=groups)[group]
        pm.Normal("y", mean + (pm.Normal("a", 0, 1000) if spread == 1 else 0), 1, observed=y)
    columns = [year, np.eye(groups)[group], np.full(year.size, float(spread == 1))]
    design, sds = np.column_stack(columns), np.r_[10, np.full(groups, spread), 1000]
    covariance = np.linalg.inv(design.T @ design + np.diag(sds**-2.0))
    exact, se = covariance[0] @ design.T @ y, covariance[0, 0] ** 0.5
    draws = ppmle.sample(model, random_seed=1)["posterior"]["slope"]
    np.testing.assert_allclose(draws.mean("draw"), exact, atol=0.25 * se)
    np.testing.assert_allclose(draws.std("draw"), se, rtol=0.2)
