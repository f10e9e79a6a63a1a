"""The numbers of a comparison, and its verdict."""

from dataclasses import replace

import numpy as np
import pymc as pm
import pytest
import xarray as xr
from compared import LABELS, Y, challenger, conjugate, quietly
from scipy import signal, stats

import ppmle
from ppmle import DataError, ModelError
from ppmle.inference.solution.solve import solve
from ppmle.model_file import load_model

SE, SD = 2 / np.sqrt(10), 1 / np.sqrt(3.5)
MEAN = Y.mean(axis=0) * 2.5 / 3.5


def test_every_method_matches_its_closed_form():
    table = conjugate().summary()
    assert list(table.index) == [f"mu[{label}]" for label in LABELS]
    exact = {
        "mle": Y.mean(axis=0),
        "mle_se": SE,
        "map": MEAN,
        "laplace_mean": MEAN,
        "laplace_sd": SD,
    }
    for column, values in exact.items():
        np.testing.assert_allclose(table[column], values, rtol=1e-6)
    np.testing.assert_allclose(table["posterior_mean"], MEAN, atol=0.08 * SD)
    np.testing.assert_allclose(table["posterior_upper"], MEAN + 1.96 * SD, atol=0.25 * SD)


def test_a_gaussian_posterior_has_all_its_gap_in_the_pull():
    comparison = conjugate()
    gaps, normality = comparison.gaps(), comparison.normality()
    np.testing.assert_allclose(gaps["prior_pull"], (MEAN - Y.mean(axis=0)) / SE, rtol=1e-6)
    np.testing.assert_allclose(gaps["gap"], gaps["prior_pull"] + gaps["skew"])
    assert (gaps["skew"].abs() < 4 * gaps["mc_error"]).all()
    np.testing.assert_allclose(normality["bend"], 0, atol=1e-6)
    np.testing.assert_allclose(normality[["wald_miss_lower", "wald_miss_upper"]], 0.025, rtol=1e-5)
    assert normality["distance"].max() < 0.04
    assert comparison.pareto_k == -np.inf
    assert "good enough is the Gaussian at the mode" in comparison.verdict


def test_the_q_q_band_allows_for_autocorrelation():
    rng, within = np.random.default_rng(0), []
    for _ in range(10):
        noise = signal.lfilter(
            [np.sqrt(1 - 0.9**2)], [1, -0.9], rng.normal(size=(4, 1100, 4)), axis=1
        )
        draws = xr.Dataset({"mu": (("chain", "draw", "group"), MEAN + SD * noise[:, 100:])})
        lineup = replace(conjugate().lineup, posterior=draws, diagnosed=None)
        within += [lineup.quantiles(row).within for row in range(4)]
    assert np.mean(within) >= 0.85
    assert not replace(lineup, posterior=draws + 0.5 * SD).quantiles(0).within


def test_the_laplace_curve_is_exact_and_pareto_k_has_the_right_sign():
    with pm.Model() as model:
        log_rate = pm.Cauchy("log_rate", 0, 1)
        pm.Deterministic("rate", pm.math.exp(log_rate))
        pm.Normal("y", log_rate, 100, observed=[0.0])
    comparison = quietly(model, posterior=False, reps=0)
    x, density = comparison.laplace.curve(1)
    np.testing.assert_allclose(density, stats.lognorm.pdf(x, np.sqrt(0.5)), rtol=2e-3)
    # The ratio to the Gaussian has no finite variance, while its inverse is bounded.
    assert comparison.pareto_k > 0.5


def test_challengers_wald_interval_is_not_approved():
    comparison = challenger()
    slope = comparison.intervals().loc["slope"]
    assert not slope["approved"]
    assert slope["quote"] == "rstar"
    assert slope["wald_miss_lower"] > 0.03 and slope["wald_miss_upper"] < 0.01
    # From R's likelihoodAsy.
    assert (slope["lower"], slope["upper"]) == pytest.approx((-0.4690, -0.0467), abs=5e-4)
    assert "does not hold for intercept and slope" in comparison.verdict
    assert comparison.gaps().loc["slope", "skew"] < -0.3


def test_a_large_logit_is_approved():
    rng = np.random.default_rng(0)
    x = np.c_[np.ones(5000), rng.normal(size=(5000, 2))]
    y = rng.random(5000) < stats.logistic.cdf(x @ [-0.5, 1, 0.3])
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=x @ pm.Normal("beta", 0, 10, shape=3), observed=y)
    comparison = quietly(model, posterior=False, reps=199)
    assert comparison.judgement.approved
    assert comparison.verdict.startswith("The normal approximation holds.")
    wald = comparison.mle.interval("wald")["beta"]
    np.testing.assert_allclose(comparison.intervals()[["lower", "upper"]], wald)


def test_the_uniforms_bound_gets_its_exact_interval():
    file = load_model("uniform")
    comparison = quietly(file.build(), posterior=False)
    beta, x = comparison.intervals().loc["beta"], file.example_data()["x"]
    assert comparison.verdict.startswith("No normal approximation exists for beta.")
    assert not beta["approved"]
    assert beta["upper"] == pytest.approx(x.max() / 0.05 ** (1 / len(x)), rel=0.02)
    assert "No normal approximation" in comparison.omitted["Gaussian at the mode"]


def test_overdispersed_counts_are_sent_to_the_sandwich():
    y = np.random.default_rng(0).negative_binomial(1, 0.2, 300)
    with pm.Model() as model:
        pm.Poisson("y", pm.HalfNormal("rate", 10), observed=y)
    comparison = quietly(model, posterior=False, reps=199)
    rate = comparison.intervals().loc["rate"]
    assert rate["quote"] == "sandwich"
    assert rate["upper"] == pytest.approx(y.mean() + 1.959964 * y.std() / np.sqrt(300))
    assert "information-matrix test rejects" in comparison.verdict


def test_many_nuisance_parameters_are_noticed_though_the_profile_is_quadratic():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(120, 30))
    with pm.Model() as model:
        mean = x @ pm.Normal("beta", shape=30)
        pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=rng.normal(size=120))
    comparison = quietly(model, posterior=False, reps=0, var_names=["beta[0]", "sigma"])
    table, sigma = comparison.intervals().iloc[:1], comparison.intervals().loc["sigma"]
    squares = 120 * sigma["estimate"] ** 2
    limits = np.sqrt(squares / stats.chi2.ppf([0.975, 0.025], 90))
    np.testing.assert_allclose(sigma[["lower", "upper"]].astype(float), limits, rtol=0.03)
    assert table["bend"].item() < 0.05
    assert not table["approved"].item()
    exact = 2 * stats.t.cdf(1.96 * np.sqrt(90 / 120), 90) - 1
    assert 1 - 2 * table["wald_miss_lower"].item() == pytest.approx(exact, abs=0.005)


def test_given_draws_are_matched_by_label_and_checked():
    comparison = conjugate()
    tree, prepared = comparison.posterior, comparison.prepared
    shuffled = (
        tree["posterior"].to_dataset().isel(group=[2, 0, 3, 1]).transpose("group", "draw", "chain")
    )
    again = quietly(prepared, posterior=shuffled)
    np.testing.assert_allclose(
        again.summary()["posterior_mean"], comparison.summary()["posterior_mean"]
    )
    with pytest.raises(ModelError, match="no draws of mu"):
        quietly(prepared, posterior=shuffled.rename(mu="nu"))
    with pytest.raises(ModelError, match="shape"):
        quietly(prepared, posterior=shuffled.isel(group=[0, 1]))
    other = tree.copy()
    other["observed_data"] = tree["observed_data"].to_dataset() + 1
    with pytest.raises(DataError, match="other values of y"):
        quietly(prepared, posterior=other)


def test_a_part_that_is_refused_leaves_the_rest():
    with pm.Model() as model:
        mu = pm.Normal("mu")
        pm.Normal("y", mu, 1, observed=[1.0, 2.0])
        pm.Potential("extra", -(mu**2) / 2)
    comparison = quietly(model, posterior=False)
    assert "potentials=" in comparison.omitted["MLE"]
    assert comparison.summary().loc["mu", "map"] == pytest.approx(0.75)
    assert comparison.verdict.startswith("There is no maximum-likelihood fit")


def test_a_misspelt_name_is_refused():
    with pytest.raises(ModelError, match="slope"):
        ppmle.compare(challenger().prepared, tests="slop = 0", progressbar=False)
    with pytest.raises(ModelError, match="slope"):
        ppmle.compare(challenger().prepared, var_names="slop", progressbar=False)


def test_a_separated_coefficient_leaves_the_verdict_on_the_others_alone():
    rng, sure = np.random.default_rng(1), np.arange(300) < 30
    x = rng.normal(size=300)
    with pm.Model() as model, pytest.warns(ppmle.FitWarning):
        eta = pm.Normal("a") + pm.Normal("b") * x + pm.Normal("c") * sure
        pm.Bernoulli("y", logit_p=eta, observed=(x + rng.logistic(size=300) > 0) | sure)
        table = ppmle.compare(model, posterior=False, random_seed=1).intervals()
    assert table["quote"].to_dict() == {"a": "wald", "b": "wald", "c": "profile"}
    np.testing.assert_allclose(
        table["wald_miss_lower"][:2] + table["wald_miss_upper"][:2], 0.05, atol=0.005
    )


@pytest.mark.parametrize("outcome", ["binary", "counts"])
def test_firth_is_offered_for_separation_but_not_for_a_limiting_family(outcome):
    x = np.linspace(-1, 1, 20)
    with pm.Model() as model:
        eta = pm.Normal("a") + pm.Normal("b") * x
        if outcome == "binary":
            pm.Bernoulli("y", pm.math.invprobit(eta), observed=x > 0)
        else:
            counts = 4 + np.arange(20) % 3
            pm.NegativeBinomial("y", mu=np.exp(eta), alpha=pm.HalfNormal("k"), observed=counts)
    comparison = quietly(model, posterior=False)
    assert comparison.mle.status == "no_finite_maximum"
    assert (comparison.extras.firth is not None) == (outcome == "binary")
    assert "no_finite_maximum" in comparison.details.omissions.reasons["the simulation"]


def test_a_posterior_whose_modes_the_chains_cannot_weigh_is_withheld(tmp_path):
    with pm.Model() as model:
        root = pm.Normal("root", 3, 3)  # the positive mode has 88% of the mass
        pm.Normal("y", pm.Deterministic("square", root**2), 0.5, observed=[9.0, 9.2, 8.9])
    comparison = quietly(model, reps=0)
    table = comparison.summary()
    assert np.isnan(table.loc["root", "posterior_mean"]) and table.loc["root", "r_hat"] > 1.5
    assert table.loc["square", "posterior_mean"] == pytest.approx(9.03, abs=0.05)
    assert "several modes" in comparison.omitted["posterior summary of root"]
    assert (
        "Left out: the posterior summary of root"
        in comparison.save(tmp_path / "a.html").read_text()
    )


def test_a_higher_maximum_that_a_test_finds_becomes_the_mle_of_every_table(monkeypatch):
    y = np.array([-10.1, -9.9, 9.9, 10.0, 10.1])
    with pm.Model() as model:
        pm.Cauchy("y", pm.Normal("mu", 0, 20), 1, observed=y)

    def lower_peak(prepared, initvals):
        density = prepared.likelihood()
        solution = solve(density, np.array([-10.0]), explore=False)
        assert solution.estimate[0] < 0
        return ppmle.Fit(method="MLE", prepared=prepared, solution=solution)

    monkeypatch.setattr("ppmle.comparison.run.fit_mle", lower_peak)
    comparison = quietly(model, tests="mu = 10", posterior=False, reps=0)
    grid = np.linspace(9, 11, 2001)
    best = grid[stats.cauchy.logpdf(y, grid[:, None]).sum(axis=1).argmax()]
    assert comparison.summary().loc["mu", "mle"] == pytest.approx(best, abs=1e-3)
    assert comparison.intervals().loc["mu", "estimate"] == pytest.approx(best, abs=1e-3)
    ratio = 2 * (stats.cauchy.logpdf(y, best) - stats.cauchy.logpdf(y, 10)).sum()
    assert comparison.tests()["statistic"].iloc[0] == pytest.approx(ratio, abs=1e-5)
