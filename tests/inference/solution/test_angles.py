"""Turning the data turns every answer, also across the cut at pi."""

import numpy as np
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import ppmle

TURN = np.pi - 0.02


def compass(turn, kappa=2.0, prior_mean=0.0):
    """Directions whose mean is `turn`."""
    draws = np.random.default_rng(0).vonmises(0, kappa, 30)
    y = np.angle(np.exp(1j * (draws - stats.circmean(draws) + turn)))
    with pm.Model() as model:
        mu = pm.VonMises("mu", np.angle(np.exp(1j * (turn + prior_mean))), 2)
        pm.Deterministic("degrees", mu * 180 / np.pi)
        pm.VonMises("y", mu, kappa, observed=y)
    return model


def answers(turn):
    model = compass(turn)
    fit = ppmle.fit_mle(model)
    assert fit.findings == ()
    limits = [fit.interval(method)["mu"] for method in ("wald", "profile")]
    limits.append(fit.interval("bootstrap", kind="case", reps=200, random_seed=1)["mu"])
    draws = fit.laplace(draws=100, random_seed=1)["posterior"]
    assert_allclose(draws["degrees"], np.degrees(draws["mu"]))
    value = np.angle(np.exp(1j * (turn + 0.3)))
    p_values = [fit.test({"mu": value}, method=method).p_value for method in ("lr", "wald")]
    return np.r_[np.r_[fit.estimate["mu"], *limits, draws["mu"].mean()] - turn, p_values]


def test_a_fit_turns_with_the_data():
    assert_allclose(answers(TURN), answers(0.0), atol=1e-6)


def test_a_study_measures_errors_around_the_circle():
    study = ppmle.simulate(compass(TURN), reps=200, lr_tests=0, random_seed=1, progressbar=False)
    errors = study.estimates["mu"].values - TURN
    se = (30 * 2 * 0.69777) ** -0.5  # the information is kappa times I1(kappa) / I0(kappa)
    assert abs(errors.mean()) < 0.04 and errors.std() == pytest.approx(se, rel=0.15)


def test_methods_on_opposite_sides_of_the_cut_are_lined_up():
    """With kappa known, the posterior is a von Mises around the sum of the vectors."""
    model = compass(TURN, prior_mean=1.5)
    y = model.rvs_to_values[model["y"]].data
    total = 2 * np.exp(1j * (y - TURN)).sum() + 2 * np.exp(1.5j)
    table = ppmle.compare(model, reps=0, random_seed=1, progressbar=False).summary()
    row, mode = table.loc["mu"], TURN + np.angle(total)
    assert row["mle"] < np.pi < mode
    assert_allclose(row[["map", "laplace_mean", "posterior_mean"]].astype(float), mode, atol=0.02)
    assert_allclose(row[["laplace_sd", "posterior_sd"]].astype(float), abs(total) ** -0.5, rtol=0.1)
    assert table.loc["degrees", "posterior_mean"] == pytest.approx(
        np.degrees(row["posterior_mean"])
    )


def test_an_interval_ends_at_the_whole_circle():
    fit = ppmle.fit_mle(compass(TURN, kappa=0.05))
    assert_allclose(fit.interval("profile")["mu"], [TURN - np.pi, TURN + np.pi], atol=1e-6)
