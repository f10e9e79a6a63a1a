"""The marginal likelihood against closed forms, and the inference that is built on it."""

import pickle
import warnings
from functools import cache

import cloudpickle
import numpy as np
import pymc as pm
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from pytensor.compile.ops import wrap_py
from pytensor.tensor import dvector
from scipy import optimize, stats

import ppmle
from ppmle.comparison.deferred.details import pooling_tables
from ppmle.comparison.omissions import Omissions
from ppmle.inference.information.scores import unit_scores
from ppmle.report.fit.pooling import pooling_blocks
from ppmle.report.page.blocks import Plot, Table

pytestmark = pytest.mark.filterwarnings("ignore::ppmle.FitWarning")

GROUPS, SIZE = 8, 5
g = np.repeat(np.arange(GROUPS), SIZE)
NOISE = np.random.default_rng(0).normal(size=GROUPS * SIZE)
SPREAD = 1000 + np.linspace(-2, 2, GROUPS)[g] + NOISE
ALIKE = 1000 + NOISE - 0.9 * NOISE.reshape(GROUPS, SIZE).mean(axis=1)[g]
NAMES = ["<b>a</b>", "$b_", *"cdefgh", "unseen"]


def one_way(centred=True):
    with pm.Model(coords={"group": NAMES}) as model:
        mu, tau = pm.Normal("mu", 0, 1), pm.HalfNormal("tau", 1)
        if centred:
            theta = pm.Normal("theta", mu, tau, dims="group")
        else:
            theta = pm.Deterministic("theta", mu + tau * pm.Normal("z", dims="group"), dims="group")
        pm.Deterministic("contrast", theta[0] - theta[1])
        y = pm.Data("data", SPREAD)
        pm.Normal("y", theta[pm.Data("index", g)], pm.HalfNormal("sigma", 1), observed=y)
    return model


@cache
def shared():
    """Compiled once for all the tests that only change its data."""
    return ppmle.prepare(one_way())


def on(y, index=g):
    pm.set_data({"data": y, "index": index}, model=shared().model)
    return shared()


def exact_groups(y, mu, tau, sigma, index=g):
    return np.array(
        [
            stats.multivariate_normal.logpdf(own, np.full(n, mu), sigma**2 * np.eye(n) + tau**2)
            for own in (y[index == k] for k in np.unique(index))
            if (n := len(own))
        ]
    )


def exact_mle(y):
    table = y.reshape(GROUPS, SIZE)
    within = table.var(axis=1, ddof=1).mean()
    return y.mean(), np.sqrt(table.mean(axis=1).var() - within / SIZE), np.sqrt(within)


def estimates(fit):
    return [float(fit.estimate[name]) for name in ("mu", "tau", "sigma")]


def test_one_way_layout_has_its_closed_form():
    fit = ppmle.fit_mle(on(SPREAD))
    mu, tau, sigma = exact_mle(SPREAD)
    assert (fit.status, fit.findings, fit.n_obs, fit.n_params) == ("ok", (), 40, 3)
    assert_allclose(estimates(fit), [mu, tau, sigma], rtol=1e-8)
    assert fit.loglik == pytest.approx(exact_groups(SPREAD, mu, tau, sigma).sum(), abs=1e-9)
    between = SIZE * tau**2 + sigma**2
    variance = 2 * sigma**4 / (GROUPS * (SIZE - 1)) + 2 * between**2 / GROUPS
    assert float(fit.se()["tau"]) == pytest.approx(np.sqrt(variance) / (2 * SIZE * tau), rel=1e-7)
    assert "theta is a random effect, integrated out" in fit.ledger[1]
    assert "8 independent groups" in fit.ledger[-1]


def test_both_forms_are_one_likelihood():
    point = np.array([[999.0, 0.3, -0.2]])
    density = ppmle.prepare(one_way(centred=False)).likelihood()
    assert_allclose(
        density.objective().value(point), on(SPREAD).likelihood().objective().value(point)
    )


def test_a_group_sd_of_zero_is_a_boundary_and_loses_no_digits():
    fit = ppmle.fit_mle(on(ALIKE))
    assert fit.status == "boundary" and np.isnan(fit.se()["tau"])
    assert_allclose(estimates(fit), [ALIKE.mean(), 0, ALIKE.std()], rtol=1e-9)
    points = np.array([[ALIKE.mean(), x, np.log(ALIKE.std())] for x in (-20, -30, -300)])
    pooled = stats.norm.logpdf(ALIKE, ALIKE.mean(), ALIKE.std()).sum()
    assert_allclose(fit.solution.density.objective().value(points), pooled, rtol=1e-13)

    assert (fit.effects.sd["theta"] == 0).all()
    table = fit.effects.pooling()
    assert_allclose(table["no pooling"][:-1], ALIKE.reshape(GROUPS, SIZE).mean(axis=1))
    assert_allclose(table["empirical Bayes"], ALIKE.mean())


def test_new_group_labels_are_followed():
    index = np.random.default_rng(1).permutation(g)
    index[:3] = 0
    density = on(SPREAD, index).likelihood()
    value = density.objective().value(np.array([[1000.0, 0.0, 0.0]]))
    assert_allclose(value, exact_groups(SPREAD, 1000, 1, 1, index).sum())


def test_effects_are_the_shrinkage_estimates():
    fit = ppmle.fit_mle(on(SPREAD))
    mu, tau, sigma = exact_mle(SPREAD)
    means, noise = SPREAD.reshape(GROUPS, SIZE).mean(axis=1), sigma**2 / SIZE
    kept = tau**2 / (tau**2 + noise)
    mode, sd = fit.effects.mode, fit.effects.sd
    assert list(mode["group"]) == NAMES
    assert_allclose(mode["theta"] - mu, [*(kept * (means - mu)), 0], atol=1e-7)
    assert_allclose(sd["theta"], [*np.full(GROUPS, np.sqrt(kept * noise)), tau], rtol=1e-7)
    assert_allclose(sd["contrast"], np.sqrt(2 * kept * noise), rtol=1e-7)
    assert_allclose(fit.effects.se["theta"][-1], np.hypot(tau, fit.se()["mu"]), rtol=1e-7)

    table = fit.effects.pooling()
    stein = 1 - (GROUPS - 3) * noise / ((means - mu) ** 2).sum()
    assert_allclose(table["no pooling"], [*means, np.nan])
    assert_allclose(table["no pooling se"][:-1], np.sqrt(noise), rtol=1e-6)
    assert_allclose(table["James-Stein"][:-1] - mu, stein * (means - mu), atol=1e-6)
    with pytest.raises(ppmle.ModelError, match="contrast"):
        fit.effects.pooling("contrast")


def test_intercepts_and_slopes_are_drawn_apart():
    rng, group = np.random.default_rng(0), np.repeat(np.arange(6), 8)
    x, effects = rng.normal(size=48), rng.normal(size=(6, 2)) * [100, 3]
    with pm.Model(coords={"group": range(6), "part": ["level", "slope"]}):
        u = pm.Normal("u", 0, pm.HalfNormal("sd", 50, dims="part"), dims=("group", "part"))
        y = effects[group, 0] + effects[group, 1] * x + rng.normal(size=48)
        pm.Normal("y", u[group, 0] + u[group, 1] * x, 1, observed=y)
        fit = ppmle.fit_mle()
    _, levels, _, slopes, table = pooling_blocks(pooling_tables(fit, None, Omissions()))
    assert (levels.title, slopes.title) == ("Pooling of u[:, level]", "Pooling of u[:, slope]")
    assert_allclose(np.sort(table.frame["empirical Bayes"]), np.sort(fit.effects.mode["u"][:, 1]))


def test_the_report_lines_up_all_four_estimates():
    fit = ppmle.fit_mle(on(SPREAD))
    draws = np.random.default_rng(0).normal(1000 + np.arange(9), 0.1, (2, 50, 9))
    posterior = xr.Dataset({"theta": (("chain", "draw", "group"), draws)})
    tree = xr.DataTree.from_dict({"posterior": posterior})
    _, plot, table = pooling_blocks(pooling_tables(fit, tree, Omissions()))
    assert isinstance(plot, Plot) and isinstance(table, Table)
    (axes,) = plot.figure.axes
    drawn = {line.get_label(): line.get_xdata() for line in axes.lines}
    assert list(drawn) == ["no pooling", "James-Stein", "empirical Bayes", "posterior"]
    order = [NAMES.index(label.get_text()) for label in axes.get_yticklabels()]
    assert_allclose(drawn["posterior"], draws.mean(axis=(0, 1))[order])
    assert_allclose(drawn["empirical Bayes"], fit.effects.mode["theta"][order])
    assert_allclose(table.frame["posterior sd"], draws.std(axis=(0, 1), ddof=1)[order])


def test_profiles_and_the_sandwich_use_the_groups():
    fit = ppmle.fit_mle(on(SPREAD))
    mu, tau, sigma = exact_mle(SPREAD)
    for limit in fit.interval("profile", var_names="tau")["tau"].values:
        best = optimize.minimize_scalar(
            lambda s, t=limit: -exact_groups(SPREAD, mu, t, s).sum(), bounds=(0.3, 3)
        )
        assert 2 * (fit.loglik + best.fun) == pytest.approx(3.841459, abs=1e-4)

    steps = 1e-5 * np.eye(3)
    at = np.array([mu, tau, sigma])
    scores = [exact_groups(SPREAD, *at + h) - exact_groups(SPREAD, *at - h) for h in steps]
    scores = np.array(scores).T / 2e-5
    assert unit_scores(fit.solution.density, fit.solution.point, np.eye(3)).shape == (GROUPS, 3)
    bread = fit.cov().to_numpy()
    assert_allclose(fit.cov("sandwich"), bread @ scores.T @ scores @ bread, atol=1e-7)
    pairs = scores.reshape(4, 2, 3).sum(axis=1)
    clustered = 4 / 3 * bread @ pairs.T @ pairs @ bread
    assert_allclose(fit.cov("sandwich", cluster=g // 2), clustered, atol=1e-7)
    with pytest.raises(ppmle.ModelError, match="share a random effect"):
        fit.se("sandwich", cluster=np.arange(40) % 4)


def test_the_bootstrap_draws_new_effects_and_refits():
    fit = ppmle.fit_mle(on(SPREAD))
    bootstrap = fit.bootstrap("parametric", reps=200, random_seed=0, progressbar=False)
    assert float(bootstrap.se()["mu"]) == pytest.approx(float(fit.se()["mu"]), rel=0.15)


def test_no_pooling_is_each_groups_mean():
    model = one_way()
    pm.set_data({"index": np.minimum(np.arange(40) // 4, 8)}, model=model)
    fit = ppmle.fit_mle(ppmle.prepare(model, random=[]))
    assert fit.status == "ok" and "tau" not in fit.estimate
    assert_allclose(fit.estimate["theta"][:8], SPREAD[:32].reshape(8, 4).mean(axis=1))
    with pytest.raises(ppmle.ModelError, match="no random effects"):
        fit.effects  # noqa: B018


def value_at(prepared, **declared):
    density = ppmle.prepare(prepared).likelihood()
    return density.objective().value(density.start(declared)[None])[0]


def test_weights_repeat_rows_within_their_groups():
    weights = np.arange(40) % 3
    value = value_at(ppmle.prepare(one_way(), weights=weights), mu=1000, tau=2, sigma=1)
    repeated = exact_groups(SPREAD.repeat(weights), 1000, 2, 1, g.repeat(weights))
    assert value == pytest.approx(repeated.sum())


def test_quadrature_over_constrained_effects_gives_the_beta_binomial():
    trials, hits = np.arange(8, 20), np.array([0, 1, 4, 2, 7, 3, 5, 1, 9, 4, 2, 6])
    with pm.Model() as model:
        p = pm.Beta("p", pm.HalfNormal("a", 1), pm.HalfNormal("b", 1), shape=12)
        pm.Binomial("y", trials, p, observed=hits)
    value = value_at(ppmle.prepare(model, quadrature=40), a=2, b=5)
    assert value == pytest.approx(stats.betabinom.logpmf(hits, trials, 2, 5).sum(), abs=1e-6)


def test_partly_missing_vectors_keep_the_density_of_what_was_seen():
    rng = np.random.default_rng(3)
    y, covariance = rng.normal(size=(12, 3)), np.eye(3) + 0.5
    y[[0, 1, 1, 5], [0, 0, 2, 1]] = np.nan
    weights = 1 + np.arange(12) % 3
    with warnings.catch_warnings(action="ignore"), pm.Model() as model:
        pm.MvNormal("y", pm.Normal("mu", shape=3), covariance, observed=y)
    rows = [
        stats.multivariate_normal.logpdf(row[seen], cov=covariance[seen][:, seen])
        for row, seen in zip(y, ~np.isnan(y), strict=True)
    ]
    assert value_at(ppmle.prepare(model, weights=weights)) == pytest.approx(weights @ rows)


def test_an_imputed_covariate_leaves_each_row_a_unit():
    x, gone = NOISE[:20], np.arange(20) % 4 == 0
    y = 1.5 * x + NOISE[20:]
    with warnings.catch_warnings(action="ignore"), pm.Model() as model:
        filled = pm.Normal("x", 0, 1, observed=np.where(gone, np.nan, x))
        pm.Normal("y", pm.Normal("slope") * filled, 1, observed=y)
    density = ppmle.prepare(model).likelihood()
    complete = stats.norm.logpdf(x) + stats.norm.logpdf(y, 2 * x)
    rows = np.where(gone, stats.norm.logpdf(y, 0, np.sqrt(5)), complete)
    (units,) = density.objective().evaluate(np.array([[2.0]])).groups
    assert_allclose(np.sort(units), np.sort(rows))


@pytest.mark.parametrize("kind", ["walk", "autoregression", "zero_sum"])
def test_effects_that_are_all_tied_stay_exact_as_their_sd_vanishes(kind):
    y, time = 100 + NOISE[:10], np.arange(10)
    with pm.Model() as model:
        tau, first = pm.HalfNormal("tau", 1), pm.Normal.dist(0, 3)
        if kind == "walk":
            u = pm.GaussianRandomWalk("u", sigma=tau, init_dist=first, shape=10)
        elif kind == "autoregression":
            u = pm.AR("u", [0.7], sigma=tau, init_dist=first, shape=10)
        else:
            u = pm.ZeroSumNormal("u", sigma=tau, shape=10)
        pm.Normal("y", 100 + u, 1, observed=y)
    prepared = ppmle.prepare(model)
    for sd in (0.5, 1e-13):
        root = np.tril((0.7 if kind == "autoregression" else 1.0) ** (time[:, None] - time))
        root = sd * (np.eye(10) - 0.1) if kind == "zero_sum" else root * np.where(time, sd, 3)
        exact = stats.multivariate_normal.logpdf(y - 100, cov=np.eye(10) + root @ root.T)
        assert value_at(prepared, tau=sd) == pytest.approx(exact, abs=1e-10)


def test_a_bad_response_is_named_by_its_row():
    with pm.Model() as model:
        rate = pm.LogNormal("rate", 0, pm.HalfNormal("tau", 1), shape=GROUPS)
        pm.Poisson("y", rate[g], observed=np.where(np.arange(40) == 17, -1, 2))
    with pytest.raises(ppmle.DataError, match="-1 in row 17"):
        ppmle.fit_mle(model)


def test_what_cannot_be_integrated_is_refused_with_the_reason():
    def build(effect):
        with pm.Model() as model:
            pm.Normal("y", effect(pm.HalfNormal("tau", 1)), 1, observed=NOISE)
        return model

    def crossed(tau):
        return (
            pm.Normal("u", 0, tau, shape=8)[g] + pm.Normal("v", 0, tau, shape=5)[np.arange(40) % 5]
        )

    opaque = wrap_py(itypes=[dvector], otypes=[dvector])(lambda x: np.sinh(x))
    for model, reason in [
        (build(lambda tau: pm.Laplace("u", 0, tau, shape=8)[g]), "kink"),
        (build(lambda tau: opaque(pm.Normal("u", 0, tau, shape=8))[g]), "no derivative"),
        (ppmle.prepare(build(crossed), quadrature=5), "one grouping factor"),
        (ppmle.prepare(build(lambda tau: tau), quadrature=5), "no random effects"),
    ]:
        with pytest.raises(ppmle.ModelError, match=reason):
            ppmle.fit_mle(model)
    for nodes in (0, 2.5, True):
        with pytest.raises(ppmle.ModelError, match="number of nodes"):
            ppmle.prepare(one_way(), quadrature=nodes)


def test_a_prepared_model_travels_with_its_choices():
    copy = pickle.loads(cloudpickle.dumps(ppmle.prepare(on(SPREAD), quadrature=7)))
    assert copy.quadrature == 7 and [rv.name for rv in copy.roles.random] == ["theta"]


def test_a_vast_scale_gives_no_false_height():
    """Saturated logits have no curvature and a tiny Newton decrement, far from their mode."""
    with pm.Model() as model:
        pm.Bernoulli(
            "y", logit_p=pm.Normal("u", 0, pm.HalfNormal("tau"), shape=40), observed=NOISE > 0
        )
    values = ppmle.prepare(model).likelihood().objective().value(np.arange(5.0, 700, 23)[:, None])
    assert not (values > 40 * np.log(0.5)).any()  # which is the exact likelihood at any scale


def test_effects_with_two_modes_are_warned_of():
    """Each group's effect could have either sign, so the integral misses half of its mass."""
    y = np.linspace(1, 2, GROUPS)[g] ** 2 + 0.3 * NOISE
    with pm.Model() as model:
        pm.Normal(
            "y", pm.Normal("u", 0, pm.HalfNormal("tau"), shape=GROUPS)[g] ** 2, 0.3, observed=y
        )
    with pytest.warns(ppmle.FitWarning, match=f"several modes.* by {GROUPS * np.log(2):.1f} "):
        ppmle.fit_mle(model)
