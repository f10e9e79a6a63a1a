"""The marginal MAP, against the closed form of a normal hierarchy."""

import pickle

import numpy as np
import pymc as pm
import pytest
from compared import quietly
from scipy import optimize, stats

import ppmle

Y = np.array([31.0, 8, -13, 7, -11, 1, 22, 12])
SE = np.array([7.0, 5, 8, 6, 4, 6, 5, 9])


def schools(centred=True, potential=False):
    with pm.Model() as model:
        mu, tau = pm.Normal("mu", 0, 3), pm.Gamma("tau", 2, 0.4)
        if centred:
            theta = pm.Normal("theta", mu, tau, shape=8)
        else:
            theta = mu + tau * pm.Normal("z", shape=8)
        pm.Normal("y", theta, SE, observed=Y)
        if potential:
            pm.Potential("pull", -(theta**2).sum() / (2 * 10**2))
    return model


def log_likelihood(mu, tau):
    return stats.norm.logpdf(Y, mu, np.hypot(SE, tau)).sum()


def exact_mode(likelihood=log_likelihood, jacobian=False):
    def loss(x):
        prior = stats.norm.logpdf(x[0], 0, 3) + stats.gamma.logpdf(x[1], 2, scale=2.5)
        return -(likelihood(*x) + prior + jacobian * np.log(x[1]))

    return optimize.minimize(loss, [1, 8], method="Nelder-Mead", tol=1e-10).x


@pytest.mark.parametrize("centred", [True, False])
def test_the_marginal_map_is_the_same_however_the_effects_are_written(centred):
    fit, (mu, tau) = ppmle.fit_map(schools(centred), marginal=True), exact_mode()
    np.testing.assert_allclose([fit.estimate["mu"], fit.estimate["tau"]], [mu, tau], rtol=1e-5)
    assert fit.loglik == pytest.approx(log_likelihood(mu, tau), abs=1e-4)
    assert "Marginal posterior mode" in repr(fit)
    if centred:
        kept = tau**2 / (tau**2 + SE**2)
        np.testing.assert_allclose(fit.effects.mode["theta"], kept * Y + (1 - kept) * mu, atol=1e-4)
        assert pickle.loads(pickle.dumps(fit)).loglik == fit.loglik


def test_a_potential_on_the_effects_counts_whatever_its_role():
    def likelihood(mu, tau):  # the Potential is a second observation, of zero with an sd of 10
        variance = 1 / (1 / SE**2 + 1 / 100)
        return stats.norm.logpdf(variance * Y / SE**2, mu, np.sqrt(variance + tau**2)).sum()

    for roles in (None, {"pull": "prior"}):
        fit = ppmle.fit_map(ppmle.prepare(schools(potential=True), potentials=roles), marginal=True)
        found = [fit.estimate["mu"], fit.estimate["tau"]]
        np.testing.assert_allclose(found, exact_mode(likelihood), rtol=1e-5)
        assert np.isnan(fit.loglik)


def test_a_hierarchical_comparison_has_the_map_and_the_gaussian_at_the_mode():
    comparison = quietly(schools(), posterior=False, reps=0)
    summary = comparison.summary()
    np.testing.assert_allclose(summary.loc[["mu", "tau"], "map"], exact_mode(), rtol=1e-5)
    assert summary.loc["mu", "laplace_mean"] == pytest.approx(exact_mode(jacobian=True)[0], 1e-4)
    assert np.isfinite(comparison.gaps().loc["tau", "prior_pull"])
    assert comparison.importance.efficiency > 0.5


def test_the_posterior_shares_the_likelihoods_integral_and_follows_the_priors_data():
    with pm.Model() as model:
        mu, tau = pm.Normal("mu", pm.Data("centre", 20.0), 3), pm.Gamma("tau", 2, 0.4)
        pm.Normal("y", pm.Normal("theta", mu, tau, shape=8), SE, observed=Y)
    prepared = ppmle.prepare(model)
    assert ppmle.fit_map(prepared, marginal=True).estimate["mu"] > 12
    pm.set_data({"centre": 0.0}, model=model)
    fit, mle = ppmle.fit_map(prepared, marginal=True), ppmle.fit_mle(prepared)
    np.testing.assert_allclose([fit.estimate["mu"], fit.estimate["tau"]], exact_mode(), rtol=1e-5)
    assert fit.solution.density.programs is mle.solution.density.programs
    assert "The priors are as declared." in set(fit.ledger) - set(mle.ledger)
    assert mle.loglik == pytest.approx(log_likelihood(*mle.summary()["estimate"]))
