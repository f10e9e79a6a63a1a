"""Which variables are taken for random effects: none missed, and no false alarms."""

import numpy as np
import pymc as pm
import pymc.dims as pmd
import pytensor.tensor as pt
import pytest

import ppmle

rng = np.random.default_rng(0)
ROWS, GROUPS = 24, 6
g, h = np.arange(ROWS) % GROUPS, np.arange(ROWS) // GROUPS
x, X, y = rng.uniform(1, 3, ROWS), rng.normal(size=(ROWS, 3)), rng.normal(size=ROWS)


def z(name="z", shape=GROUPS):
    return pm.Normal(name, 0, 1, shape=shape)


def sd(name="tau", shape=()):
    return pm.HalfNormal(name, 1, shape=shape)


def chol():
    return pm.LKJCholeskyCov("chol", n=2, eta=2, sd_dist=pm.Exponential.dist(1))[0]


def slopes(u):
    return u[g, 0] + u[g, 1] * x


def shared_scale():
    tau = sd()
    return tau * z()[g] + tau * z("w", 4)[h]


def gaussian_process():
    kernel = sd("eta") ** 2 * pm.gp.cov.Matern32(1, ls=sd("length"))
    return pm.gp.Latent(cov_func=kernel).prior("f", X=x[:, None])


def shares_of_variance():
    share = pm.Beta("share", 1, 1)
    return sd() * (pt.sqrt(share) * z()[g] + pt.sqrt(1 - share) * z("w", 4)[h])


def cholesky_by_hand():
    first, rho = z(), pm.Uniform("rho", -1, 1)
    second = rho * first + pt.sqrt(1 - rho**2) * z("w")
    return sd() * first[g] + sd("tau2") * second[g] * x


EFFECTS = {
    "cholesky_by_hand": (cholesky_by_hand, "z w"),
    "centred": (lambda: pm.Normal("u", pm.Normal("mu"), sd(), shape=GROUPS)[g], "u"),
    "centred_mean_only": (lambda: pm.Normal("u", pm.Normal("mu"), 2, shape=GROUPS)[g], "u"),
    "scaled_then_indexed": (lambda: (sd() * z())[g], "z"),
    "indexed_then_scaled": (lambda: sd() * x * z()[g], "z"),
    "scaled_last": (lambda: (z()[g] * x) * sd(), "z"),
    "deterministic": (lambda: pm.Deterministic("u", pm.Normal("mu") + sd() * z())[g], "z"),
    "huge_intercept": (lambda: 1e12 + pm.Normal("mu") + sd() * z()[g], "z"),
    "saturated_link": (lambda: pm.math.sigmoid(1e4 * X @ z("b", 3) + sd() * z()[g]), "z"),
    "log_sd": (lambda: pt.exp(pm.Normal("log_tau")) * z()[g], "z"),
    "log_variance": (lambda: pt.exp(pm.Normal("log_var") / 2) * z()[g], "z"),
    "log_sds": (lambda: slopes(pt.exp(z("log_tau", 2)) * z(shape=(GROUPS, 2))), "z"),
    "log_linear_sd": (lambda: pt.exp(pm.Normal("a") + pm.Normal("b") * x) * z()[g], "z"),
    "variance": (lambda: pt.sqrt(pm.InverseGamma("v", 2, 1)) * z()[g], "z"),
    "precision": (lambda: z()[g] / pt.sqrt(pm.Gamma("precision", 2, 1)), "z"),
    "bounded_sd": (lambda: pm.Uniform("tau", 0, 50) * z()[g], "z"),
    "wide_z": (lambda: sd() * pm.Normal("z", 0, 2.5, shape=GROUPS)[g], "z"),
    "student": (lambda: sd() * pm.StudentT("z", nu=4, shape=GROUPS)[g], "z"),
    "dummy_matrix": (lambda: np.eye(GROUPS)[g] @ z() * sd(), "z"),
    "lkj_left": (lambda: slopes(pt.dot(chol(), z(shape=(2, GROUPS))).T), "z"),
    "lkj_right": (lambda: slopes(z(shape=(GROUPS, 2)) @ chol().T), "z"),
    "lkj_centred": (lambda: slopes(pm.MvNormal("u", 0, chol=chol(), shape=(GROUPS, 2))), "u"),
    "zero_sum": (lambda: sd() * pm.ZeroSumNormal("z", shape=GROUPS)[g], "z"),
    "zero_sum_centred": (lambda: pm.ZeroSumNormal("u", sigma=sd(), shape=GROUPS)[g], "u"),
    "random_walk": (lambda: pt.cumsum(sd() * z())[g], "z"),
    "crossed": (lambda: sd() * z()[g] + sd("omega") * z("w", 4)[h], "z w"),
    "shared_scale": (shared_scale, "z w"),
    "nested": (lambda: ((sd() * z("w", 3))[[0, 0, 1, 1, 2, 2]] + sd("s") * z())[g], "w z"),
    "into_a_centred_effect": (
        lambda: pm.Normal("u", (sd() * z(shape=3))[[0, 0, 1, 1, 2, 2]], sd("s"))[g],
        "z u",
    ),
    "beside_coefficients": (lambda: X @ z("beta", 3) + sd() * z()[g], "z"),
    "inside_a_curve": (lambda: (1 + sd() * z()[g]) * pt.exp(-sd("k") * x), "z"),
    "gaussian_process": (gaussian_process, "f_rotated_"),
    "shares_of_variance": (shares_of_variance, "z w"),
    "frailty": (lambda: pm.Gamma("u", (k := sd("k")), k, shape=GROUPS)[g], "u"),
}

NOT_EFFECTS = {
    "coefficients": lambda: X @ z("beta", 3),
    "group_means": lambda: z()[g] + pm.Normal("b") * x,
    "decay": lambda: z()[g] * pt.exp(-sd("k") * x),
    "decay_by_group": lambda: z()[g] * pt.exp(-sd("k", GROUPS)[g] * x),
    "power": lambda: z()[g] * x ** sd("k"),
    "saturation": lambda: z()[g] * x / (sd("k") + x),
    "saturation_table": lambda: (z()[:, None] * x[:4] / (sd("k") + x[:4])).ravel(),
    "logistic_curve": lambda: z()[g] * pm.math.sigmoid(sd("k") * (x - pm.Normal("mid"))),
    "real_product": lambda: pm.Normal("a") * z()[g],
    "scalar_product": lambda: sd() * pm.Normal("b") * x,
    "simplex_weights": lambda: z()[g] * (X @ pm.Dirichlet("w", np.ones(3))),
    "item_response": lambda: sd("a", 4)[h] * (z()[g] - z("b", 4)[h]),
    "zero_sum_contrasts": lambda: pm.Normal("mu") + pm.ZeroSumNormal("u", shape=GROUPS)[g],
}


def random_effects(model, **options):
    return [rv.name for rv in ppmle.prepare(model, **options).roles.random]


def regression(mean):
    with pm.Model() as model:
        pm.Normal("y", mean(), sd("sigma"), observed=y)
    return model


@pytest.mark.parametrize("name", EFFECTS)
def test_effects_are_recognised(name):
    mean, expected = EFFECTS[name]
    assert sorted(random_effects(regression(mean))) == sorted(expected.split())


@pytest.mark.parametrize("name", NOT_EFFECTS)
def test_ordinary_parameters_are_not_taken_for_effects(name):
    assert random_effects(regression(NOT_EFFECTS[name])) == []


@pytest.mark.parametrize("centred", [True, False])
def test_a_conjugate_prior_is_only_a_prior(centred):
    with pm.Model() as model:
        sigma = sd("sigma")
        beta = pm.Normal("beta", 0, 10 * sigma, shape=3) if centred else 10 * sigma * z("beta", 3)
        pm.Normal("y", X @ beta, sigma, observed=y)
    assert random_effects(model) == []


@pytest.mark.parametrize("through", ["censored", "mixture", "potential", "custom"])
def test_effects_are_found_inside_other_likelihoods(through):
    with pm.Model() as model:
        mean, sigma = pm.Normal("mu") + sd() * z()[g], sd("sigma")
        if through == "censored":
            pm.Censored("y", pm.Normal.dist(mean, sigma), lower=-5, upper=None, observed=y)
        elif through == "mixture":
            pm.ZeroInflatedPoisson("y", pm.Beta("psi", 1, 1), pt.exp(mean), observed=g)
        elif through == "custom":
            pm.CustomDist("y", mean, sigma, logp=lambda v, m, s: -(((v - m) / s) ** 2), observed=y)
        else:
            pm.Potential("y", pm.logp(pm.Normal.dist(mean, sigma), y).sum())
    assert random_effects(model) == ["z"]


@pytest.mark.parametrize("centred", [True, False])
def test_effects_with_named_dimensions(centred):
    with pm.Model(coords={"group": range(GROUPS), "time": range(4)}) as model:
        tau = pmd.HalfNormal("tau", 1)
        u = (
            pmd.Normal("u", 0, tau, dims="group")
            if centred
            else tau * pmd.Normal("u", dims="group")
        )
        table = pmd.as_xtensor(y.reshape(GROUPS, 4), dims=("group", "time"))
        pmd.Normal("y", u, pmd.HalfNormal("sigma", 1), observed=table, dims=("group", "time"))
    assert random_effects(model) == ["u"]


def test_random_overrides_what_is_recognised():
    model = regression(EFFECTS["beside_coefficients"][0])
    assert random_effects(model, random=["beta", "z"]) == ["beta", "z"]
    assert random_effects(model, random=[]) == []
    with pytest.raises(ppmle.ModelError, match="zz"):
        ppmle.prepare(model, random=["zz"])
