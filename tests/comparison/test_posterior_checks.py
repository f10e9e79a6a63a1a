"""The predictive check, LOO and power-scaling, against ArviZ itself and against closed forms."""

import arviz as az
import numpy as np
import pymc as pm
import pytest
import xarray as xr
from compared import challenger, quietly
from matplotlib import pyplot
from scipy import stats

import ppmle
from ppmle.model_file import load_model
from ppmle.posterior.loo import MOST_SMOOTHED, loo_table, summarise_terms


def normal_mean(y, prior_mean=0.0, prior_sd=10.0, **keywords):
    """With a known sd of 1 and exact draws, so that nothing is sampled."""
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", prior_mean, prior_sd), 1, observed=y)
    precision = prior_sd**-2 + len(y)
    centre = (prior_mean / prior_sd**2 + y.sum()) / precision
    draws = np.random.default_rng(0).normal(centre, precision**-0.5, (4, 1000))
    posterior = xr.Dataset({"mu": (("chain", "draw"), draws)})
    return quietly(model, posterior=posterior, reps=0, **keywords)


def exact_elpd(y, prior_sd=10.0):
    precision = prior_sd**-2 + len(y) - 1
    return stats.norm.logpdf(y, (y.sum() - y) / precision, np.sqrt(1 + 1 / precision)).sum()


@pytest.mark.filterwarnings("ignore:.*(deprecated|look binary|look discrete)")
def test_arviz_repeats_the_checks_from_the_saved_file(tmp_path):
    comparison = challenger()
    tree = az.from_netcdf(comparison.save(tmp_path / "saved.nc"))
    theirs, ours = az.loo(tree), comparison.loo().iloc[0]
    assert [ours["elpd"], ours["se"], ours["p"]] == pytest.approx(
        [theirs.elpd, theirs.se, theirs.p], abs=0.02
    )
    columns = ["prior", "likelihood"]
    np.testing.assert_allclose(
        comparison.prior_sensitivity()[columns], az.psense_summary(tree)[columns], atol=1e-3
    )
    draws = tree["posterior"]
    np.testing.assert_allclose(tree["log_prior"]["slope"], stats.norm.logpdf(draws["slope"]))
    assert len(az.plot_ppc_dist(tree).get_viz("figure").axes[0].lines) == 51
    assert len(az.plot_rank(tree).get_viz("figure").axes) == 2
    pyplot.close("all")


@pytest.mark.parametrize("n", [30, 2000, 20_000])
def test_loo_matches_the_closed_form_at_any_size(n):
    y = np.random.default_rng(n).standard_t(5, n)
    comparison = normal_mean(y)
    loo = comparison.loo().iloc[0]
    assert loo["elpd"] == pytest.approx(exact_elpd(y), abs=0.15)
    assert loo["reliable"] and loo["n_smoothed"] == min(n, MOST_SMOOTHED)
    assert ("log_likelihood" in comparison.posterior_checks.groups) == (n <= 2500)
    assert comparison.prior_sensitivity().loc["mu", "diagnosis"] == ""


def test_blocks_of_draws_give_the_same_total():
    terms = -np.random.default_rng(0).gamma(2, np.linspace(0.01, 0.1, 900), (400, 900))
    whole, parts = (loo_table(summarise_terms(np.split(terms, k)), 1.0) for k in (1, 20))
    assert parts["elpd"].item() == pytest.approx(whole["elpd"].item(), abs=0.02)


def test_loo_is_unreliable_where_each_observation_has_its_own_parameter():
    assert not quietly(load_model("normal_means").build(), reps=0).loo()["reliable"].item()


@pytest.mark.parametrize(
    ("prior", "diagnosis"),
    [((0, 10), ""), ((3, 0.3), "possible conflict"), ((0, 0.03), "strong prior, weak data")],
)
def test_power_scaling_tells_the_three_cases_apart(prior, diagnosis):
    y = np.linspace(-1.5, 1.5, 20)
    assert normal_mean(y, *prior).prior_sensitivity().loc["mu", "diagnosis"] == diagnosis


def test_a_constant_prior_has_no_effect():
    with pm.Model() as model:
        pm.Binomial("y", 10, pm.Uniform("p"), observed=[3, 4, 6, 5, 2])
    assert quietly(model, reps=0).prior_sensitivity().loc["p", "prior"] < 1e-4


def test_the_predictive_check_sees_a_wrong_shape():
    rng = np.random.default_rng(1)
    right, wrong = (
        normal_mean(y).posterior_checks.predictive.loc["y"]
        for y in (rng.normal(size=200), rng.exponential(size=200))
    )
    assert right["sets_further"] > 10
    assert (wrong["sets_further"], wrong["sets"]) == (0, 100)


def test_predictions_keep_each_draw_of_a_discrete_variable():
    y = np.r_[np.zeros(30), np.full(10, 20.0)]
    with pm.Model() as model:
        level = pm.math.where(np.arange(40) < pm.DiscreteUniform("change", 0, 39), 0, 20)
        pm.Normal("y", level + pm.Normal("shift"), 1, observed=y)
    sets = quietly(model, reps=0, draws=200).posterior_checks.groups["posterior_predictive"]
    assert np.abs(sets["y"] - y).max() < 6


def test_what_does_not_apply_is_left_out_with_its_reason():
    y = np.random.default_rng(0).normal(size=40)
    clustered = normal_mean(y, cluster=np.arange(40) // 2)
    assert clustered.loo().empty
    assert "clustered" in clustered.posterior_checks.omissions.reasons["the LOO estimate"]


def test_a_potential_counts_as_likelihood_but_cannot_be_left_out():
    y = np.linspace(-1.5, 1.5, 20)
    with pm.Model() as model:
        pm.Potential("fit", pm.logp(pm.Normal.dist(pm.Normal("mu", 3, 0.3), 1), y))
    comparison = quietly(ppmle.prepare(model, potentials={"fit": "likelihood"}), reps=0, draws=500)
    assert comparison.prior_sensitivity().loc["mu", "diagnosis"] == "possible conflict"
    assert comparison.loo().empty
    assert "standard_errors" in comparison.to_datatree().children


def test_draws_from_pymcs_own_samplers_are_checked_too():
    y = np.random.default_rng(0).normal(3, 1, 30)
    with pm.Model() as model:
        pm.Normal("y", 0.1 * pm.Poisson("k", 30), 1, observed=y)
    comparison = quietly(model, draws=1000, chains=2, tune=300)
    assert comparison.density is None
    assert comparison.loo()["elpd"].item() == pytest.approx(exact_elpd(y), abs=0.5)
    assert comparison.posterior_checks.predictive.loc["y", "sets_further"] > 5
    assert comparison.prior_sensitivity().loc["k", "diagnosis"] == ""


def test_loo_is_withheld_where_the_data_bound_a_parameter():
    # Every draw exceeds the largest value, so its weights look perfect, and give p = 0.
    comparison = quietly(load_model("uniform").build(), reps=0, draws=400)
    assert comparison.loo().empty
    assert "jumps" in comparison.posterior_checks.omissions.reasons["the LOO estimate"]
