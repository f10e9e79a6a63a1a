"""Series, fields and their combinations: a dense reference, a Kalman filter, and the limits."""

import pickle
import re

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from latent_structures import COMPONENTS, LEVELS, check, generate
from numpy.testing import assert_allclose
from scipy import signal, special, stats
from statsmodels.tsa.statespace.structural import UnobservedComponents

import ppmle
from ppmle.bridge.effects import marginal
from ppmle.numerics.latent import cholesky, structure

pytestmark = pytest.mark.filterwarnings("ignore::ppmle.FitWarning")

rng = np.random.default_rng(0)
STEPS = 400
NOISE = rng.normal(size=STEPS)
SERIES = 20 + np.cumsum(rng.normal(0, 0.3, STEPS)) + NOISE
ORDER = rng.permutation(len(COMPONENTS))


@pytest.mark.parametrize("first", range(0, len(COMPONENTS), 3))
def test_every_structure_agrees_with_the_dense_integral_and_stays_sparse(first):
    makers = [COMPONENTS[k] for k in ORDER[first : first + 3]]
    found = check(generate(first, makers)).arrangement.structure
    seeds = found.compression.seeds
    assert seeds.products.size < LEVELS / 2 and seeds.entry_colour.max() < LEVELS / 2


def local_level(y, form="centred"):
    with pm.Model() as model:
        step, first = pm.HalfNormal("step"), pm.Normal.dist(0, 100)
        if form == "centred":
            level = pm.GaussianRandomWalk("level", 0, step, init_dist=first, shape=len(y))
        else:
            z = pm.Normal("z", shape=len(y) - 1)
            steps = pt.concatenate([pm.Normal("first", 0, 100, shape=1), step * z])
            level = pm.Deterministic("level", steps.cumsum())
        pm.Normal("y", level, pm.HalfNormal("noise"), observed=y)
    return ppmle.prepare(model, random=None if form == "centred" else ["first", "z"])


def kalman(y):
    model = UnobservedComponents(y, "local level", loglikelihood_burn=0)
    model.ssm.initialize_known(np.zeros(1), np.array([[1e4]]))
    model.ssm.tolerance = 0  # or it stops updating the gain
    return model


@pytest.mark.parametrize(("form", "costly"), [("centred", False), ("non-centred", True)])
def test_a_local_level_is_the_kalman_filters(form, costly, monkeypatch):
    monkeypatch.setattr(marginal, "_COSTLY", 0 if costly else np.inf)
    fit, reference = ppmle.fit_mle(local_level(SERIES, form)), kalman(SERIES)
    sds = np.array([fit.estimate["noise"], fit.estimate["step"]])
    smoothed = reference.smooth(sds**2, cov_type="approx")
    assert fit.status == "ok" and fit.findings == ()
    assert any("one start" in line for line in fit.ledger) == costly
    assert fit.loglik == pytest.approx(smoothed.llf, abs=1e-8)
    assert_allclose(reference.score(sds**2), 0, atol=1e-5)
    assert_allclose([fit.se()["noise"], fit.se()["step"]], smoothed.bse / (2 * sds), rtol=5e-4)
    assert_allclose(fit.effects.mode["level"], smoothed.smoothed_state[0], rtol=1e-8)
    assert_allclose(fit.effects.sd["level"] ** 2, smoothed.smoothed_state_cov[0, 0], rtol=1e-6)
    assert fit.effects.names == ["level"]
    points, line = fit.effects.plot().axes[0].lines  # a series is drawn in its own order
    assert_allclose(points.get_ydata()[1:], SERIES[1:], rtol=1e-6)  # `first` keeps its own density
    assert_allclose(line.get_ydata(), fit.effects.mode["level"])
    if costly:
        for limit in pickle.loads(pickle.dumps(fit)).interval("profile")["step"].values:
            with reference.fix_params({"sigma2.level": limit**2}):
                held = reference.fit(disp=False, pgtol=1e-9)
            assert 2 * (fit.loglik - held.llf) == pytest.approx(3.841459, abs=1e-3)


def test_either_sd_of_a_local_level_can_be_zero():
    rough, smooth = 20 + NOISE - 0.5 * np.roll(NOISE, 1), np.cumsum(NOISE + np.roll(NOISE, 1))
    for y, zero, other in [(rough, "step", "noise"), (smooth, "noise", "step")]:
        fit = ppmle.fit_mle(local_level(y))
        assert fit.status == "boundary" and fit.estimate[zero] == 0
        exact = y.std(ddof=1) if zero == "step" else np.sqrt(np.mean(np.diff(y) ** 2))
        assert float(fit.estimate[other]) == pytest.approx(exact, rel=1e-5)


def test_a_loop_that_cannot_be_recentred_is_still_right():
    """One noise drives two states, so neither can take its place."""
    with pm.Model() as model:
        noise = pm.HalfNormal("step") * pm.Normal("z", shape=12)
        states = pytensor.scan(
            lambda e, a, b: (0.5 * a + e, b + e), [noise], [pt.zeros(())] * 2, return_updates=False
        )
        pm.Normal("y", sum(states), 1, observed=NOISE[:12])
    lag = np.subtract.outer(np.arange(12), np.arange(12))
    root, density = 0.3 * np.tril(0.5**lag + 1), ppmle.prepare(model).likelihood()
    exact = stats.multivariate_normal.logpdf(NOISE[:12], cov=np.eye(12) + root @ root.T)
    assert_allclose(density.objective().value(density.start({"step": 0.3})[None]), exact)


@pytest.mark.parametrize(
    ("module", "limit", "message"),
    [(cholesky, "MOST_CELLS", "factor .* limit of 500 "), (structure, "MOST_NUMBERS", "passes")],
)
def test_the_limit_that_was_hit_is_named(module, limit, message, monkeypatch):
    monkeypatch.setattr(module, limit, 500)
    with pytest.raises(ppmle.ModelError, match=message):
        local_level(SERIES).likelihood()


def test_the_error_of_a_binary_series_is_warned_of_and_nearly_measured():
    """The exact likelihood is from a filter on a grid."""
    state = signal.lfilter([1.2], [1, -0.7], NOISE)
    y = np.random.default_rng(1).random(STEPS) < special.expit(state)
    with pm.Model() as model:
        first = pm.Normal.dist(0, 1)
        logit = pm.AR("state", [0.7], pm.HalfNormal("sd"), init_dist=first, shape=STEPS)
        pm.Bernoulli("y", logit_p=logit, observed=y)
    with pytest.warns(ppmle.FitWarning, match="next term") as caught:
        fit = ppmle.fit_mle(model)
    grid, exact = np.arange(-12, 12, 0.05), 0.0
    moves = 0.05 * stats.norm.pdf(grid[:, None], 0.7 * grid, float(fit.estimate["sd"]))
    mass = 0.05 * stats.norm.pdf(grid)
    for sign in 2 * y - 1:
        mass = mass * special.expit(sign * grid)
        exact, mass = exact + np.log(mass.sum()), moves @ mass / mass.sum()
    said = float(re.search(r"log-likelihood (\S+) higher", str(caught[0].message))[1])
    assert said == pytest.approx(exact - fit.loglik, rel=0.3)


def test_the_quick_route_keeps_the_digits_of_an_ill_conditioned_design(monkeypatch):
    """Centring a predictor changes neither its slope nor that slope's standard error."""
    year, g, h = 2000 + NOISE, np.arange(STEPS) % 40, np.arange(STEPS) // 20
    y = np.random.default_rng(2).poisson(np.exp(1 + 0.2 * NOISE + np.sin(g) / 2 + np.cos(h) / 2))
    with pm.Model() as model:
        eta = pm.Normal("a") + pm.Normal("b") * pm.Data("year", year - 2000)
        for name, codes in (("u", g), ("v", h)):
            eta += pm.Normal(name, 0, pm.HalfNormal(f"sd_{name}"), shape=40)[codes]
        pm.Poisson("y", pt.exp(eta), observed=y)
    prepared = ppmle.prepare(model)
    centred = ppmle.fit_mle(prepared).summary()
    monkeypatch.setattr(marginal, "_COSTLY", 0)
    pm.set_data({"year": year}, model=model)
    raw = ppmle.fit_mle(prepared).summary()
    assert_allclose(raw[["estimate", "se"]][1:], centred[["estimate", "se"]][1:], rtol=3e-4)


def test_a_product_of_sums_is_not_split_like_a_sum():
    def fit(product):
        with pm.Model() as model:
            u = pm.Normal("u", 0, pm.HalfNormal("sd"), shape=20)
            pm.Normal("y", u[np.arange(60) % 20], 1, observed=np.tile(NOISE[:20], 3))
            pm.Potential("tie", -product((u**2 / 20).reshape((2, 10)).sum(axis=1)))
        return ppmle.fit_mle(ppmle.prepare(model, potentials={"tie": "likelihood"}))

    reduced, written_out = fit(pt.prod), fit(lambda sums: sums[0] * sums[1])
    assert reduced.loglik == pytest.approx(written_out.loglik, abs=1e-8)
    assert_allclose(reduced.estimate["sd"], written_out.estimate["sd"], rtol=1e-5)
