"""Known groups, new groups, later steps and new points, against closed forms in NumPy."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special, stats
from statsmodels.tsa.statespace.structural import UnobservedComponents

import ppmle

GROUPS = 12


def estimates(fit, *names):
    return np.array([fit.estimate[name].item() for name in names])


def by_parameters(fit, names, function):
    """The delta method's variance, by differences of a closed form."""
    at, cov = estimates(fit, *names), fit.cov(var_names=list(names)).to_numpy()
    steps = 1e-5 * np.eye(len(at))
    slopes = np.array([(function(*(at + h)) - function(*(at - h))) / 2e-5 for h in steps])
    return np.einsum("a...,ab,b...->...", slopes, cov, slopes)


@pytest.fixture(scope="module")
def grouped():
    rng = np.random.default_rng(1)
    group = np.repeat(np.arange(GROUPS), rng.integers(2, 8, GROUPS))
    x = rng.normal(size=group.size)
    y = 1 + 0.5 * x + 2 * rng.normal(size=GROUPS)[group] + 0.3 * rng.normal(size=group.size)
    with pm.Model() as model:
        u = pm.Normal("u", 0, pm.HalfNormal("tau"), shape=GROUPS)
        line = pm.Normal("a") + pm.Normal("b") * pm.Data("x", x) + u[pm.Data("group", group)]
        pm.Normal("y", line, pm.HalfNormal("sigma"), observed=y)
    return ppmle.fit_mle(model), group, x, y


def test_a_known_group_has_the_uncertainty_of_its_effect_and_of_the_parameters(grouped):
    fit, group, x, y = grouped
    names, counts = ("a", "b", "tau", "sigma"), np.bincount(group)

    def blup(a, b, tau, sigma):
        return a + 2 * b + np.bincount(group, y - a - b * x) / (counts + sigma**2 / tau**2)

    a, b, tau, sigma = estimates(fit, *names)
    variance = 1 / (counts / sigma**2 + 1 / tau**2) + by_parameters(fit, names, blup)
    got = fit.predict({"x": 2.0, "group": np.arange(GROUPS)})
    assert_allclose(got["estimate"], blup(a, b, tau, sigma), rtol=1e-7)
    assert_allclose(got["se"], np.sqrt(variance), rtol=1e-5)


def test_the_effects_cancel_in_a_contrast_within_groups_and_not_between_them(grouped):
    fit, group, x, y = grouped
    assert_allclose(fit.slopes("x")["se"], fit.se()["b"], rtol=1e-5)
    names, counts = ("a", "b", "tau", "sigma"), np.bincount(group)

    def gap(a, b, tau, sigma):
        return -np.diff((np.bincount(group, y - a - b * x) / (counts + sigma**2 / tau**2))[:2])[0]

    *_, tau, sigma = estimates(fit, *names)
    variance = (1 / (counts / sigma**2 + 1 / tau**2))[:2].sum() + by_parameters(fit, names, gap)
    got = fit.contrast({"group": 0}, {"group": 1})
    assert_allclose(
        got[["estimate", "se"]].iloc[0], [gap(*estimates(fit, *names)), variance**0.5], 1e-5
    )


def test_a_new_group_needs_no_code_and_its_observation_has_both_variances(grouped):
    fit, *_ = grouped
    a, b, tau, sigma = estimates(fit, "a", "b", "tau", "sigma")
    law = stats.norm(a + b, np.hypot(tau, sigma))
    for new in ({"x": [1.0]}, {"x": [1.0], "group": [GROUPS + 5]}):
        got = fit.predict(new, of="quantile", at=0.9, effects="average")
        assert_allclose(got["estimate"], law.ppf(0.9), rtol=1e-6)
    got = fit.predict({"x": [1.0]}, of="observation", effects="average").iloc[0]
    # Only the uncertainty of the two variances is missing from this.
    sd = np.sqrt(law.var() + by_parameters(fit, ("a", "b"), lambda a, b: a + b))
    assert_allclose([got["lower"], got["upper"]], law.mean() + sd * np.array([-1.96, 1.96]), 0.02)


def test_an_unseen_code_is_named_unless_a_new_group_is_asked_for(grouped):
    with pytest.raises(ppmle.DataError, match=r"group has the code 12 in row 1.*effects='average'"):
        grouped[0].predict({"x": 0.0, "group": [3, GROUPS]})
    with pytest.raises(ppmle.DataError, match="group has the code -1"):
        grouped[0].predict({"x": 0.0, "group": [-1]}, effects="zero")
    with pytest.raises(ppmle.DataError, match="whole numbers"):
        grouped[0].predict({"x": 0.0, "group": [1.5]})
    with pytest.raises(ppmle.NotApplicable, match="integrates out"):
        grouped[0].predict({"x": 0.0, "group": [1]}, method="profile")


def test_a_profile_of_a_typical_group_is_that_of_the_same_formula(grouped):
    fit = grouped[0]
    got = fit.predict({"x": [2.0]}, effects="zero", method="profile")
    want = fit.derive({"at_two": "a + 2 * b"}).interval("profile", var_names="at_two")["at_two"]
    assert_allclose(got[["lower", "upper"]].iloc[0], want, rtol=1e-5)


def test_random_slopes_and_a_crossed_factor_are_averaged_exactly():
    rng, n = np.random.default_rng(2), 600
    person, item, x = rng.integers(25, size=n), rng.integers(8, size=n), rng.normal(size=n)
    own = rng.normal(size=(25, 2)) @ [[1, 0.4], [0, 0.8]]
    eta = 0.3 + own[person, 0] + (0.5 + own[person, 1]) * x + rng.normal(size=8)[item]
    with pm.Model() as model:
        xs, who = pm.Data("x", x), pm.Data("person", person)
        chol = pm.LKJCholeskyCov("chol", n=2, eta=2, sd_dist=pm.Exponential.dist(1))[0]
        u = pm.MvNormal("u", 0, chol=chol, shape=(25, 2))
        v = pm.HalfNormal("tau") * pm.Normal("z", shape=8)
        line = pm.Normal("a") + u[who, 0] + (pm.Normal("b") + u[who, 1]) * xs
        pm.Binomial(
            "y",
            6,
            logit_p=line + v[pm.Data("item", item)],
            observed=rng.binomial(6, special.expit(eta)),
        )
    fit = ppmle.fit_mle(model)
    (a, b, tau), (c0, c1, c2) = estimates(fit, "a", "b", "tau"), fit.estimate["chol"].values
    law = stats.norm(a + 2 * b, np.sqrt((c0 + 2 * c1) ** 2 + (2 * c2) ** 2 + tau**2))
    want = 6 * integrate.quad(lambda t: special.expit(t) * law.pdf(t), -30, 30)[0]
    assert_allclose(fit.predict({"x": [2.0]}, effects="average")["estimate"], want, rtol=1e-6)


def test_a_gamma_frailty_averages_to_the_negative_binomial():
    rng, group = np.random.default_rng(3), np.repeat(np.arange(30), 4)
    y = rng.poisson(5 * rng.gamma(3, 1 / 3, 30)[group])
    with pm.Model() as model:
        shape = pm.HalfNormal("shape", 5)
        frailty = pm.Gamma("frailty", shape, shape, shape=30)
        pm.Poisson("y", pm.HalfNormal("rate", 5) * frailty[pm.Data("group", group)], observed=y)
    fit = ppmle.fit_mle(model)
    shape, rate = estimates(fit, "shape", "rate")
    mean = fit.predict({"group": [0]}, effects="average")
    assert_allclose(mean[["estimate", "se"]].iloc[0], [rate, fit.se()["rate"]], rtol=1e-5)
    got = fit.predict({"group": [0]}, of="cdf", at=3, effects="average")["estimate"]
    assert_allclose(got, stats.nbinom.cdf(3, shape, shape / (shape + rate)), rtol=1e-6)


def test_a_predictor_of_the_groups_moves_centred_effects():
    rng, group = np.random.default_rng(4), np.repeat(np.arange(20), 4)
    w = rng.normal(size=20)
    y = (2 * w + rng.normal(size=20))[group] + rng.normal(size=80)
    with pm.Model() as model:
        u = pm.Normal("u", pm.Normal("a") + pm.Normal("b") * pm.Data("w", w), pm.HalfNormal("tau"))
        pm.Normal("y", u[pm.Data("group", group)], pm.HalfNormal("sigma"), observed=y)
    fit = ppmle.fit_mle(model)
    a, b = estimates(fit, "a", "b")
    got = fit.contrast({"w": 1}, {"w": 0})
    assert_allclose(got[["estimate", "se"]].iloc[0], [b, fit.se()["b"]], rtol=1e-6)
    new = fit.predict({"w": np.r_[w, 3.0], "group": [20]}, effects="average")
    assert_allclose(new["estimate"], a + 3 * b, rtol=1e-6)
    with pytest.raises(ppmle.DataError, match="an entry for each new one"):
        fit.predict({"group": [20]}, effects="average")


def walk(form, length):
    if form == "cumsum":
        steps = pm.HalfNormal("step") * pm.Normal("z", shape=length - 1)
        return pm.Normal("first", 0, 3) + pt.concatenate([[0.0], steps.cumsum()])
    if form == "scan":
        first, steps = (
            pm.Normal("first", 0, 3),
            pm.HalfNormal("step") * pm.Normal("z", shape=length - 1),
        )
        later = pytensor.scan(lambda z, last: last + z, [steps], [first], return_updates=False)
        return pt.concatenate([[first], later])
    level = pm.GaussianRandomWalk(
        "level", 0, pm.HalfNormal("step"), init_dist=pm.Normal.dist(0, 3), shape=length
    )
    return level[pm.Data("time", np.arange(length))] if form == "indexed" else level


@pytest.mark.parametrize(
    ("form", "length"), [("plain", 60), ("indexed", 60), ("scan", 60), ("cumsum", 9000)]
)
def test_later_steps_of_a_level_are_the_kalman_forecast(form, length):
    rng = np.random.default_rng(5)
    y = 0.5 * rng.normal(size=length).cumsum() + rng.normal(size=length)
    with pm.Model() as model:
        pm.Normal("y", walk(form, length), pm.HalfNormal("noise"), observed=y)
    fit = ppmle.fit_mle(ppmle.prepare(model, random=["first", "z"]) if "z" in model else model)

    def kalman(noise, step):
        peer = UnobservedComponents(y, "local level")
        peer.ssm.initialize_known(np.zeros(1), np.array([[9.0]]))
        return peer.filter([noise**2, step**2]).get_forecast(4)

    names = "noise", "step"
    noise, step = estimates(fit, *names)
    want = kalman(noise, step)
    more = by_parameters(fit, names, lambda *x: kalman(*x).predicted_mean)
    new = {"data": {"time": length + np.arange(4)}} if form == "indexed" else {"steps": 4}
    got = fit.predict(**new)
    assert_allclose(got["estimate"], want.predicted_mean, rtol=1e-6)
    assert_allclose(got["se"] ** 2, want.var_pred_mean - noise**2 + more, rtol=1e-4)
    # The uncertainty of the noise's own size adds a little to this.
    spread = np.sqrt(want.var_pred_mean + more)
    assert_allclose(fit.predict(**new, of="observation")["se"], spread, rtol=0.03)


def test_later_steps_of_a_latent_autoregression_with_a_predictor():
    rng, n = np.random.default_rng(6), 80
    lags = np.subtract.outer(np.arange(n + 3), np.arange(n + 3))
    x = rng.normal(size=n + 3)
    y = (x + np.tril(0.7 ** np.abs(lags)) @ rng.normal(size=n + 3))[:n] + 0.7 * rng.normal(size=n)
    with pm.Model(coords={"time": range(n)}) as model:
        rho, sd = pm.Uniform("rho", -1, 1), pm.HalfNormal("sd")
        u = pm.AR("u", [rho], sd, init_dist=pm.Normal.dist(0, 1), dims="time")
        line = pm.Normal("b") * pm.Data("x", x[:n], dims="time") + u
        pm.Normal("y", line, 0.7, observed=y, dims="time")
    fit, names = ppmle.fit_mle(model), ("b", "rho", "sd")

    def conditional(b, rho, sd):
        root = np.tril(rho ** np.abs(lags)) * np.r_[1, np.full(n + 2, sd)]
        cov = root @ root.T
        gain = np.linalg.solve(cov[:n, :n] + 0.49 * np.eye(n), cov[:n]).T
        return b * x + gain @ (y - b * x[:n]), np.diag(cov - gain @ cov[:n])

    mean, variance = conditional(*estimates(fit, *names))
    want = np.c_[mean, np.sqrt(variance + by_parameters(fit, names, lambda *p: conditional(*p)[0]))]
    assert_allclose(fit.predict({"x": x[n:]})[["estimate", "se"]], want[n:], rtol=1e-4)
    assert_allclose(fit.predict({"x": x})[["estimate", "se"]], want, rtol=1e-4)
    assert_allclose(fit.predict()[["estimate", "se"]], want[:n], rtol=1e-4)


def test_an_observed_autoregression_is_forecast_from_its_last_values():
    rng, y = np.random.default_rng(7), [0.0, 0.0]
    for _ in range(150):
        y.append(1 + 0.5 * y[-1] + 0.2 * y[-2] + rng.normal())
    with pm.Model() as model:
        rho, first = pm.Normal("rho", shape=3), pm.Normal.dist(0, 10)
        pm.AR("y", rho, pm.HalfNormal("sigma"), constant=True, init_dist=first, observed=y)
    fit = ppmle.fit_mle(model)
    (c, p, q), sigma = fit.estimate["rho"].values, fit.estimate["sigma"].item()
    one = c + p * y[-1] + q * y[-2]
    assert_allclose(fit.predict(steps=2)["estimate"], [one, c + p * one + q * y[-1]], rtol=1e-8)
    got = fit.predict(steps=2, of="quantile", at=stats.norm.cdf(1)) - fit.predict(steps=2)
    assert_allclose(got["estimate"], sigma * np.sqrt([1, 1 + p**2]), rtol=1e-7)
    assert_allclose(fit.predict()["estimate"][5], c + p * y[4] + q * y[3], rtol=1e-8)


@pytest.mark.parametrize("form", ["marginal", "latent", "centred"])
def test_new_points_of_a_gaussian_process_are_kriged(form):
    rng, new = np.random.default_rng(8), np.array([0.3, 5.1, 11.0])
    x = np.sort(rng.uniform(0, 10, 30))
    y = np.sin(x) + 0.3 * rng.normal(size=30)
    with pm.Model() as model:
        kernel = pm.HalfNormal("eta") ** 2 * pm.gp.cov.Matern32(1, pm.Gamma("length", 4, 2))
        points, sigma = pm.Data("x", x)[:, None], pm.HalfNormal("sigma")
        if form == "marginal":
            pm.gp.Marginal(cov_func=kernel).marginal_likelihood("y", points, y, sigma)
        else:
            f = pm.gp.Latent(cov_func=kernel).prior("f", points, reparameterize=form == "latent")
            pm.Normal("y", f, sigma, observed=y)
    fit, names = ppmle.fit_mle(model), ("eta", "length", "sigma")

    def kriged(eta, length, sigma, at=new):
        def k(a, b):
            r = np.sqrt(3) * np.abs(a[:, None] - b) / length
            return eta**2 * (1 + r) * np.exp(-r)

        gain = np.linalg.solve(k(x, x) + (sigma**2 + 1e-6) * np.eye(30), k(x, at)).T
        return gain @ y, k(at, at) - gain @ k(x, at)

    mean, cov = kriged(*estimates(fit, *names))
    variance = np.diag(cov) + by_parameters(fit, names, lambda *p: kriged(*p)[0])
    got = fit.predict(pd.DataFrame({"x": new}))
    assert_allclose(got[["estimate", "se"]], np.c_[mean, np.sqrt(variance)], rtol=1e-4)
    assert_allclose(fit.predict()["estimate"], kriged(*estimates(fit, *names), x)[0], atol=1e-4)
    spread = np.sqrt(variance + fit.estimate["sigma"].item() ** 2)
    assert_allclose(fit.predict({"x": new}, of="observation")["se"], spread, rtol=0.03)

    gap = fit.contrast({"x": new[0]}, {"x": new[1]})
    more = by_parameters(fit, names, lambda *p: kriged(*p)[0] @ [1, -1, 0])
    want = mean[0] - mean[1], np.sqrt(cov[0, 0] + cov[1, 1] - 2 * cov[0, 1] + more)
    assert_allclose(gap[["estimate", "se"]].iloc[0], want, rtol=1e-4)
    ahead, behind = (kriged(*estimates(fit, *names), x + h)[0].mean() for h in (1e-5, -1e-5))
    assert fit.slopes("x")["estimate"].item() == pytest.approx((ahead - behind) / 2e-5, abs=2e-3)


def test_later_steps_of_a_walk_with_student_steps_have_their_full_variance():
    rng = np.random.default_rng(9)
    with pm.Model() as model:
        level = pm.StudentT("w", nu=8, shape=40).cumsum() + pm.Normal("a")
        pm.Normal(
            "y", level, 0.5, observed=rng.standard_t(8, 40).cumsum() + rng.normal(size=40) / 2
        )
    fit = ppmle.fit_mle(ppmle.prepare(model, random=["w"]))
    for of in ("mean", "observation"):
        variances = fit.predict(steps=3, of=of)["se"] ** 2
        assert_allclose(np.diff(variances), 8 / 6, rtol=0.1)  # a line at zero would give 1.06
