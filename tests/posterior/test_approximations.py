"""`approximate`, against posteriors that are known exactly or by quadrature."""

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

import ppmle
from ppmle.posterior.approximations import nested
from ppmle.posterior.approximations.herding import herd
from ppmle.posterior.approximations.importance import integrate
from ppmle.posterior.approximations.integral import MOST_IF_PROPOSAL
from ppmle.posterior.approximations.proposal import SkewT
from ppmle.posterior.approximations.surface import Surface

pytestmark = pytest.mark.filterwarnings("error::ppmle.SamplingWarning")


def approximate(model, **keywords):
    tree = ppmle.approximate(model, random_seed=1, progressbar=False, **keywords)
    return tree, tree["posterior"], tree["sample_stats"].attrs


def distance(draws, grid, mass):
    exact = (np.cumsum(mass) - mass / 2) / mass.sum()
    return np.abs(np.searchsorted(np.sort(draws.values.ravel()), grid) / draws.size - exact).max()


def test_the_proposals_density_is_that_of_its_draws():
    fit = SkewT(np.array([1.0, -2.0]), np.array([[2.0, 0], [0.5, 0.3]]), np.array([0.8, -0.4]))
    points = fit.draw(stats.qmc.Sobol(3, rng=0).random(2**14))
    target = stats.multivariate_normal(fit.centre, np.diag([0.3, 0.05]))
    assert np.exp(target.logpdf(points) - fit.log_density(points)).mean() == pytest.approx(1, 0.01)
    np.testing.assert_allclose(fit.place(fit.standard(points)), points)


def test_a_skewed_conjugate_posterior_with_all_its_groups():
    y = np.array([0, 1, 0])
    with pm.Model() as model:
        rate = pm.Gamma("rate", 0.5, 1)
        pm.Deterministic("none", pm.math.exp(-rate))
        pm.Poisson("y", rate, observed=y)
    tree, draws, checks = approximate(model)
    rates = draws["rate"].values
    assert stats.kstest(rates.ravel(), stats.gamma(1.5, scale=1 / 4).cdf).statistic < 0.015
    exact = special.gammaln(1.5) - special.gammaln(0.5) - 1.5 * np.log(4)
    assert abs(checks["log_marginal_likelihood"] - exact) < checks["log_marginal_likelihood_error"]
    assert checks["log_marginal_likelihood_error"] < 0.02
    np.testing.assert_allclose(draws["none"], np.exp(-rates))
    np.testing.assert_allclose(tree["log_prior"]["rate"], stats.gamma.logpdf(rates, 0.5))
    np.testing.assert_allclose(
        tree["log_likelihood"]["y"], stats.poisson.logpmf(y, rates[..., None])
    )
    assert approximate(model)[0].equals(tree)

    _, draws, checks = approximate(model, prior="flat")
    assert stats.kstest(draws["rate"].values.ravel(), stats.gamma(2, scale=1 / 3).cdf)[0] < 0.015
    assert np.isnan(checks["log_marginal_likelihood"])
    with pytest.warns(ppmle.SamplingWarning, match="Gaussian at the mode misses .* rate"):
        logs = np.log(approximate(model, method="gaussian")[1]["rate"].values)
    np.testing.assert_allclose([logs.mean(), logs.std()], [np.log(1.5 / 4), 1.5**-0.5], atol=0.04)


def test_eight_schools_whose_group_sd_may_be_zero():
    y, se = np.array([28.0, 8, -3, 7, -1, 1, 18, 12]), np.array([15.0, 10, 16, 11, 9, 11, 10, 18])
    with pm.Model() as model:
        theta = pm.Normal("theta", pm.Normal("mu", 0, 5), pm.HalfCauchy("tau", 5), shape=8)
        pm.Normal("y", theta, se, observed=y)
    mu, tau = np.arange(-15, 25, 0.2), np.arange(0.02, 60, 0.04)
    logs = stats.norm.logpdf(y, mu[:, None, None], np.hypot(se, tau[:, None])).sum(-1)
    mass = np.exp(logs + stats.norm.logpdf(mu, 0, 5)[:, None] + stats.halfcauchy.logpdf(tau, 0, 5))
    _, draws, checks = approximate(model)
    assert distance(draws["tau"], tau, mass.sum(0)) < 0.015
    assert distance(draws["mu"], mu, mass.sum(1)) < 0.015
    assert checks["log_marginal_likelihood"] == pytest.approx(np.log(mass.sum() * 0.008), abs=0.01)
    kept = tau**2 / (tau**2 + se[0] ** 2)
    above = stats.norm.sf(10, kept * y[0] + (1 - kept) * mu[:, None], np.sqrt(kept) * se[0])
    exact = (mass * above).sum() / mass.sum()
    assert (draws["theta"].values[..., 0] > 10).mean() == pytest.approx(exact, abs=0.02)


def test_binary_pairs_for_which_laplaces_method_is_poor():
    counts = np.repeat([0, 1, 2], [16, 9, 15])
    with pm.Model() as model:
        u = pm.Normal("u", 0, pm.HalfNormal("tau", 2), shape=40)
        pm.Binomial("y", 2, logit_p=u, observed=counts)
    tau, z = np.arange(0.01, 10, 0.02), np.arange(-7, 7, 0.02)
    chances = stats.binom.pmf(np.arange(3)[:, None, None], 2, special.expit(tau[:, None] * z))
    joint = chances * stats.norm.pdf(z) * 0.02
    mass = joint.sum(2)[counts].prod(0) * stats.halfnorm.pdf(tau, 0, 2) * 0.02
    _, draws, checks = approximate(model)
    assert checks["effects"] == "quadrature"
    assert distance(draws["tau"], tau, mass) < 0.015
    assert checks["log_marginal_likelihood"] == pytest.approx(np.log(mass.sum()), abs=0.01)
    exact = mass @ ((joint[0] * (tau[:, None] * z < -4)).sum(1) / joint[0].sum(1)) / mass.sum()
    assert (draws["u"].values[..., :16] < -4).mean() == pytest.approx(exact, abs=0.01)
    with pytest.warns(ppmle.SamplingWarning, match="Gaussian at the mode misses"):
        approximate(model, method="gaussian", draws=300)


def test_two_effects_in_a_group_are_integrated_on_a_lattice():
    """Only their sum reaches the data, so the exact answer needs one dimension."""
    y = np.repeat([0, 1, 5], [5, 2, 1])
    with pm.Model() as model:
        u = pm.Normal("u", 0, pm.Gamma("tau", 4, 4), shape=(8, 2))
        pm.Poisson("y", pm.math.exp(pm.Deterministic("total", u.sum(axis=1))), observed=y)
    tau, z = np.arange(0.01, 5, 0.02), np.arange(-7, 7, 0.02)
    totals = np.sqrt(2) * tau[:, None] * z
    joint = stats.poisson.pmf(y[:, None, None], np.exp(totals)) * stats.norm.pdf(z) * 0.02
    mass = joint.sum(2).prod(0) * stats.gamma.pdf(tau, 4, scale=1 / 4) * 0.02
    _, draws, checks = approximate(model, draws=500)
    assert checks["effects"] == "quadrature"
    assert distance(draws["tau"], tau, mass) < 0.015
    assert checks["log_marginal_likelihood"] == pytest.approx(np.log(mass.sum()), abs=0.01)
    exact = mass @ ((joint[0] * (totals < -2)).sum(1) / joint[0].sum(1)) / mass.sum()
    assert (draws["total"].values[..., :5] < -2).mean() == pytest.approx(exact, abs=0.015)


def test_a_field_of_sparse_counts_by_weights_and_by_the_skew_correction(monkeypatch):
    """The reference draws very many fields from the prior, and weighs them by the likelihood."""
    y, W = np.array([0, 0, 1, 4]), np.eye(4, k=1, dtype=int) + np.eye(4, k=-1, dtype=int)
    with pm.Model() as model:
        field = pm.ICAR("field", W=W, zero_sum_stdev=0.5)
        pm.Poisson("y", pm.math.exp(pm.Gamma("tau", 8, 8) * field), observed=y)
    rng, precision = np.random.default_rng(0), np.diag(W.sum(1)) - W + 1 / 2.0**2
    tau = rng.gamma(8, 1 / 8, 400_000)
    fields = rng.multivariate_normal(np.zeros(4), np.linalg.inv(precision), tau.size)
    rates = np.exp(tau[:, None] * fields)
    weights = special.softmax((y * np.log(rates) - rates).sum(1))
    picked = rng.choice(tau.size, 20_000, p=weights)
    prepared = ppmle.prepare(model, random=["field"])
    for noise, name in ((0.25, "importance resampling"), (0.0, "location and skew correction")):
        monkeypatch.setattr(nested, "_MOST_NOISE", noise)
        _, draws, checks = approximate(prepared)
        assert checks["effects"] == name
        assert stats.ks_2samp(draws["tau"].values.ravel(), tau[picked]).statistic < 0.025
        found = draws["field"].values.reshape(-1, 4)
        assert stats.ks_2samp(found, fields[picked]).statistic.max() < 0.03
        assert (np.abs(found.mean(0) - weights @ fields) < 0.04 * found.std(0)).all()


def surface_through(log_density, seed):
    fit, rng = SkewT(np.zeros(2), np.eye(2), np.zeros(2)), np.random.default_rng(seed)
    rounds = integrate(log_density, [fit], planned=256, wanted=256, rng=rng, first=64)
    return Surface.through(next(rounds), fit)


@pytest.mark.parametrize("seed", range(5))
def test_a_surface_stands_in_only_for_a_smooth_density(seed):
    def smooth(x):
        return stats.gamma.logpdf(100 + 10 * x[:, 0], 100) + stats.norm.logpdf(
            x[:, 1] - x[:, 0] / 3
        )

    grid = np.mgrid[-6:6:0.1, -6:6:0.1].reshape(2, -1).T
    masses = [special.softmax(f(grid)) for f in (surface_through(smooth, seed).log_density, smooth)]
    assert np.abs(masses[0] - masses[1]).sum() / 2 < 0.01
    for rough in (
        lambda x: -np.abs(x).sum(axis=1),
        lambda x: np.where(x[:, 0] < 1.5, smooth(x), -np.inf),
        lambda x: smooth(x) + np.random.default_rng(0).normal(0, 0.1, len(x)),
    ):
        surface = surface_through(rough, seed)
        assert surface is None or surface.error > MOST_IF_PROPOSAL


@pytest.mark.parametrize("seed", range(3))
def test_herded_draws_beat_random_ones_even_across_a_ridge(seed):
    rng = np.random.default_rng(seed)
    standard = rng.normal(size=(4096, 3))
    draws = standard @ np.array([[1, 1, 0], [0, 1e-3, 0], [0, 0, 1]])
    picks, error, effective = herd(draws, standard, 512, rng)
    views = np.c_[draws, draws[:, 1] - draws[:, 0], draws.sum(axis=1)]
    gaps = stats.ks_2samp(views[picks], views, method="asymp").statistic
    assert gaps.max() < 0.025  # about 0.055 for random ones
    assert error == pytest.approx(gaps[:3].max(), abs=1e-3) and effective > 1000


WRONG_SURFACE = [(), (0,)], np.array([0.0, 0.5]), 0.0  # half an sd out, and claims no error


def many_groups():
    """The model, and the exact joint mass of tau and of each count's effect, on a grid."""
    y = np.repeat([0, 1, 2, 3, 6], [220, 160, 100, 70, 50])
    with pm.Model() as model:
        u = pm.Normal("u", 0, pm.HalfNormal("tau", 2), shape=len(y))
        pm.Poisson("y", pm.math.exp(u), observed=y)
    tau, u = np.arange(0.5, 1.2, 0.001), np.arange(-7, 7, 0.02)
    joint = stats.poisson.pmf(np.arange(7)[:, None, None], np.exp(u)) * 0.02
    joint = joint * stats.norm.pdf(u, 0, tau[:, None])
    logs = np.log(joint.sum(2))[y].sum(0) + stats.halfnorm.logpdf(tau, 0, 2) + np.log(0.001)
    return model, tau, u, logs, joint


def test_many_groups_need_few_points():
    model, tau, u, logs, joint = many_groups()
    _, draws, checks = approximate(model)
    assert len(np.unique(draws["tau"])) <= 1024 and checks["effective_draws"] > 2000
    assert distance(draws["tau"], tau, special.softmax(logs)) < 0.008
    assert checks["log_marginal_likelihood"] == pytest.approx(special.logsumexp(logs), abs=0.01)
    zeros = special.softmax(logs) @ (joint[0] / joint[0].sum(1, keepdims=True))
    assert distance(draws["u"][..., :220], u, zeros) < 0.005
    spread = (draws["u"] ** 2).mean(draws["u"].dims[-1])  # each draw goes with its own tau
    assert np.corrcoef(spread.values.ravel(), draws["tau"].values.ravel())[0, 1] > 0.6


def test_a_surface_that_new_points_contradict_is_dropped(monkeypatch):
    model, tau, _, logs, _ = many_groups()
    monkeypatch.setattr(Surface, "through", lambda _, fit: Surface(fit, *WRONG_SURFACE))
    _, draws, _ = approximate(model, draws=250)
    assert distance(draws["tau"], tau, special.softmax(logs)) < 0.02


def test_many_rows_need_few_points(monkeypatch):
    y = np.random.default_rng(0).exponential(size=200_000)
    with pm.Model() as model:
        pm.Exponential("y", pm.Gamma("rate", 2, 1), observed=y)
    _, draws, checks = approximate(model)
    exact = stats.gamma(2 + y.size, scale=1 / (1 + y.sum()))
    assert stats.kstest(draws["rate"].values.ravel(), exact.cdf).statistic < 0.005
    assert checks["evaluations"] < 256
    monkeypatch.setattr(Surface, "through", lambda _, fit: Surface(fit, *WRONG_SURFACE))
    _, draws, _ = approximate(model, draws=250)
    assert stats.kstest(draws["rate"].values.ravel(), exact.cdf).statistic < 0.02


def test_several_modes_are_weighed_and_warned_of():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("x", 0.5, 2) ** 2, 0.5, observed=4.0)
    with pytest.warns(ppmle.SamplingWarning, match="several modes"):
        _, draws, _ = approximate(model)
    x = np.linspace(-4, 4, 4001)
    assert distance(draws["x"], x, stats.norm.pdf(x, 0.5, 2) * stats.norm.pdf(4, x**2, 0.5)) < 0.015


def test_a_second_mode_at_a_kink_is_not_missed():
    with pm.Model() as model:
        pm.Laplace("y", pm.Normal("x", 0.5, 3) ** 2, 0.3, observed=4.0)
    x = np.linspace(-4, 4, 4001)
    mass = stats.norm.pdf(x, 0.5, 3) * stats.laplace.pdf(4, x**2, 0.3)
    assert distance(approximate(model)[1]["x"], x, mass) < 0.03


def test_weights_count_as_repeated_rows_beside_effects():
    y, group, times = np.array([1.0, 2, 5, 4, 0, 1]), np.arange(3).repeat(2), [1, 3, 2, 1, 1, 2]
    with pm.Model() as model:
        u = pm.Normal("u", 0, pm.HalfNormal("tau", 3), shape=3)
        pm.Normal("y", u[group], 1, observed=y)
    _, draws, checks = approximate(ppmle.prepare(model, weights=times), draws=250)
    tau, same = np.arange(0.025, 15, 0.05), np.equal.outer(*[group.repeat(times)] * 2)
    laws = (stats.multivariate_normal(cov=np.eye(10) + x**2 * same) for x in tau)
    mass = np.array([law.pdf(y.repeat(times)) for law in laws]) * stats.halfnorm.pdf(tau, 0, 3)
    assert distance(draws["tau"], tau, mass) < 0.015
    assert checks["log_marginal_likelihood"] == pytest.approx(np.log(0.05 * mass.sum()), abs=0.02)


def test_effects_with_two_modes_are_warned_of():
    with pm.Model() as model:
        u = pm.Normal("u", 0.3, pm.HalfNormal("tau", 2), shape=6)
        pm.Normal("y", u**2, 0.2, observed=[4.0, 1, 2, 6, 3, 2])
    with pytest.warns(ppmle.SamplingWarning, match="random effects have several modes"):
        approximate(model, draws=100)


def test_a_funnel_that_is_not_integrated_out_is_warned_of():
    with pm.Model() as model:
        u = pm.Normal("u", 0, pm.LogNormal("tau", 0, 1), shape=12)
        pm.Normal("y", u, 1, observed=np.random.default_rng(0).normal(0, 1.3, 12))
    with pytest.warns(ppmle.SamplingWarning, match="Check against ppmle.sample"):
        approximate(ppmle.prepare(model, random=[]), draws=100)


def test_a_wall_an_angle_and_a_discrete_latent():
    with pm.Model() as model:
        pm.Uniform("y", 0, pm.Pareto("top", 1, 0.1), observed=[0.3, 1.0, 0.7])
    tops = approximate(model)[1]["top"].values.ravel()
    assert stats.kstest(tops, stats.pareto(4).cdf).statistic < 0.02

    with pm.Model() as model:
        angle = pm.VonMises("angle", 3.0, 0.7)
        kind = pm.Bernoulli("kind", 0.5)
        pm.Normal("y", kind + 0 * angle, 1, observed=1.5)
    _, draws, checks = approximate(model)
    assert np.cos(draws["angle"] - 3).mean() == pytest.approx(
        special.i1(0.7) / special.i0(0.7), abs=0.02
    )
    assert draws["kind"].mean() == pytest.approx(special.expit(1.0), abs=0.025)
    exact = np.log(stats.norm.pdf([1.5, 0.5]).mean())
    assert checks["log_marginal_likelihood"] == pytest.approx(exact, abs=0.02)


def test_what_has_no_posterior_is_refused():
    x = np.array([-2.0, -1, 1, 2])
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=pm.Flat("slope") * x, observed=x > 0)
    for prior, cause in (("declared", "no peak"), ("flat", "improper")):
        with pytest.raises(ppmle.NotApplicable, match=cause):
            approximate(model, prior=prior)
    with pytest.raises(ppmle.ModelError, match="method is 'inla'"):
        approximate(model, method="inla")
