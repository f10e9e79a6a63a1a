"""Predictions, slopes and contrasts without random effects, against statsmodels, R and SciPy."""

import pickle
from functools import cache

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import ppmle
from ppmle.inference.prediction import many_rows

RNG = np.random.default_rng(0)
N = 150
X, TREATED, NOISE = RNG.normal(size=N), RNG.integers(2, size=N), RNG.normal(size=N)
DESIGN = np.c_[np.ones(N), X, TREATED]
BINARY = (NOISE < 0.8 * X + TREATED - 0.5).astype(int)
COUNTS = RNG.negative_binomial(3, 3 / (3 + np.exp(1 + 0.4 * X)))
POSITIVE = RNG.gamma(3, np.exp(0.4 * X) / 3)
COLUMNS = ["estimate", "se", "lower", "upper"]


def regression(observe, **keywords):
    with pm.Model(coords={"term": ["one", "x", "treated"]}) as model:
        beta = pm.Normal("beta", dims="term")
        observe(beta[0] + beta[1] * pm.Data("x", X) + beta[2] * pm.Data("treated", TREATED))
    return ppmle.fit_mle(ppmle.prepare(model, **keywords))


@cache
def probit():
    def observe(eta):
        pm.Bernoulli("y", pm.Deterministic("p", pm.math.invprobit(eta)), observed=BINARY)

    return regression(observe), sm.Probit(BINARY, DESIGN).fit(disp=0, tol=1e-12)


def test_limits_are_formed_on_the_scale_of_the_link():
    fit, peer = probit()
    assert_allclose(fit.predict()[COLUMNS], peer.get_prediction().summary_frame(), rtol=1e-5)
    new = pd.DataFrame({"x": [-3.5, 4], "treated": [0, 0.5], "unused": "a"}, index=["p", "q"])
    want = peer.get_prediction(np.c_[[1, 1], new[["x", "treated"]]]).summary_frame()
    for of in ("mean", "p"):
        assert_allclose(fit.predict(new, of=of), want, rtol=1e-5)
    assert list(fit.predict(new).index) == ["p", "q"]


def test_average_effects_match_statsmodels_with_and_without_a_sandwich():
    fit, peer = probit()
    robust = sm.Probit(BINARY, DESIGN).fit(disp=0, tol=1e-12, cov_type="HC0")
    for kind, own in (("observed", peer), ("sandwich", robust)):
        want = own.get_margeff(dummy=True).summary_frame().to_numpy()[:, [0, 1, 4, 5, 3]]
        slope = fit.slopes("x", kind=kind)
        contrast = fit.contrast({"treated": 1}, {"treated": 0}, kind=kind)
        assert_allclose(np.vstack([slope, contrast]), want, rtol=2e-5, atol=1e-12)


def test_a_risk_ratio_and_averages_by_group_are_the_functions_that_they_say():
    fit, _ = probit()

    def risks(parameters, treated):
        return special.ndtr(np.c_[np.ones(N), X, np.full(N, treated)] @ parameters["beta"])

    derived = fit.derive({"log": lambda p: np.log(risks(p, 1).mean() / risks(p, 0).mean())})
    for method in ("wald", "profile"):
        want = derived.summary(method, var_names="log")[["estimate", "lower", "upper"]]
        got = fit.contrast({"treated": 1}, {"treated": 0}, scale="ratio", method=method)
        assert_allclose(got[want.columns], np.exp(want), rtol=1e-5)
    # No difference in risk is no effect on the probit scale.
    assert_allclose(got["p_value"], fit.test({"beta[treated]": 0}).p_value, rtol=1e-4)
    by_arm = fit.predict(by="treated")["estimate"]
    assert_allclose(by_arm, fit.predict()["estimate"].groupby(TREATED).mean())
    halves = fit.slopes("x", by=np.where(X > 0, "high", "low"))["estimate"]
    assert halves["x", "high"] * (X > 0).mean() + halves["x", "low"] * (X <= 0).mean() == (
        pytest.approx(fit.slopes("x")["estimate"].item())
    )


@pytest.mark.parametrize("method", ["profile", "rstar"])
def test_likelihood_limits_of_a_row_are_those_of_its_linear_predictor(method):
    fit, _ = probit()
    line = fit.derive({"line": "beta[0] + 2 * beta[1]"}).interval(method, var_names="line")
    got = fit.predict({"x": 2, "treated": 0}, method=method)
    assert_allclose(got[["lower", "upper"]].iloc[0], special.ndtr(line["line"]), rtol=1e-5)


def scale():
    return pm.HalfNormal("s", 2)


def mixed(weight, zero, law):
    """A distribution's mean and cdf with an atom at zero."""
    return weight * law.mean(), lambda y: zero + weight * law.cdf(y)


# The observed variable, and then its mean and cdf from the linear predictor and the estimates.
FAMILIES = {
    "negative binomial": (
        lambda eta: pm.NegativeBinomial("y", pt.exp(eta), scale(), observed=COUNTS),
        lambda eta, s: mixed(1, 0, stats.nbinom(s, s / (s + np.exp(eta)))),
    ),
    "zero-inflated": (
        lambda eta: pm.ZeroInflatedPoisson("y", pm.Beta("s", 1, 1), pt.exp(eta), observed=COUNTS),
        lambda eta, s: mixed(s, 1 - s, stats.poisson(np.exp(eta))),
    ),
    "hurdle": (
        lambda eta: pm.HurdleLogNormal("y", 0.9, eta, scale(), observed=POSITIVE * (NOISE > -1)),
        lambda eta, s: mixed(0.9, 0.1, stats.lognorm(s, scale=np.exp(eta))),
    ),
    "truncated": (
        lambda eta: pm.Truncated("y", pm.Normal.dist(eta, scale()), 1, observed=1 + POSITIVE),
        lambda eta, s: mixed(1, 0, stats.truncnorm((1 - eta) / s, np.inf, eta, s)),
    ),
    "no logcdf": (
        lambda eta: pm.SkewNormal("y", mu=eta, sigma=scale(), alpha=2, observed=X + NOISE),
        lambda eta, s: mixed(1, 0, stats.skewnorm(2, eta, s)),
    ),
    "density only": (
        lambda eta: pm.CustomDist(
            "y", eta, scale(), logp=lambda y, m, s: pm.logp(pm.Gumbel.dist(m, s), y), observed=NOISE
        ),
        lambda eta, s: mixed(1, 0, stats.gumbel_r(eta, s)),
    ),
    "censored": (
        lambda eta: pm.Censored(
            "y",
            pm.Weibull.dist(scale(), pt.exp(eta)),
            upper=1.5 + X**2,
            observed=np.minimum(POSITIVE, 1.5 + X**2),
        ),
        lambda eta, s: mixed(1, 0, stats.weibull_min(s, scale=np.exp(eta))),
    ),
    "gaps": (
        lambda eta: pm.Normal("y", eta, scale(), observed=np.where(X > 1.5, np.nan, X + NOISE)),
        lambda eta, s: mixed(1, 0, stats.norm(eta, s)),
    ),
}


@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
@pytest.mark.parametrize("family", FAMILIES)
def test_means_probabilities_and_quantiles_come_from_the_declared_distribution(family):
    observe, law = FAMILIES[family]
    fit, new = regression(observe), {"x": [0.7], "treated": [1]}
    at, cov = fit.summary()["estimate"].to_numpy(), fit.cov().to_numpy()

    def exact(parameters):
        mean, cdf = law(parameters[:3] @ [1, 0.7, 1], parameters[3])
        return np.array(
            [mean, cdf(2), optimize.brentq(lambda y: cdf(y) - 0.8, -20, 50, xtol=1e-14)]
        )

    slopes = np.array([(exact(at + h) - exact(at - h)) / 2e-5 for h in 1e-5 * np.eye(4)])
    se = np.sqrt(np.diag(slopes.T @ cov @ slopes))
    asked = {}, {"of": "cdf", "at": 2}, {"of": "quantile", "at": 0.8}
    got = pd.concat([fit.predict(new, **keywords) for keywords in asked])
    assert_allclose(got["estimate"], exact(at), rtol=1e-6)
    smooth = slice(2 if family in ("negative binomial", "zero-inflated") else 3)
    assert_allclose(got["se"][smooth], se[smooth], rtol=1e-4)
    assert (got["lower"] <= got["estimate"]).all() and (got["estimate"] <= got["upper"]).all()
    assert len(fit.predict()) == N


@pytest.mark.parametrize(
    ("rows", "columns", "coverage"),
    [
        (6, 2, 0.94),
        (10, 2, 0.95),
        (30, 2, 0.95),
        (25, 10, 0.95),
        (60, 25, 0.94),
        (100, 45, 0.92),
    ],
)
def test_prediction_intervals_of_small_regressions_are_close_to_students(rows, columns, coverage):
    rng, new = np.random.default_rng(0), np.outer([1, 6], np.ones(columns))
    design = np.c_[np.ones(rows), rng.normal(size=(rows, columns - 1))]
    y = design[:, 1] + rng.normal(size=rows)
    with pm.Model() as model:
        pm.Normal("y", pm.Data("X", design) @ pm.Flat("b", shape=columns), scale(), observed=y)
    got = ppmle.fit_mle(model).predict({"X": new}, of="observation")
    want = sm.OLS(y, design).fit().get_prediction(new)
    exact = stats.t(rows - columns, want.predicted_mean, want.se_obs)
    covered = exact.cdf(got["upper"]) - exact.cdf(got["lower"])
    assert covered.min() == pytest.approx(coverage, abs=0.005) and covered.max() < 0.955


def test_derive_takes_arrays_and_functions():
    fit, peer = probit()
    derived = fit.derive({"odds": "exp(beta)", "running": lambda p: np.cumsum(p["beta"])})
    assert_allclose(derived.se()["odds"], np.exp(peer.params) * peer.bse, rtol=1e-5)
    total = derived.se()["running"].sel(term="treated")
    assert total.item() == pytest.approx(np.sqrt(peer.cov_params().sum()), rel=1e-5)
    limits = derived.interval("profile", var_names=["beta[x]", "odds[x]"]).sel(term="x")
    assert_allclose(limits["odds"], np.exp(limits["beta"]), rtol=1e-5)
    average = fit.derive({"risk": lambda p: p["p"].mean()}).se()["risk"]
    assert average.item() == pytest.approx(fit.predict(by=True)["se"].item(), rel=1e-6)
    with pytest.raises(ppmle.ModelError, match="asked for 'gamma'"):
        fit.derive({"twice": lambda p: 2 * p["gamma"]})


def test_categories_get_a_probability_each_and_several_values_of_at_a_row_each():
    levels = np.digitize(X + NOISE, [-0.5, 1])
    fit = regression(
        lambda eta: pm.OrderedLogistic("y", eta, pt.stack([0, scale()]), observed=levels)
    )
    eta = DESIGN @ fit.estimate["beta"].values
    below = special.expit(np.array([[0], [fit.estimate["s"].item()]]) - eta)
    assert_allclose(
        fit.predict()["estimate"].unstack(), np.diff(below, axis=0, prepend=0, append=1).T
    )
    assert_allclose(fit.predict(of="cdf", at=[[0], [1]])["estimate"].unstack(), below)
    assert_allclose(fit.predict(of="cdf", at=[[0], [1]], by=True)["estimate"], below.mean(axis=1))
    assert fit.slopes("x")["estimate"].sum() == pytest.approx(0, abs=1e-9)
    shares = fit.predict({"x": [9], "treated": [1]}, of="y_probs")
    assert shares["lower"].min() >= 0 and shares["upper"].max() <= 1


def test_limits_of_a_bounded_count_stay_below_its_number_of_trials():
    def observe(eta):
        p, size = pm.math.sigmoid(eta), scale()
        pm.BetaBinomial("y", p * size, (1 - p) * size, n=9, observed=np.minimum(COUNTS, 9))

    got = regression(observe).predict({"x": [12], "treated": [0]}).iloc[0]
    assert 8.9 < got["estimate"] < got["upper"] < 9


def test_frequency_weights_count_in_an_average():
    weights = 1 + 3 * (X > 0)
    fit = regression(lambda eta: pm.Poisson("y", pt.exp(eta), observed=COUNTS), weights=weights)
    want = fit.estimate["beta"].values[1] * np.average(COUNTS, weights=weights)
    assert fit.slopes("x")["estimate"].item() == pytest.approx(want, rel=1e-6)


def test_statistics_of_the_data_stay_those_of_the_fit_and_nothing_is_changed():
    with pm.Model() as model:
        x = pm.Data("x", X)
        line = pt.zeros(N) + pm.Normal("a") * np.ones(N) + pm.Normal("b") * (x - x.mean()) / x.std()
        pm.Normal("y", line, scale(), observed=pm.Data("seen", POSITIVE))
    fit = ppmle.fit_mle(model)
    before = fit.summary()
    pm.set_data({"x": X[:5], "seen": POSITIVE[:5]}, model=model)
    want = np.polyval(np.polyfit(X, POSITIVE, 1), [3, 7])
    assert_allclose(fit.predict({"x": [3, 7]})["estimate"], want)
    assert_allclose(pickle.loads(pickle.dumps(fit)).predict({"x": [3, 7]})["estimate"], want)
    assert_allclose(model["x"].get_value(), X[:5])
    assert fit.summary().equals(before) and len(fit.predict()) == N


def test_a_predictor_that_was_whole_numbers_takes_fractions():
    whole = np.round(10 * X).astype("int32")
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("b") * (pm.Data("age", whole) - 3), 1, observed=whole + NOISE)
    fit = ppmle.fit_mle(model)
    slope = fit.estimate["b"].item()
    assert_allclose(fit.predict({"age": [3.25, 3.5]})["estimate"], [slope / 4, slope / 2])
    assert fit.slopes("age")["estimate"].item() == pytest.approx(slope)


@pytest.mark.parametrize("kind", ["garch", "custom"])
def test_rows_that_are_drawn_jointly_are_not_taken_one_by_one(kind):
    def walk(y, s):
        return pm.logp(pm.Normal.dist(pt.concatenate([[0.0], y[:-1]]), s), y)

    with pm.Model() as model:
        if kind == "garch":
            pm.GARCH11("y", scale(), 0.2, 0.3, 1.0, observed=NOISE)
        else:
            pm.CustomDist("y", scale(), logp=walk, observed=NOISE.cumsum())
    with pytest.raises(ppmle.NotApplicable, match="joint draw"):
        ppmle.fit_mle(model).predict()


def test_a_slope_ignores_a_jump_that_rows_sit_on():
    x = np.round(X * 2)
    with pm.Model() as model:
        age = pm.Data("age", x.astype(int))
        line = pm.Normal("b") * age + pm.Normal("jump") * (age >= 1)
        pm.Normal("y", line, scale(), observed=x + 3 * (x >= 1) + NOISE)
    fit = ppmle.fit_mle(model)
    assert_allclose(
        fit.slopes("age")[["estimate", "se"]], [[fit.estimate["b"], fit.se()["b"]]], 1e-6
    )


@pytest.mark.filterwarnings("ignore::ppmle.FitWarning")
def test_under_separation_a_prediction_is_its_limit_or_is_withheld():
    x = np.array([1.0, 2, 3, 6, 7, 8])
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=pm.Normal("a") + pm.Normal("b") * pm.Data("x", x), observed=x > 4)
    fit = ppmle.fit_mle(model)
    got = fit.predict({"x": [0, 3, 3.2, 5.9, 20]})
    assert_allclose(got["estimate"], [0, 0, np.nan, np.nan, 1])
    assert got["se"].isna().all() and list(got["note"][1:3]) == [
        "no finite maximum",
        "not identified",
    ]
    assert np.isnan(fit.contrast({"x": 5}, {"x": 1})["estimate"].item())
    assert fit.contrast({"x": 9}, {"x": 1})["estimate"].item() == pytest.approx(1)


@pytest.mark.filterwarnings("ignore::ppmle.FitWarning")
def test_only_what_moves_with_an_infinite_or_unidentified_parameter_is_lost():
    counts = COUNTS * (1 - TREATED)
    fit = regression(lambda eta: pm.Poisson("y", pt.exp(eta), observed=counts))
    peer = sm.Poisson(counts[TREATED == 0], DESIGN[TREATED == 0, :2]).fit(disp=0)
    got = fit.predict({"x": [1, 1], "treated": [0, 1]})
    assert_allclose(got[COLUMNS][:1], peer.get_prediction([[1, 1]]).summary_frame(), rtol=1e-4)
    assert got["estimate"][1] == 0 and np.isnan(got["se"][1])

    with pm.Model() as model:
        pm.Poisson("y", pt.exp(pm.Normal("a")), observed=np.zeros(10, int))
    got = ppmle.fit_mle(model).predict(steps=1, method="profile")
    assert_allclose(got[["lower", "upper"]], [[0, stats.chi2.ppf(0.95, 1) / 20]], rtol=1e-5)

    fit = regression(
        lambda eta: pm.Normal("y", eta + pm.Normal("c") * pm.Data("w", 2 * X), 1, observed=NOISE)
    )
    got = fit.predict({"x": [1, 1], "w": [2, 3], "treated": 0})
    assert got["estimate"][0] == pytest.approx(np.linalg.lstsq(DESIGN, NOISE)[0][:2].sum())
    assert np.isnan(got["estimate"][1]) and list(got["note"]) == ["", "not identified"]

    even = RNG.binomial(6, 0.5, N)  # a negative binomial's limit, the Poisson, fits these best
    fit = regression(lambda eta: pm.NegativeBinomial("y", pt.exp(eta), scale(), observed=even))
    want = sm.Poisson(even, DESIGN).fit(disp=0).get_prediction([[1, 1, 0]]).summary_frame()
    assert_allclose(fit.predict({"x": 1, "treated": 0}), want, rtol=1e-4)


@pytest.mark.parametrize(
    ("new", "keywords", "message"),
    [
        ({"x": [1.0]}, {}, "lack 'treated'"),
        ({"x": [1.0, 2], "treated": [0, 1, 0]}, {}, "x has 2 and treated has 3"),
        ({"x": [1.0, np.nan], "treated": 0}, {}, "x has no value in row 1"),
        ({"x": ["old"], "treated": 0}, {}, "x must be an array of numbers"),
        ({"x": [], "treated": []}, {}, "no rows"),
        ({"x": [[1.0, 2]], "treated": 0}, {}, r"shape \(1, 2\)"),
        ({"x": 1, "treatd": 0}, {}, "Did you mean 'treated'"),
        ([1, 2], {}, "Give a dict"),
        (None, {"of": "quantile"}, "needs at"),
        (None, {"of": "quantile", "at": 50}, "between 0 and 1"),
        (None, {"of": "cdf", "at": [1, 2]}, "as a column"),
        (None, {"of": "median"}, "Use one of 'mean'"),
        (None, {"by": [1, 2]}, "a label for each"),
    ],
)
def test_bad_input_is_named(new, keywords, message):
    with pytest.raises(ppmle.PpmleError, match=message):
        probit()[0].predict(new, **keywords)


def test_a_baked_in_predictor_gets_the_line_to_write():
    with pm.Model() as model:
        line = pm.Normal("a") * X + pm.Normal("b") * pm.Data("treated", TREATED)
        pm.Normal("y", line, 1, observed=NOISE)
    fit = ppmle.fit_mle(model)
    for new in ({"treated": [1]}, {"x": [1.0]}, {"treated": TREATED}):
        with pytest.raises(ppmle.NotApplicable, match=r'pm\.Data\("x"'):
            fit.predict(new)
    got = fit.contrast({"treated": 1}, {"treated": 0})["estimate"]
    assert got.item() == pytest.approx(fit.estimate["b"].item())


def test_the_compiled_route_for_many_rows_agrees_with_the_general_one(monkeypatch):
    fit, rng = regression(FAMILIES["negative binomial"][0]), np.random.default_rng(2)
    new = pd.DataFrame({"x": rng.normal(size=40_000), "treated": rng.integers(2, size=40_000)})
    served, compiled = [], many_rows.linear_function
    monkeypatch.setattr(
        "ppmle.inference.prediction.averages.linear_function",
        lambda *arguments: served.append(1) or compiled(*arguments),
    )

    def tables():
        yield probit()[0].predict(new)
        yield fit.predict(new)
        yield fit.slopes("x", data=new, by="treated")
        yield fit.contrast({"treated": 1}, {"treated": 0}, "ratio", data=new)

    quick = list(tables())
    assert len(served) == 3
    monkeypatch.setattr(many_rows, "LEAST_ROWS", 10**9)
    for got, want in zip(quick, tables(), strict=True):
        pd.testing.assert_frame_equal(got, want, rtol=1e-6)
