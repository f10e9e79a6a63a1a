"""Cutpoints, filled-in cells, latent traits and kinks: each kind, and what only resembles it."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import ppmle

rng = np.random.default_rng(0)
ORDERED = pm.distributions.transforms.ordered
PEOPLE, ITEMS = 40, 4
person, item = np.repeat(np.arange(PEOPLE), ITEMS), np.tile(np.arange(ITEMS), PEOPLE)
x, y = rng.normal(size=(2, PEOPLE * ITEMS))
passed, grade, counts = y > 0, np.digitize(y, [-1, 0, 1]), rng.poisson(2, y.size)


def names(variables):
    return [rv.name for rv in variables]


def roles_of(build):
    with pm.Model() as model:
        build()
    return ppmle.prepare(model).roles


def scale():
    return pm.HalfNormal("scale", pm.HalfNormal("scale_of_scale"))


CUTPOINTS = {
    "ordered": lambda: pm.Normal("cuts", [-1, 0, 1], scale(), transform=ORDERED),
    "unconstrained": lambda: pm.Normal("cuts", [-1, 0, 1], scale()),
    "increments": lambda: pt.cumsum(pm.Exponential("cuts", scale(), shape=3)) - 2,
    "simplex": lambda: 8 * pt.cumsum(pm.Dirichlet("cuts", scale() * np.ones(4)))[:3] - 4,
}


@pytest.mark.parametrize("family", [pm.OrderedLogistic, pm.OrderedProbit])
@pytest.mark.parametrize("name", CUTPOINTS)
def test_cutpoints_are_parameters_and_their_scale_is_dropped(name, family):
    def build():
        eta = pm.Normal("b") * x + pm.Normal("u", 0, pm.HalfNormal("tau"), shape=3)[person % 3]
        family("y", eta=eta, cutpoints=CUTPOINTS[name](), observed=grade, compute_p=False)

    roles = roles_of(build)
    assert (names(roles.parameters), names(roles.random)) == (["b", "tau", "cuts"], ["u"])
    assert names(roles.detached) == ["scale_of_scale", "scale"]


def covariance_effects():
    sds = pm.HalfNormal.dist(pm.HalfNormal("scale_of_scale"), size=2)
    chol = pm.LKJCholeskyCov("scale", n=2, eta=2, sd_dist=sds)[0]
    return pm.MvNormal("u", 0, chol=chol, shape=(PEOPLE, 2)).sum(axis=1)


SPREADS = {
    "centred": lambda: pm.Normal("u", 0, scale(), shape=PEOPLE),
    "non-centred": lambda: scale() * pm.Normal("u", shape=PEOPLE),
    "covariance": covariance_effects,
}


@pytest.mark.parametrize("name", SPREADS)
def test_a_group_sd_with_a_hyperprior_stays_a_parameter(name):
    roles = roles_of(lambda: pm.Normal("y", SPREADS[name]()[person], 1, observed=y))
    assert (names(roles.parameters), names(roles.random)) == (["scale"], ["u"])
    assert names(roles.detached) == ["scale_of_scale"]


def test_the_middle_of_three_levels_stays_random():
    def build():
        spread = pm.HalfNormal("spread")
        regions = pt.stack([pm.Normal(name, 0, spread) for name in ("north", "south")])
        sds = pm.HalfNormal("sds", pm.HalfNormal("typical"), shape=PEOPLE)
        u = pm.Normal("u", regions[np.arange(PEOPLE) % 2], sds)
        pm.Normal("y", u[person], 1, observed=y)

    assert names(roles_of(build).random) == ["north", "south", "sds", "u"]


def test_cutpoints_for_each_group_stay_random():
    def build():
        centre = pm.Normal("centre", [-1, 0, 1], transform=ORDERED)
        cuts = pm.Normal("cuts", centre, 0.5, shape=(PEOPLE, 3), transform=ORDERED)
        pm.OrderedLogistic("y", eta=0, cutpoints=cuts[person], observed=grade, compute_p=False)

    assert names(roles_of(build).random) == ["cuts"]


GAPS = np.arange(x.size) % 8 == 0
FILLS = {
    "set": lambda data, cells: pt.as_tensor(data)[np.flatnonzero(GAPS)].set(cells),
    "twice": lambda data, cells: pt.as_tensor(data)[:80:8].set(cells[:10])[80::8].set(cells[10:]),
    "where": lambda data, cells: pt.where(GAPS, cells[np.cumsum(GAPS) - 1], data),
}


def with_gaps(fill, placeholder, gaps=GAPS):
    with pm.Model() as model:
        cells = pm.Normal("cells", 0, 1, shape=20)
        whole = FILLS[fill](np.where(gaps, placeholder, x), cells)
        pm.Normal("y", pm.Normal("b") * whole, 1, observed=y)
    return model


def value_at(model, **declared):
    density = ppmle.prepare(model).likelihood()
    return density.objective().value(density.start(declared)[None])[0]


@pytest.mark.parametrize("fill", FILLS)
def test_a_filled_in_predictor_is_integrated_under_its_distribution(fill):
    exact = np.where(GAPS, stats.norm.logpdf(y, 0, np.sqrt(5)), stats.norm.logpdf(y, 2 * x))
    assert_allclose(value_at(with_gaps(fill, np.nan), b=2), exact.sum())
    (caution,) = ppmle.prepare(with_gaps(fill, 0.0)).roles.cautions
    assert "random=['cells']" in caution


def test_cells_that_a_potential_scores_lose_their_prior():
    table = np.column_stack([x, np.where(GAPS, np.nan, y)])
    with pm.Model() as model:
        whole = pt.as_tensor(table)[np.flatnonzero(GAPS), 1].set(
            pm.Normal("cells", 5, 0.1, shape=20)
        )
        pm.Potential("rows", pm.logp(pm.MvNormal.dist(pm.Normal("mu", shape=2), np.eye(2)), whole))
    assert_allclose(value_at(model), stats.norm.logpdf(np.r_[x, y[~GAPS]]).sum())


def test_nan_placeholders_can_be_sampled_but_a_cell_left_empty_is_named():
    density = ppmle.prepare(with_gaps("set", np.nan)).posterior()
    assert np.isfinite(density.objective().value_and_grad(density.start()[None] + 0.1)[1]).all()
    model = with_gaps("set", np.nan, GAPS | (np.arange(x.size) == 21))
    with pytest.raises(ppmle.DataError, match="row 21"):
        ppmle.fit_mle(model)


def test_zero_placeholders_are_warned_of():
    with pytest.warns(ppmle.FitWarning, match="random="):
        fit = ppmle.fit_mle(with_gaps("set", 0.0))
    assert any("random=['cells']" in finding for finding in fit.findings)


def trait(sd=1.0, shape=PEOPLE):
    return pm.Normal("trait", 0, sd, shape=shape)


def items(name="item", shape=ITEMS):
    return pm.Normal(name, 0, 3, shape=shape)


def table(mean):
    pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=y.reshape(PEOPLE, ITEMS))


TRAITS = {
    "rasch": lambda: pm.Bernoulli("y", logit_p=trait()[person] - items()[item], observed=passed),
    "two_parameter_probit": lambda: pm.Bernoulli(
        "y",
        pm.math.invprobit(pm.LogNormal("a", shape=ITEMS) * (trait(1.5)[:, None] - items())),
        observed=passed.reshape(PEOPLE, ITEMS),
    ),
    "graded": lambda: pm.OrderedLogistic(
        "y",
        eta=trait()[person],
        cutpoints=pm.Normal("cuts", [-1, 0, 1], transform=ORDERED),
        observed=grade,
    ),
    "potential": lambda: pm.Potential(
        "y", pm.logp(pm.Bernoulli.dist(logit_p=trait()[person] - items()[item]), passed).sum()
    ),
    "one_factor": lambda: table(trait()[:, None] * pt.concatenate([[1.0], items(shape=3)])),
    "two_factors": lambda: table(trait(shape=(PEOPLE, 2)) @ pt.tril(items(shape=(ITEMS, 2))).T),
}
PARAMETERS = {
    "fixed_effects": lambda: pm.Normal("y", trait()[person] + pm.Normal("b") * x, observed=y),
    "two_way": lambda: table(trait()[:, None] + items()),
    "poisson": lambda: pm.Poisson("y", pt.exp(trait()[person] + items()[item]), observed=counts),
    "normal_means": lambda: pm.Normal("y", trait(shape=y.size), 1, observed=y),
    "rates": lambda: pm.Bernoulli("y", logit_p=trait()[person], observed=passed),
    "amplitudes": lambda: table(trait()[:, None] * pt.exp(-pm.HalfNormal("k") * np.arange(4))),
    "many_coefficients": lambda: pm.Bernoulli(
        "y", logit_p=pm.Normal("a") + rng.normal(size=(y.size, PEOPLE)) @ trait(), observed=passed
    ),
    "paired_comparisons": lambda: pm.Bernoulli(
        "y", logit_p=pm.Normal("home") + (t := trait())[person] - t[person - 1], observed=passed
    ),
    "reference_level": lambda: table(pt.zeros(ITEMS)[1:].set(items(shape=3)) + pm.Normal("mu")),
}


@pytest.mark.parametrize("name", TRAITS)
def test_a_trait_of_fixed_scale_is_asked_about(name):
    with pytest.raises(ppmle.ModelError, match=r"random=\['trait'\].*random=\[\]"):
        roles_of(TRAITS[name])


@pytest.mark.parametrize("name", PARAMETERS)
def test_fixed_effects_stay_parameters(name):
    roles = roles_of(PARAMETERS[name])
    assert roles.random == roles.cautions == ()


def test_the_lines_offered_keep_the_other_effects_and_a_vague_prior_is_only_cautioned():
    def build(sd):
        level = pm.Normal("level", 0, pm.HalfNormal("tau"), shape=ITEMS)
        pm.Bernoulli("y", logit_p=trait(sd)[person] - level[item], observed=passed)

    with pytest.raises(ppmle.ModelError, match=r"random=\['level', 'trait'\].*random=\['level'\]"):
        roles_of(lambda: build(1))
    (caution,) = roles_of(lambda: build(10)).cautions
    assert "random=['level', 'trait']" in caution


far = y + 1000
KINKED = {
    "laplace": lambda mu: pm.Laplace("y", mu, 1, observed=far),
    "quantile": lambda mu: pm.AsymmetricLaplace("y", mu=mu, b=1, q=0.9, observed=y),
    "triangular": lambda mu: pm.Triangular("y", mu - 9, mu + 9, mu, observed=y),
    "potential": lambda mu: pm.Potential("y", -pt.abs(far - mu).sum()),
    "check_loss": lambda mu: pm.Potential("y", -(y - mu) * (0.3 - (y < mu))),
    "custom": lambda mu: pm.CustomDist(
        "y", mu, logp=lambda v, m: -pt.maximum(v - m, 2 * (m - v)), observed=y
    ),
    "censored": lambda mu: pm.Censored(
        "y", pm.Laplace.dist(mu, 1), lower=1.5, upper=None, observed=np.maximum(y, 1.5)
    ),
}
SMOOTH = {
    "censored": lambda mu: pm.Censored(
        "y", pm.Normal.dist(mu, 1), lower=0, upper=None, observed=np.maximum(y, 0)
    ),
    "nan_safe": lambda mu: pm.Bernoulli(
        "y", pt.clip(pt.sigmoid(mu), 1e-9, 1 - 1e-9), observed=passed
    ),
    "softplus_by_hand": lambda mu: pm.Potential(
        "y", passed * mu - pt.maximum(mu, 0) - pt.log1p(pt.exp(-pt.abs(mu)))
    ),
    "squared": lambda mu: pm.Potential("y", -(pt.abs(y - mu) ** 2)),
    "negative_binomial": lambda mu: pm.NegativeBinomial("y", pt.exp(mu), 2, observed=counts),
    "skew": lambda mu: pm.ExGaussian("y", mu, 1, nu=1, observed=y),
    "kink_in_a_parameter": lambda mu: pm.Normal("y", mu + pt.abs(x - pm.Normal("k")), observed=y),
}


def likelihood(observe):
    with pm.Model() as model:
        observe(pm.Normal("u", 0, pm.HalfNormal("tau"), shape=PEOPLE)[person])
    return ppmle.prepare(model).likelihood()


@pytest.mark.parametrize("name", KINKED)
def test_a_kink_is_refused_wherever_it_is_written(name):
    with pytest.raises(ppmle.ModelError, match="'y' has a kink"):
        likelihood(KINKED[name])


@pytest.mark.parametrize("name", SMOOTH)
def test_a_branch_that_leaves_no_peak_is_no_kink(name):
    assert "40 independent groups" in likelihood(SMOOTH[name]).ledger[-1]
