"""Estimates, standard errors and effects against lme4 1.1.31. lme4_figures.R is the recipe."""

import numpy as np
import pymc as pm
import pytest
from mixed_data import mixed_data
from numpy.testing import assert_allclose

import ppmle

DATA = mixed_data()
g, h, k, x = (DATA[name].to_numpy() for name in "ghkx")

# `sds` ends with any correlation and residual sd. `modes` and `condsd` are each effect's first.
LME4 = {
    "slopes": {
        "loglik": -589.458885,
        "beta": [0.267005784, 0.864440438],
        "se": [0.178394622, 0.120691194],
        "sds": [0.959927296, 0.63151172, 0.500893379, 0.69163921],
        "modes": [-0.462921171, -0.123529548],
        "condsd": [0.161526147, 0.166798634],
    },
    "counts": {
        "loglik": -807.651151,
        "beta": [0.293090023, 0.953891943],
        "se": [0.199863733, 0.140579354],
        "sds": [1.04742512, 0.704964501, 0.517954971],
        "modes": [-0.0874631284, 0.0590545882],
        "condsd": [0.225634629, 0.18782133],
    },
    "binary": {
        "loglik": -276.253121,
        "beta": [0.476685671, 0.767940945],
        "se": [0.315863767, 0.126744886],
        "sds": [0.878451201, 0.853797713],
        "modes": [-0.306940893, -0.348485761],
        "condsd": [0.468528123, 0.328154026],
    },
    "nested": {
        "loglik": -588.266488,
        "beta": [0.252866381, 0.705055287],
        "se": [0.189572723, 0.034981133],
        "sds": [0.503968916, 0.97989111, 0.679063905],
        "modes": [-0.265546819, -0.713649947],
        "condsd": [0.367750642, 0.318956463],
    },
    "reml": {
        "loglik": -577.963597,
        "beta": [0.371727697, 0.732363359],
        "se": [0.310272677, 0.0333046959],
        "sds": [0.993017272, 0.864994846, 0.686381877],
        "modes": [-0.529385629],
        "condsd": [0.216015918],
    },
    "quadrature": {
        "loglik": -302.270017,
        "beta": [0.429482605, 0.679642019],
        "se": [0.13281454, 0.119738972],
        "sds": [0.753300076],
        "modes": [-0.351336382],
        "condsd": [0.648780023],
    },
}


def fixed_part():
    beta = pm.Normal("beta", 0, 0.01, shape=2)  # so tight that any leak would show
    return beta[0] + beta[1] * x


def intercepts(name, index, centred=True):
    sd, shape = pm.HalfNormal(f"sd_{name}", 1), int(index.max()) + 1
    if centred:
        return pm.Normal(name, 0, sd, shape=shape)[index]
    return pm.Deterministic(name, sd * pm.Normal(f"z_{name}", shape=shape))[index]


def correlated(centred):
    chol, *_ = pm.LKJCholeskyCov("chol", n=2, eta=2, sd_dist=pm.Exponential.dist(1))
    if centred:
        u = pm.MvNormal("u", 0, chol=chol, shape=(30, 2))
    else:
        u = pm.Deterministic("u", (chol @ pm.Normal("z", shape=(2, 30))).T)
    return u[g, 0] + u[g, 1] * x


def agrees(fit, case, sds, first, *, se_rtol=2e-4):
    want = LME4[case]
    assert fit.status == "ok"
    assert fit.loglik == pytest.approx(want["loglik"], abs=2e-5)
    assert_allclose(fit.estimate["beta"], want["beta"], rtol=1e-4)
    assert_allclose(fit.se()["beta"], want["se"], rtol=se_rtol)
    assert_allclose(fit.summary().loc[sds, "estimate"], want["sds"], rtol=1e-4)
    effects = fit.effects.summary(first)
    assert_allclose(effects["mode"], want["modes"], rtol=2e-4)
    assert_allclose(effects["sd"], want["condsd"], rtol=1e-4)


CORRELATED = ["chol_stds[0]", "chol_stds[1]", "chol_corr[0, 1]"]


def test_correlated_slopes():
    with pm.Model() as model:
        mean = fixed_part() + correlated(centred=True)
        pm.Normal("y", mean, pm.HalfNormal("sigma", 1), observed=DATA["slopes"])
    # lmer's standard errors take the variances as known.
    fit = ppmle.fit_mle(model)
    agrees(fit, "slopes", [*CORRELATED, "sigma"], ["u[0, 0]", "u[0, 1]"], se_rtol=5e-3)


def test_correlated_slopes_of_counts_in_the_non_centred_form():
    with pm.Model() as model:
        log_rate = fixed_part() + correlated(centred=False)
        pm.Poisson("y", pm.math.exp(log_rate), observed=DATA["counts"])
    agrees(ppmle.fit_mle(model), "counts", CORRELATED, ["u[0, 0]", "u[0, 1]"])


def test_crossed_factors():
    with pm.Model() as model:
        logit = fixed_part() + intercepts("u", g) + intercepts("v", h, centred=False)
        pm.Bernoulli("y", logit_p=logit, observed=DATA["binary"])
    fit = ppmle.fit_mle(model)
    agrees(fit, "binary", ["sd_u", "sd_v"], ["u[0]", "v[0]"])
    with pytest.raises(ppmle.ModelError, match="crossed"):
        fit.se("sandwich")


def test_nested_factors():
    with pm.Model() as model:
        mean = fixed_part() + intercepts("w", k) + intercepts("u", g)
        pm.Normal("y", mean, pm.HalfNormal("sigma", 1), observed=DATA["nested"])
    fit = ppmle.fit_mle(model)
    agrees(fit, "nested", ["sd_w", "sd_u", "sigma"], ["w[0]", "u[0]"], se_rtol=5e-3)
    assert fit.solution.density.term_shapes[0] == (
        30,
    )  # the outer groups are the independent units


def test_adaptive_quadrature_and_the_finding_that_asks_for_it():
    with pm.Model() as model:
        y = pm.Data("data", DATA["binary"].to_numpy())
        pm.Bernoulli("y", logit_p=fixed_part() + intercepts("w", k), observed=y)
    fine = ppmle.prepare(model, quadrature=25)
    fit = ppmle.fit_mle(fine)
    agrees(fit, "quadrature", ["sd_w"], ["w[0]"])
    assert fit.findings == ()
    assert "25 nodes" in fit.ledger[-1]

    pm.set_data({"data": (DATA["nested"] > 0.3).to_numpy(int)}, model=model)  # a larger group sd
    with pytest.warns(ppmle.FitWarning, match="integrates the random effects poorly"):
        rough = ppmle.fit_mle(ppmle.prepare(model, quadrature=1))
    fit, default = ppmle.fit_mle(fine), ppmle.fit_mle(model)
    shift = float((fit.estimate["sd_w"] - rough.estimate["sd_w"]) / rough.se()["sd_w"])
    (finding,) = rough.findings
    assert "move sd_w up" in finding and "quadrature=25" in finding
    assert np.isclose(float(finding.split("about ")[1].split()[0]), shift, rtol=0.2)
    assert_allclose(default.estimate["sd_w"], fit.estimate["sd_w"], rtol=2e-3)
    assert default.findings == () and "since Laplace's method was found poor" in default.ledger[-1]


def test_reml_is_lmers():
    with pm.Model() as model:
        mean = fixed_part() + intercepts("u", g) + intercepts("v", h, centred=False)
        pm.Normal("y", mean, pm.HalfNormal("sigma", 1), observed=DATA["crossed"])
    fit = ppmle.fit_mle(model, reml=True)
    agrees(fit, "reml", ["sd_u", "sd_v", "sigma"], ["u[0]"], se_rtol=5e-3)


def test_reml_of_counts_is_glmmtmbs():
    with pm.Model() as model:
        pm.Poisson("y", pm.math.exp(fixed_part() + intercepts("u", g)), observed=DATA["counts"])
    fit = ppmle.fit_mle(model, reml=True)
    assert fit.loglik == pytest.approx(-1005.807741, abs=2e-5)
    assert_allclose(fit.summary()["estimate"], [0.112515787, 1.382330346, 1.330866495], rtol=1e-4)
    assert_allclose(fit.se()["beta"], [0.248884189, 0.0258833730], rtol=5e-3)
