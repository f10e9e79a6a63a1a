"""Chunks, subsamples and the translation to JAX all answer to the model as PyTensor runs it."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
import statsmodels.api as sm
from pymc.model.transform import freeze_model
from pytensor import scalar
from pytensor.compile.ops import wrap_py
from scipy import optimize, special

import ppmle
from ppmle.bridge.density import chunks, rows
from ppmle.bridge.graph import to_jax
from ppmle.bridge.graph.rows import RowDependence
from ppmle.bridge.simulation.endogenous import lagged_response
from ppmle.bridge.simulation.responses import draw_responses

RNG = np.random.default_rng(0)
X, NOISE = RNG.normal(size=(2, 600))
QUIET = {"random_seed": 1, "progressbar": False}


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_ROWS", 64)


def level_shifts():
    y = 1 + 0.5 * np.cumsum(X) + NOISE
    with pm.Model() as model:
        mean = pm.Normal("a") + pt.cumsum(pm.Normal("b") * X)
        pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=y)
    return model, sm.OLS(y, sm.add_constant(np.cumsum(X))).fit(cov_type="HC0")


def market_shares():
    market = np.arange(600) // 4
    sales = np.random.default_rng(1).poisson(40 * special.softmax(X.reshape(-1, 4), axis=1)).ravel()
    with pm.Model() as model:
        appeal = pt.exp(pm.Normal("b") * X)
        share = appeal / pt.inc_subtensor(pt.zeros(150)[market], appeal)[market]
        pm.Poisson("sales", 40 * share, observed=sales)
    return model, market, sales


def test_rows_tied_by_a_cumulative_sum_are_not_cut(small_chunks):
    model, peer = level_shifts()
    fit = ppmle.fit_mle(model)
    np.testing.assert_allclose([fit.estimate["a"], fit.estimate["b"]], peer.params, 1e-8)
    assert fit.loglik == pytest.approx(peer.llf)
    assert not any("kept whole" in line for line in fit.ledger)


def test_tied_rows_are_not_independent_until_the_user_says_which_are():
    model, market, sales = market_shares()
    fit = ppmle.fit_mle(model)
    for ask in (lambda: fit.se("sandwich"), lambda: fit.se("opg"), lambda: fit.bootstrap("case")):
        with pytest.raises(ppmle.ModelError, match=r"sales are tied .* within groups.*cluster="):
            ask()
    with pytest.raises(ppmle.ModelError, match="its own n"):
        ppmle.simulate(model, n=100, reps=5)

    def by_market(b):
        mean = 40 * special.softmax(b * X.reshape(-1, 4), axis=1)
        return (sales.reshape(-1, 4) * np.log(mean) - mean).sum(axis=1)

    b = float(fit.estimate["b"])
    scores = (by_market(b + 1e-6) - by_market(b - 1e-6)) / 2e-6
    want = np.linalg.norm(scores) * np.sqrt(150 / 149) * float(fit.se()["b"]) ** 2
    assert fit.se(cluster=market)["b"] == pytest.approx(want, 1e-5)


def test_chunks_that_do_not_add_up_are_given_up(small_chunks, monkeypatch):
    monkeypatch.setattr(rows, "row_dependence", lambda *_: RowDependence(True, (True,), None))
    model, peer = level_shifts()
    fit = ppmle.fit_mle(model)
    np.testing.assert_allclose([fit.estimate["a"], fit.estimate["b"]], peer.params, 1e-8)
    assert any("kept whole" in line for line in fit.ledger)


@pytest.fixture
def mistranslated(monkeypatch):
    """A model whose one unusual operation JAX gets wrong."""
    monkeypatch.setitem(to_jax._OWN, scalar.ArcSinh, jnp.tanh)
    y = 1 + 0.1 * NOISE[:20]
    with pm.Model() as model:
        pm.Normal("y", pt.arcsinh(pm.Normal("a", 1, 10)), 0.1, observed=y)
    return model, np.sinh(y.mean())


def test_a_wrong_translation_takes_the_general_route(mistranslated):
    model, exact = mistranslated
    fit = ppmle.fit_mle(model)
    assert fit.estimate["a"] == pytest.approx(exact, 1e-7)
    assert fit.se()["a"] == pytest.approx(0.1 / np.sqrt(20) * np.hypot(1, exact), 1e-5)
    assert any("PyTensor itself" in line for line in fit.ledger)


@pytest.mark.filterwarnings("ignore::ppmle.SamplingWarning")
def test_a_sampler_checks_its_density_too(mistranslated):
    model, exact = mistranslated
    draws = ppmle.sample(model, draws=100, tune=50, chains=2, **QUIET)["posterior"]["a"]
    assert float(draws.mean()) == pytest.approx(exact, abs=0.02)


def test_a_wrong_translation_of_a_deterministic_is_caught(monkeypatch):
    monkeypatch.setitem(to_jax._OWN, scalar.ArcSinh, jnp.tanh)
    with pm.Model() as model:
        a = pm.Normal("a")
        pm.Deterministic("d", pt.arcsinh(a))
        pm.Normal("y", a, 1, observed=[2.0, 4.0])
    assert ppmle.fit_mle(model).estimate["d"] == pytest.approx(np.arcsinh(3))


def test_random_effects_refuse_a_wrong_translation(monkeypatch):
    monkeypatch.setitem(to_jax._OWN, scalar.ArcSinh, jnp.tanh)
    with pm.Model() as model:
        u = pm.Normal("u", pm.Normal("mu", 1), pm.HalfNormal("tau"), shape=10)
        y = 0.5 + 0.1 * X[np.arange(40) % 10] + 0.1 * NOISE[:40]
        pm.Normal("y", pt.arcsinh(u)[np.arange(40) % 10], 0.1, observed=y)
    with pytest.raises(ppmle.ModelError, match="differs from PyTensor"):
        ppmle.fit_mle(model)


@pytest.mark.parametrize("verb", [ppmle.fit_mle, ppmle.fit_map, ppmle.sample, ppmle.simulate])
@pytest.mark.parametrize("pooled", [False, True])
def test_a_code_out_of_range_is_named(verb, pooled):
    with pm.Model() as model:
        a = pm.Normal("a", 0, pm.HalfNormal("tau") if pooled else 1, shape=4)
        site = pm.Data("site", np.r_[0, 1, 99, np.arange(17) % 4])
        pm.Normal("y", a[site], 1, observed=NOISE[:20])
    with pytest.raises(
        ppmle.DataError, match=r"site into a has the code 99 in row 2 .* start at 0"
    ):
        verb(model)


def test_a_code_that_goes_out_of_range_in_new_data_is_named():
    with pm.Model() as model:
        totals = pt.inc_subtensor(
            pt.zeros(3)[pm.Data("g", np.arange(6) % 3)], pm.Normal("a") * X[:6]
        )
        pm.Normal("y", totals, 1, observed=NOISE[:3])
    prepared = ppmle.prepare(model)
    ppmle.fit_mle(prepared)
    pm.set_data({"g": 1 + np.arange(6) % 3}, model=model)
    with pytest.raises(ppmle.DataError, match="code 3 in row 2"):
        ppmle.fit_mle(prepared)


def test_a_code_out_of_range_inside_a_loop_is_a_data_error():
    with pm.Model() as model:
        steps, codes = pm.Normal("a", shape=2), pt.as_tensor([0, 1, 2, 1])
        step = lambda code, last, a: last / 2 + a[code]  # noqa: E731
        level = pytensor.scan(step, [codes], [pt.zeros(())], [steps], return_updates=False)
        pm.Normal("y", level, 1, observed=NOISE[:4])
    with pytest.raises(ppmle.DataError, match="index 2 is out of bounds"):
        ppmle.fit_mle(model)


def test_a_predictor_of_length_one_is_not_stretched_where_pymc_would_refuse():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("b") * pm.Data("x", X[:1]), 1, observed=pm.Data("v", NOISE[:9]))
    with pytest.raises(ppmle.DataError, match="shapes"):
        ppmle.fit_mle(model)


def test_complex_intermediate_values():
    w = np.linspace(0.1, 3, 60)
    gain = lambda k, tau: k / np.hypot(1, w * tau)  # noqa: E731
    y = gain(20, 1.5) + 0.01 * NOISE[:60]
    with pm.Model() as model:
        response = pm.HalfNormal("k", 50) / (1 + 1j * w * pm.HalfNormal("tau", 5))
        pm.Normal("y", pt.abs(response), 0.01, observed=y)
    fit = ppmle.fit_mle(model)
    exact = optimize.least_squares(lambda p: gain(*p) - y, [20, 1.5], xtol=1e-14).x
    np.testing.assert_allclose([fit.estimate["k"], fit.estimate["tau"]], exact, 1e-7)
    assert not any("PyTensor itself" in line for line in fit.ledger)


@wrap_py(itypes=[pt.dscalar], otypes=[pt.dscalar])
def doubled_by_jax(x):
    with jax.enable_x64(True):
        return np.asarray(jax.jit(lambda v: 2 * v)(x))


IDIOMS = {
    "repeat": lambda a: pt.repeat(a * np.ones(20), np.full(20, 3)),
    "masked update": lambda a: pt.set_subtensor((m := a * np.ones(60))[m < -30], -30),
    "masked selection": lambda a: (m := a + np.array([0.0, 100]))[m < a + 50].sum(),
    "ifelse": lambda a: pytensor.ifelse(a > -9, a * np.ones(60), pt.zeros(60)),
    "op that runs JAX": lambda a: doubled_by_jax(a) / 2,
    "loop with a check": lambda a: pytensor.scan(
        lambda x: (
            pt.sqrt(-2 * pm.logp(pm.Normal.dist(0, pt.exp(0 * x)), x + 9) - np.log(2 * np.pi)) - 9
        ),
        [a * np.ones(60)],
        return_updates=False,
    ),
}


@pytest.mark.parametrize("idiom", IDIOMS)
@pytest.mark.filterwarnings("error::UserWarning")
def test_ordinary_idioms(idiom):
    with pm.Model() as model:
        mean = IDIOMS[idiom](pm.Normal("a"))
        pm.Deterministic("first", mean.ravel()[0])
        pm.Normal("y", mean, 1, observed=NOISE[:60])
    fit = ppmle.fit_mle(model)
    assert fit.estimate["first"] == pytest.approx(NOISE[:60].mean(), abs=1e-7)
    assert fit.se()["a"] == pytest.approx(60**-0.5, 1e-5)


def test_a_potential_whose_length_depends_on_the_parameters():
    with pm.Model() as model:
        residuals = NOISE[:30] - pm.Normal("a")
        pm.Potential("above", -(residuals[residuals > 0] ** 2))
        pm.Potential("below", -(residuals[residuals <= 0] ** 2))
    roles = {"above": "likelihood", "below": "likelihood"}
    fit = ppmle.fit_mle(ppmle.prepare(model, potentials=roles))
    assert fit.estimate["a"] == pytest.approx(NOISE[:30].mean(), abs=1e-6)


@pytest.mark.parametrize("name", ["p(k, n)", "int", "double", "y_observed"])
def test_any_name(name):
    with pm.Model() as model:
        pm.Binomial(name, 10, pm.Beta("p", 1, 1), observed=np.array([3, 4, 6]))
    assert ppmle.fit_mle(freeze_model(model)).estimate["p"] == pytest.approx(13 / 30)


def test_observed_scalars_with_empty_dims():
    with pm.Model() as model:
        mu = pm.Normal("mu")
        for name, value in [("first", 1.0), ("second", 4.0)]:
            pm.Normal(name, mu, 1, observed=value, dims=())
    fit = ppmle.fit_mle(model)
    assert (float(fit.estimate["mu"]), fit.n_obs) == pytest.approx((2.5, 2))


@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
def test_responses_on_one_dim_stay_paired_across_their_gaps():
    values = X[:200] + 0.1 * NOISE[:400].reshape(2, 200)
    values[0, [3, 7]] = values[1, [0, 7]] = np.nan
    with pm.Model(coords={"row": range(200)}) as model:
        mu = pm.Normal("mu")
        for name, y in zip(("first", "second"), values, strict=True):
            pm.Normal(name, mu, 1, observed=y, dims="row")
    fit = ppmle.fit_mle(model)
    scores = np.nansum(values - np.nanmean(values), axis=0)
    assert fit.n_obs == 199
    assert fit.se("sandwich")["mu"] == pytest.approx(np.linalg.norm(scores) / 396)
    pairs = np.bincount(np.arange(200) // 2, scores)
    want = np.linalg.norm(pairs) * np.sqrt(100 / 99) / 396
    assert fit.se(cluster=np.arange(200) // 2)["mu"] == pytest.approx(want)
    resampled = fit.bootstrap("case", reps=600, **QUIET).se()["mu"]
    assert resampled == pytest.approx(np.linalg.norm(scores) / 396, 0.1)


def test_a_row_of_a_vector_and_of_a_matrix_is_one_observation_at_any_n():
    first, others = X[:50], X[:50, None] + NOISE[:100].reshape(50, 2)
    with pm.Model(coords={"row": range(50), "column": range(2)}) as model:
        mu = pm.Normal("mu")
        pm.Normal("first", mu, 1, observed=first, dims="row")
        pm.Normal("others", mu, 1, observed=others, dims=("row", "column"))
    fit = ppmle.fit_mle(model)
    values = np.c_[first, others]
    want = np.linalg.norm((values - values.mean()).sum(axis=1)) / 150
    assert (fit.n_obs, fit.se("sandwich")["mu"]) == pytest.approx((50, want))
    assert fit.bootstrap("case", reps=300, **QUIET).se()["mu"] == pytest.approx(want, 0.15)
    study = ppmle.simulate(model, n=200, reps=100, **QUIET)
    assert study.summary().loc[(200, "mu"), "sd"] == pytest.approx(600**-0.5, 0.25)


@pytest.mark.parametrize("weighted_out", [False, True])
def test_a_log_offset_may_have_no_exposure(weighted_out):
    exposure = np.arange(60.0) % 5
    events = np.random.default_rng(2).poisson(exposure * np.exp(0.3 * X[:60]))
    events[0] = 3 * weighted_out
    with pm.Model() as model, np.errstate(divide="ignore"):
        line = pm.Normal("a") + pm.Normal("b") * X[:60]
        pm.Poisson("events", pt.exp(line + np.log(exposure)), observed=events)
    kept = exposure > 0
    fit = ppmle.fit_mle(ppmle.prepare(model, weights=1.0 * kept if weighted_out else None))
    design = sm.add_constant(X[:60][kept])
    peer = sm.GLM(events[kept], design, sm.families.Poisson(), exposure=exposure[kept]).fit()
    assert (fit.loglik, fit.se()["b"]) == pytest.approx((peer.llf, peer.bse[1]), 1e-6)


def test_vast_weights():
    counts = np.array([3e9, 1e9])
    with pm.Model() as model:
        pm.Bernoulli("y", pm.Beta("p", 1, 1), observed=np.array([0, 1]))
    fit = ppmle.fit_mle(ppmle.prepare(model, weights=counts))
    se = np.sqrt(0.25 * 0.75 / 4e9)
    assert (fit.estimate["p"], fit.se()["p"]) == pytest.approx((0.25, se), 1e-6)
    assert fit.bootstrap(reps=200, **QUIET).se()["p"] == pytest.approx(se, 0.2)
    with pytest.raises(ppmle.ModelError, match="4,000,000,000"):
        fit.bootstrap("parametric", reps=10)
    assert "p" in ppmle.compare(fit.prepared, posterior=False, **QUIET).intervals().index


def _series(n=61):
    y = np.zeros(n)
    for t in range(1, n):
        y[t] = 0.8 * y[t - 1] + NOISE[t]
    return y


def _panel():
    table = pd.DataFrame({"unit": np.arange(120) // 5, "y": _series(120)})
    table = table.assign(lag=table.groupby("unit")["y"].shift()).dropna()
    return table["lag"].to_numpy(), table["y"].to_numpy()


Y, BINARY = _series(), 1.0 * (_series(301) > 0)
LAGS = {
    "plain": (Y[:-1], Y[1:]),
    "centred": (Y[:-1] - Y.mean(), Y[1:]),
    "squared": (Y[:-1] ** 2, Y[1:]),
    "seasonal": (Y[:-24], Y[24:]),
    "in a matrix": (np.c_[X[:59], Y[:-2]], Y[2:]),
    "moving average": (pd.Series(Y).rolling(3).mean().to_numpy()[2:-1], Y[3:]),
    "exponential average": (
        pd.Series(Y).ewm(alpha=0.3, adjust=False).mean().to_numpy()[:-1],
        Y[1:],
    ),
    "of a panel": _panel(),
    "binary": (BINARY[:-1], BINARY[1:]),
}
NO_LAGS = {
    "a trend": (np.arange(60.0), np.arange(60.0) + 0.1 * NOISE[:60]),
    "a season": (
        np.sin(np.arange(60) * np.pi / 6),
        np.sin(np.arange(-1, 59) * np.pi / 6) + 1e-3 * X[:60],
    ),
    "sorted outcomes": (1.0 * (np.arange(60) > 30), 1.0 * (np.arange(60) > 29)),
    "a strong predictor": (1 - BINARY[:300], np.where(X[:300] > 2, 1 - BINARY[:300], BINARY[:300])),
    "another series": (_series(200)[100:160], Y[:60]),
}


def _on(x, y):
    with pm.Model() as model:
        x = x.reshape(len(y), -1)
        pm.Normal("y", x @ pm.Normal("b", shape=x.shape[1]), pm.HalfNormal("sigma"), observed=y)
    return model


@pytest.mark.parametrize("case", LAGS)
def test_a_lagged_response_is_not_held_fixed_while_the_response_is_redrawn(case):
    with pytest.raises(ppmle.ModelError, match="earlier values of y"):
        ppmle.simulate(_on(*LAGS[case]), truth={"b": 0.5, "sigma": 1}, reps=5)


@pytest.mark.parametrize("case", NO_LAGS)
def test_other_predictors_are_not_taken_for_lags(case):
    density = ppmle.prepare(_on(*NO_LAGS[case])).likelihood()
    assert lagged_response(density) is None


def test_an_autoregression_falls_back_on_the_case_bootstrap():
    fit = ppmle.fit_mle(_on(*LAGS["plain"]))
    assert fit.bootstrap(reps=20, **QUIET).kind == "case"
    with pytest.raises(ppmle.ModelError, match="earlier values"):
        fit.test("b[0] = 0.8", simulate=True, reps=20)


def test_a_recursion_on_the_response_is_not_simulated_either():
    with pm.Model() as model:
        gain = pm.Beta("gain", 2, 2)
        level = pytensor.scan(
            lambda y, m, g: m + g * (y - m), [Y], [pt.zeros(())], [gain], return_updates=False
        )
        pm.Normal("y", pt.concatenate([[0.0], level[:-1]]), 1, observed=Y)
    with pytest.raises(ppmle.ModelError, match="earlier values of y"):
        ppmle.simulate(model, truth={"gain": 0.5}, reps=5)


def test_a_car_field_is_drawn_from_its_own_density():
    path = np.eye(4, k=1) + np.eye(4, k=-1)
    W = np.kron(path, np.eye(4)) + np.kron(np.eye(4), path)
    with pm.Model() as model:
        pm.CAR("y", np.zeros(16), W, 0.9, pm.HalfNormal("tau"), observed=X[:16])
    density = ppmle.prepare(model).likelihood()
    (draws,) = draw_responses(density, density.start({"tau": 2}), 20_000, np.random.default_rng(0))
    exact = np.linalg.inv(2 * (np.diag(W.sum(axis=1)) - 0.9 * W))
    np.testing.assert_allclose(np.cov(draws.T), exact, atol=0.015)
