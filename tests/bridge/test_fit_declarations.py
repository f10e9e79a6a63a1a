"""Every way of declaring a model gives its closed-form answer."""

import numpy as np
import pymc as pm
import pymc.dims as pmd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from pytensor import sparse
from pytensor.graph.traversal import ancestors
from scipy import stats
from scipy.sparse import csr_matrix

import ppmle

Y = np.array([2.1, 5.4, 3.3, 7.9, 4.6, 6.2])


def normal_model(y=Y, **sigma):
    with pm.Model() as model:
        mu = pm.Normal("mu", 0, 0.01)  # so tight that any leak would move the estimate
        pm.Normal("y", mu, pm.HalfNormal("sigma", 0.01, **sigma), observed=y)
    return model


def assert_normal_answer(fit, y=Y):
    assert fit.status == "ok" and not fit.findings
    assert_allclose([fit.estimate["mu"], fit.estimate["sigma"]], [y.mean(), y.std()], rtol=1e-10)
    assert_allclose([fit.se()["mu"], fit.se()["sigma"]], y.std() / np.sqrt([y.size, 2 * y.size]))
    assert fit.loglik == pytest.approx(stats.norm(y.mean(), y.std()).logpdf(y).sum())


@pytest.mark.parametrize("sigma", [{}, {"initval": 40.0}, {"default_transform": None}])
def test_no_prior_and_no_jacobian_enters_the_mle(sigma):
    assert_normal_answer(ppmle.fit_mle(normal_model(**sigma)))


def test_the_model_is_found_in_its_block_and_is_not_modified():
    model = normal_model()

    def contents():
        graph = ancestors(model.basic_RVs + model.value_vars)
        return dict(model.named_vars), [(v, v.name, v.owner and [*v.owner.inputs]) for v in graph]

    before = contents()
    with model:
        assert_normal_answer(ppmle.fit_mle())
        ppmle.fit_map()
    assert contents() == before


def test_regression_with_data_dims_and_deterministics_matches_statsmodels():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(50, 2))
    y = rng.normal(x @ [0.8, -1.2], 0.6)
    with pm.Model(coords={"row": range(50), "feature": ["age", "dose"]}) as model:
        beta = pm.Normal("beta", 0, 2, dims="feature")
        mean = pm.Deterministic("mean", pm.Data("x", x, dims=("row", "feature")) @ beta, dims="row")
        pm.Deterministic("gap", beta[0] - beta[1])
        pm.Normal("y", mean, pm.HalfNormal("sigma", 2), observed=y, dims="row")
    fit, ols = ppmle.fit_mle(model), sm.OLS(y, x).fit()
    cov = ols.cov_params() * 48 / 50
    assert fit.estimate["beta"].sel(feature="dose") == pytest.approx(ols.params[1])
    assert_allclose(fit.cov(var_names="beta"), cov, rtol=1e-7)
    assert_allclose(fit.estimate["mean"], ols.fittedvalues, rtol=1e-8)
    assert_allclose(fit.se()["mean"], np.sqrt(((x @ cov) * x).sum(axis=1)), rtol=1e-7)
    assert fit.se()["gap"] == pytest.approx(np.sqrt([1, -1] @ cov @ [1, -1]))
    assert (fit.aic, fit.bic) == pytest.approx((ols.aic + 2, ols.bic + np.log(50)))
    limits = ols.params[0] + np.array([-1, 1]) * stats.norm.ppf(0.95) * np.sqrt(cov[0, 0])
    assert_allclose(fit.interval("wald", ci_prob=0.9)["beta"].sel(feature="age"), limits)


@pytest.mark.parametrize("new", [Y[::-1] * 3 + 1, np.r_[Y, 9.0, -4.0]], ids=["values", "length"])
def test_set_data_reaches_a_prepared_model_but_not_an_earlier_fit(new):
    with pm.Model() as model:
        mu, sigma = pm.Normal("mu", 0, 1), pm.HalfNormal("sigma", 1)
        pm.Deterministic("shifted", mu + pm.Data("shift", 1.0))
        pm.Normal("y", mu, sigma, observed=pm.Data("values", Y))
    prepared = ppmle.prepare(model)
    earlier = ppmle.fit_mle(prepared)
    pm.set_data({"values": new, "shift": 5.0}, model=model)
    later = ppmle.fit_mle(prepared)
    assert_normal_answer(later, new)
    assert later.estimate["shifted"] == pytest.approx(new.mean() + 5)
    assert_normal_answer(earlier)
    assert earlier.estimate["shifted"] == pytest.approx(Y.mean() + 1)
    assert earlier.interval("profile")["mu"].mean() == pytest.approx(Y.mean(), rel=1e-5)


@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
def test_missing_responses_drop_out_and_take_their_weights_with_them():
    model = normal_model(np.insert(Y, [1, 4], np.nan))
    assert_normal_answer(ppmle.fit_mle(model))
    fit = ppmle.fit_mle(ppmle.prepare(model, weights=[1, 9, 2, 0, 3, 9, 1, 2]))
    assert_normal_answer(fit, np.repeat(Y, [1, 2, 0, 3, 1, 2]))
    assert fit.n_obs == 9
    assert "missing values of y drop out" in " ".join(fit.ledger)


def test_a_potential_is_never_guessed_and_follows_its_role():
    with normal_model() as model:
        pm.Potential("extra", -pm.math.log(model["sigma"]))
    with pytest.raises(ppmle.ModelError, match=r"potentials=\{'extra': 'likelihood'\}"):
        ppmle.fit_mle(model)
    assert_normal_answer(ppmle.fit_mle(ppmle.prepare(model, potentials={"extra": "prior"})))
    fit = ppmle.fit_mle(ppmle.prepare(model, potentials={"extra": "likelihood"}))
    assert fit.estimate["sigma"] == pytest.approx(Y.std() * np.sqrt(6 / 7))
    assert ppmle.fit_map(model).status == "ok"


def test_a_prior_potential_keeps_the_bound_that_it_sets():
    with normal_model() as model:
        pm.Potential("cap", pm.math.switch(model["mu"] <= 3, -(model["mu"] ** 2), -np.inf))
    with pytest.warns(ppmle.FitWarning):
        fit = ppmle.fit_mle(ppmle.prepare(model, potentials={"cap": "prior"}))
    assert fit.estimate["mu"] == pytest.approx(3, abs=1e-10)
    assert fit.estimate["sigma"] == pytest.approx(np.sqrt(np.mean((Y - 3) ** 2)))


def test_a_lone_potential_is_the_likelihood_and_hides_the_sample_size():
    value, count = np.arange(4), np.array([31, 42, 26, 10])
    with pm.Model() as model:
        pm.Potential("table", count * pm.logp(pm.Poisson.dist(pm.Gamma("rate", 9, 1)), value))
    fit = ppmle.fit_mle(model)
    assert fit.estimate["rate"] == pytest.approx(np.average(value, weights=count))
    assert np.isnan(fit.bic) and np.isfinite(fit.aic)


def test_several_observed_variables_and_a_simplex():
    counts = np.array([14, 3, 27, 6])
    with normal_model() as model:
        pm.Multinomial("counts", 50, pm.Dirichlet("p", np.full(4, 9.0)), observed=counts)
    fit, p = ppmle.fit_mle(model), counts / 50
    assert_allclose(fit.estimate["p"], p)
    assert_allclose(fit.se()["p"], np.sqrt(p * (1 - p) / 50))
    assert fit.n_params == 5


def test_a_model_written_with_pymc_dims():
    with pm.Model(coords={"row": range(6)}) as model:
        mu, sigma = pmd.Normal("mu", 0, 0.1), pmd.HalfNormal("sigma", 0.1)
        pmd.Normal("y", mu, sigma, observed=pmd.Data("values", Y, dims=("row",)), dims=("row",))
    assert_normal_answer(ppmle.fit_mle(model))


def test_map_and_its_laplace_centre_differ_by_the_jacobian():
    with pm.Model() as model:
        pm.Binomial("y", 11, pm.Beta("p", 3, 4), observed=2)
    fit = ppmle.fit_map(model)
    assert fit.estimate["p"] == pytest.approx(4 / 16)
    assert fit.loglik == pytest.approx(stats.binom.logpmf(2, 11, 0.25))
    draws = fit.laplace(draws=20_000, chains=2, random_seed=1)["posterior"]["p"].values
    logits = np.log(draws / (1 - draws))
    assert logits.mean() == pytest.approx(np.log(5 / 13), abs=0.01)
    assert logits.std() == pytest.approx(np.sqrt(1 / 5 + 1 / 13), rel=0.02)


def test_fixed_holds_variables_entries_and_deterministics():
    counts = np.array([14, 3, 27, 6])
    with normal_model() as model:
        pm.Deterministic("ratio", model["sigma"] / model["mu"])
        pm.Multinomial("counts", 50, pm.Dirichlet("p", np.ones(4)), observed=counts)
    prepared = ppmle.prepare(model)
    fit = ppmle.fit_mle(prepared, fixed={"sigma": 2.0, "p[0]": 0.5})
    share = counts[1:] / 36
    assert_allclose(fit.estimate["p"], np.r_[0.5, share / 2])
    assert_allclose(fit.se()["p"], np.r_[0, np.sqrt(share * (1 - share) / 36) / 2], rtol=1e-6)
    assert fit.se()["mu"] == pytest.approx(2 / np.sqrt(6))
    assert fit.n_params == 3

    c = 0.5  # with sigma = c mu, the score equation is a quadratic in mu
    mu = max(np.roots([c**2, Y.mean(), -np.mean(Y**2)]))
    fit = ppmle.fit_mle(prepared, fixed={"ratio": c})
    assert_allclose([fit.estimate["mu"], fit.estimate["sigma"]], [mu, c * mu])
    curvature = 6 * (3 * np.mean(Y**2) / mu**4 - 2 * Y.mean() / mu**3) / c**2 - 6 / mu**2
    assert fit.se()["mu"] == pytest.approx(curvature**-0.5, rel=1e-6)


def test_large_data_in_pieces_with_weights_and_a_rare_category():
    rng, n = np.random.default_rng(1), 40_000
    x = np.column_stack([np.ones(n), rng.normal(size=n), np.arange(n) < 3])
    y, weights = rng.poisson(np.exp(x @ [0.3, 0.5, 1.0])), rng.integers(0, 4, n)
    weights[:3] = 1
    with pm.Model() as model:
        pm.Poisson("y", pm.math.exp(x @ pm.Normal("beta", 0, 0.1, shape=3)), observed=y)
    prepared = ppmle.prepare(model, weights=weights)
    fit = ppmle.fit_mle(prepared)
    glm = sm.GLM(y, x, sm.families.Poisson(), freq_weights=weights).fit(tol=1e-12)
    assert_allclose(fit.estimate["beta"], glm.params, rtol=1e-7)
    assert_allclose(fit.se()["beta"], glm.bse, rtol=1e-5)
    assert fit.loglik == pytest.approx(glm.llf, rel=1e-12)
    mode = ppmle.fit_map(prepared).estimate["beta"].values
    assert_allclose(x.T @ (weights * (y - np.exp(x @ mode))), mode / 0.01, rtol=1e-5)


def test_gaussian_process_whose_distances_are_clipped_at_a_near_tie():
    x = np.linspace(0, 5, 30)[:, None]
    y = np.sin(2 * x[:, 0]) + np.random.default_rng(0).normal(0, 0.2, 30)
    with pm.Model() as model:
        kernel = pm.gp.cov.ExpQuad(1, pm.Gamma("length", 2, 1))
        pm.gp.Marginal(cov_func=kernel).marginal_likelihood("y", X=x, y=y, sigma=0.2, jitter=0)
    fit = ppmle.fit_mle(model)
    lengths = float(fit.estimate["length"]) + np.array([-1e-3, 0, 1e-3])
    covs = [np.exp(-0.5 * ((x - x.T) / length) ** 2) + 0.04 * np.eye(30) for length in lengths]
    left, top, right = (stats.multivariate_normal(cov=cov).logpdf(y) for cov in covs)
    assert fit.status == "ok" and top > max(left, right)
    assert fit.se()["length"] == pytest.approx(1e-3 / np.sqrt(2 * top - left - right), rel=1e-4)


def test_a_sparse_design_matrix():
    x = np.eye(2)[np.arange(6) % 2]
    with pm.Model() as model:
        beta = pm.Normal("beta", 0, 1, shape=(2, 1))
        mean = sparse.dot(sparse.as_sparse_variable(csr_matrix(x)), beta)[:, 0]
        pm.Normal("y", mean, 1, observed=Y)
    assert_allclose(ppmle.fit_mle(model).estimate["beta"][:, 0], Y.reshape(3, 2).mean(axis=0))


def test_a_sum_that_is_zero_by_construction_is_told_from_a_tiny_quantity():
    with pm.Model() as model:
        effects = pm.ZeroSumNormal("effects", shape=6)
        pm.Deterministic("total", effects.sum())
        pm.Deterministic("tiny", 1e-20 * effects[0])
        pm.Normal("y", effects, 1, observed=1000 * Y)
    fit = ppmle.fit_mle(model)
    assert fit.estimate["total"] == 0 and fit.se()["total"] == 0
    assert_allclose(fit.se()["tiny"], 1e-20 * np.sqrt(5 / 6))


def test_an_entry_that_only_rounding_moves_has_no_spread():
    rows = np.random.default_rng(0).normal(size=(40, 4)) @ np.triu(np.full((4, 4), 0.7))
    with pm.Model() as model:
        chol, _, _ = pm.LKJCholeskyCov("L", n=4, eta=2, sd_dist=pm.HalfNormal.dist(2))
        pm.MvNormal("y", pm.Flat("mu", shape=4), chol=chol, observed=rows)
    fit, correlation = ppmle.fit_mle(model), np.corrcoef(rows.T)
    assert_allclose(fit.estimate["L_corr"], correlation)
    expected = (1 - correlation**2) / np.sqrt(40) * (1 - np.eye(4))
    assert_allclose(fit.se()["L_corr"], expected, rtol=1e-6, atol=0)
    draws = fit.laplace(draws=50, chains=1)["posterior"]["L_corr"].values[0]
    assert not np.ptp(draws, axis=0).diagonal().any()
